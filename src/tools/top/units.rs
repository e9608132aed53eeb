//! Numbers in a few characters. An unknown number is a dash.

const UNKNOWN: &str = "–";

pub fn count(number: Option<f64>) -> String {
    scaled(number, 1000.0, &["", "k", "M", "G", "T"])
}

pub fn bytes(number: Option<f64>) -> String {
    scaled(number, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

pub fn micros(number: Option<f64>) -> String {
    scaled(number.map(f64::round), 1000.0, &[" µs", " ms", " s"])
}

pub fn percent(ratio: Option<f64>, decimals: usize) -> String {
    ratio.map_or(UNKNOWN.to_owned(), |ratio| format!("{:.decimals$}%", ratio * 100.0))
}

/// The two largest units.
pub fn duration(secs: Option<f64>) -> String {
    let Some(secs) = secs.map(|secs| secs.round() as u64) else { return UNKNOWN.to_owned() };
    match (secs / 86_400, secs / 3600 % 24, secs / 60 % 60, secs % 60) {
        (0, 0, 0, secs) => format!("{secs}s"),
        (0, 0, minutes, secs) => format!("{minutes}m {secs}s"),
        (0, hours, minutes, _) => format!("{hours}h {minutes}m"),
        (days, hours, ..) => format!("{days}d {hours}h"),
    }
}

/// At most three digits.
fn scaled(number: Option<f64>, step: f64, units: &[&str]) -> String {
    let Some(mut number) = number else { return UNKNOWN.to_owned() };
    let mut unit = 0;
    while number >= 999.5 && unit + 1 < units.len() {
        number /= step;
        unit += 1;
    }
    let decimals = match number {
        _ if unit == 0 && number.fract() == 0.0 => 0,
        ..9.995 if unit > 0 => 2,
        ..9.95 => 1,
        ..99.95 if unit > 0 => 1,
        _ => 0,
    };
    format!("{number:.decimals$}{}", units[unit])
}

/// The least round number that is not below `peak`, so that a scale rarely moves.
pub fn round_up(peak: f64) -> f64 {
    let decade = 10_f64.powf(peak.max(1.0).log10().floor());
    let steps = [1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0].map(|step| step * decade);
    steps.into_iter().find(|step| *step >= peak).unwrap_or(10.0 * decade)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_adds_a_fourth_digit() {
        let counts = [0.0, 0.52, 42.4, 999.4, 999.6, 1234.0, 9996.0, 99_960.0, 2e6];
        let shown = ["0", "0.5", "42", "999", "1.00k", "1.23k", "10.0k", "100k", "2.00M"];
        assert_eq!(counts.map(Some).map(count), shown);
        let sizes = [512.0, 1010.0, 1536.0, 67_108_864.0];
        assert_eq!(sizes.map(Some).map(bytes), ["512 B", "0.99 KiB", "1.50 KiB", "64.0 MiB"]);
    }

    #[test]
    fn a_duration_shows_its_two_largest_units() {
        let secs = [59.0, 61.0, 3660.0, 90_000.0];
        assert_eq!(secs.map(Some).map(duration), ["59s", "1m 1s", "1h 1m", "1d 1h"]);
    }

    #[test]
    fn a_scale_ends_on_a_round_number() {
        assert_eq!([0.0, 1.0, 1.1, 200.0, 8001.0].map(round_up), [1.0, 1.0, 1.5, 200.0, 1e4]);
    }
}

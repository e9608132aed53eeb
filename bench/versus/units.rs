//! Quantities as flags give them and as tables show them.

use std::time::Duration;

pub const MIB: f64 = (1 << 20) as f64;

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    duration(text, 1.0)
}

pub fn minutes(text: &str) -> Result<Duration, &'static str> {
    duration(text, 60.0)
}

fn duration(text: &str, unit_secs: f64) -> Result<Duration, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| (0.0..=1e6).contains(number));
    let number = number.ok_or("use a number from 0 to 1000000, such as 1.5")?;
    Ok(Duration::from_secs_f64(number * unit_secs))
}

/// Three significant digits or so: `7.25`, `72.5`, `725`.
pub fn brief(number: f64) -> String {
    let decimals = [99.95, 9.995].iter().filter(|&&limit| number < limit).count();
    format!("{number:.decimals$}")
}

/// `725`, `72.5k`, `7.25M`.
pub fn count(number: f64) -> String {
    match number {
        999_500.0.. => brief(number / 1e6) + "M",
        999.5.. => brief(number / 1e3) + "k",
        _ => format!("{number:.0}"),
    }
}

pub fn mib(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / MIB)
}

pub fn percent(share: f64) -> String {
    if share.is_nan() { String::new() } else { format!("{:.1}%", share * 100.0) }
}

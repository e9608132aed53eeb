//! The values of single flags, read as people type them. Each error says what would be accepted.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::op::ShardId;
use crate::protocol::{CounterRules, Dialects};
use crate::runtime::IoChoice;
use crate::service::HostCpus;
use crate::store;

const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
const TIB: usize = 1 << 40;

/// Splits text such as `1.5 G` into its whole number, the fraction after that, and its unit in lower
/// case. A number that is too large to count is past every limit, and the caller names its own.
fn quantity(text: &str) -> Option<(usize, f64, String)> {
    let text = text.trim();
    let text = text.strip_prefix('+').unwrap_or(text);
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = text[..text.len() - unit.len()].parse::<f64>().ok()?;
    Some((number as usize, number.fract(), unit.trim_start().to_ascii_lowercase()))
}

/// Like memcached, this drops a fraction, since templates work such numbers out by division.
pub fn number<T>(text: &str, range: RangeInclusive<T>) -> Result<T, String>
where
    T: TryFrom<usize> + PartialOrd + Display,
{
    let whole = quantity(text).filter(|(.., unit)| unit.is_empty());
    let number = whole.and_then(|(whole, ..)| whole.try_into().ok()).filter(|n| range.contains(n));
    number.ok_or_else(|| format!("use a whole number from {} to {}", range.start(), range.end()))
}

/// A size with an optional unit, such as `512k`, `1.5G` or `64MiB`. Units are powers of 1024.
/// Without a unit a fraction is dropped, as by [`number`].
fn size(text: &str, bare_unit_bytes: usize) -> Option<usize> {
    let (whole, fraction, unit) = quantity(text)?;
    let unit_bytes = match &*unit {
        "" => return Some(whole.saturating_mul(bare_unit_bytes)),
        "b" => 1,
        "k" | "kb" | "ki" | "kib" => KIB,
        "m" | "mb" | "mi" | "mib" => MIB,
        "g" | "gb" | "gi" | "gib" => GIB,
        "t" | "tb" | "ti" | "tib" => TIB,
        _ => return None,
    };
    // The fraction counts in the next smaller unit, so that `0.1g` is a whole number of MiB.
    let step = (unit_bytes / KIB).max(1);
    let fraction_bytes = (fraction * (unit_bytes / step) as f64) as usize * step;
    Some(whole.saturating_mul(unit_bytes).saturating_add(fraction_bytes))
}

fn size_within(text: &str, bare_unit: usize, least: usize, most: usize) -> Result<usize, String> {
    let bytes = size(text, bare_unit).ok_or("use a number, with k, m or g if you like")?;
    if !(least..=most).contains(&bytes) {
        return Err(format!("use {} to {}", format_size(least), format_size(most)));
    }
    Ok(bytes)
}

/// The shortest exact spelling that `-I` would read back.
pub fn format_size(bytes: usize) -> String {
    [(GIB, 'g'), (MIB, 'm'), (KIB, 'k')]
        .into_iter()
        .find(|&(unit, _)| bytes.is_multiple_of(unit))
        .map_or_else(|| bytes.to_string(), |(unit, letter)| format!("{}{letter}", bytes / unit))
}

pub fn memory(text: &str) -> Result<usize, String> {
    size_within(text, MIB, MIB, ShardId::LIMIT * store::Settings::MAX_LIMIT_BYTES)
}

pub fn item_size(text: &str) -> Result<usize, String> {
    size_within(text, 1, KIB, GIB)
}

pub fn buffer_budget(text: &str) -> Result<usize, String> {
    size_within(text, 1, 4 * MIB, 64 * GIB)
}

pub fn disk_size(text: &str) -> Result<usize, String> {
    size_within(text, MIB, MIB, 256 * TIB)
}

/// Bytes a second.
pub fn write_rate(text: &str) -> Result<usize, String> {
    size_within(text, MIB, KIB, TIB)
}

/// To memcached, -1 is what 0 is to the kernel: any free port.
pub fn port(text: &str) -> Result<u16, String> {
    if text == "-1" { Ok(0) } else { number(text, 0..=u16::MAX) }
}

pub fn positive(text: &str) -> Result<usize, String> {
    number(text, 1..=i32::MAX as usize)
}

pub fn threads(text: &str) -> Result<u16, String> {
    number(text, 1..=ShardId::LIMIT as u16)
}

/// To the kernel, -1 is the longest queue that it allows.
pub fn backlog(text: &str) -> Result<i32, String> {
    if text == "-1" { Ok(i32::MAX) } else { number(text, 0..=i32::MAX) }
}

/// A span of time, such as `90`, `90s`, `5m` or `1.5h`, in whole seconds.
pub fn span(text: &str) -> Result<Duration, &'static str> {
    const FORMS: &str = "use a whole number of seconds, or one with s, m or h";
    let (whole, fraction, unit) = quantity(text).ok_or(FORMS)?;
    let unit_secs = match &*unit {
        "" | "s" | "sec" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        _ => return Err(FORMS),
    };
    Ok(Duration::from_secs((((whole as f64 + fraction) * unit_secs) as u32).into()))
}

/// An empty list is an error, since it would leave every login all rights.
pub fn user_names(list: &str) -> Result<Vec<String>, &'static str> {
    let names = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
    Some(Vec::from_iter(names.map(String::from)))
        .filter(|names| !names.is_empty())
        .ok_or("give one or more user names, with commas between them")
}

pub fn growth_factor(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|&factor| factor > 1.0).ok_or("use a number above 1")
}

pub fn file_mode(text: &str) -> Result<u32, &'static str> {
    let mode = u32::from_str_radix(text.trim(), 8).ok().filter(|&mode| mode <= 0o777);
    mode.ok_or("use octal permissions, such as 660")
}

pub fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        &[byte] if byte.is_ascii_graphic() => Ok(byte),
        _ => Err("use one printable ASCII character"),
    }
}

pub fn counters() -> impl TypedValueParser<Value = CounterRules> {
    one_of([
        ("memcached", CounterRules::Memcached),
        ("create", CounterRules::Create),
        ("signed", CounterRules::Signed),
    ])
}

pub fn dialects() -> impl TypedValueParser<Value = Dialects> {
    one_of([("auto", Dialects::Any), ("ascii", Dialects::Text), ("binary", Dialects::Binary)])
}

pub fn io_driver() -> impl TypedValueParser<Value = IoChoice> {
    one_of([("auto", IoChoice::Auto), ("uring", IoChoice::Uring), ("epoll", IoChoice::Epoll)])
}

fn one_of<T, const N: usize>(choices: [(&'static str, T); N]) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync + 'static,
{
    PossibleValuesParser::new(choices.map(|(name, _)| name)).try_map(move |given| {
        let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given));
        choice.map(|&(_, value)| value).ok_or("not one of the choices")
    })
}

/// A list such as `0-3,8`, in the order given and without repeats.
pub fn cpus(text: &str) -> Result<Vec<usize>, String> {
    let number = |text: &str| text.trim().parse().ok().filter(|&cpu| cpu < HostCpus::CPU_LIMIT);
    let mut cpus = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = number(first).zip(number(last)).filter(|(first, last)| first <= last);
        let (first, last) = range.ok_or_else(|| {
            format!(
                "use CPU numbers below {} and rising ranges, such as 0-3,8",
                HostCpus::CPU_LIMIT
            )
        })?;
        for cpu in first..=last {
            if !cpus.contains(&cpu) {
                cpus.push(cpu);
            }
        }
    }
    Ok(cpus)
}

/// Makes a path absolute, since files are read again or removed after `-d` has left the working
/// directory.
pub fn anchor(path: &Option<PathBuf>) -> Result<Option<PathBuf>, String> {
    let absolute = path.as_ref().map(std::path::absolute).transpose();
    absolute.map_err(|error| format!("no working directory ({error}): give absolute paths"))
}

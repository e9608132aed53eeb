//! The values of single flags, read as people type them. Each error says what would be accepted.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::op::ShardId;
use crate::protocol::{Counters, Dialects};
use crate::runtime::IoChoice;
use crate::service::Host;
use crate::store;

const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
const TIB: usize = 1 << 40;

/// A size with an optional unit, such as `512k`, `2G` or `64MiB`. Units are powers of 1024.
fn size(text: &str, bare_unit_bytes: usize) -> Result<usize, String> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let unit_bytes = match unit.trim_start() {
        "" => Some(bare_unit_bytes),
        "k" | "kb" | "ki" | "kib" => Some(KIB),
        "m" | "mb" | "mi" | "mib" => Some(MIB),
        "g" | "gb" | "gi" | "gib" => Some(GIB),
        "t" | "tb" | "ti" | "tib" => Some(TIB),
        _ => None,
    };
    let unit_bytes = unit_bytes
        .filter(|_| !digits.is_empty())
        .ok_or("use a whole number, with k, m or g if you like")?;
    // What is too large to count is past every limit, and the caller names its own.
    Ok(digits.parse().unwrap_or(usize::MAX).saturating_mul(unit_bytes))
}

fn size_within(text: &str, bare_unit: usize, least: usize, most: usize) -> Result<usize, String> {
    let bytes = size(text, bare_unit)?;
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
pub fn port(text: &str) -> Result<u16, &'static str> {
    if text == "-1" { Ok(0) } else { text.parse().map_err(|_| "use a port from 0 to 65535") }
}

pub fn positive(text: &str) -> Result<usize, String> {
    let number = text.parse().ok().filter(|n| (1..=i32::MAX as usize).contains(n));
    number.ok_or_else(|| format!("use a whole number from 1 to {}", i32::MAX))
}

/// A span of time, such as `90`, `90s`, `5m` or `1h`.
pub fn span(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let unit_secs = match unit.trim_start() {
        "" | "s" | "sec" => Some(1),
        "m" | "min" => Some(60),
        "h" => Some(3600),
        _ => None,
    };
    let secs = digits.parse::<u64>().ok().zip(unit_secs).and_then(|(n, unit)| n.checked_mul(unit));
    secs.map(Duration::from_secs).ok_or("use a whole number of seconds, or one with s, m or h")
}

pub fn growth_factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&factor| factor > 1.0).ok_or("use a number above 1")
}

pub fn file_mode(text: &str) -> Result<u32, &'static str> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777);
    mode.ok_or("use octal permissions, such as 660")
}

pub fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        &[byte] if byte.is_ascii_graphic() => Ok(byte),
        _ => Err("use one printable ASCII character"),
    }
}

pub fn counters() -> impl TypedValueParser<Value = Counters> {
    one_of([
        ("memcached", Counters::Memcached),
        ("create", Counters::Create),
        ("signed", Counters::Signed),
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
    let number = |text: &str| text.trim().parse().ok().filter(|&cpu| cpu < Host::CPU_LIMIT);
    let mut cpus = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = number(first).zip(number(last)).filter(|(first, last)| first <= last);
        let (first, last) = range.ok_or_else(|| {
            format!("use CPU numbers below {} and rising ranges, such as 0-3,8", Host::CPU_LIMIT)
        })?;
        for cpu in first..=last {
            if !cpus.contains(&cpu) {
                cpus.push(cpu);
            }
        }
    }
    Ok(cpus)
}

/// Files are read again and removed later, when `-d` has left the working directory.
pub fn anchor(path: &Option<PathBuf>) -> Result<Option<PathBuf>, String> {
    let absolute = path.as_ref().map(std::path::absolute).transpose();
    absolute.map_err(|error| format!("no working directory ({error}): give absolute paths"))
}

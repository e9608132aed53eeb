//! Which prefixes get metrics. Clients choose them, so their number and their cost are bounded.

use std::io;
use std::time::{Duration, Instant};

use crate::client::Stats;
use crate::client::prefixes::{Prefix, Query};

const MAX_PREFIXES: usize = 20;
/// Below this share of the memory, the largest prefixes would differ from one scrape to the next.
const MIN_SHARE: f64 = 0.005;
/// Lower than `top`'s, since nobody can open a prefix here, and frameworks may share the server.
const SPLIT_SHARE: f64 = 0.25;
/// A health check waits behind the listings, so a busy server's prefixes are split less far.
pub const MAX_SPLITTING_TIME: Duration = Duration::from_secs(1);

/// None under `-X`. No prefix is split after `deadline`.
pub fn largest(
    mut stats: impl FnMut(&str) -> io::Result<Stats>,
    deadline: Instant,
) -> io::Result<Vec<Prefix>> {
    let settings = stats("settings")?;
    if settings.get("dump_enabled") != Some("yes") {
        return Ok(Vec::new());
    }
    let min_bytes = MIN_SHARE * stats("")?.number("bytes").unwrap_or(0.0);
    let query = Query { level: String::new(), split_share: Some(SPLIT_SHARE) };
    let breakdown = query.run(&settings, |group| {
        let is_in_time = group == "prefixes" || Instant::now() < deadline;
        if is_in_time { stats(group) } else { Ok(Stats::default()) }
    })?;
    let largest = breakdown.prefixes.into_iter().take(MAX_PREFIXES);
    Ok(largest.filter(|prefix| prefix.bytes() > min_bytes).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(time_left: Duration) -> Vec<String> {
        let stats = |group: &str| {
            Ok(Stats::of(match group {
                "settings" => "dump_enabled=yes",
                "" => "bytes=1000",
                "prefixes" => "1:prefix=a 1:bytes=996 2:prefix=tiny 2:bytes=4",
                "prefixes a:" => "1:prefix=a:b 1:bytes=996 1:items=50",
                _ => "",
            }))
        };
        let prefixes = largest(stats, Instant::now() + time_left).unwrap();
        prefixes.into_iter().map(|prefix| prefix.name).collect()
    }

    #[test]
    fn small_prefixes_are_left_out_and_a_slow_server_shows_its_top_level() {
        assert_eq!(names(Duration::from_secs(3600)), ["a:b"]);
        assert_eq!(names(Duration::ZERO), ["a"]);
    }
}

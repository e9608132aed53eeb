//! Turns stats replies into Prometheus's text format.
//!
//! A field that the server does not report gives no series, and a family without series no header.

use std::fmt::Write as _;
use std::fs;
use std::io::{self, Read, Write};

use super::catalogue::{self, Family, Metric};
use crate::client::prefixes::Prefix;
use crate::client::stats::Histogram;
use crate::client::{Client, Stats};

/// The fields of the server, or of one shard, size class or prefix, with the labels that say which.
type LabelledStats = (Vec<String>, Stats);

pub fn scrape(client: &mut Client<impl Read + Write>) -> io::Result<String> {
    let mut output = render(client.all_stats()?, |group| client.stats(group))?;
    output.add(&catalogue::RESIDENT, &[], resident_bytes());
    Ok(output.text)
}

/// A label keeps the server's percent-encoding, so it is ASCII and no two prefixes share one.
pub fn of_prefixes(prefixes: Vec<Prefix>) -> String {
    let rows = prefixes.into_iter().map(|it| (vec![label("prefix", &it.name)], it.figures));
    let mut output = Exposition::default();
    output.add_all(catalogue::PREFIXES, &Vec::from_iter(rows));
    output.text
}

/// The one figure that is not from `stats`, since a core may not read a file.
fn resident_bytes() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.strip_suffix("kB")?.trim().parse::<f64>().ok()? * 1024.0)
}

/// The metrics of a server that did not answer.
pub fn down() -> String {
    let mut output = Exposition::default();
    output.add(&catalogue::UP, &[], Some(0.0));
    output.text
}

fn render(
    general: Stats,
    mut stats: impl FnMut(&str) -> io::Result<Stats>,
) -> io::Result<Exposition> {
    let mut output = Exposition::default();
    output.add(&catalogue::UP, &[], Some(1.0));
    for (family, name, field) in [
        (catalogue::VERSION, "version", "version"),
        (catalogue::BUILD, "version", "utsuwa_version"),
        (catalogue::RESTORE_STATUS, "status", "restore_status"),
    ] {
        if let Some(text) = general.get(field) {
            output.add(&family, &[label(name, text)], Some(1.0));
        }
    }
    output.add_commands(&catalogue::COMMANDS, &[], &general);
    let general = [(Vec::new(), general)];
    for metrics in catalogue::WHOLE_SERVER {
        output.add_all(metrics, &general);
    }
    output.add_all(catalogue::SETTINGS, &[(Vec::new(), stats("settings")?)]);
    output.add_all(catalogue::SHARDS, &rows("shard", &stats("shards")?));

    let slabs = stats("slabs")?;
    let classes = rows("slab", &slabs);
    output.add_all(catalogue::SLAB_TOTALS, &[(Vec::new(), slabs)]);
    output.add_all(catalogue::SLABS, &classes);
    for (labels, class) in &classes {
        output.add_commands(&catalogue::SLAB_COMMANDS, labels, class);
    }
    let classes = rows("slab", &stats("items")?);
    output.add_all(catalogue::ITEMS, &classes);
    for (labels, class) in &classes {
        for (segment, field) in catalogue::SEGMENTS {
            let labels = [&[label("lru", segment)], &labels[..]].concat();
            output.add(&catalogue::LRU_HITS, &labels, class.number(field));
        }
    }

    let (latency, sizing) = (stats("latency")?, stats("sizing")?);
    for (kind, name) in [("read", "reads"), ("write", "writes")] {
        output.add_histogram(&catalogue::LATENCY, &[label("kind", kind)], &latency, name, 1e6);
    }
    output.add_histogram(&catalogue::EVICTION_AGE, &[], &sizing, "eviction_age", 1.0);
    output.add_all(catalogue::SIZING, &rows("percent", &sizing));
    Ok(output)
}

fn rows(name: &str, stats: &Stats) -> Vec<LabelledStats> {
    stats.rows().into_iter().map(|(id, row)| (vec![label(name, &id.to_string())], row)).collect()
}

/// A value is part of one reply line, so it holds no newline to escape.
fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""))
}

#[derive(Default)]
struct Exposition {
    text: String,
    /// The family of the last series. The format wants each family's series together.
    family: &'static str,
}

impl Exposition {
    fn add(&mut self, family: &Family, labels: &[String], value: Option<f64>) {
        self.add_series(family, "", labels, value);
    }

    fn add_series(&mut self, family: &Family, suffix: &str, labels: &[String], value: Option<f64>) {
        let Some(value) = value else { return };
        let Family { name, kind, help } = family;
        // Writing to a string cannot fail.
        if self.family != *name {
            self.family = name;
            let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        }
        let _ = match labels {
            [] => writeln!(self.text, "{name}{suffix} {value}"),
            _ => writeln!(self.text, "{name}{suffix}{{{}}} {value}", labels.join(",")),
        };
    }

    fn add_all(&mut self, metrics: &[Metric], rows: &[LabelledStats]) {
        for (family, field) in metrics {
            for (labels, row) in rows {
                let value = match row.get(field) {
                    Some("yes") => Some(1.0),
                    Some("no") => Some(0.0),
                    _ => row.number(field),
                };
                self.add(family, labels, value);
            }
        }
    }

    fn add_histogram(
        &mut self,
        family: &Family,
        labels: &[String],
        stats: &Stats,
        name: &str,
        units_per_sec: f64,
    ) {
        let Some(histogram) = Histogram::read(stats, name) else { return };
        for &(bound, count) in &histogram.buckets {
            let bound =
                if bound.is_finite() { &(bound / units_per_sec).to_string() } else { "+Inf" };
            self.add_series(
                family,
                "_bucket",
                &[labels, &[label("le", bound)]].concat(),
                Some(count),
            );
        }
        let sum = stats.number(&format!("{name}:sum")).map(|sum| sum / units_per_sec);
        self.add_series(family, "_sum", labels, sum);
        self.add_series(family, "_count", labels, Some(histogram.count()));
    }

    fn add_commands(&mut self, family: &Family, labels: &[String], stats: &Stats) {
        let mut add = |command, status, count| {
            let labels = [&[label("command", command)], labels, &[label("status", status)]];
            self.add(family, &labels.concat(), count);
        };
        for (command, status, field) in catalogue::OUTCOMES {
            add(command, status, stats.number(field));
        }
        // `cmd_set` includes the cas commands, which have series of their own.
        let cas_fields = ["cas_hits", "cas_misses", "cas_badval"];
        let cas: f64 = cas_fields.iter().filter_map(|field| stats.number(field)).sum();
        add("set", "hit", stats.number("cmd_set").map(|sets| sets - cas));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The series of a server that has the given fields in one group, and nothing else.
    fn series(group: &str, fields: &str) -> Vec<String> {
        let stats = |asked: &str| Stats::of(if asked == group { fields } else { "" });
        let output = render(stats(""), |asked| Ok(stats(asked))).unwrap();
        output
            .text
            .lines()
            .filter(|line| !line.starts_with('#'))
            .skip(1)
            .map(str::to_owned)
            .collect()
    }

    #[test]
    fn sets_do_not_include_cas_commands() {
        assert_eq!(
            series("", "cmd_set=10 cas_hits=1 cas_misses=2 cas_badval=3"),
            [
                r#"memcached_commands_total{command="cas",status="hit"} 1"#,
                r#"memcached_commands_total{command="cas",status="miss"} 2"#,
                r#"memcached_commands_total{command="cas",status="badval"} 3"#,
                r#"memcached_commands_total{command="set",status="hit"} 4"#,
            ]
        );
    }

    #[test]
    fn the_series_of_a_family_stand_together() {
        assert_eq!(
            series("shards", "0:requests=5 0:cpu_seconds=1.000050 1:requests=7"),
            [
                r#"utsuwa_shard_requests_total{shard="0"} 5"#,
                r#"utsuwa_shard_requests_total{shard="1"} 7"#,
                r#"utsuwa_shard_cpu_seconds_total{shard="0"} 1.00005"#,
            ]
        );
    }

    #[test]
    fn a_histogram_is_in_seconds_and_ends_with_all_values() {
        assert_eq!(
            series("latency", "reads:le_16=3 reads:le_8=1 reads:count=4 reads:sum=500 1:key=k"),
            [
                r#"utsuwa_request_duration_seconds_bucket{kind="read",le="0.000008"} 1"#,
                r#"utsuwa_request_duration_seconds_bucket{kind="read",le="0.000016"} 3"#,
                r#"utsuwa_request_duration_seconds_bucket{kind="read",le="+Inf"} 4"#,
                r#"utsuwa_request_duration_seconds_sum{kind="read"} 0.0005"#,
                r#"utsuwa_request_duration_seconds_count{kind="read"} 4"#,
            ]
        );
    }

    #[test]
    fn odd_values_cannot_break_the_format() {
        assert_eq!(
            series("", r#"version=a"b\ curr_items=many"#),
            [r#"memcached_version{version="a\"b\\"} 1"#]
        );
    }
}

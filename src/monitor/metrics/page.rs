//! Turns stats replies into Prometheus's text format.
//!
//! A field that the server does not report gives no series, and a family without series no header.

use std::fmt::Write as _;
use std::io::{self, Read, Write};

use super::catalogue::{self, Family, Metric};
use crate::monitor::{Client, Stats};

/// The fields of the server, of one shard or of one size class, with the labels that say which.
type Row = (Vec<String>, Stats);

pub fn scrape(client: &mut Client<impl Read + Write>) -> io::Result<String> {
    render(|group| client.stats(group))
}

/// The page for a server that did not answer.
pub fn down() -> String {
    let mut page = Page::default();
    page.add(&catalogue::UP, &[], Some(0.0));
    page.text
}

fn render(mut stats: impl FnMut(&str) -> io::Result<Stats>) -> io::Result<String> {
    let general = stats("")?;
    let mut page = Page::default();
    page.add(&catalogue::UP, &[], Some(1.0));
    for (family, field) in [(catalogue::VERSION, "version"), (catalogue::BUILD, "utsuwa_version")] {
        if let Some(version) = general.get(field) {
            page.add(&family, &[label("version", version)], Some(1.0));
        }
    }
    page.add_commands(&catalogue::COMMANDS, &[], &general);
    let general = [(Vec::new(), general)];
    page.add_all(catalogue::GENERAL, &general);
    page.add_all(catalogue::TLS, &general);
    page.add_all(catalogue::RESTART, &general);
    page.add_all(catalogue::SETTINGS, &[(Vec::new(), stats("settings")?)]);
    page.add_all(catalogue::SHARDS, &rows("shard", &stats("shards")?));

    let slabs = stats("slabs")?;
    let classes = rows("slab", &slabs);
    page.add_all(catalogue::SLAB_TOTALS, &[(Vec::new(), slabs)]);
    page.add_all(catalogue::SLABS, &classes);
    for (labels, class) in &classes {
        page.add_commands(&catalogue::SLAB_COMMANDS, labels, class);
    }
    page.add_all(catalogue::ITEMS, &rows("slab", &stats("items")?));
    Ok(page.text)
}

fn rows(name: &str, stats: &Stats) -> Vec<Row> {
    stats.rows().into_iter().map(|(id, row)| (vec![label(name, &id.to_string())], row)).collect()
}

/// A value is part of one reply line, so it holds no newline to escape.
fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""))
}

#[derive(Default)]
struct Page {
    text: String,
    /// The family of the last series. The format wants each family's series together.
    family: &'static str,
}

impl Page {
    fn add(&mut self, family: &Family, labels: &[String], value: Option<f64>) {
        let Some(value) = value else { return };
        let Family { name, kind, help } = family;
        // Writing to a string cannot fail.
        if self.family != *name {
            self.family = name;
            let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        }
        let _ = match labels {
            [] => writeln!(self.text, "{name} {value}"),
            _ => writeln!(self.text, "{name}{{{}}} {value}", labels.join(",")),
        };
    }

    fn add_all(&mut self, metrics: &[Metric], rows: &[Row]) {
        for (family, field) in metrics {
            for (labels, row) in rows {
                self.add(family, labels, row.number(field));
            }
        }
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
        let page = render(|asked| Ok(Stats::of(if asked == group { fields } else { "" }))).unwrap();
        page.lines().filter(|line| !line.starts_with('#')).skip(1).map(str::to_owned).collect()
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
    fn odd_values_cannot_break_the_page() {
        assert_eq!(
            series("", r#"version=a"b\ curr_items=many"#),
            [r#"memcached_version{version="a\"b\\"} 1"#]
        );
    }
}

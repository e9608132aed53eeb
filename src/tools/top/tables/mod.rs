//! What `top` has to say, as tables of typed values. The screen, the text and the JSON of `--once`
//! are three renderings of these.

mod clients;
mod compression;
mod flash;
mod following;
mod keys;
mod latency;
mod notices;
mod servers;
mod sizing;

pub use clients::{connections, hosts, users};
pub use compression::compression;
pub use flash::flash;
pub use following::following;
pub use keys::{busiest_keys, heaviest_keys, prefixes};
pub use latency::{latency, slowest};
pub use notices::notices;
pub use servers::{pool, shards};
pub use sizing::{eviction_ages, sizing};

use percent_encoding::percent_decode_str;

use super::timeline::Timeline;
use super::units;
use crate::client::Stats;
use crate::client::prefixes::NO_PREFIX;

const HIDDEN: &str = "This server does not list them, or runs with -X.";
const DENIED: &str = "This login may not see keys, clients or latency: use one of --monitor-users.";

pub struct DataTable {
    pub title: &'static str,
    /// How to read the figures, such as that they are estimates.
    pub note: String,
    /// Every row has the same columns.
    pub rows: Vec<Vec<Cell>>,
    /// What to say if there is no row.
    pub when_empty: &'static str,
}

/// A field's name in JSON, its column's heading, and its value.
pub type Cell = (&'static str, &'static str, Figure);

#[derive(Clone, Debug)]
pub enum Figure {
    /// Printable ASCII.
    Text(String),
    Count(Option<f64>),
    Bytes(Option<f64>),
    BytesPerSec(Option<f64>),
    Ratio(Option<f64>),
    Micros(Option<f64>),
    Secs(Option<f64>),
    /// A picture of another column: how full the bar is, and whether it should stand out.
    Bar(Option<f64>, bool),
}

impl Figure {
    fn text(row: &Stats, field: &str) -> Self {
        Self::Text(row.get(field).unwrap_or_default().as_bytes().escape_ascii().to_string())
    }

    fn key(row: &Stats, field: &str) -> Self {
        Self::name(row.get(field).unwrap_or_default())
    }

    /// A key, a prefix or a login is any bytes that a client chose, so it is escaped for the terminal.
    fn name(encoded: &str) -> Self {
        let (start, end) =
            encoded.strip_suffix(NO_PREFIX).map_or((encoded, ""), |start| (start, "(no prefix)"));
        Self::Text(format!("{}{end}", Vec::from_iter(percent_decode_str(start)).escape_ascii()))
    }

    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Text(_) | Self::Bar(..) => None,
            Self::Count(number)
            | Self::Bytes(number)
            | Self::BytesPerSec(number)
            | Self::Ratio(number)
            | Self::Micros(number)
            | Self::Secs(number) => number,
        }
    }

    /// For people. A bar has no text.
    pub fn show(&self) -> String {
        match *self {
            Self::Text(ref text) => text.clone(),
            Self::Count(count) => units::count(count),
            Self::Bytes(bytes) => units::bytes(bytes),
            Self::BytesPerSec(rate) => units::bytes(rate) + rate.map_or("", |_| "/s"),
            Self::Ratio(ratio) => units::percent(ratio, 1),
            Self::Micros(micros) => units::micros(micros),
            Self::Secs(secs) => units::duration(secs),
            Self::Bar(..) => String::new(),
        }
    }
}

impl DataTable {
    fn new(title: &'static str, rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        Self { title, note: String::new(), rows: Vec::from_iter(rows), when_empty: "" }
    }

    fn noting(self, note: impl Into<String>) -> Self {
        Self { note: note.into(), ..self }
    }

    fn or_else(self, when_empty: &'static str) -> Self {
        Self { when_empty, ..self }
    }

    /// Largest first.
    fn sorted_by(mut self, field: &str) -> Self {
        let figure = |row: &[Cell]| {
            let cell = row.iter().find(|(name, ..)| *name == field);
            cell.and_then(|(.., value)| value.number()).unwrap_or(-1.0)
        };
        self.rows.sort_by(|a, b| figure(b).total_cmp(&figure(a)));
        self
    }

    /// The width of each column in characters, including its heading.
    pub fn widths(&self) -> Vec<usize> {
        let width = |(_, heading, value): &Cell| heading.len().max(value.show().chars().count());
        let columns = 0..self.rows.first().map_or(0, Vec::len);
        columns.map(|at| self.rows.iter().map(|row| width(&row[at])).max().unwrap_or(0)).collect()
    }
}

/// Why a table of keys, clients or latency has no row.
fn why_empty(timeline: &Timeline, otherwise: &'static str) -> &'static str {
    if timeline.latest.is_denied { "Not for this login." } else { otherwise }
}

/// The sum of the known figures, or `None` if none is known.
fn sum(figures: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
    figures.into_iter().flatten().reduce(|sum, figure| sum + figure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_decoded_and_then_escaped() {
        let shown = |key: &str| Figure::key(&Stats::of(&format!("key={key}")), "key").show();
        assert_eq!(shown("user%3A42"), "user:42");
        assert_eq!(shown("%1B%5B2J%0A%FF"), r"\x1b[2J\n\xff");
        assert_eq!(shown("%25none"), "%none");
        assert_eq!(shown(":1:%none"), ":1:(no prefix)");
    }
}

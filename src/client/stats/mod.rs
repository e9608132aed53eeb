//! One reply to a `stats` command, as fields to look up by name.

mod histogram;

use std::collections::BTreeMap;

pub use histogram::Histogram;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    fields: BTreeMap<String, String>,
}

impl Stats {
    /// The rows that count the commands which may change an item.
    pub const WRITE_COUNTERS: &[&str] = &[
        "cmd_set",
        "cmd_touch",
        "delete_hits",
        "delete_misses",
        "incr_hits",
        "incr_misses",
        "decr_hits",
        "decr_misses",
    ];

    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(String::as_str)
    }

    /// The field's value, if it is there and is a finite number.
    pub fn number(&self, name: &str) -> Option<f64> {
        self.get(name)?.parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// The exact value of a counter or a size, which is 0 if the server has no such field.
    pub fn count(&self, name: &str) -> u64 {
        self.get(name).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    pub fn sum(&self, names: &[&str]) -> u64 {
        names.iter().fold(0, |sum, name| sum.wrapping_add(self.count(name)))
    }

    /// The fields whose names start with `start`, by the rest of their names.
    pub fn starting_with(&self, start: &str) -> impl Iterator<Item = (&str, &str)> {
        self.fields
            .iter()
            .filter_map(move |(name, value)| Some((name.strip_prefix(start)?, &**value)))
    }

    /// Splits the fields named `N:field` or `items:N:field` into one row for each N: a shard, a
    /// rank or a size class.
    pub fn rows(&self) -> BTreeMap<u32, Stats> {
        let mut rows = BTreeMap::<u32, Stats>::new();
        for (name, value) in &self.fields {
            let name = name.strip_prefix("items:").unwrap_or(name);
            if let Some((id, field)) = name.split_once(':')
                && let Ok(id) = id.parse()
            {
                rows.entry(id).or_default().insert(field, value);
            }
        }
        rows
    }

    pub(super) fn append(&mut self, mut other: Self) {
        self.fields.append(&mut other.fields);
    }

    pub(crate) fn insert(&mut self, name: &str, value: &str) {
        self.fields.insert(name.to_owned(), value.to_owned());
    }

    /// Builds a reply from `name=value` words.
    #[cfg(test)]
    pub(crate) fn of(fields: &str) -> Self {
        let mut stats = Self::default();
        for field in fields.split_whitespace() {
            let (name, value) = field.split_once('=').unwrap();
            stats.insert(name, value);
        }
        stats
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_come_in_numeric_order_without_the_totals() {
        let rows = Stats::of("10:a=1 2:a=2 items:2:b=3 total=4 x:y=5").rows();
        let expected = [(2, Stats::of("a=2 b=3")), (10, Stats::of("a=1"))];
        assert_eq!(Vec::from_iter(rows), expected);
    }

    #[test]
    fn only_finite_values_are_numbers() {
        let stats = Stats::of("cpu=1.250000 version=1.6.45 nan=NaN inf=inf");
        let numbers = ["cpu", "version", "nan", "inf", "absent"].map(|name| stats.number(name));
        assert_eq!(numbers, [Some(1.25), None, None, None, None]);
    }
}

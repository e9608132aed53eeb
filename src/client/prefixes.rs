//! Finds the prefixes that tell a cache's keys apart, however deep they lie.
//!
//! Frameworks put one prefix before all their keys, such as Django's `:1:`. So a prefix that holds
//! most of the memory is replaced by the level below it, and its siblings stay. No key is counted in
//! two rows. Names keep the server's percent-encoding, which it also takes back, so no byte that
//! a client chose can end a command.

use std::io;

use super::Stats;
use crate::op::MAX_KEY_BYTES;
use crate::protocol::Escaped;

/// Stands in for the last part of a name, for the keys that have no further delimiter.
pub const NO_PREFIX: &str = "%none";

/// Each listing makes the server sample its memory, so one breakdown asks for no more than this.
const MAX_LISTINGS: usize = 8;

/// A prefix with this share of the memory tells too little, and is replaced by its children.
const SPLIT_SHARE: f64 = 0.9;

/// A level is worth showing if one of its prefixes has this share of the parent, and this many
/// items. Otherwise its names are those of single users or sessions.
const MIN_GROUP_SHARE: f64 = 0.05;
const MIN_GROUP_ITEMS: f64 = 10.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prefix {
    /// The whole prefix, without its last delimiter.
    pub name: String,
    /// Its row of `stats prefixes`.
    pub figures: Stats,
}

impl Prefix {
    pub fn bytes(&self) -> f64 {
        self.figures.number("bytes").unwrap_or(0.0)
    }

    /// The level below this prefix. The row for keys without a further delimiter has none.
    pub fn level_below(&self, settings: &Stats) -> Option<String> {
        (!self.name.ends_with(NO_PREFIX)).then(|| format!("{}{}", self.name, delimiter(settings)))
    }

    fn is_group_in(&self, parent: &Self) -> bool {
        !self.name.ends_with(NO_PREFIX)
            && self.bytes() >= MIN_GROUP_SHARE * parent.bytes()
            && self.figures.number("items") >= Some(MIN_GROUP_ITEMS)
    }
}

/// What to break down.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    /// What the keys start with: a prefix and its delimiter, or nothing for the top level.
    pub level: String,
    /// Whether a prefix that holds nearly all of the level's memory is replaced by its children.
    pub splits: bool,
}

/// The answer to a [`Query`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Breakdown {
    pub query: Query,
    /// Largest first.
    pub prefixes: Vec<Prefix>,
    /// The level that the last split reached, or else the query's.
    pub last_level: String,
}

impl Query {
    /// `stats` runs `stats GROUP`, and `settings` is the reply to `stats settings`.
    pub fn run(
        &self,
        settings: &Stats,
        mut stats: impl FnMut(&str) -> io::Result<Stats>,
    ) -> io::Result<Breakdown> {
        let mut last_level = self.level.clone();
        if !last_level.is_empty() && !last_level.ends_with(delimiter(settings)) {
            last_level += delimiter(settings);
        }
        let mut prefixes = list(&last_level, &mut stats)?;
        let split_bytes = SPLIT_SHARE * prefixes.iter().map(Prefix::bytes).sum::<f64>();
        for _ in 1..MAX_LISTINGS {
            let largest = prefixes.first().filter(|it| self.splits && it.bytes() > split_bytes);
            let Some(level) = largest.and_then(|it| it.level_below(settings)) else { break };
            let children = list(&level, &mut stats)?;
            if !children.iter().any(|child| child.is_group_in(&prefixes[0])) {
                break;
            }
            prefixes.splice(..1, children);
            prefixes.sort_by(|a, b| b.bytes().total_cmp(&a.bytes()));
            last_level = level;
        }
        Ok(Breakdown { query: self.clone(), prefixes, last_level })
    }
}

/// The level above `level`, and the name under which `level` is listed there.
pub fn level_above<'a>(level: &'a str, settings: &Stats) -> (&'a str, &'a str) {
    let delimiter = delimiter(settings);
    let name = level.strip_suffix(delimiter).unwrap_or(level);
    // No part of a name is empty, so a delimiter at the start of one belongs to it.
    let end_of_part = |start, (at, _)| if at > start { at + delimiter.len() } else { start };
    (&name[..name.match_indices(delimiter).fold(0, end_of_part)], name)
}

/// Reads a level from the command line.
pub fn parse_level(text: &str) -> Result<String, &'static str> {
    if text.len() >= MAX_KEY_BYTES {
        return Err("use the start of a key, which has at most 250 bytes");
    }
    Ok(encode(text))
}

/// Writes a name as the server does.
pub fn encode(name: &str) -> String {
    Escaped::lightly(name.as_bytes()).to_string()
}

fn delimiter(settings: &Stats) -> &str {
    settings.get("stat_key_prefix").unwrap_or(":")
}

/// The prefixes directly below `level`, largest first. `stats` runs `stats GROUP`.
pub fn list(level: &str, stats: impl FnOnce(&str) -> io::Result<Stats>) -> io::Result<Vec<Prefix>> {
    let rows = stats(format!("prefixes {level}").trim_end())?.rows();
    let prefixes = rows.into_values().filter_map(|figures| {
        let name = match figures.get("prefix")? {
            NO_PREFIX => format!("{level}{NO_PREFIX}"),
            name => name.to_owned(),
        };
        Some(Prefix { name, figures })
    });
    Ok(prefixes.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `levels` gives each argument's reply as `name=bytes` words, with an item for each 10 bytes.
    /// A question that it does not foresee fails the test.
    fn names(level: &str, splits: bool, levels: &[(&str, &str)]) -> String {
        let reply = |group: &str| {
            let argument = group.strip_prefix("prefixes").unwrap().trim_start();
            let (_, rows) = levels.iter().find(|(level, _)| *level == argument).expect(group);
            let rows = rows.split_whitespace().zip(1..).map(|(row, rank)| {
                let (name, bytes) = row.split_once('=').unwrap();
                let items = bytes.parse::<u32>().unwrap() / 10;
                format!("{rank}:prefix={name} {rank}:bytes={bytes} {rank}:items={items} ")
            });
            Ok(Stats::of(&String::from_iter(rows)))
        };
        let query = Query { level: level.to_owned(), splits };
        let breakdown = query.run(&Stats::default(), reply).unwrap();
        Vec::from_iter(breakdown.prefixes.into_iter().map(|prefix| prefix.name)).join(" ")
    }

    const DJANGO: &[(&str, &str)] = &[
        ("", ":1=9700 cron=300"),
        (":1:", ":1:report=9300 :1:user=350 %none=50"),
        (":1:report:", "%none=9300"),
    ];

    #[test]
    fn a_prefix_that_holds_nearly_everything_gives_way_to_the_level_below() {
        assert_eq!(names("", true, DJANGO), ":1:report :1:user cron :1:%none");
        assert_eq!(names("", false, DJANGO), ":1 cron");
        assert_eq!(names(":1:report", true, DJANGO), ":1:report:%none");
    }

    #[test]
    fn a_level_of_single_users_or_sessions_is_not_shown() {
        for (top, below) in [("u=9000", "u:1=200 u:2=200"), ("u=100", "u:1=50 u:2=50")] {
            assert_eq!(names("", true, &[("", top), ("u:", below)]), "u");
        }
    }

    #[test]
    fn a_name_goes_back_to_the_server_encoded() {
        let level = parse_level("a b\r\n%é:").unwrap();
        assert_eq!(level, "a%20b%0D%0A%25%C3%A9:");
        let levels = [("", "a%20b%0D%0A%25%C3%A9=1000"), (&level, &format!("{level}x=900"))];
        assert_eq!(names("", true, &levels), format!("{level}x"));
    }

    #[test]
    fn endless_nesting_ends_at_the_limit() {
        let starts = Vec::from_iter((0..MAX_LISTINGS).map(|depth| "a:".repeat(depth)));
        let rows = Vec::from_iter(starts.iter().map(|start| format!("{start}a=1000")));
        let levels = Vec::from_iter(starts.iter().zip(&rows).map(|(a, b)| (&**a, &**b)));
        assert_eq!(names("", true, &levels), "a:a:a:a:a:a:a:a");
    }

    #[test]
    fn the_level_above_is_found_as_the_server_cuts_keys() {
        for (level, above) in
            [(":1:report:", ":1:"), (":1:", ""), ("a::b:", "a:"), ("WANCache:", ""), ("", "")]
        {
            assert_eq!(level_above(level, &Stats::default()).0, above, "{level}");
        }
    }
}

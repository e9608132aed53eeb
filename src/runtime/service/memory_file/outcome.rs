//! What came of the file at start-up, in words for the log and in rows for `stats`.

use std::fmt;
use std::time::Duration;

use crate::snapshot::{State, Tally, Unreadable};

pub enum Outcome {
    /// The server has no claim on the file.
    Denied,
    Empty,
    Crashed,
    Unreadable(Unreadable),
    /// Its age is unknown if the clock went back.
    TooOld(Option<Duration>),
    Loaded {
        tally: Tally,
        state: State,
        took: Duration,
    },
}

impl Outcome {
    /// Whether the operator lost items that a restart should have kept.
    pub fn is_trouble(&self) -> bool {
        match self {
            Self::Denied | Self::Empty => false,
            Self::Loaded { tally, .. } => tally.lost > 0,
            Self::Crashed | Self::Unreadable(_) | Self::TooOld(_) => true,
        }
    }

    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let (status, tally) = match self {
            Self::Loaded { tally, .. } => ("loaded", *tally),
            Self::Denied => ("unusable", Tally::default()),
            Self::Empty => ("empty", Tally::default()),
            Self::Crashed => ("not_saved", Tally::default()),
            Self::TooOld(_) => ("too_old", Tally::default()),
            Self::Unreadable(Unreadable::Newer(_)) => ("too_new", Tally::default()),
            Self::Unreadable(_) => ("damaged", Tally::default()),
        };
        let counts = [("restored_items", tally.restored)]
            .into_iter()
            .chain(left_out(&tally, State::Saved).map(|(name, items, _)| (name, items)));
        let counts = counts.map(|(name, items)| (name, items.to_string()));
        [("restore_status", status.to_owned())].into_iter().chain(counts).collect()
    }
}

/// Each reason why items did not come back: its field in `stats`, its count, and its words.
fn left_out(tally: &Tally, state: State) -> [(&'static str, u64, &'static str); 6] {
    let how_lost = match state {
        State::Saving => "were lost, as the save was cut short",
        State::Loading => "were lost, as an earlier load was cut short",
        _ => "were lost, as the file is damaged",
    };
    [
        ("restore_expired", tally.expired, "had expired"),
        ("restore_flushed", tally.flushed, "fell to a delayed flush_all"),
        ("restore_no_room", tally.no_room, "did not fit in -m"),
        ("restore_too_large", tally.too_large, "were larger than -I"),
        ("restore_no_flash", tally.no_flash, "were on a flash tier that is gone"),
        ("restore_lost", tally.lost, how_lost),
    ]
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const EMPTY: &str = "starting empty, since";
        match self {
            Self::Denied => write!(f, "{EMPTY} it cannot be used"),
            Self::Empty => write!(f, "{EMPTY} it holds no cache yet"),
            Self::Crashed => write!(f, "{EMPTY} the last server ended without saving"),
            Self::Unreadable(why) => write!(f, "{EMPTY} {why}"),
            Self::TooOld(None) => write!(f, "{EMPTY} the clock went back and its age is unknown"),
            Self::TooOld(Some(age)) => {
                write!(f, "{EMPTY} it is {} s old, past --memory-file-max-age", age.as_secs())
            }
            Self::Loaded { tally, state, took } => {
                write!(f, "restored {} items in {:.2} s", tally.restored, took.as_secs_f64())?;
                let mut reasons = left_out(tally, *state).into_iter().filter(|row| row.1 > 0);
                reasons.try_for_each(|(_, items, words)| write!(f, "; {items} {words}"))
            }
        }
    }
}

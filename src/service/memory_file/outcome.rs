//! What came of the file at start-up, in words for the log and in rows for `stats`.

use std::fmt;
use std::time::Duration;

use crate::snapshot::{FileState, LoadCounts, Unreadable};

pub enum LoadOutcome {
    /// The server has no claim on the file.
    Denied,
    Empty,
    Crashed,
    /// The items come from a running server instead. They are counted if it saved them to a file.
    HandedOver(LoadCounts),
    Unreadable(Unreadable),
    /// Its age is unknown if the clock went back.
    TooOld(Option<Duration>),
    Loaded {
        counts: LoadCounts,
        state: FileState,
        took: Duration,
    },
}

impl LoadOutcome {
    /// Whether the operator lost items that a restart should have kept.
    pub fn is_trouble(&self) -> bool {
        match self {
            Self::Denied | Self::Empty | Self::HandedOver(_) => false,
            Self::Loaded { counts, .. } => counts.lost > 0,
            Self::Crashed | Self::Unreadable(_) | Self::TooOld(_) => true,
        }
    }

    pub fn counts(&self) -> LoadCounts {
        match self {
            Self::Loaded { counts, .. } | Self::HandedOver(counts) => *counts,
            _ => LoadCounts::default(),
        }
    }

    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let status = match self {
            Self::Loaded { .. } => "loaded",
            Self::Denied => "unusable",
            Self::Empty => "empty",
            Self::HandedOver(_) => "handed_over",
            Self::Crashed => "not_saved",
            Self::TooOld(_) => "too_old",
            Self::Unreadable(Unreadable::Newer(_)) => "too_new",
            Self::Unreadable(_) => "damaged",
        };
        let counts = self.counts();
        let counts = [("restored_items", counts.restored)]
            .into_iter()
            .chain(left_out(&counts, FileState::Saved).map(|(name, items, _)| (name, items)));
        let counts = counts.map(|(name, items)| (name, items.to_string()));
        [("restore_status", status.to_owned())].into_iter().chain(counts).collect()
    }
}

/// Each reason why items did not come back: its field in `stats`, its count, and its words.
fn left_out(counts: &LoadCounts, state: FileState) -> [(&'static str, u64, &'static str); 6] {
    let how_lost = match state {
        FileState::Saving => "were lost, as the save was cut short",
        FileState::Loading => "were lost, as an earlier load was cut short",
        _ => "were lost, as the file is damaged",
    };
    [
        ("restore_expired", counts.expired, "had expired"),
        ("restore_flushed", counts.flushed, "fell to a delayed flush_all"),
        ("restore_no_room", counts.no_memory, "did not fit in -m"),
        ("restore_too_large", counts.too_large, "were larger than -I"),
        ("restore_no_flash", counts.no_flash, "were on a flash tier that is gone"),
        ("restore_lost", counts.lost, how_lost),
    ]
}

impl fmt::Display for LoadOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const EMPTY: &str = "starting empty, since";
        match self {
            Self::Denied => write!(f, "{EMPTY} it cannot be used"),
            Self::Empty => write!(f, "{EMPTY} it holds no cache yet"),
            Self::HandedOver(_) => {
                write!(f, "nothing to load, since the last server hands its items over")
            }
            Self::Crashed => write!(f, "{EMPTY} the last server ended without saving"),
            Self::Unreadable(why) => write!(f, "{EMPTY} {why}"),
            Self::TooOld(None) => write!(f, "{EMPTY} the clock went back and its age is unknown"),
            Self::TooOld(Some(age)) => {
                write!(f, "{EMPTY} it is {} s old, past --memory-file-max-age", age.as_secs())
            }
            Self::Loaded { counts, state, took } => {
                write!(f, "restored {} items in {:.2} s", counts.restored, took.as_secs_f64())?;
                let mut reasons = left_out(counts, *state).into_iter().filter(|row| row.1 > 0);
                reasons.try_for_each(|(_, items, words)| write!(f, "; {items} {words}"))
            }
        }
    }
}

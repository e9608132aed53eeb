//! What `--compress` saves.

use super::DataTable;
use super::Figure::{Bytes, Count, Ratio};
use crate::tools::top::timeline::{Timeline, share};

/// One row, or none for a server without packed values.
pub fn compression(timeline: &Timeline) -> DataTable {
    let level = |field| timeline.latest.general.number(field);
    let row = level("compress_saved_bytes").map(|saved_bytes| {
        vec![
            ("saved_bytes", "saved", Bytes(Some(saved_bytes))),
            ("items", "items packed", Count(level("compress_items"))),
            (
                "share_of_items",
                "of all",
                Ratio(share(level("compress_items"), level("curr_items"))),
            ),
            ("dictionaries", "dictionaries", Count(level("compress_dictionaries"))),
        ]
    });
    DataTable::new("Compression", row).or_else("This server runs without --compress.")
}

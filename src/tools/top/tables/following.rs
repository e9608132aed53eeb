//! The traffic between a server and the one that it follows.

use super::DataTable;
use super::Figure::{Count, Ratio};
use crate::tools::top::timeline::{Timeline, share};

/// One row, or none while no source is attached.
pub fn following(timeline: &Timeline) -> DataTable {
    let level = |field| timeline.latest.general.number(field);
    let rate = |field| timeline.rate(field);
    let row = (level("following") == Some(1.0)).then(|| {
        vec![
            ("passed_per_sec", "passed/s", Count(rate("follow_passed"))),
            ("copied", "copied", Count(level("follow_copied"))),
            ("copied_per_sec", "copied/s", Count(rate("follow_copied"))),
            ("fetches_per_sec", "fetches/s", Count(rate("follow_fetches"))),
            ("hit_ratio", "found", Ratio(share(rate("follow_hits"), rate("follow_fetches")))),
            ("deletes_per_sec", "deletes/s", Count(rate("follow_deletes"))),
            ("refused", "did not fit", Count(level("follow_refused"))),
            ("backlog", "backlog", Count(level("follow_backlog"))),
        ]
    });
    DataTable::new("Following", row).or_else("This server follows no other.")
}

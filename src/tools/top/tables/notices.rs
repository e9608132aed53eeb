//! What an operator should know of a server before reading any figure.

use super::Figure::Text;
use super::{DENIED, DataTable};
use crate::tools::top::timeline::Timeline;

const WAKE_UPS: &str = "The shards spend most of their time on sleeping and waking: \
                        add --lend, or run fewer shards (-t).";
const CPU_WAITS: &str = "The shards wait for a CPU longer than they run: \
                         add --lend, run fewer shards (-t), or use --no-pin or --cpus.";

pub fn notices(timeline: &Timeline) -> DataTable {
    let general = &timeline.latest.general;
    let is_set = |field| general.number(field) > Some(0.0);
    let notices = [
        is_set("wake_ups_dominate").then_some(WAKE_UPS),
        is_set("cpu_waits_dominate").then_some(CPU_WAITS),
        is_set("last_reload_failed").then_some("The last reload failed: see the log."),
        (general.number("memory_file_usable") == Some(0.0))
            .then_some("-e will save nothing at the next stop: see the log."),
        (is_set("follow_failures") && !is_set("following"))
            .then_some("Following another server has ended in a failure: see the log."),
        timeline.latest.is_denied.then_some(DENIED),
    ];
    let row = |text: &str| vec![("text", "notice", Text(text.to_owned()))];
    DataTable::new("Notices", notices.into_iter().flatten().map(row)).or_else("None.")
}

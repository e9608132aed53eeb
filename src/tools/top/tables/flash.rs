//! The flash tier, or memcached's extstore.

use super::DataTable;
use super::Figure::{Bytes, BytesPerSec, Count, Ratio};
use crate::tools::top::timeline::{Timeline, share};

/// One row, or none for a server without a tier.
pub fn flash(timeline: &Timeline) -> DataTable {
    let (level, rate) =
        (|field| timeline.latest.general.number(field), |field| timeline.rate(field));
    let row = level("extstore_limit_maxbytes").map(|limit_bytes| {
        vec![
            ("bytes", "used", Bytes(level("extstore_bytes_used"))),
            ("limit_bytes", "of", Bytes(Some(limit_bytes))),
            ("items", "items", Count(level("extstore_objects_used"))),
            ("share_of_gets", "of gets", Ratio(share(rate("get_extstore"), rate("cmd_get")))),
            ("read_bytes_per_sec", "read", BytesPerSec(rate("extstore_bytes_read"))),
            ("written_bytes_per_sec", "written", BytesPerSec(rate("extstore_bytes_written"))),
            ("lost_values", "lost", Count(level("miss_from_extstore"))),
            ("shards_off", "shards off", Count(level("extstore_shards_off"))),
        ]
    });
    let is_off = level("extstore_shards_off") > Some(0.0);
    DataTable::new("Flash", row)
        .noting(if is_off { "turned OFF by disk errors: see the log" } else { "" })
        .or_else("This server has no flash tier.")
}

//! What a shard counts, samples and reports about its traffic.

mod call_entries;
mod clients;
mod counters;
mod detail;
mod feeds;
mod heavy_hitters;
mod hot_keys;
mod latency;
mod observers;
mod prefixes;
mod sampler;

pub use self::clients::Clients;
pub use self::counters::{FrontendCounters, Gauges, Totals};
pub use self::detail::DetailStats;
pub use self::feeds::{LogLine, Watcher};
pub use self::hot_keys::HotKey;
pub use self::latency::{Largest, Latency, ReadsAndWrites, SLOWEST_KEPT, Slow, Stopwatch, Times};
pub use self::observers::Observers;
pub use self::prefixes::{Level, PrefixEvents};

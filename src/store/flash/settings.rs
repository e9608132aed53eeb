//! What a store is told about its flash tier.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The size of each file. All shards share all files.
    pub file_bytes: Vec<u64>,
    /// The smallest item that goes to flash, with its header and key.
    pub item_bytes: usize,
    /// The most bytes a second that all shards together may write.
    pub write_rate: Option<u64>,
    /// What one shard may hold of values that were read and not yet sent.
    pub read_budget_bytes: usize,
    /// A random number that tells this start of the server from every other.
    pub run: u64,
    /// The run that last wrote the files, if it divided them in the same way.
    pub previous_run: Option<u64>,
}

impl Settings {
    /// memcached's default.
    pub const DEFAULT_ITEM_BYTES: usize = 512;
}

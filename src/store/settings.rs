//! What one store is told at start-up.

use super::arena::region::{huge_page_bytes, os_page_bytes};
use super::flash;
use crate::op::ShardId;

/// A huge page is committed all at once, so a store asks for them by default only if its limit is
/// at least this many of them.
const LEAST_HUGE_PAGES: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// With `shards`, keeps this store's CAS values apart from every other's.
    pub shard: ShardId,
    pub shards: u16,
    /// The bound on this store's items, index and ghost list together, until it is given
    /// an allowance.
    pub limit_bytes: usize,
    pub max_value_bytes: usize,
    /// If false, a full store refuses new items and keeps the live ones.
    pub evict: bool,
    /// If false, every CAS is reported as 0 and no comparison but with 0 could match.
    pub cas: bool,
    /// HOT's share of the limit: a new item outlives writes of this much.
    pub hot_percent: u8,
    /// The most that WARM gets; it takes less where recent keys matter more than popular ones.
    pub warm_percent: u8,
    /// Items that live at most this long enter TEMP; 0 turns TEMP off.
    pub temporary_ttl_secs: u32,
    /// How many keys the index is sized for at first, within what `limit_bytes` allows.
    pub expected_items: usize,
    /// Asks for huge pages even where the store is too small to do so unasked.
    pub huge_pages: bool,
    pub flash: Option<flash::Settings>,
}

impl Settings {
    /// The most memory that one store's 32-bit handles can address.
    pub const MAX_LIMIT_BYTES: usize = 32 << 30;

    /// The least memory in which a store works at all.
    pub const LEAST_LIMIT_BYTES: usize = 512 << 10;

    /// The least memory in which a store can hold values of `max_value_bytes`.
    pub fn min_limit_bytes(max_value_bytes: usize) -> usize {
        (2 * max_value_bytes).max(Self::LEAST_LIMIT_BYTES)
    }

    pub(super) fn nearest_limit(&self, limit_bytes: usize) -> usize {
        limit_bytes.max(Self::min_limit_bytes(self.max_value_bytes)).min(Self::MAX_LIMIT_BYTES)
    }

    pub(super) fn wants_huge_pages(&self) -> bool {
        self.wants_huge_pages_with(os_page_bytes())
    }

    fn wants_huge_pages_with(&self, os_page_bytes: usize) -> bool {
        self.huge_pages || self.limit_bytes >= LEAST_HUGE_PAGES * huge_page_bytes(os_page_bytes)
    }

    /// The least memory that a store gets as one of several.
    pub fn min_share_bytes(max_value_bytes: usize) -> usize {
        Self::min_limit_bytes(max_value_bytes).max(4 << 20)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shard: ShardId(0),
            shards: 1,
            limit_bytes: 64 << 20,
            max_value_bytes: 1 << 20,
            evict: true,
            cas: true,
            hot_percent: 27,
            warm_percent: 68,
            temporary_ttl_secs: 60,
            expected_items: 0,
            huge_pages: false,
            flash: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_from_which_huge_pages_are_used_grows_with_their_size() {
        for (page_kib, least_mib) in [(4, 64), (16, 1024), (64, 16384)] {
            let wants = |mib: usize, huge_pages| {
                Settings { limit_bytes: mib << 20, huge_pages, ..Settings::default() }
                    .wants_huge_pages_with(page_kib << 10)
            };
            assert!(!wants(least_mib - 1, false) && wants(least_mib, false) && wants(4, true));
        }
    }
}

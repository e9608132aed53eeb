//! The one hash of a key. Its top 16 bits choose the shard; the other 48 belong to the store.

use std::hash::Hasher;
use std::ops::Range;

use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;

/// One core's share of the keys, numbered from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShardId(pub u16);

impl ShardId {
    /// The most shards that one process runs.
    pub const LIMIT: usize = 1024;

    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// The shards among `new` that own any of the keys that this one owned among `old`.
    pub fn heirs(self, old: u16, new: u16) -> Range<u16> {
        let start = |shard: u16| (u64::from(shard) << u16::BITS).div_ceil(old.into());
        let heir = |top_bits: u64| KeyHash(top_bits << KeyHash::STORE_BITS).shard(new).0;
        heir(start(self.0))..heir(start(self.0 + 1) - 1) + 1
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct KeyHash(u64);

impl KeyHash {
    const STORE_BITS: u32 = 48;

    /// The key's owner among `shards` shards.
    pub const fn shard(self, shards: u16) -> ShardId {
        ShardId((((self.0 >> Self::STORE_BITS) * shards as u64) >> u16::BITS) as u16)
    }

    /// The 48 bits that had no say in the choice of shard.
    pub const fn store_bits(self) -> u64 {
        self.0 & ((1 << Self::STORE_BITS) - 1)
    }
}

/// Every shard of a process hashes with the same secret seed.
#[derive(Clone, Debug)]
pub struct KeyHasher {
    seed: u64,
    secrets: SharedSeed,
}

impl KeyHasher {
    pub const fn new(seed: u64) -> Self {
        Self { seed, secrets: SharedSeed::from_u64(seed) }
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        let mut hasher = FoldHasher::with_seed(self.seed, &self.secrets);
        hasher.write(key);
        // foldhash expects its caller to add the length, as `Hash for [u8]` does.
        hasher.write_usize(key.len());
        KeyHash(hasher.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shards_heirs_are_exactly_the_new_owners_of_its_hashes() {
        for (old, new) in [(1, 7), (2, 2), (2, 3), (7, 3), (16, 1), (1000, 1024)] {
            let mut owners = vec![Vec::new(); old.into()];
            for hash in (0..1 << u16::BITS).map(|bits| KeyHash(bits << KeyHash::STORE_BITS)) {
                owners[hash.shard(old).index()].push(hash.shard(new).0);
            }
            for (shard, mut owners) in (0..).map(ShardId).zip(owners) {
                owners.dedup();
                assert!(shard.heirs(old, new).eq(owners), "{shard:?} of {old}, then {new}");
            }
        }
    }

    #[test]
    fn similar_keys_spread_evenly_over_any_number_of_shards() {
        let hasher = KeyHasher::new(1);
        for shards in [1, 3, 64] {
            let mut counts = vec![0; shards.into()];
            for i in 0..2000 * u32::from(shards) {
                counts[hasher.hash(format!("key:{i}").as_bytes()).shard(shards).index()] += 1;
            }
            assert!(counts.iter().all(|count| (1800..2200).contains(count)), "{counts:?}");
        }
    }
}

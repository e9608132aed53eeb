//! The memory limit during a load: one pool, from which each store takes as it fills.
//!
//! Keys never fall evenly, so fixed shares would turn items away while other shards have room.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::op::ShardId;

pub struct Allowance {
    total_bytes: usize,
    left_bytes: AtomicUsize,
    taken_bytes: Box<[AtomicUsize]>,
}

impl Allowance {
    /// Every shard has `least_bytes` from the start.
    pub fn new(total_bytes: usize, shards: u16, least_bytes: usize) -> Self {
        Self {
            total_bytes,
            left_bytes: total_bytes.saturating_sub(usize::from(shards) * least_bytes).into(),
            taken_bytes: (0..shards).map(|_| least_bytes.into()).collect(),
        }
    }

    pub fn take(&self, shard: ShardId, bytes: usize) -> bool {
        let is_left =
            self.left_bytes.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes));
        is_left.map(|_| self.taken_bytes[shard.index()].fetch_add(bytes, Relaxed)).is_ok()
    }

    /// The shard's limit once all have loaded: as even as what they have taken allows.
    pub fn share(&self, shard: ShardId) -> usize {
        let mut taken: Vec<_> = self.taken_bytes.iter().map(|bytes| bytes.load(Relaxed)).collect();
        let own = taken[shard.index()];
        taken.sort_unstable();
        let mut rest = self.total_bytes;
        while let Some(&most) = taken.last() {
            if most <= rest / taken.len() {
                return own.max(rest / taken.len());
            }
            rest = rest.saturating_sub(most);
            taken.pop();
        }
        own
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_cover_what_was_taken_and_are_otherwise_even() {
        for (taken, shares) in [
            ([0, 5, 20], [30, 30, 30]),
            ([0, 5, 40], [20, 20, 50]),
            ([0, 20, 35], [15, 30, 45]),
            ([0, 0, 60], [10, 10, 70]),
        ] {
            let allowance = Allowance::new(90, 3, 10);
            assert!((0..).zip(taken).all(|(shard, bytes)| allowance.take(ShardId(shard), bytes)));
            assert!(!allowance.take(ShardId(0), 61 - taken.iter().sum::<usize>()));
            assert_eq!([0, 1, 2].map(|shard| allowance.share(ShardId(shard))), shares);
        }
    }
}

//! The memory limit during a load: one pool, from which each store takes as it fills.
//!
//! Keys never fall evenly, so fixed shares would turn items away while other shards have memory.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::op::ShardId;

pub struct Quota {
    total_bytes: usize,
    least_bytes: usize,
    left_bytes: AtomicUsize,
    taken_bytes: Box<[AtomicUsize]>,
}

impl Quota {
    /// Each shard starts with `first_bytes`. `least_bytes` are set aside for each, since none may
    /// end with less.
    pub fn new(total_bytes: usize, shards: u16, first_bytes: usize, least_bytes: usize) -> Self {
        Self {
            total_bytes,
            least_bytes,
            left_bytes: total_bytes.saturating_sub(usize::from(shards) * least_bytes).into(),
            taken_bytes: (0..shards).map(|_| first_bytes.into()).collect(),
        }
    }

    pub fn take(&self, shard: ShardId, bytes: usize) -> bool {
        let taken = &self.taken_bytes[shard.index()];
        let pooled = bytes.saturating_sub(self.least_bytes.saturating_sub(taken.load(Relaxed)));
        let is_left =
            self.left_bytes.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(pooled));
        is_left.map(|_| taken.fetch_add(bytes, Relaxed)).is_ok()
    }

    /// The shard's limit once all have loaded: as even as what they have taken allows. The limits
    /// add up to the total.
    pub fn share(&self, shard: ShardId) -> usize {
        let needs = self.taken_bytes.iter().map(|bytes| bytes.load(Relaxed).max(self.least_bytes));
        let mut needs: Vec<_> = needs.zip(0..).collect();
        needs.sort_unstable();
        let mut rest = self.total_bytes;
        loop {
            let (need, owner) = needs.pop().expect("the shard is one of them");
            let share = need.max(rest / (needs.len() + 1));
            if owner == shard.0 {
                return share;
            }
            rest = rest.saturating_sub(share);
        }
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
            let quota = Quota::new(90, 3, 10, 10);
            assert!((0..).zip(taken).all(|(shard, bytes)| quota.take(ShardId(shard), bytes)));
            assert!(!quota.take(ShardId(0), 61 - taken.iter().sum::<usize>()));
            assert_eq!([0, 1, 2].map(|shard| quota.share(ShardId(shard))), shares);
        }
    }

    #[test]
    fn shares_add_up_to_the_total_when_one_shard_takes_all_that_it_can() {
        for (total, shares) in [(30, [10, 10, 10]), (36, [16, 10, 10]), (41, [20, 11, 10])] {
            let quota = Quota::new(total, 3, 8, 10);
            while quota.take(ShardId(0), 4) {}
            let mut found = [0, 1, 2].map(|shard| quota.share(ShardId(shard)));
            found[1..].sort_unstable_by(|a, b| b.cmp(a));
            assert_eq!(found, shares);
        }
    }
}

//! The memory behind a core's buffers: in size classes, and kept for reuse while it is needed.

use std::hint::black_box;

use bytes::{Bytes, BytesMut};

use crate::shard::pool::Pool;

const SMALLEST_BYTES: usize = 512;

/// Sizes double up to here, and then rise in four steps to each doubling.
const LARGEST_DOUBLED_BYTES: usize = 64 << 10;

/// A large buffer is refused unless the system could still give this much more. Small allocations
/// cannot be refused, so the large ones must not take the last of the address space.
const MARGIN_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    index: usize,
    pub size: usize,
}

impl Class {
    /// The smallest class that holds `len` bytes.
    #[inline]
    pub fn holding(len: usize) -> Self {
        let doublings = |size: usize| (size / SMALLEST_BYTES).ilog2() as usize;
        if len <= LARGEST_DOUBLED_BYTES {
            let size = len.max(SMALLEST_BYTES).next_power_of_two();
            return Self { index: doublings(size), size };
        }
        let below = len.next_power_of_two() / 2;
        let steps = (len - below).div_ceil(below / 4);
        let coarse = doublings(LARGEST_DOUBLED_BYTES);
        let index = coarse + 4 * (doublings(below) - coarse) + steps;
        Self { index, size: below + steps * (below / 4) }
    }

    /// New memory of this size, unless the system is short of it.
    #[cold]
    pub fn try_allocate(self) -> Option<BytesMut> {
        let (mut margin, mut memory) = (Vec::<u8>::new(), Vec::new());
        margin.try_reserve_exact(MARGIN_BYTES).ok()?;
        memory.try_reserve_exact(self.size).ok()?;
        black_box(margin);
        Some(Bytes::from(memory).into())
    }
}

#[derive(Debug, Default)]
pub struct Spares {
    /// By class, each with its size.
    pools: Vec<(usize, Pool<BytesMut>)>,
    bytes: usize,
}

impl Spares {
    #[inline]
    pub fn take(&mut self, class: Class) -> Option<BytesMut> {
        let spare = self.pools.get_mut(class.index)?.1.take()?;
        self.bytes -= class.size;
        Some(spare)
    }

    #[inline]
    pub fn put(&mut self, class: Class, memory: BytesMut) {
        if self.pools.len() <= class.index {
            self.pools.resize_with(class.index + 1, Default::default);
        }
        let (size, pool) = &mut self.pools[class.index];
        *size = class.size;
        pool.put(memory);
        self.bytes += class.size;
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Frees spares, the largest first, until they come to at most `bytes`.
    #[cold]
    pub fn shrink_to(&mut self, bytes: usize) {
        for (size, pool) in self.pools.iter_mut().rev() {
            while self.bytes > bytes && pool.take().is_some() {
                self.bytes -= *size;
            }
        }
    }

    /// Frees the spares that were not needed since the last call.
    pub fn trim(&mut self) {
        for (size, pool) in &mut self.pools {
            pool.trim(|_| self.bytes -= *size);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_has_one_size_and_the_next_begins_where_it_ends() {
        let mut len = 0;
        for index in 0..60 {
            let class = Class::holding(len);
            assert!(class.index == index && class.size >= len, "{len}");
            assert_eq!(Class::holding(class.size), class);
            len = class.size + 1;
        }
    }

    #[test]
    fn memory_comes_whole_or_is_refused_without_an_abort() {
        assert_eq!(Class::holding(1 << 20).try_allocate().unwrap().capacity(), 1 << 20);
        assert!(Class::holding(1 << 60).try_allocate().is_none());
    }
}

//! The memory behind a core's buffers: in a few sizes, and kept for reuse while it is needed.

use std::hint::black_box;

use super::pool::Pool;

const SMALLEST_BYTES: usize = 512;

/// Sizes double up to here, and then rise in four steps to each doubling.
const LARGEST_DOUBLED_BYTES: usize = 64 << 10;

/// A large buffer is refused unless the system could still give this much more. Small allocations
/// cannot be refused, so the large ones must not take the last of the address space.
const MARGIN_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferSize {
    pub index: u8,
    pub bytes: usize,
}

impl BufferSize {
    /// The smallest size that holds `len` bytes.
    #[inline]
    pub fn holding(len: usize) -> Self {
        let doublings = |size: usize| (size / SMALLEST_BYTES).ilog2() as usize;
        if len <= LARGEST_DOUBLED_BYTES {
            let size = len.max(SMALLEST_BYTES).next_power_of_two();
            return Self { index: doublings(size) as u8, bytes: size };
        }
        let below = len.next_power_of_two() / 2;
        let steps = (len - below).div_ceil(below / 4);
        let coarse = doublings(LARGEST_DOUBLED_BYTES);
        let index = coarse + 4 * (doublings(below) - coarse) + steps;
        Self { index: index as u8, bytes: below + steps * (below / 4) }
    }

    /// New memory of this size, unless the system is short of it.
    #[cold]
    pub fn try_allocate(self) -> Option<Box<[u8]>> {
        let mut margin = Vec::<u8>::new();
        margin.try_reserve_exact(MARGIN_BYTES).ok()?;
        let memory = bytemuck::try_zeroed_slice_box(self.bytes).ok();
        black_box(margin);
        memory
    }
}

#[derive(Debug, Default)]
pub struct Spares {
    /// For each [`BufferSize`], its length in bytes and its spare buffers.
    pools: Vec<(usize, Pool<Box<[u8]>>)>,
    bytes: usize,
}

impl Spares {
    #[inline]
    pub fn take(&mut self, size: BufferSize) -> Option<Box<[u8]>> {
        let spare = self.pools.get_mut(usize::from(size.index))?.1.take()?;
        self.bytes -= size.bytes;
        Some(spare)
    }

    #[inline]
    pub fn put(&mut self, size: BufferSize, memory: Box<[u8]>) {
        self.pools[usize::from(size.index)].1.put(memory);
        self.bytes += size.bytes;
    }

    /// Makes the pool for a size, before the first buffer of it is given out.
    pub fn prepare(&mut self, size: BufferSize) {
        let index = usize::from(size.index);
        self.pools.resize_with(self.pools.len().max(index + 1), Default::default);
        self.pools[index].0 = size.bytes;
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
    fn each_size_begins_where_the_last_ends() {
        let mut len = 0;
        for index in 0..60 {
            let size = BufferSize::holding(len);
            assert!(size.index == index && size.bytes >= len, "{len}");
            assert_eq!(BufferSize::holding(size.bytes), size);
            len = size.bytes + 1;
        }
    }

    #[test]
    fn memory_comes_whole_or_is_refused_without_an_abort() {
        assert_eq!(BufferSize::holding(1 << 20).try_allocate().unwrap().len(), 1 << 20);
        assert!(BufferSize::holding(1 << 60).try_allocate().is_none());
    }
}

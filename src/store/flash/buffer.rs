//! Memory that direct I/O can use, and a pool that keeps it off the allocator.

use std::fmt;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

/// Direct I/O needs addresses, offsets and lengths that are multiples of the disk's block size.
/// This one suits disks with 512-byte and with 4 KiB blocks.
pub const BLOCK_BYTES: usize = 4096;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(4096))]
struct AlignedBlock([u8; BLOCK_BYTES]);

/// Whole blocks, which stay put on the heap while their owner moves.
#[derive(Default)]
pub struct AlignedBuffer {
    blocks: Vec<AlignedBlock>,
    len: usize,
}

impl AlignedBuffer {
    /// A buffer of zeroes.
    pub fn one_block() -> Self {
        Self { blocks: vec![AlignedBlock::zeroed()], len: BLOCK_BYTES }
    }

    /// The memory that a buffer of `len` bytes takes. It is a power of two, so that it can be reused.
    pub fn capacity_for(len: usize) -> usize {
        len.next_power_of_two().max(BLOCK_BYTES)
    }

    pub fn truncate(&mut self, len: usize) {
        debug_assert!(len <= self.len && len.is_multiple_of(BLOCK_BYTES));
        self.len = len;
    }

    fn capacity(&self) -> usize {
        self.blocks.capacity() * BLOCK_BYTES
    }
}

impl Deref for AlignedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.blocks)[..self.len]
    }
}

impl DerefMut for AlignedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.blocks)[..self.len]
    }
}

impl fmt::Debug for AlignedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AlignedBuffer({} bytes)", self.len)
    }
}

#[derive(Debug)]
pub struct BufferPool {
    /// Idle buffers, by the logarithm of their capacity.
    idle: [Vec<AlignedBuffer>; u32::BITS as usize],
    /// The capacity of all buffers, idle or not.
    bytes: usize,
    /// Idle buffers are freed while `bytes` is above this.
    limit_bytes: usize,
}

impl BufferPool {
    pub fn new(limit_bytes: usize) -> Self {
        Self { idle: Default::default(), bytes: 0, limit_bytes }
    }

    /// A buffer with any contents, or `None` if the system has no memory for one.
    pub fn take(&mut self, len: usize) -> Option<AlignedBuffer> {
        debug_assert!(len.is_multiple_of(BLOCK_BYTES));
        let capacity = AlignedBuffer::capacity_for(len);
        let mut buffer =
            self.idle[capacity.ilog2() as usize].pop().or_else(|| self.allocate(capacity))?;
        buffer.blocks.resize(buffer.blocks.len().max(len / BLOCK_BYTES), AlignedBlock::zeroed());
        buffer.len = len;
        Some(buffer)
    }

    /// Keeps one buffer of each size even above the limit, so that a stream of very large values
    /// does not map and unmap memory for each.
    pub fn give(&mut self, buffer: AlignedBuffer) {
        let idle = &mut self.idle[buffer.capacity().ilog2() as usize];
        if self.bytes <= self.limit_bytes || idle.is_empty() {
            idle.push(buffer);
        } else {
            self.bytes -= buffer.capacity();
        }
    }

    fn allocate(&mut self, capacity: usize) -> Option<AlignedBuffer> {
        while self.bytes + capacity > self.limit_bytes
            && let Some(other) = self.idle.iter_mut().rev().find_map(Vec::pop)
        {
            self.bytes -= other.capacity();
        }
        let mut buffer = AlignedBuffer::default();
        buffer.blocks.try_reserve_exact(capacity / BLOCK_BYTES).ok()?;
        self.bytes += buffer.capacity();
        Some(buffer)
    }
}

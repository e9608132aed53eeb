//! The buffers that the kernel receives into, shared by all of a core's connections.
//!
//! Each is lent to the kernel, or else named by exactly one [`Filled`]. The kernel uses them in
//! rotation, so every one in use becomes resident. They therefore start few, and grow in number
//! only when small requests or several streams run them out; one large stream gains nothing from more.

use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous};

use crate::runtime::io::Buffers;

pub const GROUP: u16 = 0;
pub const BUFFER_BYTES: usize = 16 << 10;

const FEWEST: u16 = 16;
const MOST_FOR_STREAMS: u16 = 128;
const MOST: u16 = 512;

/// A buffer with bytes from a client, to be handed to [`Buffers::consume`].
#[derive(Debug)]
pub struct Filled {
    id: u16,
    len: usize,
}

pub struct ReceiveBuffers {
    /// `MOST` entries, which the kernel reads up to the published tail.
    entries: NonNull<BufRingEntry>,
    memory: NonNull<u8>,
    tail: u16,
    count: u16,
    /// How many were mostly empty when they were consumed, since the last `publish`.
    small_fills: u16,
}

impl Buffers for ReceiveBuffers {
    type Filled = Filled;

    fn count(&self) -> usize {
        self.count.into()
    }

    fn have_grown(&self) -> bool {
        self.count > FEWEST
    }

    #[inline]
    fn consume(&mut self, filled: Filled, read: impl FnOnce(&[u8])) {
        // SAFETY: `claim` checked that the range lies in one buffer, and the kernel does not write
        // to that buffer again before `lend`.
        read(unsafe { std::slice::from_raw_parts(self.address(filled.id), filled.len) });
        self.small_fills += u16::from(filled.len <= BUFFER_BYTES / 4);
        self.lend(filled.id);
    }

    fn ran_out(&mut self, sockets_waiting: usize) {
        let is_crowded = sockets_waiting > 1 && self.count < MOST_FOR_STREAMS;
        if is_crowded || (self.small_fills >= self.count / 2 && self.count < MOST) {
            (self.count..2 * self.count).for_each(|id| self.lend(id));
            (self.count, self.small_fills) = (2 * self.count, 0);
        }
    }
}

impl ReceiveBuffers {
    pub(super) fn register(ring: &IoUring) -> io::Result<Self> {
        let entries = map(usize::from(MOST) * size_of::<BufRingEntry>())?.cast();
        let memory = map(usize::from(MOST) * BUFFER_BYTES)?;
        // SAFETY: `entries` is page-aligned, has room for `MOST` entries and is never unmapped.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(entries.as_ptr() as u64, MOST, GROUP, 0)
        }?;
        let mut buffers = Self { entries, memory, tail: 0, count: FEWEST, small_fills: 0 };
        (0..FEWEST).for_each(|id| buffers.lend(id));
        Ok(buffers)
    }

    /// Turns all buffers to zeros, which take no memory until they are next used.
    pub(super) fn release(&mut self) {
        // SAFETY: the range is this mapping, and `&mut self` rules out any slice of it. The kernel
        // receives only while this thread is in `enter`. Locked memory stays, which is harmless.
        let _ = unsafe {
            madvise(self.memory.cast(), self.count() * BUFFER_BYTES, MmapAdvise::MADV_DONTNEED)
        };
    }

    /// Takes over the buffer that a completion names, with that completion's result.
    #[inline]
    pub(super) fn claim(&mut self, id: u16, result: i32) -> Option<Filled> {
        let len = usize::try_from(result).unwrap_or(0);
        assert!(
            id < self.count && len <= BUFFER_BYTES,
            "the kernel named a buffer that it was not lent"
        );
        if len == 0 {
            self.lend(id);
        }
        (len > 0).then_some(Filled { id, len })
    }

    /// Lets the kernel see the buffers lent since the last call.
    #[inline]
    pub(super) fn publish(&mut self) {
        self.small_fills = 0;
        // SAFETY: the tail is an aligned field of the first entry, which the kernel only reads and
        // `lend` does not write.
        let tail =
            unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries.as_ptr()).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }

    #[inline]
    fn lend(&mut self, id: u16) {
        // SAFETY: the index is below `MOST`. At most `MOST` buffers exist and this one is not lent,
        // so the kernel is done with the entry.
        let entry = unsafe { self.entries.add(usize::from(self.tail % MOST)).as_mut() };
        entry.set_addr(self.address(id) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
    }

    fn address(&self, id: u16) -> *const u8 {
        self.memory.as_ptr().wrapping_add(usize::from(id) * BUFFER_BYTES)
    }
}

/// Maps zeroed memory for the rest of the process's life.
fn map(bytes: usize) -> io::Result<NonNull<u8>> {
    let len = NonZeroUsize::new(bytes).ok_or(io::ErrorKind::InvalidInput)?;
    // SAFETY: a new anonymous mapping overlaps nothing, and the advice changes none of its contents.
    unsafe {
        let memory = mmap_anonymous(
            None,
            len,
            ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
            MapFlags::MAP_PRIVATE,
        )?;
        // One huge page would make 2 MiB resident for the sake of a few requests.
        let _ = madvise(memory, bytes, MmapAdvise::MADV_NOHUGEPAGE);
        Ok(memory.cast())
    }
}

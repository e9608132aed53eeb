//! Lets several cores work on one value at once, with no lock and no waiting.
//!
//! A [`Whole`] is split into [`Share`]s. Each can read the value, and write to its own region of a
//! scratch buffer. Whoever finishes the last share gets the whole back, with all that they wrote.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;

// By way of the parent, so that tests/sharing.rs can put loom's atomics in their place.
use super::atomic::{AtomicU32, Ordering};

/// Every core writes these, so they keep away from the cache lines that it only reads.
#[repr(align(64))]
struct ShareCounts {
    unfinished: AtomicU32,
    /// The scratch buffer up to here belongs to shares.
    claimed_bytes: AtomicU32,
}

struct Inner<T, S> {
    counts: ShareCounts,
    /// The usable front of `scratch`, while the value is split.
    regions: NonNull<[u8]>,
    value: T,
    scratch: S,
}

pub struct Whole<T, S>(Box<Inner<T, S>>);

pub struct Share<T, S> {
    inner: NonNull<Inner<T, S>>,
    /// What is left of its region.
    free: Range<u32>,
}

// SAFETY: a whole owns its `T` and its `S`, and does not use `regions`.
unsafe impl<T: Send, S: Send> Send for Whole<T, S> {}

// SAFETY: shares read `T` on several threads, write disjoint parts of `S`, and any may get both.
unsafe impl<T: Send + Sync, S: Send> Send for Share<T, S> {}

impl<T, S: AsMut<[u8]>> Whole<T, S> {
    pub fn new(value: T, scratch: S) -> Self {
        let counts =
            ShareCounts { unfinished: AtomicU32::new(0), claimed_bytes: AtomicU32::new(0) };
        Self(Box::new(Inner { counts, regions: NonNull::from(&mut [][..]), value, scratch }))
    }

    #[inline]
    pub fn with_scratch(&mut self) -> (&mut T, &mut S) {
        (&mut self.0.value, &mut self.0.scratch)
    }

    /// Hands `each` one share for each of `region_bytes`, which must not be empty. All regions, and
    /// those that are claimed later, lie in the first `limit_bytes` of the scratch buffer.
    #[inline]
    pub fn split(
        self,
        region_bytes: &[u32],
        limit_bytes: u32,
        mut each: impl FnMut(usize, Share<T, S>),
    ) {
        let claimed_bytes: u64 = region_bytes.iter().copied().map(u64::from).sum();
        assert!(claimed_bytes <= limit_bytes.into(), "the regions fit the scratch buffer");
        let shares = u32::try_from(region_bytes.len()).ok().filter(|&shares| shares > 0);
        let mut inner = NonNull::from(Box::leak(self.0));
        // SAFETY: the box has just been given up, and no share exists yet.
        let Inner { counts, regions, scratch, .. } = unsafe { inner.as_mut() };
        *regions = NonNull::from(&mut scratch.as_mut()[..limit_bytes as usize]);
        *counts = ShareCounts {
            unfinished: AtomicU32::new(shares.expect("a split has shares")),
            claimed_bytes: AtomicU32::new(claimed_bytes as u32),
        };
        let mut start = 0;
        for (index, &len) in region_bytes.iter().enumerate() {
            each(index, Share { inner, free: start..start + len });
            start += len;
        }
    }
}

impl<T, S> Deref for Whole<T, S> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T, S> DerefMut for Whole<T, S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.value
    }
}

impl<T, S> Share<T, S> {
    #[inline]
    pub fn value(&self) -> &T {
        // SAFETY: the value lives, and is not written, until this share has finished.
        unsafe { &(*self.inner.as_ptr()).value }
    }

    /// The value, and what is left of this share's region.
    #[inline]
    pub fn open(&mut self) -> (&T, &mut [u8]) {
        // SAFETY: `free` lies within `regions`, which is not written while shares exist, and no
        // other share has been given any of it.
        let free = unsafe {
            let start = (*self.inner.as_ptr()).regions.cast().add(self.free.start as usize);
            NonNull::slice_from_raw_parts(start, self.free.len()).as_mut()
        };
        (self.value(), free)
    }

    /// Leaves the first `len` bytes of the region as they are, and says where they lie.
    #[inline]
    pub fn keep(&mut self, len: usize) -> u32 {
        assert!(len <= self.free.len(), "a share keeps only what is its own");
        self.free.start += len as u32;
        self.free.start - len as u32
    }

    /// Moves on to a new region of `len` bytes, if that much is unclaimed.
    pub fn claim(&mut self, len: usize) -> bool {
        // SAFETY: as in `value`.
        let limit_bytes = unsafe { (*self.inner.as_ptr()).regions.len() };
        let end = |start: u32| len.checked_add(start as usize).filter(|&end| end <= limit_bytes);
        let claimed_bytes = &self.counts().claimed_bytes;
        let start = claimed_bytes
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |start| Some(end(start)? as u32));
        start.map(|start| self.free = start..start + len as u32).is_ok()
    }

    /// Returns the whole if this was the last share.
    #[inline]
    pub fn finish(self) -> Option<Whole<T, S>> {
        // SAFETY: the share is neither used again nor dropped.
        unsafe { ManuallyDrop::new(self).release() }
    }

    /// # Safety
    ///
    /// This must be the share's last use.
    #[inline]
    unsafe fn release(&mut self) -> Option<Whole<T, S>> {
        let is_last = self.counts().unfinished.fetch_sub(1, Ordering::AcqRel) == 1;
        // SAFETY: the pointer came from a box. Every other share has made its last use of it, in a
        // release that the line above has acquired.
        is_last.then(|| Whole(unsafe { Box::from_raw(self.inner.as_ptr()) }))
    }

    #[inline]
    fn counts(&self) -> &ShareCounts {
        // SAFETY: as in `value`.
        unsafe { &(*self.inner.as_ptr()).counts }
    }
}

impl<T, S> Drop for Share<T, S> {
    fn drop(&mut self) {
        // SAFETY: nothing follows a drop.
        drop(unsafe { self.release() });
    }
}

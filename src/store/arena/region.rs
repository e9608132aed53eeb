//! Zeroed memory straight from the kernel, which costs nothing until it is written.
//!
//! This is the store's only raw memory. Every access to it is bounds-checked in every build.
#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{self, NonNull};
use std::sync::Once;

use bytemuck::Pod;

use crate::op::prefetch::prefetch;

/// The size of the kernel's ordinary pages: 4 KiB on x86-64, and 4, 16 or 64 KiB on arm64.
pub fn os_page_bytes() -> usize {
    // SAFETY: `sysconf` only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// A huge page replaces one page table, which is itself a page of 8-byte entries. So it is 2 MiB
/// where pages are 4 KiB, and 512 MiB where they are 64 KiB.
pub fn huge_page_bytes(os_page_bytes: usize) -> usize {
    os_page_bytes / 8 * os_page_bytes
}

#[derive(Debug)]
pub struct Region<T> {
    base: NonNull<T>,
    len: usize,
}

// SAFETY: a region owns its mapping as a `Vec` owns its buffer.
unsafe impl<T: Send> Send for Region<T> {}

impl<T: Pod> Region<T> {
    pub fn new(len: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let padded = Self::padded(len);
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let base =
            unsafe { libc::mmap(ptr::null_mut(), padded * size_of::<T>(), access, kind, -1, 0) };
        let mut region = Self { base: mapped(base)?, len: padded };
        region.use_huge_pages(false);
        region.remap(len)?;
        Ok(region)
    }

    /// Makes the region at least `len` long. The kernel moves page tables, not contents.
    pub fn grow(&mut self, len: usize) -> io::Result<()> {
        if len > self.len {
            self.remap(Self::padded(len))?;
            self.remap(len)?;
        }
        Ok(())
    }

    /// Gives back the address space past `len`.
    pub fn truncate(&mut self, len: usize) -> io::Result<()> {
        if len < self.len { self.remap(len) } else { Ok(()) }
    }

    /// Rounds `len` up to whole huge pages, because the kernel aligns only such a mapping, and
    /// moves only an aligned one without splitting its huge pages. The caller then cuts the padding
    /// off, since a huge page that reached into it would be memory beyond the limit.
    fn padded(len: usize) -> usize {
        let per_huge_page = huge_page_bytes(os_page_bytes()) / size_of::<T>();
        if len < per_huge_page { len } else { len.next_multiple_of(per_huge_page) }
    }

    fn remap(&mut self, len: usize) -> io::Result<()> {
        let (old, new) = (self.len * size_of::<T>(), len * size_of::<T>());
        // SAFETY: this is our whole mapping, and `&mut self` proves that nothing borrows it.
        let base =
            unsafe { libc::mremap(self.base.as_ptr().cast(), old, new, libc::MREMAP_MAYMOVE) };
        (self.base, self.len) = (mapped(base)?, len);
        Ok(())
    }

    /// Advises the kernel for or against huge pages. One without transparent huge pages refuses.
    pub fn use_huge_pages(&mut self, wanted: bool) {
        let advice = if wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
        // SAFETY: the range is our whole mapping, and this advice leaves its contents alone.
        let status =
            unsafe { libc::madvise(self.base.as_ptr().cast(), self.len * size_of::<T>(), advice) };
        if let Err(error) = checked(status)
            && wanted
        {
            static TOLD: Once = Once::new();
            TOLD.call_once(|| tracing::info!("the kernel gives no huge pages ({error})"));
        }
    }

    /// Gives the memory of `unused` back to the kernel, even if the process has locked it. The
    /// elements from its start to the region's end may turn to zero.
    pub fn release(&mut self, unused: Range<usize>) {
        assert!(unused.start <= unused.end && unused.end <= self.len);
        let os_page = os_page_bytes();
        let [start, end] =
            [unused.start, unused.end].map(|at| (at * size_of::<T>()).next_multiple_of(os_page));
        if start == end {
            return;
        }
        let first = self.base.as_ptr().wrapping_byte_add(start).cast();
        // SAFETY: a mapping ends on a page boundary, so the range lies within ours. Nothing
        // borrows it, and zeroes are a valid `T`.
        if let Err(error) = unsafe { discard(first, end - start) } {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "cannot return memory to the system ({error}), so the process may outgrow -m: \
                     allow it madvise, and under -k also munlock and mlock2"
                );
            });
        }
    }

    /// The value that begins at an element. Unlike a cast of a slice, it checks no alignment at run
    /// time.
    #[inline(always)]
    pub fn view<V: Pod>(&self, index: u32) -> &V {
        // SAFETY: the place is checked, any bytes are a `Pod`, and the result borrows `self`.
        unsafe { self.place(index).as_ref() }
    }

    #[inline(always)]
    pub fn view_mut<V: Pod>(&mut self, index: u32) -> &mut V {
        // SAFETY: as in `view`, and `&mut self` makes this the only borrow.
        unsafe { self.place(index).as_mut() }
    }

    /// A pointer that is aligned for a `V`, all of which lies within the region.
    #[inline(always)]
    fn place<V>(&self, index: u32) -> NonNull<V> {
        const { assert!(align_of::<V>() <= align_of::<T>() && usize::BITS > u32::BITS) };
        assert!(index as usize + const { size_of::<V>().div_ceil(size_of::<T>()) } <= self.len);
        // SAFETY: the index is within the mapping.
        unsafe { self.base.add(index as usize).cast() }
    }

    /// Starts loading an element's cache line, or one some bytes after it. Any place is harmless.
    #[inline(always)]
    pub fn prefetch(&self, index: usize, offset_bytes: usize) {
        prefetch(self.base.as_ptr().wrapping_add(index).wrapping_byte_add(offset_bytes));
    }
}

/// Frees the pages of a range, which read as zeroes afterwards.
///
/// # Safety
///
/// The range must be whole pages of a private anonymous mapping, which nothing borrows.
unsafe fn discard(first: *mut libc::c_void, bytes: usize) -> io::Result<()> {
    // SAFETY: the caller gives up the contents, and locking or unlocking changes none.
    unsafe {
        let advise = |advice| checked(libc::madvise(first, bytes, advice));
        let Err(error) = advise(libc::MADV_DONTNEED) else { return Ok(()) };
        // This error means that the pages are locked, which only Linux 5.18 and later can ignore.
        if error.raw_os_error() != Some(libc::EINVAL) {
            return Err(error);
        }
        advise(libc::MADV_DONTNEED_LOCKED).or_else(|_| {
            checked(libc::munlock(first, bytes))?;
            advise(libc::MADV_DONTNEED)?;
            checked(libc::mlock2(first, bytes, libc::MLOCK_ONFAULT))
        })
    }
}

fn checked(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn mapped<T>(base: *mut libc::c_void) -> io::Result<NonNull<T>> {
    NonNull::new(base.cast())
        .filter(|_| base != libc::MAP_FAILED)
        .ok_or_else(io::Error::last_os_error)
}

impl<T: Pod> Deref for Region<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned and holds `len` elements, and any bytes are a `Pod`.
        unsafe { std::slice::from_raw_parts(self.base.as_ptr(), self.len) }
    }
}

impl<T: Pod> DerefMut for Region<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `&mut self` makes this the only borrow.
        unsafe { std::slice::from_raw_parts_mut(self.base.as_ptr(), self.len) }
    }
}

impl<T> Drop for Region<T> {
    fn drop(&mut self) {
        // SAFETY: this is our whole mapping, and no borrow of it outlives `self`.
        let status = unsafe { libc::munmap(self.base.as_ptr().cast(), self.len * size_of::<T>()) };
        if let Err(error) = checked(status) {
            tracing::warn!("cannot unmap a store's memory ({error})");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 1 << 18;

    #[test]
    fn growing_keeps_the_contents_and_adds_zeroes() {
        let mut region = Region::<u32>::new(3).unwrap();
        region.copy_from_slice(&[1, 2, 3]);
        region.grow(LEN).unwrap();
        assert_eq!((&region[..4], region[LEN - 1]), (&[1, 2, 3, 0][..], 0));
    }

    #[test]
    fn releasing_drops_the_end_and_spares_all_before_it() {
        let mut region = Region::<u32>::new(LEN).unwrap();
        region.fill(7);
        region.release(1001..LEN);
        assert_eq!((&region[..1001], region[LEN - 1]), (&[7; 1001][..], 0));
    }

    /// Makes `MADV_DONTNEED_LOCKED` fail on this thread, as it does before Linux 5.18.
    fn forget_the_newer_advice() {
        use seccompiler::*;
        let (width, advice) = (SeccompCmpArgLen::Dword, libc::MADV_DONTNEED_LOCKED as u64);
        let is_newer = SeccompCondition::new(2, width, SeccompCmpOp::Eq, advice).unwrap();
        let rules = [(libc::SYS_madvise, vec![SeccompRule::new(vec![is_newer]).unwrap()])];
        let (refuse, arch) = (SeccompAction::Errno(libc::EINVAL as u32), std::env::consts::ARCH);
        let filter = SeccompFilter::new(
            rules.into(),
            SeccompAction::Allow,
            refuse,
            arch.try_into().unwrap(),
        );
        apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
    }

    #[test]
    fn memory_is_released_on_new_and_old_kernels_whether_locked_or_not() {
        const BYTES: usize = 128 << 10;
        for (is_old, is_locked) in [(false, true), (true, false), (true, true)] {
            let on_own_thread = std::thread::spawn(move || {
                is_old.then(forget_the_newer_advice);
                let mut region = Region::<u8>::new(BYTES).unwrap();
                if is_locked {
                    let first = region.as_ptr().cast();
                    // SAFETY: locking changes no contents.
                    checked(unsafe { libc::mlock2(first, BYTES, libc::MLOCK_ONFAULT) }).unwrap();
                }
                region.fill(7);
                region.release(BYTES / 2..BYTES);
                assert_eq!(region[BYTES / 2 - 1..][..2], [7, 0]);
                region.grow(2 * BYTES).expect("it is still one mapping");
            });
            on_own_thread.join().unwrap();
        }
    }
}

//! Keeps code that ran only at start-up out of the resident set, by which a cache is judged.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use libc::{PF_W, PT_LOAD, dl_phdr_info};

/// Unmaps the read-only pages of the program and its libraries. They stay in the page cache, and
/// those still in use come back at their next use, for a minor fault each.
pub fn shed_start_up_code() {
    // A debugger's breakpoints live in those pages.
    if !cfg!(debug_assertions) {
        // SAFETY: the callback has the signature that is asked for, and ignores its data pointer.
        unsafe { libc::dl_iterate_phdr(Some(shed_object), std::ptr::null_mut()) };
    }
}

unsafe extern "C" fn shed_object(object: *mut dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid description, with that many headers behind it. A segment
    // that cannot be written equals its file, so dropping its pages changes nothing that is read.
    unsafe {
        let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let headers = std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
        for segment in
            headers.iter().filter(|header| header.p_type == PT_LOAD && header.p_flags & PF_W == 0)
        {
            let start = ((*object).dlpi_addr as usize).wrapping_add(segment.p_vaddr as usize);
            let (first, end) =
                (start.next_multiple_of(page_bytes), start + segment.p_memsz as usize);
            let whole_pages_bytes = end.saturating_sub(first) / page_bytes * page_bytes;
            libc::madvise(first as *mut c_void, whole_pages_bytes, libc::MADV_DONTNEED);
        }
    }
    0
}

//! Takes back the locked memory that glommio spends on buffers.
//!
//! Each executor registers 64 KiB with each of its three rings, whatever it is told, and offers no
//! way to those rings. Nothing here uses the buffers, but they count against the memlock limit
//! with the rings themselves, and would use up the usual 8 MiB at about 30 cores.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

const IORING_UNREGISTER_BUFFERS: libc::c_uint = 1;

/// Runs `make`, and unregisters the buffers of every ring that it opens. The kernel hands out the
/// lowest free descriptor, so those rings lie between the lowest before and the lowest after.
pub fn unregister_buffers_made_by<T>(make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let first = lowest_free_descriptor()?;
    let made = make()?;
    for fd in first..lowest_free_descriptor()? {
        // SAFETY: the request takes no argument, and fails on anything but a ring with registered
        // buffers, which only glommio has. The kernel keeps a buffer for as long as it uses it.
        unsafe {
            libc::syscall(libc::SYS_io_uring_register, fd, IORING_UNREGISTER_BUFFERS, 0usize, 0)
        };
    }
    Ok(made)
}

fn lowest_free_descriptor() -> io::Result<RawFd> {
    io::stderr().as_fd().try_clone_to_owned().map(|copy| copy.as_raw_fd())
}

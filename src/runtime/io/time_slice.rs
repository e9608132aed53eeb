//! Asks the scheduler for short time slices.
//!
//! From Linux 6.12 on, a thread with a shorter slice takes the CPU from its neighbour as soon as it
//! wakes. It gets no more CPU time, and needs no privilege. Older kernels ignore the wish.
#![allow(unsafe_code)]

use nix::errno::Errno;

/// The least that the kernel allows.
const SHORT_NANOS: u64 = 100_000;

/// For the calling thread, whose policy and priority stay as they are.
pub fn set_short(is_short: bool) {
    let set = attributes().and_then(|mut attributes| {
        if attributes.sched_policy != libc::SCHED_OTHER as u32 {
            return Ok(0);
        }
        attributes.sched_runtime = if is_short { SHORT_NANOS } else { 0 };
        // SAFETY: the kernel only reads `attributes`, as far as their own `size` says.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0)
        })
    });
    if let Err(error) = set {
        tracing::debug!("the time slice stays as it is ({error})");
    }
}

fn attributes() -> nix::Result<libc::sched_attr> {
    // SAFETY: zero is valid for every field, and the kernel writes no more than the size given.
    unsafe {
        let (mut attributes, size) = (std::mem::zeroed(), size_of::<libc::sched_attr>());
        Errno::result(libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0))?;
        Ok(attributes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_slice_can_be_taken_back_and_leaves_the_priority_alone() {
        let look = || attributes().map(|it| (it.sched_nice, it.sched_runtime)).unwrap();
        // SAFETY: the call takes no pointer. On Linux it concerns this thread alone.
        let nice = unsafe { libc::nice(1) };
        let (_, usual_nanos) = look();
        set_short(true);
        // A kernel that has no such slices reports none.
        assert_eq!(look(), (nice, usual_nanos.min(SHORT_NANOS)));
        set_short(false);
        assert_eq!(look(), (nice, usual_nanos));
    }
}

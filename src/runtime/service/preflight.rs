//! Raises the process's limits and makes sure that io_uring will work, before any core needs it.
//!
//! glommio panics, with a misleading message, on everything that is checked here.

use std::{fs, io};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

use super::{Error, Settings};
use crate::runtime::probe_ring;

const MIN_KERNEL: (u32, u32) = (6, 1);
/// glommio refuses to start with less, even as root.
const MIN_MEMLOCK_BYTES: u64 = 512 << 10;
/// glommio's rings and wake-ups, and the core's own ring.
const DESCRIPTORS_PER_CORE: u64 = 8;
/// Standard streams, listeners, internal connections and the files that a reload reads.
const SPARE_DESCRIPTORS: u64 = 32;

const MEMLOCK_CURE: &str =
    "raise it with ulimit -l, LimitMEMLOCK= in systemd, or --ulimit memlock=-1 in Docker";
const NOFILE_CURE: &str =
    "raise it with ulimit -n, LimitNOFILE= in systemd, or --ulimit nofile= in Docker";

/// Runs before privileges are dropped, since only root can raise a hard limit.
pub fn raise_limits(settings: &Settings, warnings: &mut Vec<String>) -> Result<(), Error> {
    let wanted_bytes = if settings.lock_memory { RLIM_INFINITY } else { 0 };
    let memlock_bytes = raise(Resource::RLIMIT_MEMLOCK, wanted_bytes);
    if memlock_bytes < MIN_MEMLOCK_BYTES {
        let (has, needs) = (memlock_bytes >> 10, MIN_MEMLOCK_BYTES >> 10);
        let cause = format!("the memlock limit is {has} KiB, and io_uring needs {needs} or more");
        return Err(Error::new(cause, MEMLOCK_CURE));
    }

    let own = SPARE_DESCRIPTORS + DESCRIPTORS_PER_CORE * settings.cpus.len() as u64;
    let clients = settings.shard.max_connections as u64;
    let descriptors = raise(Resource::RLIMIT_NOFILE, own + clients);
    if descriptors <= own {
        let cause = format!("the limit of {descriptors} open files leaves none for clients");
        return Err(Error::new(cause, format!("{NOFILE_CURE}, to {}", own + clients)));
    } else if descriptors < own + clients {
        warnings.push(format!(
            "the limit of {descriptors} open files is too low for -c {clients}: {NOFILE_CURE}, to {}",
            own + clients
        ));
    }

    if settings.core_dumps && raise(Resource::RLIMIT_CORE, RLIM_INFINITY) == 0 {
        let cure = "raise it with ulimit -c or LimitCORE= in systemd, or remove -r";
        return Err(Error::new("-r asks for core dumps, but their hard limit is 0", cure));
    }
    Ok(())
}

/// Lifts the soft limit to the hard one, and both to `wanted` if that is more and is allowed.
/// Returns the limit that is then in force.
fn raise(resource: Resource, wanted: u64) -> u64 {
    let Ok((soft, hard)) = getrlimit(resource) else { return RLIM_INFINITY };
    let mut tries = [wanted.max(hard), hard].into_iter();
    tries.find(|&limit| setrlimit(resource, limit, limit).is_ok()).unwrap_or(soft)
}

/// Runs after privileges are dropped, since root may be allowed what its successor is not.
pub fn check_ring() -> Result<(), Error> {
    if let Ok(system) = nix::sys::utsname::uname() {
        check_kernel(&system.release().to_string_lossy())?;
    }
    probe_ring().map_err(|error| {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let filtered = read("/proc/self/status").lines().any(|line| line == "Seccomp:\t2");
        explain(&error, read("/proc/sys/kernel/io_uring_disabled").trim(), filtered)
    })
}

fn check_kernel(release: &str) -> Result<(), Error> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map_while(|n| n.parse().ok());
    if numbers.next().zip(numbers.next()).is_some_and(|version| version < MIN_KERNEL) {
        let (major, minor) = MIN_KERNEL;
        let cause = format!("the io_uring of Linux {release} is too old");
        return Err(Error::new(cause, format!("use kernel {major}.{minor} or later")));
    }
    Ok(())
}

fn explain(error: &io::Error, disabled_by_sysctl: &str, filtered: bool) -> Error {
    match (error.raw_os_error().unwrap_or(0), disabled_by_sysctl) {
        (libc::ENOMEM, _) => Error::new("the memlock limit is too low for io_uring", MEMLOCK_CURE),
        (libc::EPERM, "2") => Error::new(
            "io_uring is turned off by sysctl",
            "run sysctl -w kernel.io_uring_disabled=0",
        ),
        (libc::EPERM, "1") => Error::new(
            "io_uring is restricted by sysctl",
            "join the group in kernel.io_uring_group, or run sysctl -w kernel.io_uring_disabled=0",
        ),
        (libc::EPERM | libc::EACCES | libc::ENOSYS, _) if filtered => Error::new(
            "io_uring is blocked by a seccomp filter",
            "allow io_uring_setup, io_uring_enter and io_uring_register; in Docker, pass \
             --security-opt seccomp=deploy/seccomp.json",
        ),
        (libc::ENOSYS, _) => {
            Error::new("this kernel has no io_uring", "use one built with CONFIG_IO_URING")
        }
        _ => Error::new(
            format!("cannot set up io_uring ({error})"),
            "check that no sandbox, SELinux or AppArmor policy denies it",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_compared_by_number() {
        for old in ["5.15.0-91-generic", "6.0.19", "4.18.0-553.el8_10.x86_64"] {
            assert!(check_kernel(old).unwrap_err().to_string().contains("6.1 or later"), "{old}");
        }
        for usable in ["6.1.0-18-amd64", "6.12.9+bpo", "6.1-rc2", "10.0", "strange"] {
            assert!(check_kernel(usable).is_ok(), "{usable}");
        }
    }

    #[test]
    fn each_reason_for_a_missing_ring_gets_its_own_cure() {
        for (errno, sysctl, filtered, cure) in [
            (libc::EPERM, "2", true, "kernel.io_uring_disabled=0"),
            (libc::EPERM, "1", false, "kernel.io_uring_group"),
            (libc::EPERM, "0", true, "seccomp=deploy/seccomp.json"),
            (libc::ENOSYS, "", true, "seccomp=deploy/seccomp.json"),
            (libc::ENOSYS, "", false, "CONFIG_IO_URING"),
            (libc::ENOMEM, "0", true, "LimitMEMLOCK"),
            (libc::EACCES, "0", false, "SELinux"),
        ] {
            let line = explain(&io::Error::from_raw_os_error(errno), sysctl, filtered).to_string();
            assert!(line.contains(cure), "{line}");
        }
    }
}

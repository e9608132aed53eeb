//! Why a core cannot have io_uring, in an operator's terms.

use std::{fs, io};

#[derive(Debug, thiserror::Error)]
#[error("{cause}: {cure}")]
pub struct Refusal {
    pub cause: String,
    pub cure: &'static str,
}

impl Refusal {
    /// Explains the failure to set up a ring or an executor.
    pub fn of(error: &io::Error) -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let filtered = read("/proc/self/status").lines().any(|line| line == "Seccomp:\t2");
        Self::explain(error, read("/proc/sys/kernel/io_uring_disabled").trim(), filtered)
    }

    fn explain(error: &io::Error, disabled_by_sysctl: &str, filtered: bool) -> Self {
        let (cause, cure) = match (error.raw_os_error().unwrap_or(0), disabled_by_sysctl) {
            (libc::ENOMEM, _) => (
                "the memlock limit is too low for io_uring",
                "raise it with ulimit -l, LimitMEMLOCK= in systemd, or --ulimit memlock=-1 in Docker",
            ),
            (libc::EPERM, "2") => {
                ("io_uring is turned off by sysctl", "run sysctl -w kernel.io_uring_disabled=0")
            }
            (libc::EPERM, "1") => (
                "io_uring is restricted by sysctl",
                "join the group in kernel.io_uring_group, or run sysctl -w kernel.io_uring_disabled=0",
            ),
            (libc::EPERM | libc::EACCES | libc::ENOSYS, _) if filtered => (
                "io_uring is blocked by a seccomp filter",
                "allow io_uring_setup, io_uring_enter and io_uring_register; in Docker, pass \
                 --security-opt seccomp=deploy/seccomp.json",
            ),
            (libc::ENOSYS, _) => {
                ("this kernel has no io_uring", "use one built with CONFIG_IO_URING")
            }
            (libc::EINVAL, _) => ("this kernel's io_uring is too old", "use Linux 6.1 or later"),
            (libc::EAGAIN, _) => (
                "the limit on threads leaves no second one for each shard, as io_uring needs",
                "raise `ulimit -u`, or lower -t",
            ),
            (libc::EMFILE, _) => (
                "the limit on open files is too low for io_uring",
                "raise `ulimit -n`, or lower -t",
            ),
            _ => {
                return Self {
                    cause: format!("io_uring cannot be set up ({error})"),
                    cure: "check that no sandbox, SELinux or AppArmor policy denies it",
                };
            }
        };
        Self { cause: cause.into(), cure }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reason_for_a_missing_ring_gets_its_own_cure() {
        for (errno, sysctl, filtered, cure) in [
            (libc::EPERM, "2", true, "kernel.io_uring_disabled=0"),
            (libc::EPERM, "1", false, "kernel.io_uring_group"),
            (libc::EPERM, "0", true, "seccomp=deploy/seccomp.json"),
            (libc::ENOSYS, "", true, "seccomp=deploy/seccomp.json"),
            (libc::ENOSYS, "", false, "CONFIG_IO_URING"),
            (libc::ENOMEM, "0", true, "LimitMEMLOCK"),
            (libc::EINVAL, "", true, "Linux 6.1"),
            (libc::EACCES, "0", false, "SELinux"),
        ] {
            let refusal = Refusal::explain(&io::Error::from_raw_os_error(errno), sysctl, filtered);
            assert!(refusal.cure.contains(cure), "{refusal}");
        }
    }
}

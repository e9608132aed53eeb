//! What the machine and the process's cgroup allow: CPUs and memory.

use std::fmt;
use std::fs;
use std::path::Path;

#[derive(Clone, Debug)]
pub struct HostCpus {
    /// The CPUs in the process's affinity mask.
    pub cpus: Vec<usize>,
    /// How many of them the cgroup's quota can keep busy; at least 1.
    pub usable_cores: usize,
}

impl HostCpus {
    /// The size of an affinity mask.
    pub const CPU_LIMIT: usize = libc::CPU_SETSIZE as usize;

    pub fn detect() -> Self {
        let cores = core_affinity::get_core_ids().unwrap_or_default();
        Self {
            cpus: cores.iter().map(|core| core.id).collect(),
            usable_cores: std::thread::available_parallelism().map_or(1, usize::from),
        }
    }
}

/// Shows CPUs as the kernel does: `0-3,8`.
pub struct CpuList<'a>(pub &'a [usize]);

impl fmt::Display for CpuList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for run in self.0.chunk_by(|cpu, next| cpu + 1 == *next) {
            write!(f, "{separator}{}", run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
            separator = ",";
        }
        Ok(())
    }
}

/// The machine's RAM.
pub fn memory_bytes() -> Option<usize> {
    nix::sys::sysinfo::sysinfo().ok()?.ram_total().try_into().ok()
}

/// The tightest memory limit on this process's cgroup and those above it.
pub fn cgroup_memory_bytes() -> Option<usize> {
    memory_limit(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

fn memory_limit(memberships: &str, mount: &Path) -> Option<usize> {
    let limit_of = |membership: &str| {
        let (controllers, group) = membership.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        // A container may see its own group as the root, under the host's name for it.
        let limits = Path::new(group).ancestors().map(|group| root.join(group).join(file));
        limits.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_collapse_into_ranges() {
        assert_eq!(CpuList(&[0, 1, 2, 3, 8, 10, 11]).to_string(), "0-3,8,10-11");
    }

    #[test]
    fn the_tightest_limit_above_the_process_counts_in_either_cgroup_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("slice/memory.max", "1000\n"),
            ("slice/unit/memory.max", "max\n"),
            ("slice/tight/memory.max", "10\n"),
            ("free/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "2000\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        for (memberships, limit) in [
            ("0::/slice/unit\n", Some(1000)),
            ("0::/slice/tight\n", Some(10)),
            ("0::/free\n", None),
            ("5:cpu:/slice\n4:memory:/docker/abc\n0::/\n", Some(2000)),
        ] {
            assert_eq!(memory_limit(memberships, mount.path()), limit, "{memberships}");
        }
    }
}

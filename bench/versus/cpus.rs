//! Lists of CPUs, as `taskset` writes them.

use std::ffi::OsString;
use std::fmt;
use std::str::FromStr;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::Result;

const MAX_CPU: u16 = 8191;

/// Never empty.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct CpuList(Vec<usize>);

impl CpuList {
    /// The CPUs that this process may use.
    pub fn allowed() -> Result<Self> {
        let cores = core_affinity::get_core_ids().ok_or("cannot read the CPU affinity")?;
        Ok(Self(cores.iter().map(|core| core.id).collect()))
    }

    pub fn count(&self) -> u32 {
        self.0.len() as u32
    }

    /// Keeps the calling thread on these CPUs.
    pub fn confine_thread(&self) -> Result<()> {
        let mut set = CpuSet::new();
        self.0.iter().try_for_each(|&cpu| set.set(cpu))?;
        Ok(sched_setaffinity(Pid::from_raw(0), &set)?)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|cpu| other.0.contains(cpu))
    }

    pub fn first(&self, count: u32) -> Self {
        Self(self.0.iter().copied().take(count.max(1) as usize).collect())
    }

    /// The CPUs that are not `taken`, or all of them if that leaves none.
    pub fn beside(&self, taken: &Self) -> Self {
        let free: Vec<_> = self.0.iter().copied().filter(|cpu| !taken.0.contains(cpu)).collect();
        if free.is_empty() { self.clone() } else { Self(free) }
    }

    /// The words that confine the command after them to these CPUs.
    pub fn taskset(&self) -> Vec<OsString> {
        vec!["taskset".into(), "-c".into(), self.to_string().into()]
    }
}

impl FromStr for CpuList {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text: &str| text.trim().parse().ok().filter(|&cpu: &u16| cpu <= MAX_CPU);
        let mut cpus = Vec::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (number(first), number(last)) {
                (Some(first), Some(last)) if first <= last => {
                    cpus.extend((first..=last).map(usize::from))
                }
                _ => return Err("use CPU numbers and ranges, such as 0-3,8"),
            }
        }
        cpus.sort_unstable();
        cpus.dedup();
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.chunk_by(|low, high| low + 1 == *high).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        out.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

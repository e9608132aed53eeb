//! What the kernel knows of a running process: CPU time, memory and descriptors.

use std::fs;
use std::time::Duration;

use crate::Result;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

/// What a process's living threads have used.
#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu_time: Duration,
    /// Voluntary context switches: each is a thread that went to sleep and had to be woken. A
    /// thread that yields or is preempted makes none.
    pub wake_ups: u64,
}

impl Usage {
    pub fn since(self, start: Self) -> Self {
        Self {
            cpu_time: self.cpu_time.saturating_sub(start.cpu_time),
            wake_ups: self.wake_ups.saturating_sub(start.wake_ups),
        }
    }
}

impl Process {
    pub fn usage(self) -> Result<Usage> {
        let cpu_time = self.cpu_time()?;
        let wake_ups = self.sum("status", |status| field(status, "voluntary_ctxt_switches:"))?;
        Ok(Usage { cpu_time, wake_ups })
    }

    /// Time on a CPU, in user and kernel mode, over all living threads.
    pub fn cpu_time(self) -> Result<Duration> {
        let nanos = self.sum("schedstat", |schedstat| schedstat.split(' ').next())?;
        if nanos == 0 {
            return Err(
                "/proc/PID/task/*/schedstat is empty: use a kernel with CONFIG_SCHED_INFO".into()
            );
        }
        Ok(Duration::from_nanos(nanos))
    }

    pub fn rss_bytes(self) -> Result<u64> {
        self.status_bytes("VmRSS:")
    }

    pub fn peak_rss_bytes(self) -> Result<u64> {
        self.status_bytes("VmHWM:")
    }

    /// What the process has sent to disks, or left in the page cache for them.
    pub fn written_bytes(self) -> Result<u64> {
        let io = fs::read_to_string(format!("/proc/{}/io", self.0))?;
        Ok(field(&io, "write_bytes:").ok_or("the kernel does not count I/O")?.parse()?)
    }

    pub fn descriptors(self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.0))?.count())
    }

    fn status_bytes(self, name: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        Ok(field(&status, name).ok_or("the server has exited")?.parse::<u64>()? << 10)
    }

    /// Adds up the figure that `pick` finds in each thread's `file`.
    fn sum(self, file: &str, pick: fn(&str) -> Option<&str>) -> Result<u64> {
        let mut sum = 0;
        for task in fs::read_dir(format!("/proc/{}/task", self.0))? {
            // A thread may end between the listing and the read.
            let Ok(text) = fs::read_to_string(task?.path().join(file)) else { continue };
            sum += pick(&text).unwrap_or_default().parse::<u64>()?;
        }
        Ok(sum)
    }
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.split_whitespace().skip_while(|&word| word != name).nth(1)
}

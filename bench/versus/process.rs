//! What the kernel knows of a running process: CPU time, memory and descriptors.

use std::fs;
use std::time::Duration;

use crate::Result;

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// Time on a CPU, in user and kernel mode, over all living threads.
    pub fn cpu_time(self) -> Result<Duration> {
        let mut nanos = 0;
        for task in fs::read_dir(format!("/proc/{}/task", self.0))? {
            // A thread may end between the listing and the read.
            let Ok(schedstat) = fs::read_to_string(task?.path().join("schedstat")) else {
                continue;
            };
            nanos += schedstat.split(' ').next().unwrap_or_default().parse::<u64>()?;
        }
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

    pub fn descriptors(self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.0))?.count())
    }

    fn status_bytes(self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let kib = status.split_whitespace().skip_while(|&word| word != field).nth(1);
        Ok(kib.ok_or("the server has exited")?.parse::<u64>()? << 10)
    }
}

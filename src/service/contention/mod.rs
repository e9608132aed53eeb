//! Says when the set-up does not suit the load, from the kernel's counts for the shards' threads.
//!
//! The main thread reads those counts, so the cores do no work for it.

mod verdict;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::unistd::Pid;

use self::verdict::{Cause, Judge, SetUp, ThreadTotals};
use super::settings::Settings;

const INTERVAL: Duration = Duration::from_secs(10);

static WAKE_UPS_DOMINATE: AtomicBool = AtomicBool::new(false);
static CPU_WAITS_DOMINATE: AtomicBool = AtomicBool::new(false);

/// The latest verdict, as rows of `stats utsuwa`.
pub fn stats_rows() -> [(&'static str, u64); 2] {
    [("wake_ups_dominate", &WAKE_UPS_DOMINATE), ("cpu_waits_dominate", &CPU_WAITS_DOMINATE)]
        .map(|(name, holds)| (name, holds.load(Ordering::Relaxed).into()))
}

pub struct Contention {
    threads: Vec<Pid>,
    judge: Judge,
    begun: Instant,
    /// `None` once the kernel's counts have proved unreadable.
    next_sample: Option<Instant>,
    has_logged: bool,
}

impl Contention {
    pub fn new(settings: &Settings, threads: Vec<Pid>) -> Self {
        let judge = Judge::new(SetUp {
            shards: threads.len(),
            cpus: settings.usable_cpus,
            is_pinned: settings.cpus.iter().any(Option::is_some),
            lends: settings.shard.lend,
        });
        let begun = Instant::now();
        Self { threads, judge, begun, next_sample: Some(begun + INTERVAL), has_logged: false }
    }

    pub fn next_sample_in(&self) -> Option<Duration> {
        self.next_sample.map(|at| at.saturating_duration_since(Instant::now()))
    }

    pub fn sample(&mut self) {
        let mut totals = ThreadTotals::default();
        let read = self.threads.iter().try_for_each(|&thread| add(thread, &mut totals));
        self.next_sample = read.is_ok().then(|| Instant::now() + INTERVAL);
        if let Err(error) = read {
            tracing::info!("notice: cannot tell whether shards wait for a CPU (/proc: {error})");
        }
        let cause = self.judge.sample(self.begun.elapsed(), totals);
        WAKE_UPS_DOMINATE.store(cause == Some(Cause::WakeUps), Ordering::Relaxed);
        CPU_WAITS_DOMINATE.store(cause == Some(Cause::CpuWaits), Ordering::Relaxed);
        if let Some(cause) = cause.filter(|_| !self.has_logged) {
            self.has_logged = true;
            tracing::info!("notice: {}", self.judge.notice(cause));
        }
    }
}

fn add(thread: Pid, totals: &mut ThreadTotals) -> io::Result<()> {
    let read = |file| fs::read_to_string(format!("/proc/self/task/{thread}/{file}"));
    let number = |word: Option<&str>| {
        word.and_then(|word| word.trim().parse().ok()).ok_or(io::ErrorKind::InvalidData)
    };
    let (schedstat, status) = (read("schedstat")?, read("status")?);
    let mut nanos = schedstat.split(' ');
    totals.running += Duration::from_nanos(number(nanos.next())?);
    totals.waiting += Duration::from_nanos(number(nanos.next())?);
    let sleeps = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    totals.wake_ups += number(sleeps)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_counts_a_threads_sleeps_and_its_time() {
        let totals = || {
            let mut totals = ThreadTotals::default();
            add(nix::unistd::gettid(), &mut totals).map(|()| totals).unwrap()
        };
        let before = totals();
        (0..5).for_each(|_| std::thread::sleep(Duration::from_millis(10)));
        let after = totals();
        assert!(after.wake_ups > before.wake_ups && after.running > before.running, "{after:?}");
    }
}

//! Whether wake-ups or waits for a CPU dominate the shards' time, and the cure. No I/O, no clock.

use std::time::Duration;

/// How long a cause must last before it is reported.
const LASTING: Duration = Duration::from_secs(60);

/// Shards count as idle while together they run or wait for less than one part in this many.
const IDLE_SHARE: u32 = 20;

/// Sleeping and waking take 10 to 20 µs of CPU time. So they take about as much as all other work
/// when a thread runs for less than this between two sleeps.
const SHORT_RUN: Duration = Duration::from_micros(40);

/// With fewer shards than this, most wake-ups come from clients and not from other shards, so no
/// flag would avoid them.
const MANY_SHARDS: usize = 4;

/// What the shards' threads have done since they began, added up.
#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadTotals {
    pub running: Duration,
    /// Ready to run, while their CPUs ran something else.
    pub waiting: Duration,
    pub wake_ups: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct SetUp {
    pub shards: usize,
    pub cpus: usize,
    pub is_pinned: bool,
    pub lends: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    WakeUps,
    CpuWaits,
}

pub struct Judge {
    set_up: SetUp,
    /// The time of the last sample, and its totals.
    last: (Duration, ThreadTotals),
    /// Since when one cause or the other has dominated every sample.
    dominated_since: Option<Duration>,
}

impl Judge {
    pub fn new(set_up: SetUp) -> Self {
        Self { set_up, last: Default::default(), dominated_since: None }
    }

    /// Takes the totals at `now`, and returns the cause if there has been one for a minute.
    pub fn sample(&mut self, now: Duration, totals: ThreadTotals) -> Option<Cause> {
        let (then, before) = std::mem::replace(&mut self.last, (now, totals));
        let running = totals.running.saturating_sub(before.running);
        let waiting = totals.waiting.saturating_sub(before.waiting);
        let wake_ups = totals.wake_ups.saturating_sub(before.wake_ups);
        let may_spare_wake_ups = self.set_up.shards >= MANY_SHARDS && !self.set_up.lends;
        let runs_are_short = running.as_nanos() < SHORT_RUN.as_nanos() * u128::from(wake_ups);
        let cause = if running + waiting < (now - then) / IDLE_SHARE {
            None
        } else if waiting > running {
            Some(Cause::CpuWaits)
        } else {
            (may_spare_wake_ups && runs_are_short).then_some(Cause::WakeUps)
        };
        self.dominated_since = cause.and(self.dominated_since.or(Some(then)));
        cause.filter(|_| self.dominated_since.is_some_and(|since| now - since >= LASTING))
    }

    /// The log's line for a cause, with only those cures that are not in force already.
    pub fn notice(&self, cause: Cause) -> String {
        let SetUp { shards, cpus, is_pinned, lends } = self.set_up;
        let waits = cause == Cause::CpuWaits;
        let fewer = match shards > cpus {
            true => format!("run fewer shards (-t {cpus})"),
            false => "run fewer shards (-t)".into(),
        };
        let cures = [
            (shards > 1 && !lends, "add --lend"),
            (shards > 1, &fewer),
            (waits && is_pinned, "let the kernel move them (--no-pin)"),
            (waits, "give them CPUs that nothing else uses (--cpus)"),
        ];
        let cures: Vec<_> = cures.iter().filter(|(open, _)| *open).map(|(_, cure)| *cure).collect();
        let finding = match cause {
            Cause::WakeUps => "spent most of their time on sleeping and waking",
            Cause::CpuWaits => "waited for a CPU longer than they have run",
        };
        format!("for a minute, the shards have {finding}: {}", cures.join(", or "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANY: SetUp = SetUp { shards: 16, cpus: 16, is_pinned: true, lends: false };

    /// One second of a load: milliseconds of running and of waiting, and wake-ups.
    type Load = (u64, u64, u64);
    const IDLE: Load = (1, 3, 100);
    const BUSY: Load = (14_000, 200, 5_000);
    const LONE_CLIENT: Load = (700, 100, 40_000);
    const CROWDED: Load = (600, 1_400, 2_000);

    /// The verdict after each of the loads, which last ten seconds each.
    fn verdicts(set_up: SetUp, loads: &[Load]) -> Vec<Option<Cause>> {
        let (mut judge, mut now, mut totals) =
            (Judge::new(set_up), Duration::ZERO, ThreadTotals::default());
        let sample = |&(running, waiting, wake_ups): &Load| {
            now += Duration::from_secs(10);
            totals.running += Duration::from_millis(running * 10);
            totals.waiting += Duration::from_millis(waiting * 10);
            totals.wake_ups += wake_ups * 10;
            judge.sample(now, totals)
        };
        loads.iter().map(sample).collect()
    }

    #[test]
    fn a_cause_is_named_once_it_has_lasted_a_minute_and_only_where_a_flag_helps() {
        for (set_up, load, verdict) in [
            (MANY, IDLE, None),
            (MANY, (0, 0, 0), None),
            (MANY, BUSY, None),
            (MANY, LONE_CLIENT, Some(Cause::WakeUps)),
            (SetUp { lends: true, ..MANY }, LONE_CLIENT, None),
            (SetUp { shards: 2, ..MANY }, LONE_CLIENT, None),
            (MANY, CROWDED, Some(Cause::CpuWaits)),
            (SetUp { shards: 1, ..MANY }, CROWDED, Some(Cause::CpuWaits)),
        ] {
            let expected = [None, None, None, None, None, verdict, verdict];
            assert_eq!(verdicts(set_up, &[load; 7]), expected, "{set_up:?} {load:?}");
        }
    }

    #[test]
    fn a_good_spell_ends_the_verdict_and_starts_the_minute_again() {
        let loads = [&[CROWDED; 6][..], &[BUSY], &[CROWDED; 3], &[LONE_CLIENT; 3]].concat();
        let named = verdicts(MANY, &loads).into_iter().enumerate();
        let named: Vec<_> = named.filter_map(|(index, cause)| Some((index, cause?))).collect();
        assert_eq!(named, [(5, Cause::CpuWaits), (12, Cause::WakeUps)]);
    }

    #[test]
    fn the_notice_names_no_cure_that_is_in_force_already() {
        let flags = |set_up, cause| {
            let notice = Judge::new(set_up).notice(cause);
            ["--lend", "(-t)", "(-t 2)", "--no-pin", "--cpus"].map(|flag| notice.contains(flag))
        };
        assert_eq!(flags(MANY, Cause::WakeUps), [true, true, false, false, false]);
        assert_eq!(flags(MANY, Cause::CpuWaits), [true, true, false, true, true]);
        let unpinned = SetUp { cpus: 2, is_pinned: false, lends: true, ..MANY };
        assert_eq!(flags(unpinned, Cause::CpuWaits), [false, false, true, false, true]);
    }
}

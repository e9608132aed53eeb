//! The `density`, `shift`, `expiry` and `scan` commands: what a server keeps in a given memory.
//!
//! Each trial has a new server, and an item counts only if it reads back intact. Amounts are
//! payload, the bytes of keys and values, as a share of `-m`.

use std::thread;
use std::time::{Duration, Instant};

use crate::items::{Items, Pace};
use crate::server::{Pair, Program, Server, Size};
use crate::table::{Figures, Table};
use crate::{Result, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    size: Size,
    /// Seconds that shift and expiry wait for the server to adapt
    #[arg(long, value_name = "SECONDS", default_value = "90", value_parser = units::seconds)]
    patience: Duration,
    #[command(flatten)]
    pair: Pair,
}

impl Args {
    fn start(&self, program: &Program) -> Result<Server> {
        program.start(&self.size.setup())
    }

    fn memories(&self, share: f64) -> f64 {
        share * f64::from(self.size.megabytes) * units::MIB
    }

    fn time_or_patience(&self, time: Option<Duration>) -> String {
        let (bound, time) = time.map_or(("over ", self.patience), |time| ("", time));
        format!("{bound}{:.1} s", time.as_secs_f64())
    }
}

pub fn run(args: &Args, scenario: fn(&Args, &Program) -> Result<Figures>) -> Result<()> {
    let columns = args.pair.each(|program| scenario(args, program))?;
    print!("{}", Table::side_by_side(&args.size.setup().heading(), &columns));
    Ok(())
}

/// Writes one and a half memories in each of three shapes, and counts what is kept.
pub fn density(args: &Args, program: &Program) -> Result<Figures> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mix = (0..50_000).map(|_| (10.0 * 1638.4_f64.powf(rng.f64())) as usize).collect();
    let mut figures = Figures::new();
    for (shape, items) in [
        ("20 B + 32 B", Items::new('d', 32)),
        ("44 B + 270 B", Items { key_bytes: 44, ..Items::new('d', 270) }),
        ("20 B + 10 B to 16 kB", Items { value_bytes: mix, ..Items::new('d', 0) }),
    ] {
        let server = args.start(program)?;
        let (mut client, written) = (server.client()?, items.filling(args.memories(1.5)));
        let refused = items.store(&mut client, &written, Pace::flat_out())?;
        let kept = items.present(&mut client, &written)?;
        let payload: usize = kept.iter().map(|&index| items.payload_bytes(index)).sum();
        let peak = server.process().peak_rss_bytes()?;
        figures.extend([
            (
                format!("{shape}: payload per byte of RSS"),
                format!("{:.3}", payload as f64 / peak as f64),
            ),
            (format!("{shape}: items kept"), kept.len().to_string()),
            (format!("{shape}: payload, MiB"), units::mib(payload as u64)),
            (format!("{shape}: peak RSS, MiB"), units::mib(peak)),
            (format!("{shape}: sets refused"), refused.to_string()),
        ]);
    }
    Ok(figures)
}

/// Fills with small items, then reads half a memory of large ones in laps, setting what it misses.
pub fn shift(args: &Args, program: &Program) -> Result<Figures> {
    const GETS_PER_SEC: f64 = 10_000.0;
    let (small, large) = (Items::new('s', 100), Items::new('l', 8192));
    let server = args.start(program)?;
    let mut client = server.client()?;
    small.store(&mut client, &small.filling(args.memories(1.2)), Pace::flat_out())?;
    let (working_set, start) = (large.filling(args.memories(0.5)), Instant::now());
    let (mut adapted, mut laps, mut refused) = (None, 0, 0);
    while adapted.is_none() && start.elapsed() < args.patience {
        let (mut hits, mut pace) = (0, Pace::new(GETS_PER_SEC));
        for batch in working_set.chunks(16) {
            let found = large.present(&mut client, batch)?;
            let missed: Vec<_> =
                batch.iter().copied().filter(|index| !found.contains(index)).collect();
            refused += large.store(&mut client, &missed, Pace::flat_out())?;
            hits += found.len();
            pace.did(batch.len());
        }
        laps += 1;
        adapted = (100 * hits >= 95 * working_set.len()).then(|| start.elapsed());
    }
    let held = large.share_present(&mut client, &working_set)?;
    Ok(vec![
        ("From 100 B to 8 kB values: time to 95% hits".into(), args.time_or_patience(adapted)),
        ("Laps of the new working set".into(), laps.to_string()),
        ("Share of it held at the end".into(), units::percent(held)),
        ("Sets refused".into(), refused.to_string()),
    ])
}

const SHORT_TTL: Duration = Duration::from_secs(2);

/// Long and short TTLs hold 40% of memory each, one after the other or mixed. Nobody reads them.
pub fn expiry(args: &Args, program: &Program) -> Result<Figures> {
    let half = Items::new('e', 1000).filling(args.memories(0.8)).len() / 2;
    let layouts = [
        ("Layered", [vec![3600; half], vec![2; half + 1]].concat()),
        ("Mixed", vec![3600, 1, 600, 2]),
    ];
    // The trials mostly wait, so they run side by side.
    thread::scope(|scope| {
        let mut trials = Vec::new();
        for (layout, ttl_secs) in &layouts {
            for refill_bytes in [None, Some(1000), Some(4000)] {
                let items = Items { ttl_secs: ttl_secs.clone(), ..Items::new('e', 1000) };
                trials.push(scope.spawn(move || {
                    let (label, figure) = expiry_trial(args, program, &items, refill_bytes)?;
                    Ok((format!("{layout} TTLs: {label}"), figure))
                }));
            }
        }
        trials.into_iter().map(|trial| trial.join().expect("a trial panicked")).collect()
    })
}

fn expiry_trial(
    args: &Args,
    program: &Program,
    items: &Items,
    refill_bytes: Option<usize>,
) -> Result<(String, String)> {
    const SETTLE: Duration = Duration::from_secs(1);
    let written = items.filling(args.memories(0.8));
    let lives = |&index: &usize| u64::from(items.ttl_secs(index)) > SHORT_TTL.as_secs();
    let live: Vec<usize> = written.iter().copied().filter(lives).collect();
    let server = args.start(program)?;
    let mut client = server.client()?;
    thread::sleep(SETTLE);
    items.store(&mut client, &written, Pace::flat_out())?;
    let expired = Instant::now() + SHORT_TTL;

    if let Some(value_bytes) = refill_bytes {
        // What would fit in the expired items' room, written over two seconds.
        let new = Items::new('n', value_bytes);
        let refill = new.filling(args.memories(0.35));
        thread::sleep(SHORT_TTL + SETTLE);
        new.store(&mut client, &refill, Pace::new(refill.len() as f64 / 2.0))?;
        let kept =
            [items.share_present(&mut client, &live)?, new.share_present(&mut client, &refill)?];
        let label = format!("live / new items kept after a refill of {value_bytes} B values");
        return Ok((label, kept.map(units::percent).join(" / ")));
    }
    let nearly_reclaimed = (live.len() + (written.len() - live.len()) / 100) as u64;
    let mut reclaimed = None;
    while reclaimed.is_none() && expired.elapsed() < args.patience {
        thread::sleep(Duration::from_millis(100));
        reclaimed = (client.stat("curr_items")? <= nearly_reclaimed).then(|| expired.elapsed());
    }
    Ok(("99% of expired items reclaimed after".into(), args.time_or_patience(reclaimed)))
}

/// Reads a hot quarter of memory five times, then writes three memories that nobody reads.
pub fn scan(args: &Args, program: &Program) -> Result<Figures> {
    const SETS_PER_SEC: f64 = 60_000.0;
    let [filler, hot, cold] = ['f', 'h', 'c'].map(|prefix| Items::new(prefix, 1000));
    let (hot_set, scanned) = (hot.filling(args.memories(0.25)), cold.filling(args.memories(3.0)));
    let trial = |(label, prefill, reread): (&str, f64, bool)| {
        let server = args.start(program)?;
        let mut client = server.client()?;
        filler.store(&mut client, &filler.filling(args.memories(prefill)), Pace::flat_out())?;
        hot.store(&mut client, &hot_set, Pace::flat_out())?;
        for _ in 0..5 {
            hot.present(&mut client, &hot_set)?;
            thread::sleep(Duration::from_millis(200));
        }
        for third in scanned.chunks(scanned.len().div_ceil(3)) {
            // One read for each memory written is too seldom for a plain LRU.
            if reread {
                hot.present(&mut client, &hot_set)?;
            }
            cold.store(&mut client, third, Pace::new(SETS_PER_SEC))?;
        }
        let kept = hot.share_present(&mut client, &hot_set)?;
        Ok((format!("Hot set kept, {label}"), units::percent(kept)))
    };
    let trials = [
        ("from an empty cache", 0.0, false),
        ("from a full cache", 1.0, false),
        ("from a full cache, read during the scan", 1.0, true),
    ];
    trials.into_iter().map(trial).collect()
}

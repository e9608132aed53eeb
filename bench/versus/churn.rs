//! The `churn` command: one cycle of sizes and TTLs, again and again, to show whether a server ages.
//!
//! Every cycle asks the same of the server, so any trend from one to the next is the server's.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::value_parser;

use crate::driver::{Driver, Placement};
use crate::load::Timing;
use crate::load::keys::MAX_KEYS;
use crate::load::workload::Workload;
use crate::server::{Server, Size, Subject};
use crate::table::Table;
use crate::{Result, units};

/// Key bytes, value bytes and TTLs. The keys' lengths differ, so no two phases share a key.
const PHASES: [(u8, u32, &[u32]); 5] = [
    (20, 50, &[0]),
    (24, 1000, &[0, 2]),
    (28, 200, &[5, 60]),
    (32, 16_000, &[0, 3]),
    (36, 4000, &[1, 3600]),
];

#[derive(clap::Args)]
pub struct Args {
    /// How long to run, after one cycle that fills the cache
    #[arg(long, default_value = "10", value_parser = units::minutes)]
    minutes: Duration,
    /// Length of a cycle
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u32).range(1..))]
    cycle_secs: u32,
    /// Most requests a second [default: flat out]
    #[arg(long)]
    rate: Option<NonZeroU32>,
    #[command(flatten)]
    size: Size,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    placement: Placement,
}

/// Requests a second, requests per CPU-second, hit ratio and RSS in bytes.
type Cycle = [f64; 4];

pub fn run(args: &Args) -> Result<()> {
    let (setup, driver) = args.placement.place(args.size.megabytes, args.size.threads)?;
    let server = args.subject.program().start(&setup)?;
    let mut table = Table::new([
        "       Cycle",
        "Requests per second",
        "Requests per CPU-second",
        "Hit ratio",
        "RSS, MiB",
    ]);
    let mut cycles = Vec::new();
    for number in 0..=(args.minutes.as_secs() / u64::from(args.cycle_secs)).max(2) {
        let cycle @ [ops_per_sec, per_cpu_sec, hit_ratio, rss_bytes] =
            cycle(args, &driver, &server)?;
        table.print_row([
            if number == 0 { "filling".to_owned() } else { number.to_string() },
            units::count(ops_per_sec),
            units::count(per_cpu_sec),
            units::percent(hit_ratio),
            units::mib(rss_bytes as u64),
        ]);
        cycles.push(cycle);
    }
    let (first, last) = (cycles[1], cycles[cycles.len() - 1]);
    let ratios = last.iter().zip(first).map(|(last, first)| format!("{:.3}", last / first));
    table.print_row(["last / first".to_owned()].into_iter().chain(ratios));
    Ok(())
}

/// Each phase is a look-aside client whose keys and values come to one and a half memories.
fn cycle(args: &Args, driver: &Driver, server: &Server) -> Result<Cycle> {
    let window = Duration::from_secs(args.cycle_secs.into()) / PHASES.len() as u32;
    let (mut ops_per_sec, mut cpus, mut hit_ratios) = (0.0, 0.0, 0.0);
    for (key_bytes, value_bytes, ttl_secs) in PHASES {
        let payload_bytes = f64::from(u32::from(key_bytes) + value_bytes);
        let keys = 1.5 * f64::from(args.size.megabytes) * units::MIB / payload_bytes;
        let workload = Workload {
            keys: keys.min(MAX_KEYS as f64) as u32,
            zipf: 0.9,
            key_bytes,
            value_bytes,
            set_percent: 5,
            ttl_secs: ttl_secs.to_vec(),
            refill: true,
            pipeline: 16,
            rate: args.rate,
            ..Workload::default()
        };
        let sample = driver.lean(server, &workload, Timing { warm_up: Duration::ZERO, window })?;
        ops_per_sec += sample.report.ops_per_sec;
        cpus += sample.report.ops_per_sec / sample.per_cpu_sec;
        hit_ratios += sample.report.hit_ratio();
    }
    let (phases, rss_bytes) = (PHASES.len() as f64, server.process().rss_bytes()?);
    Ok([ops_per_sec / phases, ops_per_sec / cpus, hit_ratios / phases, rss_bytes as f64])
}

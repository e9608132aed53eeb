//! The `idle` command: what a server costs while it does nothing.

use std::thread;
use std::time::{Duration, Instant};

use clap::value_parser;

use crate::client::{self, Client};
use crate::process::Process;
use crate::server::{Pair, Program, Setup};
use crate::table::{Figures, Table};
use crate::{Result, units};

/// Time for a server to finish starting, or to give back what a burst took.
const SETTLE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The servers' threads
    #[arg(short, long, default_value_t = 64, value_parser = value_parser!(u32).range(1..=1024))]
    threads: u32,
    /// Idle connections to hold, each used once
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u32).range(1..=25_000))]
    connections: u32,
    /// Seconds over which CPU time is measured
    #[arg(long, default_value = "10", value_parser = units::seconds)]
    seconds: Duration,
    #[command(flatten)]
    pair: Pair,
}

pub fn run(args: &Args) -> Result<()> {
    // Enough memory for a shard on every thread.
    let mut setup = Setup::new((8 * args.threads).max(64), args.threads);
    setup.connections += args.connections;
    let columns = args.pair.each(|program| measure(args, program, &setup))?;
    print!("{}", Table::side_by_side(&setup.heading(), &columns));
    Ok(())
}

fn measure(args: &Args, program: &Program, setup: &Setup) -> Result<Figures> {
    let server = program.start(setup)?;
    let process = server.process();
    let (empty_cpu, empty_rss) = (cpu_percent(process, args.seconds)?, process.rss_bytes()?);
    let (count, keys) = (args.connections, ["absent".to_owned()]);
    let connect = |_| {
        let mut client = server.client()?;
        client::reset_on_close(client.socket())?;
        client.get(&keys)?;
        Ok(client)
    };
    let _held: Vec<Client> = (0..count).map(connect).collect::<Result<_>>()?;
    let held_cpu = cpu_percent(process, args.seconds)?;
    let bytes_each = (process.rss_bytes()? as f64 - empty_rss as f64) / f64::from(count);
    Ok(vec![
        ("Start to first reply, ms".into(), units::brief(server.start_up.as_secs_f64() * 1e3)),
        ("RSS when empty, MiB".into(), units::mib(empty_rss)),
        ("CPU with no connections".into(), empty_cpu),
        (format!("CPU with {count} idle connections"), held_cpu),
        ("RSS per idle connection, bytes".into(), format!("{bytes_each:.0}")),
    ])
}

/// Of one core, once the server has settled.
fn cpu_percent(process: Process, window: Duration) -> Result<String> {
    thread::sleep(SETTLE);
    let (before, start) = (process.cpu_time()?, Instant::now());
    thread::sleep(window);
    let used = process.cpu_time()?.saturating_sub(before);
    Ok(format!("{:.3}%", 100.0 * used.div_duration_f64(start.elapsed())))
}

//! The `jobs` command: what clients notice of a restart, an upgrade, a migration and a new host.

mod load;
mod passing;
mod tool;

use std::thread;
use std::time::{Duration, Instant};

use clap::{ValueEnum, value_parser};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use self::load::Load;
use self::tool::Tool;
use crate::load::workload::Workload;
use crate::server::{Pair, Setup};
use crate::table::Table;
use crate::{Result, units};

#[derive(clap::Args)]
pub struct Args {
    /// The jobs to run [default: all]
    jobs: Vec<Job>,
    /// Keys, all stored beforehand and then read uniformly
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..))]
    keys: u32,
    /// The length of each value, except in `pass`
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u32).range(..=1_000_000))]
    value_bytes: u32,
    /// A server's memory limit
    #[arg(short, long, default_value_t = 1024, value_parser = value_parser!(u32).range(2..))]
    megabytes: u32,
    /// A server's threads
    #[arg(short, long, default_value_t = 2, value_parser = value_parser!(u32).range(1..=1024))]
    threads: u32,
    /// How long the clients go on after a job, and the length of each run of `pass`
    #[arg(long, default_value = "3", value_parser = units::seconds)]
    seconds: Duration,
    #[command(flatten)]
    pair: Pair,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Job {
    /// Stop and start
    Restart,
    /// The same with -e
    RestartKeeping,
    /// With --handover
    Upgrade,
    /// From memcached, with copy --follow
    Migrate,
    /// From one host to two
    GrowCold,
    /// The same with copy --follow --for
    Grow,
    /// Pipelined requests through a server that follows memcached, over memcached's own rate
    Pass,
}

pub fn run(args: &Args) -> Result<()> {
    let all = if args.jobs.is_empty() { Job::value_variants() } else { &args.jobs };
    let noticed = Vec::from_iter(all.iter().copied().filter(|&job| job != Job::Pass));
    if !noticed.is_empty() {
        print_costs(&noticed, args)?;
    }
    if all.contains(&Job::Pass) {
        let workload = Workload { keys: args.keys, ..Workload::default() };
        passing::run(
            &args.pair,
            &Setup::new(args.megabytes, args.threads),
            workload,
            args.seconds,
        )?;
    }
    Ok(())
}

fn print_costs(jobs: &[Job], args: &Args) -> Result<()> {
    let mut table = Table::new([
        "Job",
        "Took, s",
        "Requests",
        "Failed tries",
        "Slowest, ms",
        "Hits",
        "RSS of both / -m",
    ]);
    for job in jobs {
        let name = job.to_possible_value().map(|value| value.get_name().to_owned());
        let name = name.unwrap_or_default();
        let (Cost { took, peak_bytes }, tally) =
            measure(*job, args).map_err(|error| format!("{name}: {error}"))?;
        table.print_row([
            name,
            units::brief(took.as_secs_f64()),
            units::count(tally.requests as f64),
            tally.failures.to_string(),
            units::brief(tally.slowest.as_secs_f64() * 1e3),
            units::percent(tally.hits as f64 / tally.requests as f64),
            peak_bytes
                .map(|bytes| units::brief((bytes >> 20) as f64 / f64::from(args.megabytes)))
                .unwrap_or_default(),
        ]);
    }
    Ok(())
}

#[derive(Default)]
struct Cost {
    took: Duration,
    /// Of two processes on one host.
    peak_bytes: Option<u64>,
}

fn measure(job: Job, args: &Args) -> Result<(Cost, load::Tally)> {
    let ([utsuwa, peer], folder) = (args.pair.programs(), tempfile::tempdir()?);
    let path = folder.path().join("file").display().to_string();
    let utsuwa = match job {
        Job::RestartKeeping => utsuwa.with_args(&["-e", &path]),
        Job::Upgrade => utsuwa.with_args(&["--handover", &path]),
        _ => utsuwa,
    };
    let setup = Setup::new(args.megabytes, args.threads);
    let mut servers = vec![if job == Job::Migrate { &peer } else { &utsuwa }.start(&setup)?];
    let hosts = Vec::from_iter(servers.iter().map(|server| server.address));
    let load = Load::preload(args.keys, args.value_bytes as usize, &hosts)?;

    let (begun, mut cost) = (Instant::now(), Cost::default());
    let tally = load.during(args.seconds, || {
        let mut tool = None;
        match job {
            Job::Restart | Job::RestartKeeping => {
                load.switch_to(&hosts);
                let old = servers.remove(0);
                kill(Pid::from_raw(old.process().0.cast_signed()), Signal::SIGTERM)?;
                old.wait()?;
                servers.push(utsuwa.start_on(&setup, hosts[0])?);
            }
            Job::Upgrade => {
                load.switch_to(&hosts);
                let (old, new) = (servers.remove(0), utsuwa.start_on(&setup, hosts[0])?);
                while let Ok(old_bytes) = old.process().rss_bytes() {
                    let bytes = old_bytes + new.process().rss_bytes()?;
                    cost.peak_bytes = cost.peak_bytes.max(Some(bytes));
                    thread::sleep(Duration::from_millis(5));
                }
                old.wait()?;
                servers.push(new);
            }
            Job::Migrate => {
                servers.push(utsuwa.start(&setup)?);
                let tool = Tool::follow(&utsuwa, &["--quiet-for", "1s"], &servers)?;
                load.switch_to(&[servers[1].address]);
                tool.wait()?;
            }
            Job::GrowCold | Job::Grow => {
                servers.push(utsuwa.start(&setup)?);
                let follow = || Tool::follow(&utsuwa, &["--for", "1d"], &servers);
                tool = (job == Job::Grow).then(follow).transpose()?;
                load.switch_to(&[hosts[0], servers[1].address]);
                // No client may still be using the old ring at the take-over.
                thread::sleep(Duration::from_secs(1));
                tool.iter().try_for_each(Tool::take_over)?;
            }
            Job::Pass => unreachable!("it has a table of its own"),
        }
        cost.took = begun.elapsed();
        Ok(tool)
    })?;
    Ok((cost, tally))
}

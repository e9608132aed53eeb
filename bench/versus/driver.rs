//! Runs one load against one server, as a child process on this host or another, and reads the
//! server's usage around it.

use std::env;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::Result;
use crate::cpus::CpuList;
use crate::load::keys::FIRST_STAMP;
use crate::load::wire::key_padding;
use crate::load::workload::Workload;
use crate::load::{self, Report, Timing};
use crate::process::Usage;
use crate::server::{Server, Setup};

#[derive(clap::Args)]
#[command(next_help_heading = "Placement")]
pub struct Placement {
    /// CPUs for the servers, such as 0-15 [default: the first, one for each thread]
    #[arg(long, value_name = "LIST")]
    server_cpus: Option<CpuList>,
    /// CPUs for the load [default: those the servers leave free, or else all]
    #[arg(long, value_name = "LIST")]
    load_cpus: Option<CpuList>,
    /// Threads of the load [default: one for each of its CPUs]
    #[arg(long, value_name = "N")]
    load_threads: Option<NonZeroU32>,
    /// Run the load through this command prefix, such as "ssh loadhost"
    #[arg(long, value_name = "COMMAND")]
    load_via: Option<String>,
    /// This program's path on the load host [default: the same as here]
    #[arg(long, value_name = "PATH", requires = "load_via")]
    load_binary: Option<PathBuf>,
    /// The servers' address, which the load host must be able to reach
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    listen: IpAddr,
}

impl Placement {
    /// Where servers of `threads` threads and their load go.
    pub fn place(&self, megabytes: u32, threads: u32) -> Result<(Setup, Driver)> {
        let allowed = CpuList::allowed()?;
        let server_cpus = match &self.server_cpus {
            Some(cpus) if threads > 1 => cpus.clone(),
            given => given.as_ref().unwrap_or(&allowed).first(threads),
        };
        let beside = self.load_via.is_none().then(|| allowed.beside(&server_cpus));
        let cpus = self.load_cpus.clone().or(beside);
        let default_threads = cpus.as_ref().map_or(threads, CpuList::count);
        let via = self.load_via.iter().flat_map(|via| via.split_whitespace());
        let driver = Driver {
            via: via.map(OsString::from).collect(),
            binary: self.load_binary.clone().map_or_else(env::current_exe, Ok)?,
            threads: self.load_threads.map_or(default_threads, NonZeroU32::get),
            cpus,
        };
        let setup = Setup::new(megabytes, threads);
        Ok((Setup { host: self.listen, cpus: Some(server_cpus), ..setup }, driver))
    }
}

/// One run of a load against a server.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub report: Report,
    /// Requests per second of the server's CPU time.
    pub per_cpu_sec: f64,
    pub wake_ups_per_request: f64,
}

impl Sample {
    fn new(report: Report, window: Duration, server: Usage) -> Self {
        let requests = report.ops_per_sec * window.as_secs_f64();
        Self {
            report,
            per_cpu_sec: requests / server.cpu_time.as_secs_f64(),
            wake_ups_per_request: server.wake_ups as f64 / requests,
        }
    }
}

pub struct Driver {
    via: Vec<OsString>,
    binary: PathBuf,
    pub cpus: Option<CpuList>,
    pub threads: u32,
}

impl Driver {
    /// Whether the load may run on any of these CPUs of this host.
    pub fn shares(&self, cpus: &CpuList) -> bool {
        self.via.is_empty() && self.cpus.as_ref().is_none_or(|own| own.overlaps(cpus))
    }

    fn command(&self, program: &Path) -> Command {
        let mut words = self.via.clone();
        words.extend(self.cpus.iter().flat_map(CpuList::taskset));
        words.push(program.into());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::null());
        command
    }

    pub fn lean(&self, server: &Server, workload: &Workload, timing: Timing) -> Result<Sample> {
        let mut command = self.command(&self.binary);
        command.args(["load", "--bench", &server.address.to_string()]).args(workload.to_args());
        command.arg(format!("--threads={}", self.threads));
        command.arg(format!("--warm-up={}", timing.warm_up.as_secs_f64()));
        command.arg(format!("--seconds={}", timing.window.as_secs_f64()));
        let spawned = command.stdout(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| format!("cannot run {command:?}: {error}"))?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let timed: Vec<_> = lines.map(|line| (line, server.process().usage())).collect();
        let status = child.wait()?;
        match &timed[..] {
            [.., (Ok(opens), Ok(before)), (Ok(closes), Ok(after)), (Ok(report), _)]
                if opens == load::WINDOW_OPENS && closes == load::WINDOW_CLOSES =>
            {
                Ok(Sample::new(report.parse()?, timing.window, after.since(*before)))
            }
            _ => Err(format!("the load on {} failed ({status})", server.name).into()),
        }
    }

    /// Fails unless `memtier` can be run where the load runs.
    pub fn require_memtier(&self, memtier: &Path) -> Result<()> {
        let output = self.command(memtier).arg("--version").output();
        if output.is_ok_and(|output| output.status.success()) {
            return Ok(());
        }
        Err(format!("cannot run {}: give its path with --memtier", memtier.display()).into())
    }

    /// memtier_benchmark on the workload's keys. It has no warm-up, and runs for whole seconds.
    pub fn memtier(
        &self,
        memtier: &Path,
        server: &Server,
        workload: &Workload,
        window: Duration,
    ) -> Result<Sample> {
        let window = Duration::from_secs(window.as_secs().max(1));
        let threads = self.threads.min(workload.connections);
        // Its ratio is a fixed cycle, and counts the keys of a multiget.
        let gets_per_set = u32::from(100 / workload.set_percent) - 1;
        let mut command = self.command(memtier);
        command.args(["--protocol=memcache_text", "--distinct-client-seed", "--hide-histogram"]);
        command.args([
            format!("--server={}", server.address.ip()),
            format!("--port={}", server.address.port()),
            format!("--test-time={}", window.as_secs()),
            format!("--threads={threads}"),
            format!("--clients={}", workload.connections / threads),
            format!("--pipeline={}", workload.pipeline),
            format!("--ratio=1:{}", gets_per_set * workload.keys_per_get),
            format!("--data-size={}", workload.value_bytes),
            format!("--key-prefix={}", key_padding(workload)),
            format!("--key-minimum={FIRST_STAMP}"),
            format!("--key-maximum={}", FIRST_STAMP + workload.keys - 1),
        ]);
        if workload.keys_per_get > 1 {
            command.arg(format!("--multi-key-get={}", workload.keys_per_get));
        }
        let before = server.process().usage()?;
        let output = command.output()?;
        let usage = server.process().usage()?.since(before);
        let log = String::from_utf8_lossy(&output.stderr);
        // It exits with 0 even after error replies and lost connections.
        let complaint = log.lines().find(|line| line.to_lowercase().contains("error"));
        match (memtier_report(&String::from_utf8_lossy(&output.stdout), &log, window), complaint) {
            (Some(report), None) => Ok(Sample::new(report, window, usage)),
            _ => {
                Err(format!("memtier_benchmark failed: {}", complaint.unwrap_or(log.trim())).into())
            }
        }
    }
}

/// memtier_benchmark averages its clients' clocks in a way that can put a run's length off by a
/// second, so the rates come from its last count of requests instead.
pub fn memtier_report(table: &str, log: &str, window: Duration) -> Option<Report> {
    let requests: f64 = log.rsplit_once(" ops,")?.0.rsplit(' ').next()?.parse().ok()?;
    let (totals, ops_per_sec) = (memtier_totals(table)?, requests / window.as_secs_f64());
    let scale = ops_per_sec / totals.ops_per_sec.max(f64::MIN_POSITIVE);
    let [hits_per_sec, misses_per_sec] =
        [totals.hits_per_sec, totals.misses_per_sec].map(|rate| rate * scale);
    Some(Report { ops_per_sec, hits_per_sec, misses_per_sec, ..totals })
}

/// Reads the `Totals` row of memtier_benchmark's table, whose latencies are in milliseconds.
fn memtier_totals(table: &str) -> Option<Report> {
    let row = table.lines().find_map(|line| line.strip_prefix("Totals"))?;
    let figures: Vec<f64> = row.split_whitespace().map_while(|word| word.parse().ok()).collect();
    let [ops_per_sec, hits_per_sec, misses_per_sec, _mean, p50, p99, p999, _kb_per_sec] =
        figures[..]
    else {
        return None;
    };
    let [p50_us, p99_us, p999_us] = [p50, p99, p999].map(|millis| millis * 1e3);
    let rest = Report::default();
    Some(Report { ops_per_sec, hits_per_sec, misses_per_sec, p50_us, p99_us, p999_us, ..rest })
}

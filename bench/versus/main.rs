//! Benchmarks of the real server beside memcached. `docs/benchmarks.md` describes the method.

mod binary;
mod churn;
mod client;
mod compress;
mod cpus;
mod driver;
mod flash;
mod floor;
mod idle;
mod items;
mod jobs;
mod load;
mod memory;
mod process;
#[path = "../../tests/common/records.rs"]
mod records;
mod ring;
mod server;
mod soak;
mod speed;
mod summary;
mod table;
mod trace;
mod units;

use std::env;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = Error> = std::result::Result<T, E>;

/// Benchmarks of utsuwa beside memcached
#[derive(Parser)]
#[command(name = "versus", bin_name = "cargo bench --bench versus --")]
enum Command {
    /// Every figure of docs/performance.md and of the README's table
    Summary(Box<summary::Args>),
    /// Throughput, CPU cost and latency, in paired rounds
    Speed(Box<speed::Args>),
    /// Payload kept per byte of RSS
    Density(memory::Args),
    /// Time to hand memory from small values to large ones
    Shift(memory::Args),
    /// How soon expired items give up their room
    Expiry(memory::Args),
    /// How much of a hot set survives a flood of writes
    Scan(memory::Args),
    /// What --compress gains and costs, on several kinds of record
    Compress(compress::Args),
    /// What a file on flash keeps, and what reading it costs
    Flash(flash::Args),
    /// The miss ratio on a trace
    Trace(trace::Args),
    /// What clients notice of a restart, an upgrade, a migration and a new host
    Jobs(jobs::Args),
    /// Start-up time, and the memory and CPU of an idle server
    Idle(idle::Args),
    /// Whether throughput, hit ratio and RSS hold while sizes and TTLs keep changing
    Churn(churn::Args),
    /// Verified mixed traffic for a long time; fails on a wrong value or a leak
    Soak(soak::Args),
    /// The lean load generator alone, aimed at a running server
    Load(load::Args),
    /// The responder with no store alone
    Floor(floor::Args),
}

fn main() -> ExitCode {
    // `cargo bench` appends `--bench`. `cargo test --all-targets` does not, and its arguments are
    // test filters that must not start a benchmark.
    let (bench_flags, args): (Vec<_>, Vec<_>) = env::args_os().partition(|arg| arg == "--bench");
    if bench_flags.is_empty() && env::var_os("CARGO").is_some() {
        return ExitCode::SUCCESS;
    }
    let result = match args.len() {
        // A bare `cargo bench` goes on to the other benchmarks.
        ..=1 => Command::command().print_help().map_err(Error::from),
        _ => run(&Command::parse_from(args)),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("versus: {error}");
    ExitCode::FAILURE
}

fn run(command: &Command) -> Result<()> {
    // Thousands of connections need more than the usual soft limit, here and in the servers.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    match command {
        Command::Summary(args) => summary::run(args),
        Command::Speed(args) => speed::run(args),
        Command::Density(args) => memory::run(args, memory::density),
        Command::Shift(args) => memory::run(args, memory::shift),
        Command::Expiry(args) => memory::run(args, memory::expiry),
        Command::Scan(args) => memory::run(args, memory::scan),
        Command::Compress(args) => compress::run(args),
        Command::Flash(args) => flash::run(args),
        Command::Trace(args) => trace::run(args),
        Command::Jobs(args) => jobs::run(args),
        Command::Idle(args) => idle::run(args),
        Command::Churn(args) => churn::run(args),
        Command::Soak(args) => soak::run(args),
        Command::Load(args) => load::run(args),
        Command::Floor(args) => floor::run(args),
    }
}

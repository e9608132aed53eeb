//! The servers under test: which binaries they are, and each as a child process.
//!
//! A [`Server`] has answered a request by the time it exists, and is killed when dropped.

use std::fs::File;
use std::io::{Read, Seek};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use clap::value_parser;

use crate::Result;
use crate::client::Client;
use crate::cpus::CpuList;
use crate::process::Process;

const START_TIME: Duration = Duration::from_secs(20);
/// Older releases are slower, and beating them would prove nothing.
const OLDEST_MEMCACHED: [u32; 3] = [1, 6, 45];

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Servers")]
pub struct Subject {
    /// The utsuwa binary
    #[arg(long, value_name = "PATH", default_value = option_env!("CARGO_BIN_EXE_utsuwa").unwrap_or("utsuwa"))]
    utsuwa: PathBuf,
    /// More flags for utsuwa, and for the baseline
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    utsuwa_args: Option<String>,
}

impl Subject {
    pub fn program(&self) -> Program {
        Program::new("utsuwa", Kind::Utsuwa, &self.utsuwa, self.utsuwa_args.as_deref())
    }
}

#[derive(Clone, clap::Args)]
pub struct Pair {
    #[command(flatten)]
    subject: Subject,
    /// The memcached binary
    #[arg(long, value_name = "PATH", default_value = "memcached")]
    memcached: PathBuf,
    /// Compare with this other build of utsuwa, not with memcached
    #[arg(long, value_name = "PATH", conflicts_with = "memcached")]
    baseline: Option<PathBuf>,
    /// More flags for memcached, or for the baseline in place of --utsuwa-args
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    peer_args: Option<String>,
}

impl Pair {
    /// What `trial` makes of each program in turn, under the program's name.
    pub fn each<T>(&self, trial: impl Fn(&Program) -> Result<T>) -> Result<Vec<(&'static str, T)>> {
        let programs = self.programs();
        // A missing peer should not show only after utsuwa's turn.
        programs.iter().try_for_each(|program| program.version().map(drop))?;
        let named = |program: &Program| match trial(program) {
            Ok(result) => Ok((program.name, result)),
            Err(error) => Err(format!("{}: {error}", program.name).into()),
        };
        programs.iter().map(named).collect()
    }

    /// utsuwa, and then its peer.
    pub fn programs(&self) -> [Program; 2] {
        let peer = match &self.baseline {
            Some(path) => {
                let args = self.peer_args.as_ref().or(self.subject.utsuwa_args.as_ref());
                Program::new("baseline", Kind::Utsuwa, path, args.map(String::as_str))
            }
            None => {
                let args = self.peer_args.as_deref();
                Program::new("memcached", Kind::Memcached, &self.memcached, args)
            }
        };
        [self.subject.program(), peer]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Utsuwa,
    Memcached,
    Pogocache,
    Floor,
}

#[derive(Clone)]
pub struct Program {
    pub name: &'static str,
    pub kind: Kind,
    path: PathBuf,
    args: Vec<String>,
}

impl Program {
    fn new(name: &'static str, kind: Kind, path: &Path, args: Option<&str>) -> Self {
        let args = args.unwrap_or_default().split_whitespace().map(str::to_owned).collect();
        Self { name, kind, path: path.to_owned(), args }
    }

    pub fn floor(value_bytes: u32) -> Result<Self> {
        let args = format!("--value-bytes {value_bytes}");
        Ok(Self::new("floor", Kind::Floor, &env::current_exe()?, Some(&args)))
    }

    pub fn pogocache(path: &Path) -> Self {
        Self::new("pogocache", Kind::Pogocache, path, None)
    }

    /// The same program with `args` before the user's own, which therefore win.
    pub fn with_args(&self, args: &[&str]) -> Self {
        let args = args.iter().map(|&arg| arg.to_owned()).chain(self.args.clone()).collect();
        Self { args, ..self.clone() }
    }

    /// Its name and release, such as `memcached 1.6.45`.
    pub fn version(&self) -> Result<String> {
        let output =
            Command::new(&self.path).arg("--version").output().map_err(|e| self.cannot_run(&e))?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn cannot_run(&self, error: &std::io::Error) -> String {
        format!("cannot run {} ({error}): give its path with --{}", self.path.display(), self.name)
    }

    pub fn start(&self, setup: &Setup) -> Result<Server> {
        let free_address = TcpListener::bind((setup.host, 0))?.local_addr()?;
        self.start_on(setup, free_address)
    }

    /// The program alone, to be given the name of one of its tools.
    pub fn tool(&self) -> Command {
        Command::new(&self.path)
    }

    pub fn start_on(&self, setup: &Setup, address: SocketAddr) -> Result<Server> {
        let log = tempfile::tempfile()?;
        let mut command = self.command(setup, address.port());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.try_clone()?);
        let spawned = Instant::now();
        let child = command.spawn().map_err(|error| self.cannot_run(&error))?;
        let mut server = Server { name: self.name, child, log, address, start_up: Duration::ZERO };
        while server.client().and_then(|mut client| client.version()).is_err() {
            if server.child.try_wait()?.is_some() || spawned.elapsed() > START_TIME {
                return Err(format!("{} did not start: {command:?}", self.name).into());
            }
            thread::sleep(Duration::from_micros(500));
        }
        server.start_up = spawned.elapsed();
        Ok(server)
    }

    fn command(&self, setup: &Setup, port: u16) -> Command {
        let mut words = setup.cpus.as_ref().map_or_else(Vec::new, CpuList::taskset);
        words.push(self.path.clone().into());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        let megabytes = setup.megabytes.to_string();
        match self.kind {
            Kind::Floor => command.args(["floor", "--bench"]),
            Kind::Utsuwa | Kind::Memcached if nix::unistd::geteuid().is_root() => {
                command.args(["-m", &megabytes, "-u", "root"])
            }
            _ => command.args(["-m", &megabytes]),
        };
        let (host_flag, connections_flag) =
            if self.kind == Kind::Pogocache { ("-h", "--maxconns") } else { ("-l", "-c") };
        command.args([host_flag, &setup.host.to_string(), "-p", &port.to_string()]);
        command.args([connections_flag, &setup.connections.to_string()]);
        command.args(["-t", &setup.threads.to_string()]);
        command.args(&self.args);
        command
    }
}

/// Refuses a memcached whose `--version` printed `version` if it is too old to be the peer for speed.
pub fn require_current_memcached(version: &str) -> Result<()> {
    let numbers = version.strip_prefix("memcached ").unwrap_or_default();
    let numbers = numbers.split(['.', '-', '_']).map_while(|number| number.parse::<u32>().ok());
    if numbers.ge(OLDEST_MEMCACHED) {
        return Ok(());
    }
    let oldest = OLDEST_MEMCACHED.map(|number| number.to_string()).join(".");
    Err(format!("found \"{version}\": give --memcached the path of memcached {oldest} or later")
        .into())
}

#[derive(clap::Args)]
pub struct Size {
    /// A server's memory limit
    #[arg(short, long, default_value_t = 64, value_parser = value_parser!(u32).range(2..))]
    pub megabytes: u32,
    /// A server's threads
    #[arg(short, long, default_value_t = 2, value_parser = value_parser!(u32).range(1..=1024))]
    pub threads: u32,
}

impl Size {
    pub fn setup(&self) -> Setup {
        Setup::new(self.megabytes, self.threads)
    }
}

/// What both servers of a comparison are given.
#[derive(Clone)]
pub struct Setup {
    pub host: IpAddr,
    pub megabytes: u32,
    pub threads: u32,
    pub connections: u32,
    pub cpus: Option<CpuList>,
}

impl Setup {
    pub fn new(megabytes: u32, threads: u32) -> Self {
        let host = Ipv4Addr::LOCALHOST.into();
        Self { host, megabytes, threads, connections: 1024, cpus: None }
    }

    pub fn heading(&self) -> String {
        format!("-m {} -t {}", self.megabytes, self.threads)
    }
}

pub struct Server {
    pub name: &'static str,
    pub address: SocketAddr,
    /// From spawning the process to its first reply.
    pub start_up: Duration,
    child: Child,
    log: File,
}

impl Server {
    pub fn client(&self) -> Result<Client> {
        Client::connect(self.address)
    }

    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    /// Waits until it has ended, and fails unless that was with status 0.
    pub fn wait(mut self) -> Result<()> {
        let status = self.child.wait()?;
        if status.success() { Ok(()) } else { Err(format!("{}: {status}", self.name).into()) }
    }
}

impl Drop for Server {
    /// A server that has ended by itself gets to say why.
    fn drop(&mut self) {
        if let Ok(Some(status)) = self.child.try_wait()
            && !status.success()
        {
            let mut log = String::new();
            let _ = self.log.rewind().and_then(|()| self.log.read_to_string(&mut log));
            eprintln!("{} ended ({status}): {}", self.name, log.trim_end());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

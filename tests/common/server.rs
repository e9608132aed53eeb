//! The real binary as a child process, which never outlives its handle.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use socket2::{Domain, Socket, Type};
use tempfile::NamedTempFile;

use super::{Client, eventually};

/// The settings that get through, so that any test can be run on either driver, with lending and
/// with compression.
const MODES: [&str; 3] = ["UTSUWA_IO", "UTSUWA_LEND", "UTSUWA_COMPRESS"];

/// The binary, deaf to any other settings in the environment that the tests were started from.
pub fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_utsuwa"));
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"UTSUWA_")
            && !MODES.iter().any(|mode| name == *mode)
        {
            command.env_remove(name);
        }
    }
    command.env_remove("NOTIFY_SOCKET");
    command
}

/// A loopback port that the kernel hands to nobody else while this lives.
///
/// It is bound with `SO_REUSEADDR` but not listening, so a server that is told its number can still
/// listen on it. Parallel tests therefore never race for a port.
pub struct Port(Socket);

impl Port {
    pub fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        Self(socket)
    }

    pub fn addr(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }

    pub fn number(&self) -> u16 {
        self.addr().port()
    }
}

pub struct Server {
    child: Child,
    port: Port,
    log: NamedTempFile,
}

impl Server {
    /// Starts the binary with `flags` on a free loopback port, and waits until it serves.
    #[track_caller]
    pub fn start(flags: &[&str]) -> Self {
        let mut command = command();
        command.args(["-l", "127.0.0.1"]).args(flags);
        let mut server = Self::spawn(command);
        let addr = server.addr();
        server.wait_until_serving(|| TcpStream::connect(addr).ok().map(Client::over));
        server
    }

    /// As `start`, with that many shards.
    #[track_caller]
    pub fn with_shards(shards: usize, flags: &[&str]) -> Self {
        Self::start(&[&["-t", &shards.to_string()], flags].concat())
    }

    /// Runs `command` with `-p` and a free port added, and does not wait for it.
    pub fn spawn(mut command: Command) -> Self {
        let port = Port::reserve();
        command.args(["-p", &port.number().to_string()]);
        Self::spawn_on(port, command)
    }

    /// Runs `command` as it is, and does not wait for it.
    pub fn spawn_on(port: Port, mut command: Command) -> Self {
        // A file, unlike a pipe, never fills up and holds all that was logged before a reply.
        let log = NamedTempFile::new().unwrap();
        let stderr = File::options().append(true).open(log.path()).unwrap();
        let child = command.stdin(Stdio::null()).stderr(stderr).spawn().expect("the binary runs");
        Self { child, port, log }
    }

    /// Waits until the server has accepted and closed one connection, which proves that its cores
    /// run, whatever protocol or login it demands.
    #[track_caller]
    pub fn wait_until_serving(&mut self, connect: impl Fn() -> Option<Client>) {
        eventually("the server serves", || {
            assert!(self.is_running(), "the server ended at start-up");
            connect().map(|mut probe| probe.finish()).is_some()
        });
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        Client::connect(self.addr())
    }

    /// All that the server has written to standard error so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), || self.stderr().contains(text));
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().try_into().unwrap()), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the server ends", || !self.is_running());
        self.child.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let log = self.stderr();
        if std::thread::panicking() {
            eprintln!("the server's log:\n{log}");
        } else {
            assert!(!log.contains("panicked at"), "the server panicked:\n{log}");
        }
    }
}

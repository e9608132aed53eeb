//! A server with or without TLS, the clients that strain it, and what can be seen of it.

use std::fs;
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use socket2::{Domain, Socket, Type};

use crate::common::{Client, Server, eventually};

pub const MIB: usize = 1 << 20;
pub const LARGE_BYTES: usize = 1_000_000;

/// The smallest budget, and how many values of [`LARGE_BYTES`] it lets one core hold.
pub const SMALL_BUDGET: [&str; 2] = ["--buffer-budget", "4m"];
pub const RESERVATIONS: usize = 3;

/// Well past the three seconds for which a holder may stand still while others wait.
pub const PAST_GRACE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
pub enum Transport {
    Plain,
    Tls,
}

/// Runs a test over both transports at once. A failure names its own as the thread.
pub fn on_each_transport(test: impl Fn(Transport) + Sync) {
    thread::scope(|scope| {
        for transport in [Transport::Plain, Transport::Tls] {
            let (thread, test) = (thread::Builder::new().name(format!("{transport:?}")), &test);
            thread.spawn_scoped(scope, move || test(transport)).unwrap();
        }
    });
}

/// Random bytes, of which no stretch is in the same place for two seeds.
pub fn value(seed: usize, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut period = vec![0; MIB + 7];
        fastrand::Rng::with_seed(1).fill(&mut period);
        period.repeat(17)
    });
    &NOISE[seed..][..len]
}

pub struct Rig {
    server: Server,
    tls: Option<Arc<ClientConfig>>,
    /// The connection that asks for statistics.
    pub observer: Client,
}

impl Rig {
    pub fn start(transport: Transport, shards: usize, flags: &[&str]) -> Self {
        let (server, tls) = match transport {
            Transport::Plain => (Server::with_shards(shards, flags), None),
            Transport::Tls => {
                let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
                let pem = tempfile::NamedTempFile::new().unwrap();
                fs::write(&pem, issued.cert.pem() + &issued.signing_key.serialize_pem()).unwrap();
                let chain = format!("ssl_chain_cert={}", pem.path().display());
                let mut roots = RootCertStore::empty();
                roots.add(issued.cert.der().clone()).unwrap();
                #[allow(deprecated, reason = "ring is the provider that the server is built with")]
                let config = ClientConfig::builder().with_root_certificates(roots);
                let server = Server::with_shards(shards, &[flags, &["-Z", "-o", &chain]].concat());
                (server, Some(Arc::new(config.with_no_client_auth())))
            }
        };
        let observer = client_on(TcpStream::connect(server.addr()).unwrap().into(), tls.as_ref());
        let mut rig = Self { server, tls, observer };
        rig.wait_until_left_alone();
        rig
    }

    /// A client that has been served once, and so is through any handshake.
    pub fn connect(&self) -> Client {
        client_on(TcpStream::connect(self.addr()).unwrap().into(), self.tls.as_ref())
    }

    /// A client whose kernel takes in little that it does not read.
    pub fn connect_narrow(&self) -> Client {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_recv_buffer_size(128 << 10).unwrap();
        socket.connect(&self.addr().into()).unwrap();
        client_on(socket, self.tls.as_ref())
    }

    #[track_caller]
    pub fn stat(&mut self, name: &str) -> u64 {
        self.observer.stats().number(name)
    }

    #[track_caller]
    pub fn wait_for(&mut self, name: &str, figure: usize) {
        eventually(&format!("{name} is {figure}"), || self.stat(name) == figure as u64);
    }

    /// The server's descriptor for a client and its state, as `stats conns` has them.
    pub fn look_up(&mut self, client: &Client) -> Option<(String, String)> {
        let address = format!("tcp:{}", client.socket().local_addr().ok()?.as_socket()?);
        let conns = self.observer.stats_of("conns");
        let (name, _) = conns.iter().find(|(_, value)| **value == address)?;
        let descriptor = name.strip_suffix(":addr")?;
        Some((descriptor.into(), conns.text(&format!("{descriptor}:state")).into()))
    }

    #[track_caller]
    pub fn wait_for_state(&mut self, client: &Client, wanted: &str) {
        eventually(&format!("a client is in {wanted}"), || {
            self.look_up(client).is_some_and(|(_, state)| state == wanted)
        });
    }

    /// Waits until the observer is the only client, and nothing is held for any other.
    #[track_caller]
    pub fn wait_until_left_alone(&mut self) {
        self.wait_for("curr_connections", 1);
        self.wait_for("buffer_waiters", 0);
        self.wait_for("buffer_bytes", 0);
    }

    /// Sends SIGSTOP, and waits until every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        eventually("the server has stopped", || {
            let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
            threads.all(|thread| {
                let status = fs::read_to_string(thread.unwrap().path().join("status"));
                status.is_ok_and(|status| status.contains("State:\tT"))
            })
        });
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// A figure of /proc/PID/status that is in kB.
    pub fn memory_bytes(&self, name: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }
}

impl Deref for Rig {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}

fn client_on(socket: Socket, tls: Option<&Arc<ClientConfig>>) -> Client {
    let mut client = match tls {
        None => Client::over(socket),
        Some(config) => {
            let tls = ClientConnection::new(config.clone(), "localhost".try_into().unwrap());
            Client::layered(socket, |socket| StreamOwned::new(tls.unwrap(), socket))
        }
    };
    client.check("mn\r\n", "MN\r\n");
    client
}

/// A `set` that has sent only the start of its value.
pub struct Upload {
    pub client: Client,
    rest: &'static [u8],
}

impl Upload {
    pub fn begin(mut client: Client, key: &str, value: &'static [u8]) -> Self {
        client.send(format!("set {key} 0 0 {}\r\n", value.len()));
        let mut upload = Self { client, rest: value };
        assert!(upload.send(100));
        upload
    }

    /// Sends up to `len` more bytes, and returns whether the server is still there.
    pub fn send(&mut self, len: usize) -> bool {
        let (piece, rest) = self.rest.split_at(len.min(self.rest.len()));
        self.rest = rest;
        self.client.try_send(piece).is_ok()
    }

    /// Sends the rest, and returns whether the value was stored.
    pub fn finish(&mut self) -> bool {
        self.send(usize::MAX)
            && self.client.try_send("\r\n").is_ok()
            && self.client.try_expect(b"STORED\r\n").is_ok()
    }
}

/// Reads the reply to `get KEY`.
#[track_caller]
pub fn expect_value(client: &mut Client, key: &str, value: &[u8]) {
    client.expect(format!("VALUE {key} 0 {}\r\n", value.len()));
    assert!(client.read(value.len()) == value, "{key} has the wrong value");
    client.expect("\r\nEND\r\n");
}

/// Sets and gets a small, a middling and a large value.
#[track_caller]
pub fn expect_service(client: &mut Client) {
    for len in [100, 10_000, LARGE_BYTES] {
        client.set("healthy", value(len % 999, len));
        client.send("get healthy\r\n");
        expect_value(client, "healthy", value(len % 999, len));
    }
}

/// Makes dropping the client reset its connection.
pub fn reset(client: Client) {
    client.socket().set_linger(Some(Duration::ZERO)).unwrap();
}

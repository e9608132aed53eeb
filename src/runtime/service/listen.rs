//! Opens the listening sockets, or takes them over from systemd.
//!
//! No socket has `SO_REUSEPORT`, so a second server on the same port fails instead of silently
//! taking half of the clients.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use listenfd::ListenFd;
use socket2::{Domain, SockAddr, Socket, Type};

use super::error::Error;
use super::process::OwnedFile;
use super::settings::{Endpoint, Listen, Security, Settings};
use crate::runtime::plan::{ClientCertificates, Listener, Rules};

/// A server that is stopping holds its port for a moment. So does one that was killed, since the
/// kernel tears its rings down in the background.
const PATIENCE: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const METRICS_BACKLOG: i32 = 128;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const ANY: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED)];

/// All of a server's listening sockets.
pub struct Listening {
    listeners: Vec<Listener>,
    /// Whether those came from systemd, and so outlive the process.
    are_inherited: bool,
    metrics: Option<Socket>,
    socket_file: Option<OwnedFile>,
}

impl Listening {
    /// Begins with the sockets of socket activation, if there are any.
    pub fn inherit(settings: &Settings) -> Result<Self, Error> {
        let listeners = inherit(tls_rule(settings))?;
        let are_inherited = !listeners.is_empty();
        Ok(Self { listeners, are_inherited, metrics: None, socket_file: None })
    }

    pub fn open_ports(&mut self, settings: &Settings) -> Result<(), Error> {
        if !self.are_inherited && settings.listen.unix_socket.is_none() {
            self.listeners = open_tcp(&settings.listen, tls_rule(settings))?;
        }
        self.metrics = settings.metrics.as_ref().map(open_metrics).transpose()?;
        Ok(())
    }

    pub fn open_socket_file(&mut self, settings: &Settings) -> Result<(), Error> {
        if let Some(path) = settings.listen.unix_socket.as_ref().filter(|_| !self.are_inherited) {
            let (listener, file) = open_unix(path, &settings.listen)?;
            self.listeners.push(listener);
            self.socket_file = Some(file);
        }
        Ok(())
    }

    pub fn listeners(&self) -> &[Listener] {
        &self.listeners
    }

    pub fn are_inherited(&self) -> bool {
        self.are_inherited
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref()?.local_addr().ok()?.as_socket()
    }

    /// The sockets for the cores, and for the thread that serves metrics.
    pub fn duplicate(&self) -> io::Result<(Vec<Listener>, Option<TcpListener>)> {
        let copy = |own: &Listener| Ok(Listener { socket: own.socket.try_clone()?, ..*own });
        let metrics = self.metrics.as_ref().map(Socket::try_clone).transpose()?;
        Ok((self.listeners.iter().map(copy).collect::<io::Result<_>>()?, metrics.map(Into::into)))
    }

    /// Writes the file as memcached does, so that it appears whole.
    pub fn write_ports(&self, path: &Path) -> Result<(), Error> {
        let line = |address: SocketAddr| {
            format!("TCP INET{}: {}\n", if address.is_ipv6() { "6" } else { "" }, address.port())
        };
        let lines: String = self.listeners.iter().filter_map(tcp_address).map(line).collect();
        let draft = path.with_added_extension("lck");
        fs::write(&draft, lines).and_then(|()| fs::rename(&draft, path)).map_err(|error| {
            let cause = format!("cannot write the ports to {} ({error})", path.display());
            Error::new(cause, format!("check {}", Settings::PORT_FILE_VARIABLE))
        })
    }

    /// Refuses clients from now on, and frees the addresses for a successor. systemd's sockets go
    /// on queueing clients for one.
    pub fn close(self) {
        let own = self.listeners.iter().filter(|_| !self.are_inherited);
        for socket in own.map(|listener| &listener.socket).chain(&self.metrics) {
            if let Err(error) = socket.shutdown(Shutdown::Both) {
                tracing::warn!("cannot close a listener before the process ends ({error})");
            }
        }
    }
}

fn tls_rule(settings: &Settings) -> Option<ClientCertificates> {
    settings.tls.as_ref().map(|tls| tls.client_certificates)
}

/// Those for TCP speak TLS if `tls` is set.
fn inherit(tls: Option<ClientCertificates>) -> Result<Vec<Listener>, Error> {
    let mut passed = ListenFd::from_env();
    let listeners = (0..passed.len()).filter_map(|index| take(&mut passed, index, tls).transpose());
    listeners.collect::<io::Result<_>>().map_err(|error| {
        let cause = format!("cannot use a socket that systemd passed ({error})");
        Error::new(cause, "give the socket unit only ListenStream= lines, and Accept=no")
    })
}

fn take(
    passed: &mut ListenFd,
    index: usize,
    tls: Option<ClientCertificates>,
) -> io::Result<Option<Listener>> {
    let listener = if let Ok(Some(tcp)) = passed.take_tcp_listener(index) {
        let socket = tcp.into();
        tune(&socket)?;
        Listener { socket, rules: Rules { tls, dialects: None } }
    } else if let Some(unix) = passed.take_unix_listener(index)? {
        Listener { socket: unix.into(), rules: Rules::default() }
    } else {
        return Ok(None);
    };
    if !listener.socket.is_listener()? {
        return Err(io::Error::other("it is not listening"));
    }
    Ok(Some(listener))
}

fn open_tcp(listen: &Listen, tls: Option<ClientCertificates>) -> Result<Vec<Listener>, Error> {
    let loopback =
        [Endpoint { host: "localhost".into(), port: None, security: None, dialects: None }];
    let endpoints = if listen.endpoints.is_empty() { &loopback } else { &listen.endpoints[..] };
    let mut shared_port = listen.port;
    let mut listeners: Vec<Listener> = Vec::new();
    for endpoint in endpoints {
        let tls = match endpoint.security {
            None => tls,
            Some(Security::Plain) => None,
            Some(Security::Tls(rule)) => Some(rule),
        };
        let rules = Rules { tls, dialects: endpoint.dialects };
        let mut own_port = endpoint.port;
        let port = own_port.as_mut().unwrap_or(&mut shared_port);
        let mut absent = 0;
        let addresses = resolve(&endpoint.host)?;
        for mut address in addresses.iter().copied() {
            address.set_port(*port);
            // Two names for one address, as in `-l localhost,127.0.0.1`, are one listener.
            if listeners
                .iter()
                .any(|open| tcp_address(open) == Some(address) && open.rules == rules)
            {
                continue;
            }
            match patiently(|| bind_tcp(address, listen.backlog)) {
                Ok(socket) => {
                    let listener = Listener { socket, rules };
                    // Where the kernel chose the port, the addresses that follow use the same.
                    *port = tcp_address(&listener).map_or(*port, |bound| bound.port());
                    listeners.push(listener);
                }
                Err(error) if is_absent(&error) && absent + 1 < addresses.len() => absent += 1,
                Err(error) => return Err(refusal(address, &error, "-p or -l")),
            }
        }
    }
    Ok(listeners)
}

fn open_metrics(endpoint: &Endpoint) -> Result<Socket, Error> {
    let mut address = resolve(&endpoint.host)?[0];
    address.set_port(endpoint.port.unwrap_or(0));
    let socket = patiently(|| bind_tcp(address, METRICS_BACKLOG));
    socket.map_err(|error| refusal(address, &error, "--metrics-listen"))
}

fn open_unix(path: &Path, listen: &Listen) -> Result<(Listener, OwnedFile), Error> {
    let bind = || {
        let address = SockAddr::unix(path)?;
        remove_if_abandoned(path, &address)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&address)?;
        let file = OwnedFile::adopt(path);
        // Nobody can connect before `listen`, so the looser mode of a moment ago let nobody in.
        fs::set_permissions(path, Permissions::from_mode(listen.unix_mode))?;
        socket.listen(listen.backlog)?;
        Ok((Listener { socket, rules: Rules::default() }, file))
    };
    patiently(bind).map_err(|error| {
        let cure = match error.kind() {
            ErrorKind::AddrInUse => "stop the server that has it, or choose another path with -s",
            ErrorKind::InvalidInput => "choose a shorter path with -s",
            _ => "give -s a new file in a directory that the server's user may write to",
        };
        Error::new(format!("cannot listen on {} ({error})", path.display()), cure)
    })
}

pub fn tcp_address(listener: &Listener) -> Option<SocketAddr> {
    listener.socket.local_addr().ok()?.as_socket()
}

/// At least one address, with port 0.
fn resolve(host: &str) -> Result<Vec<SocketAddr>, Error> {
    let addresses = match host {
        "localhost" => Ok(LOOPBACK.map(|ip| (ip, 0).into()).to_vec()),
        "*" => Ok(ANY.map(|ip| (ip, 0).into()).to_vec()),
        _ => (host, 0).to_socket_addrs().map(Iterator::collect),
    };
    let cause = match addresses {
        Ok(addresses) if !addresses.is_empty() => return Ok(addresses),
        Ok(_) => format!("the host {host} has no address"),
        Err(error) => format!("cannot resolve the host {host} ({error})"),
    };
    Err(Error::new(cause, "check the name, or give an IP address"))
}

fn bind_tcp(address: SocketAddr, backlog: i32) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    tune(&socket)?;
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    Ok(socket)
}

/// Accepted sockets inherit these options, which saves two system calls a connection.
fn tune(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)
}

fn patiently<T>(bind: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match bind() {
            Err(error) if error.kind() == ErrorKind::AddrInUse && start.elapsed() < PATIENCE => {
                std::thread::sleep(RETRY_PAUSE);
            }
            result => return result,
        }
    }
}

/// Whether the host merely lacks this one of a name's addresses, as `::1` where IPv6 is off.
fn is_absent(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT))
}

fn refusal(address: SocketAddr, error: &io::Error, flags: &str) -> Error {
    let cure = match error.kind() {
        ErrorKind::AddrInUse => "stop the server that has the port, or choose another",
        ErrorKind::PermissionDenied => "start as root with -u, or choose a port above 1023",
        _ => "choose an address that this host has",
    };
    Error::new(format!("cannot listen on {address} ({error})"), format!("{cure} with {flags}"))
}

/// Removes the socket file of a server that is gone, and nothing else.
fn remove_if_abandoned(path: &Path, address: &SockAddr) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
    if !metadata.file_type().is_socket() {
        return Err(io::Error::other("a file that is no socket is in the way"));
    }
    let probe = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    match probe.connect(address) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        _ => Ok(()),
    }
}

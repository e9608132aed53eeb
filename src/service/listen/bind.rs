//! Opens listening sockets. Where a predecessor has `offered` one on the same address, that is used.
//!
//! No socket has `SO_REUSEPORT`, so a second server on the same port fails instead of silently
//! taking half of the clients.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use listenfd::ListenFd;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::runtime::{ClientCertificates, Listener, Rules};
use crate::service::error::Error;
use crate::service::process::OwnedFile;
use crate::service::settings::{Endpoint, Listen, Security};

/// A server that is stopping holds its port for a moment. So does one that was killed, since the
/// kernel tears its rings down in the background.
const PATIENCE: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const METRICS_BACKLOG: i32 = 128;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const ANY: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED)];

/// The sockets of socket activation, if there are any.
pub fn inherit() -> Result<Vec<Socket>, Error> {
    let mut passed = ListenFd::from_env();
    let sockets = (0..passed.len()).filter_map(|index| take(&mut passed, index).transpose());
    sockets.collect::<io::Result<_>>().map_err(|error| {
        let cause = format!("cannot use a socket that systemd passed ({error})");
        Error::new(cause, "give the socket unit only ListenStream= lines, and Accept=no")
    })
}

fn take(passed: &mut ListenFd, index: usize) -> io::Result<Option<Socket>> {
    let socket = match passed.take_tcp_listener(index) {
        Ok(Some(tcp)) => Some(tuned(tcp.into())?),
        _ => passed.take_unix_listener(index)?.map(Socket::from),
    };
    if socket.as_ref().map(Socket::is_listener).transpose()? == Some(false) {
        return Err(io::Error::other("it is not listening"));
    }
    Ok(socket)
}

pub fn open_tcp(
    listen: &Listen,
    tls: Option<ClientCertificates>,
    offered: &mut Vec<Socket>,
) -> Result<Vec<Listener>, Error> {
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
            match reuse_or_bind(address, listen.backlog, offered) {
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

pub fn open_metrics(endpoint: &Endpoint, offered: &mut Vec<Socket>) -> Result<Socket, Error> {
    let mut address = resolve(&endpoint.host)?[0];
    address.set_port(endpoint.port.unwrap_or(0));
    let socket = reuse_or_bind(address, METRICS_BACKLOG, offered);
    socket.map_err(|error| refusal(address, &error, "--metrics-listen"))
}

pub fn bind_unix(path: &Path, mode: u32, backlog: i32) -> io::Result<(Socket, OwnedFile)> {
    patiently(|| {
        let address = SockAddr::unix(path)?;
        remove_if_abandoned(path, &address)?;
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&address)?;
        let file = OwnedFile::adopt(path);
        // Nobody can connect before `listen`, so the looser mode of a moment ago let nobody in.
        fs::set_permissions(path, Permissions::from_mode(mode))?;
        socket.listen(backlog)?;
        Ok((socket, file))
    })
}

/// Returns no file for a socket that was offered, since the predecessor still owns that.
pub fn open_unix(
    path: &Path,
    listen: &Listen,
    offered: &mut Vec<Socket>,
) -> Result<(Socket, Option<OwnedFile>), Error> {
    let fits = |it: &mut Socket| it.local_addr().is_ok_and(|it| it.as_pathname() == Some(path));
    if let Some(socket) = offered.extract_if(.., fits).next() {
        return Ok((socket, None));
    }
    let bound = bind_unix(path, listen.unix_mode, listen.backlog);
    bound.map(|(socket, file)| (socket, Some(file))).map_err(|error| {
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

fn reuse_or_bind(
    address: SocketAddr,
    backlog: i32,
    offered: &mut Vec<Socket>,
) -> io::Result<Socket> {
    let fits = |socket: &mut Socket| {
        let bound = socket.local_addr().ok().and_then(|bound| bound.as_socket());
        bound.is_some_and(|it| it.ip() == address.ip() && [0, it.port()].contains(&address.port()))
    };
    match offered.extract_if(.., fits).next() {
        Some(socket) => socket.listen(backlog).map(|()| socket),
        None => patiently(|| bind_tcp(address, backlog)),
    }
}

fn bind_tcp(address: SocketAddr, backlog: i32) -> io::Result<Socket> {
    let socket = tuned(Socket::new(Domain::for_address(address), Type::STREAM, None)?)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    Ok(socket)
}

/// Accepted sockets inherit these options, which saves two system calls a connection.
fn tuned(socket: Socket) -> io::Result<Socket> {
    socket.set_tcp_nodelay(true)?;
    // Otherwise the kernel would queue megabytes of replies for each client that does not read.
    socket.set_tcp_notsent_lowat(128 << 10)?;
    socket.set_keepalive(true).map(|()| socket)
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

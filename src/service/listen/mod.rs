//! A server's listening sockets: its own, systemd's, or those of its predecessor.

mod bind;

use std::fs::{self, Permissions};
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use socket2::{SockAddr, Socket};

pub use self::bind::{bind_unix, tcp_address};
use super::error::Error;
use super::process::OwnedFile;
use super::settings::{Listen, Settings};
use crate::runtime::{ClientCertificates, Listener, Rules};

/// All of a server's listening sockets.
pub struct Listening {
    listeners: Vec<Listener>,
    /// Whether those came from systemd, and so outlive the process.
    are_inherited: bool,
    metrics: Option<Socket>,
    socket_file: Option<OwnedFile>,
    /// The predecessor's sockets that this server has not taken into use.
    offered: Offered,
}

/// Copies of a predecessor's listening sockets.
#[derive(Default)]
pub struct Offered {
    pub listeners: Vec<Socket>,
    /// Whether those are systemd's.
    pub are_inherited: bool,
    pub metrics: Vec<Socket>,
}

impl Listening {
    /// Begins with the sockets of socket activation, if this process or its predecessor has any.
    pub fn inherit(settings: &Settings, mut offered: Offered) -> Result<Self, Error> {
        let mut sockets = bind::inherit()?;
        if offered.are_inherited {
            // A reload of the same service takes them whatever its flags. Any other process must name
            // one of them, since it may be meant as another instance.
            let is_ours = |socket| is_named(socket, &settings.listen);
            let is_heir = settings.if_changed || offered.listeners.iter().any(is_ours);
            let theirs = std::mem::take(&mut offered.listeners);
            if sockets.is_empty() && is_heir {
                sockets = theirs;
            }
        }
        let listeners = Vec::from_iter(sockets.into_iter().map(|socket| {
            let is_tcp = socket.local_addr().is_ok_and(|address| !address.is_unix());
            let tls = tls_rule(settings).filter(|_| is_tcp);
            Listener { socket, rules: Rules { tls, dialects: None } }
        }));
        let are_inherited = !listeners.is_empty();
        Ok(Self { listeners, are_inherited, metrics: None, socket_file: None, offered })
    }

    pub fn open_ports(&mut self, settings: &Settings) -> Result<(), Error> {
        let Offered { listeners: for_clients, metrics: for_metrics, .. } = &mut self.offered;
        if !self.are_inherited && settings.listen.unix_socket.is_none() {
            self.listeners = bind::open_tcp(&settings.listen, tls_rule(settings), for_clients)?;
        }
        let metrics = settings.metrics.as_ref().map(|at| bind::open_metrics(at, for_metrics));
        self.metrics = metrics.transpose()?;
        Ok(())
    }

    pub fn open_socket_file(&mut self, settings: &Settings) -> Result<(), Error> {
        if let Some(path) = settings.listen.unix_socket.as_ref().filter(|_| !self.are_inherited) {
            let (socket, file) =
                bind::open_unix(path, &settings.listen, &mut self.offered.listeners)?;
            self.listeners.push(Listener { socket, rules: Rules::default() });
            self.socket_file = file;
        }
        Ok(())
    }

    /// Once the predecessor has stopped serving, closes its sockets that this server does not use, and
    /// takes over its socket file.
    pub fn take_over(&mut self, settings: &Settings) {
        let Offered { listeners, metrics, .. } = std::mem::take(&mut self.offered);
        listeners.iter().chain(&metrics).for_each(shut_down);
        if let Some(path) = settings.listen.unix_socket.as_ref().filter(|_| !self.are_inherited) {
            self.socket_file.get_or_insert_with(|| OwnedFile::adopt(path));
            let mode = Permissions::from_mode(settings.listen.unix_mode);
            if let Err(error) = fs::set_permissions(path, mode) {
                tracing::warn!("cannot apply -a to {} ({error})", path.display());
            }
        }
    }

    /// The index of the listener that is bound to `address`.
    pub fn position(&self, address: &SockAddr) -> Option<usize> {
        self.listeners.iter().position(|it| it.socket.local_addr().is_ok_and(|it| it == *address))
    }

    pub fn metrics(&self) -> Option<&Socket> {
        self.metrics.as_ref()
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
        own.map(|listener| &listener.socket).chain(&self.metrics).for_each(shut_down);
    }

    /// Leaves all sockets open, and their file in place, for a successor that has them too.
    pub fn leave(self) {
        self.socket_file.into_iter().for_each(OwnedFile::leave);
    }
}

/// Unlike closing it, this ends a listener for every thread and process that has it.
fn shut_down(listener: &Socket) {
    if let Err(error) = listener.shutdown(Shutdown::Both) {
        tracing::warn!("cannot close a listener ({error})");
    }
}

/// Whether the flags name this socket's path or port.
fn is_named(socket: &Socket, listen: &Listen) -> bool {
    let Ok(address) = socket.local_addr() else { return false };
    let mut ports = listen.endpoints.iter().filter_map(|it| it.port).chain([listen.port]);
    match &listen.unix_socket {
        Some(path) => address.as_pathname() == Some(path),
        None => address.as_socket().is_some_and(|it| ports.any(|port| port == it.port())),
    }
}

fn tls_rule(settings: &Settings) -> Option<ClientCertificates> {
    settings.tls.as_ref().map(|tls| tls.client_certificates)
}

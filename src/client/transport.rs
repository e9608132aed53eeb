//! A blocking socket to a server, with or without TLS.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, Stream};
use socket2::Socket;

use super::admission::ScreenedSocket;

/// Whom to expect at the other end, and what to show them.
#[derive(Clone)]
pub struct TlsPeer {
    pub config: Arc<ClientConfig>,
    pub name: ServerName<'static>,
}

pub struct Transport {
    socket: ScreenedSocket,
    tls: Option<(ClientConnection, TlsPeer)>,
}

impl Transport {
    pub fn new(socket: Socket, peer: Option<TlsPeer>) -> io::Result<Self> {
        let begin = |peer: TlsPeer| {
            ClientConnection::new(Arc::clone(&peer.config), peer.name.clone()).map(|it| (it, peer))
        };
        let tls = peer.map(begin).transpose().map_err(io::Error::other)?;
        Ok(Self { socket: ScreenedSocket::new(socket), tls })
    }

    /// Limits each read and each write.
    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.socket.socket.set_read_timeout(Some(timeout))?;
        self.socket.socket.set_write_timeout(Some(timeout))
    }

    pub fn into_parts(self) -> (Socket, Option<(ClientConnection, TlsPeer)>) {
        (self.socket.socket, self.tls)
    }
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some((session, _)) => Stream::new(session, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}

impl Write for Transport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some((session, _)) => Stream::new(session, &mut self.socket).write(bytes),
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some((session, _)) = &mut self.tls else { return Ok(()) };
        Stream::new(session, &mut self.socket).flush()
    }
}

//! Notices that a server has turned a new connection away because it is full.
//!
//! A server at its connection limit sends one line of plain text and closes the connection, whatever
//! protocol the port speaks. So this looks for that line on the socket itself, beneath TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::mem;

use socket2::Socket;

use crate::protocol::TOO_MANY_CONNECTIONS;

/// The kind of error that the first read gives if the server is full.
pub const FULL: ErrorKind = ErrorKind::ResourceBusy;

pub struct ScreenedSocket {
    pub socket: Socket,
    /// Whether nothing has been read yet. Later bytes may be a value that looks like the line.
    is_pending: bool,
}

impl ScreenedSocket {
    pub fn new(socket: Socket) -> Self {
        Self { socket, is_pending: true }
    }
}

impl Read for ScreenedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.socket.read(buffer)?;
        if mem::take(&mut self.is_pending) && buffer[..len] == *TOO_MANY_CONNECTIONS {
            return Err(io::Error::new(FULL, "it is full: raise its -c, or close some clients"));
        }
        Ok(len)
    }
}

impl Write for ScreenedSocket {
    /// The server may close before the first request is sent. The next read then tells why.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes).or_else(|error| match error.kind() {
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset if self.is_pending => {
                Ok(bytes.len())
            }
            _ => Err(error),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

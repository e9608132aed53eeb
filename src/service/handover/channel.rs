//! The connection between the two processes. Each message follows its length, and may bring one
//! descriptor.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, UnixCredentials, getsockopt, recvmsg, sendmsg,
    sockopt,
};
use socket2::Socket;

use super::message::HandoverMessage;

pub struct Channel {
    socket: Socket,
    /// The credentials that the other process had when it connected, or began to listen.
    pub peer: UnixCredentials,
}

impl Channel {
    /// No call waits for the other process for longer than `patience`.
    pub fn new(socket: Socket, patience: Duration) -> io::Result<Self> {
        socket.set_read_timeout(Some(patience))?;
        socket.set_write_timeout(Some(patience))?;
        Ok(Self { peer: getsockopt(&socket, sockopt::PeerCredentials)?, socket })
    }

    pub fn send(&self, message: &HandoverMessage, fd: Option<BorrowedFd>) -> io::Result<()> {
        let (frame, fd) = (message.to_frame(), fd.map(|fd| [fd.as_raw_fd()]));
        let rights = fd.as_ref().map(|fd| ControlMessage::ScmRights(fd));
        let (socket, pieces) = (self.socket.as_raw_fd(), [IoSlice::new(&frame)]);
        let send = || sendmsg::<()>(socket, &pieces, rights.as_slice(), MsgFlags::empty(), None);
        uninterrupted(send).and_then(|len| (&self.socket).write_all(&frame[len..])).map_err(explain)
    }

    pub fn receive(&self) -> io::Result<(HandoverMessage, Option<OwnedFd>)> {
        let read = || {
            let (mut len, mut body) = ([0; 4], Vec::new());
            let (received, fd) = uninterrupted(|| self.receive_with_descriptor(&mut len))?;
            (&self.socket).read_exact(&mut len[received..])?;
            let len = u32::from_le_bytes(len);
            if (&self.socket).take(len.into()).read_to_end(&mut body)? < len as usize {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let malformed = || io::Error::new(ErrorKind::InvalidData, "a message is malformed");
            Ok((HandoverMessage::decode(&body).ok_or_else(malformed)?, fd))
        };
        read().map_err(explain)
    }

    /// Receives a message that has no fields, and returns its descriptor.
    pub fn expect(&self, expected: &HandoverMessage) -> io::Result<Option<OwnedFd>> {
        let (message, fd) = self.receive()?;
        if message == *expected { Ok(fd) } else { Err(out_of_turn()) }
    }

    /// A descriptor comes with the first byte of its message.
    #[allow(unsafe_code)]
    fn receive_with_descriptor(&self, bytes: &mut [u8]) -> nix::Result<(usize, Option<OwnedFd>)> {
        let (mut pieces, mut space) = ([IoSliceMut::new(bytes)], nix::cmsg_space!(RawFd));
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::MSG_CMSG_CLOEXEC);
        let received = recvmsg::<()>(socket, &mut pieces, Some(&mut space), flags)?;
        let fd = match received.cmsgs().ok().and_then(|mut all| all.next()) {
            Some(ControlMessageOwned::ScmRights(fds)) => fds.first().copied(),
            _ => None,
        };
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        Ok((received.bytes, fd.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub fn out_of_turn() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "a message came out of turn")
}

/// The descriptor of a message that must have one. The kernel drops it if the receiver is at its
/// limit of open files.
pub fn needed<T: From<OwnedFd>>(fd: Option<OwnedFd>) -> io::Result<T> {
    fd.map(T::from).ok_or_else(|| io::Error::other("a descriptor was lost: raise `ulimit -n`"))
}

/// A call on a socket with a time-out is interrupted when the process is stopped and continued.
fn uninterrupted<T>(mut call: impl FnMut() -> nix::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return Ok(result?),
        }
    }
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "the other process is silent"),
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
            io::Error::new(ErrorKind::UnexpectedEof, "the other process has hung up")
        }
        _ => error,
    }
}

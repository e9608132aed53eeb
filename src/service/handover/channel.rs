//! The connection between the two processes: messages behind their length, each with at most one
//! descriptor.
#![allow(unsafe_code)]

use std::io::{self, ErrorKind, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use socket2::{MaybeUninitSlice, MsgHdr, MsgHdrMut, Socket};

use super::message::Message;

/// A control message with one descriptor, as `CMSG_SPACE` lays it out.
#[repr(C)]
#[derive(Clone, Copy)]
union Rights {
    bytes: [u8; size_of::<OneDescriptor>()],
    fields: OneDescriptor,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct OneDescriptor {
    header: libc::cmsghdr,
    fd: RawFd,
}

const RIGHTS_BYTES: usize = size_of::<libc::cmsghdr>() + size_of::<RawFd>();

pub struct Channel(Socket);

impl Channel {
    /// No call waits for the other process for longer than `patience`.
    pub fn new(socket: Socket, patience: Duration) -> io::Result<Self> {
        socket.set_read_timeout(Some(patience))?;
        socket.set_write_timeout(Some(patience))?;
        Ok(Self(socket))
    }

    /// Who the other process was when it connected, or began to listen.
    pub fn peer(&self) -> io::Result<libc::ucred> {
        let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
        let (fd, mut len) = (self.0.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
        // SAFETY: the kernel writes at most `len` bytes, and any bytes are a valid `ucred`.
        let status = unsafe {
            libc::getsockopt(
                fd,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &mut len,
            )
        };
        if status == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
    }

    pub fn send(&self, message: &Message, fd: Option<BorrowedFd>) -> io::Result<()> {
        let mut frame = vec![0; size_of::<u32>()];
        message.encode(&mut frame);
        let len = u32::try_from(frame.len() - size_of::<u32>()).map_err(io::Error::other)?;
        frame[..size_of::<u32>()].copy_from_slice(&len.to_le_bytes());

        let mut rights = Rights { bytes: [0; _] };
        rights.fields.header.cmsg_len = RIGHTS_BYTES as _;
        rights.fields.header.cmsg_level = libc::SOL_SOCKET;
        rights.fields.header.cmsg_type = libc::SCM_RIGHTS;
        rights.fields.fd = fd.map_or(-1, |fd| fd.as_raw_fd());
        // SAFETY: all bytes were set, and only whole integers have been written over them.
        let mut control = if fd.is_some() { unsafe { &rights.bytes[..] } } else { &[] };
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let pieces = [IoSlice::new(rest)];
            let header = MsgHdr::new().with_buffers(&pieces).with_control(control);
            match self.0.sendmsg(&header, libc::MSG_NOSIGNAL) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                sent => (rest, control) = (&rest[sent.map_err(explain)?..], &[]),
            }
        }
        Ok(())
    }

    pub fn receive(&self) -> io::Result<(Message, Option<OwnedFd>)> {
        let read = || {
            let (first, fd) = loop {
                match self.receive_first_byte() {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    received => break received?,
                }
            };
            let (mut len, mut body) = ([first, 0, 0, 0], Vec::new());
            (&self.0).read_exact(&mut len[1..])?;
            let len = u32::from_le_bytes(len);
            if (&self.0).take(len.into()).read_to_end(&mut body)? < len as usize {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            Ok((Message::decode(&body).map_err(io::Error::other)?, fd))
        };
        read().map_err(explain)
    }

    /// Receives a message that has no fields.
    pub fn expect(&self, expected: &Message) -> io::Result<Option<OwnedFd>> {
        let (message, fd) = self.receive()?;
        if message == *expected { Ok(fd) } else { Err(out_of_turn()) }
    }

    /// A descriptor comes with the first byte of its message.
    fn receive_first_byte(&self) -> io::Result<(u8, Option<OwnedFd>)> {
        let (mut byte, mut control) = ([MaybeUninit::new(0)], [MaybeUninit::new(0); RIGHTS_BYTES]);
        let mut pieces = [MaybeUninitSlice::new(&mut byte)];
        let mut header = MsgHdrMut::new().with_buffers(&mut pieces).with_control(&mut control);
        if self.0.recvmsg(&mut header, libc::MSG_CMSG_CLOEXEC)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let has_rights = header.control_len() == RIGHTS_BYTES;
        // SAFETY: both buffers were initialized. The socket has asked for no other kind of control
        // message, so one of this length holds a new descriptor that nothing else owns.
        unsafe {
            let fd = control[size_of::<libc::cmsghdr>()..].as_ptr().cast::<RawFd>();
            Ok((
                byte[0].assume_init(),
                has_rights.then(|| OwnedFd::from_raw_fd(fd.read_unaligned())),
            ))
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn out_of_turn() -> io::Error {
    io::Error::other("a message came out of turn")
}

/// The descriptor of a message that must have one. The kernel drops it if the receiver has no slot.
pub fn needed<T: From<OwnedFd>>(fd: Option<OwnedFd>) -> io::Result<T> {
    fd.map(T::from).ok_or_else(|| io::Error::other("a descriptor was lost: raise `ulimit -n`"))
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

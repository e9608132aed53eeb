//! The socket of `--handover`, at which a server waits for its successor.
//!
//! The socket passes from each server to the next. So it is never absent, and a process that
//! connects during a handover waits in its queue.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use socket2::Socket;

use crate::service::error::Error;
use crate::service::listen;
use crate::service::process::OwnedFile;

const MODE: u32 = 0o600;
const BACKLOG: i32 = 16;

pub struct Door {
    listener: Socket,
    file: OwnedFile,
}

impl Door {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            let (listener, file) = listen::bind_unix(path, MODE, BACKLOG)?;
            listener.set_nonblocking(true).map(|()| Self { listener, file })
        };
        open().map_err(|error| {
            let cause = format!("cannot listen for a successor on {} ({error})", path.display());
            let cure =
                "give --handover a short path in a folder that the server's user may write to";
            Error::new(cause, cure)
        })
    }

    /// Takes over a predecessor's socket. Listening again makes the kernel name this process, and
    /// no longer that one, to whoever connects.
    pub(super) fn inherit(listener: Socket, path: &Path) -> io::Result<Self> {
        listener.listen(BACKLOG).map(|()| Self { listener, file: OwnedFile::adopt(path) })
    }

    pub(super) fn accept(&self) -> io::Result<Socket> {
        self.listener.accept().map(|(socket, _)| socket)
    }

    /// Closes it without removing its file, which now belongs to the successor.
    pub fn leave(self) {
        self.file.leave();
    }
}

impl AsFd for Door {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

//! The socket pairs over which the new process's shards take the old one's items.
//!
//! The cores of both processes do the moving. Each main thread keeps copies of its cores' ends,
//! only to learn when the move is over.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};

#[derive(Default)]
pub struct Links(Vec<UnixStream>);

impl Links {
    pub fn watch(ends: &[UnixStream]) -> io::Result<Self> {
        ends.iter().map(UnixStream::try_clone).collect::<io::Result<_>>().map(Self)
    }

    /// Returns whether all have closed. It waits up to `limit` for each that is still open.
    pub fn wait_until_closed(&mut self, limit: Duration) -> bool {
        // A poll that asks for nothing still reports a hang-up.
        let has_closed = |end: &mut UnixStream| {
            let mut hang_up = [PollFd::new(end.as_fd(), PollFlags::empty())];
            ppoll(&mut hang_up, Some(limit.into()), None) == Ok(1)
        };
        while self.0.pop_if(has_closed).is_some() {}
        self.0.is_empty()
    }
}

//! What runs a core's driver and its maintenance: glommio on io_uring, and a plain loop on epoll.

mod glommio;

use std::io;
use std::sync::Arc;

use socket2::Socket;

pub use self::glommio::Glommio;
use super::driver::Driver;
use crate::op::ShardId;
use crate::runtime::io::{AttachFiles, Common, Epoll, Io};
use crate::runtime::start_error::StartError;
use crate::shard::Shard;

pub trait Executor: Sized + 'static {
    type Io: Io<Socket = Socket> + AttachFiles;

    /// As `stats settings` has it.
    const IO_DRIVER: &str;

    /// Both are for the calling thread, wherever that has been pinned.
    fn new(id: ShardId, common: Arc<Common>) -> io::Result<(Self, Self::Io)>;

    /// Explains a failure of [`Executor::new`], or to start the thread for it.
    fn explain(error: io::Error) -> StartError;

    /// Serves until the driver halts, the I/O fails or the process ends.
    fn run(self, driver: &mut Driver<Self::Io>, shard: Shard) -> io::Result<Shard>;
}

pub struct PlainLoop;

impl Executor for PlainLoop {
    type Io = Epoll;
    const IO_DRIVER: &str = "epoll";

    fn new(id: ShardId, common: Arc<Common>) -> io::Result<(Self, Epoll)> {
        Ok((Self, Epoll::new(id, common)?))
    }

    fn explain(error: io::Error) -> StartError {
        StartError::Thread(error)
    }

    fn run(self, driver: &mut Driver<Epoll>, mut shard: Shard) -> io::Result<Shard> {
        while !driver.has_halted() {
            if driver.turn(&mut shard)? {
                shard.maintain();
            }
        }
        Ok(shard)
    }
}

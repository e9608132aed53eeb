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

pub trait Executor: Sized + 'static {
    type Io: Io<Socket = Socket> + AttachFiles;

    /// The driver's name in `stats settings`.
    const IO_DRIVER: &str;

    /// Makes the executor and its I/O for the calling thread, which must already be pinned.
    fn new(id: ShardId, common: Arc<Common>) -> io::Result<(Self, Self::Io)>;

    /// Explains a failure of [`Executor::new`], or to start the thread for it.
    fn explain(error: io::Error) -> StartError;

    /// Serves until the driver halts, the I/O fails or the process ends.
    fn run(self, driver: Driver<Self::Io>) -> io::Result<Driver<Self::Io>>;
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

    fn run(self, mut driver: Driver<Epoll>) -> io::Result<Driver<Epoll>> {
        while !driver.has_halted() {
            if driver.turn()? {
                driver.maintain();
            }
        }
        Ok(driver)
    }
}

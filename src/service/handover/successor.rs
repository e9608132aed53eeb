//! The old process's side: a successor comes to its door, and is given all that it has.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nix::unistd::geteuid;
use socket2::Socket;

use super::channel::{Channel, out_of_turn};
use super::control::Control;
use super::message::{Message, Offer, VERSION};
use crate::runtime::Origin;
use crate::runtime::parts::Departure;
use crate::service::error::Error;
use crate::service::listen::{self, Listening};
use crate::service::memory_file::clock;
use crate::service::process::OwnedFile;
use crate::service::supervisor;
use crate::tools::copy::Move;

/// How long a successor may be silent while this server's clients may be waiting.
const PATIENCE: Duration = Duration::from_secs(5);

const MODE: u32 = 0o600;
const BACKLOG: i32 = 16;

/// After a failed accept, which would fail again at once if descriptors have run out.
const ERROR_PAUSE: Duration = Duration::from_millis(100);

/// A running server's readiness to be replaced.
pub struct Handover {
    door: Door,
    control: Control,
    successor: Option<Successor>,
}

/// The socket at which a server waits for its successor.
pub struct Door {
    listener: Socket,
    file: OwnedFile,
}

/// What a successor gets a copy of, while this server goes on using it.
pub struct Holdings<'a> {
    pub listening: &'a Listening,
    pub flash_files: &'a [File],
    pub memory_file: Option<&'a File>,
    pub origin: Origin,
    pub watchdog: Option<Duration>,
}

/// A process that has had its offer, and is getting ready.
struct Successor {
    channel: Channel,
    pid: u32,
}

/// How the items go to a successor that has taken over.
pub enum Items {
    Move(Box<Move>),
    /// It loads this file once the channel closes.
    Save(File, Channel),
}

impl Handover {
    pub fn new(door: Door, control: Control) -> Self {
        Self { door, control, successor: None }
    }

    /// What to wait for, on behalf of [`Self::handle_input`].
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let successor = self.successor.iter().map(|successor| successor.channel.as_fd());
        successor.chain([self.door.listener.as_fd()]).collect()
    }

    /// Returns how the items are to go, once a successor has taken over. This server must then
    /// never serve again.
    pub fn handle_input(&mut self, descriptor: usize, holdings: Holdings) -> Option<Items> {
        let Some(successor) = self.successor.take_if(|_| descriptor == 0) else {
            match self.door.answer(holdings, &self.control, self.successor.is_some()) {
                Ok(successor) => self.successor = self.successor.take().or(successor),
                Err(error) => {
                    tracing::warn!("turned a successor away, since {error}");
                    std::thread::sleep(ERROR_PAUSE);
                }
            }
            return None;
        };
        let pid = successor.pid;
        let outcome = successor.hand_over(&self.control);
        match &outcome {
            Ok(_) => tracing::info!("process {pid} has taken over"),
            Err(error) => {
                tracing::warn!("serving on, since process {pid} did not take over ({error})")
            }
        }
        outcome.ok()
    }

    /// Leaves the socket's path to the successor.
    pub fn leave(self) {
        self.door.file.leave();
    }
}

impl Door {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            let (listener, file) = listen::bind_unix(path, MODE, BACKLOG)?;
            listener.set_nonblocking(true).map(|()| Self { listener, file })
        };
        open().map_err(|error| door_failure(path, &error))
    }

    /// Takes the place of a predecessor's, which may not have closed yet.
    pub(super) fn replace(path: &Path) -> Result<Self, Error> {
        if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
            fs::remove_file(path).map_err(|error| door_failure(path, &error))?;
        }
        Self::open(path)
    }

    /// Makes an offer to the process that has connected, unless this server `is_busy` with another,
    /// or still follows a source.
    fn answer(
        &self,
        holdings: Holdings,
        control: &Control,
        is_busy: bool,
    ) -> io::Result<Option<Successor>> {
        let channel = Channel::new(self.listener.accept()?.0, PATIENCE)?;
        let refuse = |may_retry, reason: &str| {
            channel.send(&Message::Refusal { may_retry, reason: reason.into() }, None)
        };
        let peer = channel.peer()?;
        if peer.uid != 0 && peer.uid != geteuid().as_raw() {
            refuse(false, "only its own user or root may take over")?;
            return Err(io::Error::other(format!("uid {} may not take over", peer.uid)));
        }
        let (Message::Hello(version @ 1..), _) = channel.receive()? else {
            return Err(out_of_turn());
        };
        if is_busy {
            return refuse(true, "another server is taking over from it").map(|()| None);
        } else if control.is_following()? {
            return refuse(true, "it is still following another server").map(|()| None);
        }
        offer(&channel, version.min(VERSION), holdings)?;
        Ok(Some(Successor { channel, pid: peer.pid.cast_unsigned() }))
    }
}

fn door_failure(path: &Path, error: &io::Error) -> Error {
    let cause = format!("cannot listen for a successor on {} ({error})", path.display());
    Error::new(
        cause,
        "give --handover a short path in a folder that the server's user may write to",
    )
}

fn offer(channel: &Channel, version: u32, holdings: Holdings) -> io::Result<()> {
    let Holdings { listening, flash_files, memory_file, origin, watchdog } = holdings;
    let listeners = listening.listeners().iter().map(|it| (Message::Listener, it.socket.as_fd()));
    let metrics = listening.metrics().map(|socket| (Message::MetricsListener, socket.as_fd()));
    let flash_files = flash_files.iter().map(|file| (Message::FlashFile, file.as_fd()));
    let memory_file = memory_file.map(|file| (Message::MemoryFile, file.as_fd()));
    for (message, fd) in listeners.chain(metrics).chain(flash_files).chain(memory_file) {
        channel.send(&message, Some(fd))?;
    }
    let (moment, instant) = clock::now();
    let offer = Offer {
        version,
        are_inherited: listening.are_inherited(),
        hash_seed: origin.hash_seed,
        now_micros: origin.time_at(instant).micros(),
        boot_micros: moment.boot_micros,
        watchdog_micros: watchdog.map_or(0, |timeout| timeout.as_micros() as u64),
    };
    channel.send(&Message::Offer(offer), None)
}

impl Successor {
    /// Gives it the clients, once it has something to say. After an error this server has them all
    /// back, and serves as before. Otherwise it must never serve again.
    fn hand_over(self, control: &Control) -> io::Result<Items> {
        let file = self.channel.expect(&Message::Ready)?.map(File::from);
        let streams = file.is_none().then(|| self.open_streams(control)).transpose()?;
        let clients = control.detach();
        let moving = match self.pass(&clients, streams) {
            Ok(moving) => moving,
            Err(error) => {
                control.resume(clients);
                return Err(error);
            }
        };
        // A socket that the successor closes must not stay open here.
        drop(clients);
        supervisor::announce_successor(self.pid);
        if let Err(error) = self.channel.send(&Message::Commit, None) {
            tracing::error!("process {} has taken the clients and left ({error})", self.pid);
        }
        Ok(match (moving, file) {
            (Some(moving), _) => Items::Move(moving.into()),
            (None, file) => Items::Save(file.expect("no streams were opened"), self.channel),
        })
    }

    /// Connections to this server and to the successor, for the items to move over.
    fn open_streams(&self, control: &Control) -> io::Result<[Vec<UnixStream>; 2]> {
        let pair = |_| {
            let (near, far) = UnixStream::pair()?;
            near.set_read_timeout(Some(Move::TIMEOUT))?;
            near.set_write_timeout(Some(Move::TIMEOUT))?;
            Ok((near, far))
        };
        let pairs = || (0..Move::STREAMS).map(pair).collect::<io::Result<(Vec<_>, Vec<_>)>>();
        let ((to_old, own), (to_new, theirs)) = (pairs()?, pairs()?);
        theirs.iter().try_for_each(|far| self.channel.send(&Message::Stream, Some(far.as_fd())))?;
        control.connect(own);
        Ok([to_old, to_new])
    }

    fn pass(
        &self,
        clients: &[Departure<Socket>],
        streams: Option<[Vec<UnixStream>; 2]>,
    ) -> io::Result<Option<Move>> {
        let next = |mut streams: Vec<_>| move || streams.pop().ok_or_else(out_of_turn);
        let moving = streams.map(|[to_old, to_new]| Move::attach(next(to_old), next(to_new)));
        let moving = moving.transpose().map_err(io::Error::other)?;
        for Departure { arrival, state } in clients {
            self.channel.send(&Message::Connection(state.clone()), Some(arrival.socket.as_fd()))?;
        }
        self.channel.send(&Message::Done, None)?;
        self.channel.expect(&Message::Taken).map(|_| moving)
    }
}

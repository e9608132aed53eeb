//! The new process's side: it finds the running server, and takes what that has.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use socket2::{SockAddr, Socket};

use super::channel::{Channel, needed, out_of_turn};
use super::control::Control;
use super::door::Door;
use super::message::{HandoverMessage, Offer, VERSION};
use crate::runtime::StartingPoint;
use crate::runtime::parts::Departure;
use crate::service::error::Error;
use crate::service::listen::{Listening, Offered};
use crate::service::memory_file::clock;
use crate::service::progress::Progress;
use crate::service::settings::Settings;
use crate::service::{log, process};

/// How long the old server may be silent, and how long one that is busy is asked again.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Predecessor {
    channel: Channel,
    path: PathBuf,
    /// Its hash seed, and a clock whose seconds begin when its own do, so that both servers round
    /// deadlines alike.
    pub origin: StartingPoint,
    /// How far its own clock is ahead of that one.
    offset_micros: i64,
    pub watchdog: Option<Duration>,
    /// The address and the strictness of each of its listeners.
    listeners: Vec<(SockAddr, u8)>,
    /// Its flash files and its memory file.
    pub files: Vec<File>,
}

/// What a starting server finds at the socket of `--handover`.
pub enum Search {
    Nobody,
    /// Under `--if-changed`: a server with the same binary and settings.
    Unchanged,
    Found(Box<Predecessor>, Offered),
}

/// The clients and the handover socket, once the old server has committed to giving them up.
pub struct Inheritance {
    clients: Vec<Departure<Socket>>,
    door: Door,
}

impl Predecessor {
    /// Looks for a running server at the socket of `--handover`. That goes on serving in any case.
    pub fn find(settings: &Settings, fingerprint: u64) -> Result<Search, Error> {
        let Some(path) = &settings.handover else { return Ok(Search::Nobody) };
        let own_uid = process::final_uid(settings.user.as_deref())?;
        let fingerprint = if settings.if_changed { fingerprint } else { 0 };
        let (begun, mut progress) = (Instant::now(), Progress::new());
        loop {
            let error = match greet(path, own_uid, fingerprint) {
                Ok(search) => return Ok(search),
                Err(error) => error,
            };
            // A server that hangs up may be stopping.
            let may_retry =
                matches!(error.kind(), ErrorKind::ResourceBusy | ErrorKind::UnexpectedEof);
            if !may_retry || begun.elapsed() > PATIENCE {
                return Err(failure(path, error));
            }
            progress.tick(format_args!("waiting for the running server, since {error}"));
            sleep(RETRY_PAUSE);
        }
    }

    /// Refuses to replace a server that listens only on other addresses. That is probably another
    /// instance, whose `--handover` socket was given by mistake.
    pub fn check_shares_listener(&self, listening: &Listening) -> Result<(), Error> {
        if self.listeners.iter().any(|(address, _)| listening.position(address).is_some()) {
            return Ok(());
        }
        let cause = format!(
            "the server at {} listens on none of this one's addresses",
            self.path.display()
        );
        Err(Error::new(cause, "give each instance its own --handover, or stop that server first"))
    }

    /// Takes its clients, and waits while it saves its items to `file`.
    pub fn take_and_save(&self, file: &File, listening: &Listening) -> Result<Inheritance, Error> {
        let taken = self.take_clients(Some(file), listening);
        let inheritance = taken.map_err(|error| self.give_up(error))?;
        if let Err(error) = self.wait_for_save(file) {
            tracing::warn!("not waiting for the rest of the last server's items ({error})");
        }
        Ok(inheritance)
    }

    /// Takes its clients, and has the cores begin to move its items.
    pub fn take_and_move(
        &self,
        control: &mut Control,
        shards: usize,
        listening: &Listening,
    ) -> Result<Inheritance, Error> {
        let mut take = || {
            for end in control.open_links(shards)? {
                self.channel.send(&HandoverMessage::Link, Some(end.as_fd()))?;
            }
            self.take_clients(None, listening)
        };
        let inheritance = take().map_err(|error| self.give_up(error))?;
        control.begin_move(self.offset_micros);
        Ok(inheritance)
    }

    /// Has the cores serve the clients, and returns the door for the next successor.
    pub fn succeed(
        self,
        Inheritance { clients, door }: Inheritance,
        control: &mut Control,
    ) -> Door {
        let (pid, count) = (self.channel.peer.pid(), clients.len());
        control.resume(clients);
        tracing::info!("took over from process {pid}, with {count} connections");
        door
    }

    fn take_clients(&self, file: Option<&File>, listening: &Listening) -> io::Result<Inheritance> {
        // A client must connect again if its listener is gone, or now asks more of it.
        let admit = |(address, strictness): &(SockAddr, u8)| {
            let allows =
                |&index: &usize| listening.listeners()[index].rules.strictness() <= *strictness;
            listening.position(address).filter(allows)
        };
        let (own_listeners, mut clients) =
            (Vec::from_iter(self.listeners.iter().map(admit)), Vec::new());
        // Keep a descriptor free for the handover socket, which arrives when it is too late to give
        // up.
        let spare = self.channel.as_fd().try_clone_to_owned()?;
        self.channel.send(&HandoverMessage::Ready, file.map(AsFd::as_fd))?;
        loop {
            match self.channel.receive()? {
                (HandoverMessage::Connection { listener, state }, fd) => {
                    if let Some(&Some(listener)) = own_listeners.get(listener as usize) {
                        let (socket, records) = (needed(fd)?, Vec::new());
                        clients.push(Departure { socket, listener, tls: None, records, state });
                    }
                }
                (HandoverMessage::Done, _) => break,
                _ => return Err(out_of_turn()),
            }
        }
        drop(spare);
        self.channel.send(&HandoverMessage::Taken, None)?;
        let door =
            Door::inherit(needed(self.channel.expect(&HandoverMessage::Commit)?)?, &self.path)?;
        Ok(Inheritance { clients, door })
    }

    /// Waits until it hangs up, for as long as its save makes `file` longer.
    fn wait_for_save(&self, file: &File) -> io::Result<()> {
        let (mut size, mut last_change, mut progress) = (0, Instant::now(), Progress::new());
        let mut hang_up = [PollFd::new(self.channel.as_fd(), PollFlags::POLLIN)];
        while ppoll(&mut hang_up, Some(RETRY_PAUSE.into()), None)? == 0 {
            if std::mem::replace(&mut size, file.metadata()?.len()) < size {
                last_change = Instant::now();
                progress.tick(format_args!("waiting for the last server to save its cache"));
            } else if last_change.elapsed() > PATIENCE {
                return Err(ErrorKind::TimedOut.into());
            }
        }
        Ok(())
    }

    /// Ends a failed handover. If the old server has gone, exiting would leave no server at all, so
    /// this process restarts itself and starts without a predecessor.
    fn give_up(&self, mut error: io::Error) -> Error {
        sleep(RETRY_PAUSE);
        if let Ok(None) = connect(&self.path) {
            tracing::warn!("starting anew, since the old server ended before it had handed over");
            log::flush_log();
            error = process::start_again();
        }
        failure(&self.path, error)
    }
}

/// Returns nothing if no server listens at `path`.
fn connect(path: &Path) -> io::Result<Option<Channel>> {
    match UnixStream::connect(path) {
        Err(it) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            Ok(None)
        }
        stream => Channel::new(stream?.into(), PATIENCE).map(Some),
    }
}

fn greet(path: &Path, own_uid: u32, fingerprint: u64) -> io::Result<Search> {
    let Some(channel) = connect(path)? else { return Ok(Search::Nobody) };
    // Check who the old process is, since we will trust the items and logins that it sends.
    let uid = channel.peer.uid();
    if uid != own_uid && uid != 0 {
        return Err(io::Error::other(format!("it runs as uid {uid}, and this one as {own_uid}")));
    }
    // If this fails, the server has hung up. Its refusal may still be there to read.
    let _ = channel.send(&HandoverMessage::Hello { version: VERSION, fingerprint }, None);
    let offer = match channel.receive() {
        Ok((HandoverMessage::Offer(offer), _)) => offer,
        Ok((HandoverMessage::Unchanged, _)) => return Ok(Search::Unchanged),
        Ok((HandoverMessage::Refusal { may_retry, reason }, _)) => {
            let kind = if may_retry { ErrorKind::ResourceBusy } else { ErrorKind::Other };
            return Err(io::Error::new(kind, reason));
        }
        Err(error) if error.kind() != ErrorKind::InvalidData => return Err(error),
        _ => {
            return Err(io::Error::other(format!(
                "it does not speak version {VERSION} of the handover"
            )));
        }
    };
    let mut offered = Offered { are_inherited: offer.are_inherited, ..Offered::default() };
    let (mut listeners, mut files) = (Vec::new(), Vec::new());
    loop {
        match channel.receive()? {
            (HandoverMessage::Listener { strictness }, fd) => {
                let socket: Socket = needed(fd)?;
                listeners.push((socket.local_addr()?, strictness));
                offered.listeners.push(socket);
            }
            (HandoverMessage::MetricsListener, fd) => offered.metrics.push(needed(fd)?),
            (HandoverMessage::File, fd) => files.push(needed(fd)?),
            (HandoverMessage::Done, _) => break,
            _ => return Err(out_of_turn()),
        }
    }
    let (Offer { hash_seed, now_micros, boot_micros, watchdog_micros, .. }, (moment, instant)) =
        (offer, clock::now());
    let micros = now_micros.wrapping_add(moment.boot_micros.saturating_sub(boot_micros));
    let origin =
        StartingPoint { hash_seed, started: instant - Duration::from_micros(micros % 1_000_000) };
    let offset_micros = micros.wrapping_sub(origin.time_at(instant).micros()).cast_signed();
    let watchdog = (watchdog_micros > 0).then(|| Duration::from_micros(watchdog_micros));
    let path = path.into();
    let found = Predecessor { channel, path, origin, offset_micros, watchdog, listeners, files };
    Ok(Search::Found(found.into(), offered))
}

fn failure(path: &Path, error: io::Error) -> Error {
    let cause = format!("cannot take over from the server at {} ({error})", path.display());
    Error::new(cause, "see its log, or stop it first")
}

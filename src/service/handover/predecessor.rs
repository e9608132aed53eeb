//! The new process's side: it finds the running server, and takes what that has.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::unistd::geteuid;
use socket2::Socket;

use super::channel::{Channel, needed, out_of_turn};
use super::control::Control;
use super::message::{Message, Offer, VERSION};
use super::successor::Door;
use crate::runtime::parts::{Arrival, Departure};
use crate::runtime::{Origin, Rules};
use crate::service::error::Error;
use crate::service::listen::Listening;
use crate::service::memory_file::clock;
use crate::service::progress::Progress;
use crate::service::settings::Settings;
use crate::service::{log, process};
use crate::shard::Detached;

/// How long the old server may be silent, and how long one that is busy is asked again.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Predecessor {
    channel: Channel,
    path: PathBuf,
    peer: libc::ucred,
    offer: Offer,
}

/// Copies of its descriptors.
#[derive(Default)]
pub struct Offered {
    pub listeners: Vec<Socket>,
    /// Whether those are systemd's.
    pub are_inherited: bool,
    pub metrics: Option<Socket>,
    pub flash_files: Vec<File>,
    pub memory_files: Vec<File>,
}

enum Answer {
    Offer(Box<Predecessor>, Offered),
    Refusal { may_retry: bool, reason: String },
}

impl Predecessor {
    /// Returns nothing if no server listens at `path`. Whatever comes of it, that one goes on serving.
    pub fn find(path: &Path) -> Result<Option<(Self, Offered)>, Error> {
        let (begun, mut progress) = (Instant::now(), Progress::new());
        loop {
            let answer = connect(path).and_then(|it| it.map(|it| greet(it, path)).transpose());
            let (may_retry, reason) = match answer {
                Ok(None) => return Ok(None),
                Ok(Some(Answer::Offer(found, offered))) => return Ok(Some((*found, offered))),
                Ok(Some(Answer::Refusal { may_retry, reason })) => (may_retry, reason),
                // It may have been stopping.
                Err(error) => (error.kind() == ErrorKind::UnexpectedEof, error.to_string()),
            };
            if !may_retry || begun.elapsed() > PATIENCE {
                return Err(failure(path, &reason));
            }
            progress.tick(format_args!("waiting for the running server, since {reason}"));
            sleep(RETRY_PAUSE);
        }
    }

    /// Whoever stands in for it chooses the items and the logins. Call this as the user of `-u`.
    pub fn check_user(&self) -> Result<(), Error> {
        let (own, theirs) = (geteuid().as_raw(), self.peer.uid);
        if own == theirs || own == 0 || theirs == 0 {
            return Ok(());
        }
        Err(failure(&self.path, &format!("it runs as uid {theirs}, and this one as {own}")))
    }

    pub fn watchdog(&self) -> Option<Duration> {
        Some(Duration::from_micros(self.offer.watchdog_micros)).filter(|it| !it.is_zero())
    }

    /// Its hash, and a clock whose seconds begin with its own, so that deadlines round alike.
    pub fn origin(&self) -> Origin {
        let (Offer { hash_seed, now_micros, boot_micros, .. }, (moment, instant)) =
            (self.offer, clock::now());
        let micros = now_micros.wrapping_add(moment.boot_micros.saturating_sub(boot_micros));
        Origin { hash_seed, started: instant - Duration::from_micros(micros % 1_000_000) }
    }

    /// Says that this server is ready, and returns the clients. The old one then saves its items to
    /// `file`, or else moves them over the streams that it has given to `serve`.
    pub fn take_clients(
        &self,
        file: Option<&File>,
        mut serve: impl FnMut(UnixStream),
    ) -> Result<Vec<(Socket, Detached)>, Error> {
        let mut exchange = || {
            let mut clients = Vec::new();
            self.channel.send(&Message::Ready, file.map(AsFd::as_fd))?;
            loop {
                match self.channel.receive()? {
                    (Message::Stream, fd) => serve(needed(fd)?),
                    (Message::Connection(state), fd) => clients.push((needed(fd)?, state)),
                    (Message::Done, _) => break,
                    _ => return Err(out_of_turn()),
                }
            }
            self.channel.send(&Message::Taken, None)?;
            self.channel.expect(&Message::Commit).map(|_| clients)
        };
        exchange().map_err(|error| self.give_up(&error))
    }

    /// Waits until it hangs up, for as long as its save makes `file` longer.
    pub fn wait_for_save(&self, file: &File) {
        if let Err(error) = self.wait_for_end(file) {
            tracing::warn!("not waiting for the rest of the last server's items ({error})");
        }
    }

    /// Has the running cores serve its `clients`, which are taken now unless they were before a
    /// load. Returns the door for the next successor.
    pub fn succeed(
        self,
        clients: Option<Vec<(Socket, Detached)>>,
        control: &Control,
        listening: &mut Listening,
        settings: &Settings,
    ) -> Result<Option<Door>, Error> {
        let take = || self.take_clients(None, |stream| control.connect([stream]));
        // A client whose address is gone or now demands TLS must connect again.
        let admit = |(socket, state)| {
            let Rules { tls: None, dialects } = listening.rules_for(&socket)? else { return None };
            let arrival = Arrival { socket, tls: None, dialects, internal: false };
            Some(Departure { arrival, state })
        };
        let clients: Vec<_> =
            clients.map_or_else(take, Ok)?.into_iter().filter_map(admit).collect();
        let count = clients.len();
        control.resume(clients);
        listening.take_over(settings);
        tracing::info!("took over from process {}, with {count} connections", self.peer.pid);
        Ok(Door::replace(&self.path).inspect_err(|error| tracing::warn!("{error}")).ok())
    }

    fn wait_for_end(&self, file: &File) -> io::Result<()> {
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

    /// If the old server has ended, there would be none. This process then begins again, as if it
    /// had found nobody.
    fn give_up(&self, error: &io::Error) -> Error {
        sleep(RETRY_PAUSE);
        if let Ok(None) = connect(&self.path) {
            tracing::warn!("starting anew, since the old server ended before it had handed over");
            log::flush_log();
            return failure(&self.path, &process::start_again().to_string());
        }
        failure(&self.path, &error.to_string())
    }
}

fn connect(path: &Path) -> io::Result<Option<Channel>> {
    match UnixStream::connect(path) {
        Ok(stream) => Channel::new(stream.into(), PATIENCE).map(Some),
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

fn greet(channel: Channel, path: &Path) -> io::Result<Answer> {
    // A refusal may be there to read even if the server has hung up.
    let greeted = channel.send(&Message::Hello(VERSION), None);
    let mut offered = Offered::default();
    loop {
        match channel.receive()? {
            (Message::Refusal { may_retry, reason }, _) => {
                return Ok(Answer::Refusal { may_retry, reason });
            }
            (Message::Listener, fd) => offered.listeners.push(needed(fd)?),
            (Message::MetricsListener, fd) => offered.metrics = Some(needed(fd)?),
            (Message::FlashFile, fd) => offered.flash_files.push(needed(fd)?),
            (Message::MemoryFile, fd) => offered.memory_files.push(needed(fd)?),
            (Message::Offer(offer @ Offer { version: 1..=VERSION, .. }), _) => {
                let found =
                    Predecessor { peer: channel.peer()?, channel, path: path.into(), offer };
                offered.are_inherited = offer.are_inherited;
                return greeted.map(|()| Answer::Offer(found.into(), offered));
            }
            _ => return Err(out_of_turn()),
        }
    }
}

fn failure(path: &Path, reason: &str) -> Error {
    let cause = format!("cannot take over from the server at {} ({reason})", path.display());
    Error::new(cause, "see its log, or stop it first")
}

//! The old process's side: it checks the process that has connected, and gives it all that it has.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::unistd::geteuid;
use socket2::Socket;

use super::carrier::{self, Tunnel};
use super::channel::{Channel, needed, out_of_turn};
use super::control::Control;
use super::door::Door;
use super::message::{HandoverMessage, Offer, VERSION};
use crate::runtime::StartingPoint;
use crate::runtime::parts::Departure;
use crate::service::duties::Duties;
use crate::service::listen::Listening;
use crate::service::memory_file::clock;
use crate::service::supervisor;

/// How long a successor may be silent while this server's clients may be waiting.
const PATIENCE: Duration = Duration::from_secs(5);

/// The pause between attempts to detach the clients, and after a failed accept, which would fail
/// again at once if descriptors have run out.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What a successor gets a copy of, while this server goes on using it.
pub struct Holdings<'a> {
    pub listening: &'a Listening,
    /// The flash files and the memory file.
    pub files: Vec<&'a File>,
    pub origin: StartingPoint,
    pub watchdog: Option<Duration>,
    pub fingerprint: u64,
    pub shards: usize,
}

/// What is left to do for a server whose successor has taken over.
pub struct Succession {
    pub items: ItemRoute,
    /// Hangs up when no TLS connection needs this process any more. Absent if none ever did.
    pub carriers: Option<io::PipeReader>,
}

/// How the items get to the successor.
pub enum ItemRoute {
    /// The successor takes them over its links.
    Move,
    /// The successor loads this file once the channel closes.
    Save(File, Channel),
}

/// Deals with a process that has connected to the `door`. If that takes over, this server must
/// never run a client's command again. Otherwise it serves on as before.
pub fn hand_over(
    door: &Door,
    holdings: &Holdings,
    control: &mut Control,
    duties: &mut Duties,
) -> Option<Succession> {
    let channel = door.accept().and_then(|socket| Channel::new(socket, PATIENCE));
    let pid = channel.as_ref().map_or(0, |channel| channel.peer.pid());
    let attempt = |channel| match greet(&channel, holdings, control)? {
        true => transfer(channel, door, holdings, control, duties).map(Some),
        false => Ok(None),
    };
    channel.and_then(attempt).unwrap_or_else(|error| {
        tracing::warn!("serving on, since process {pid} did not take over ({error})");
        std::thread::sleep(RETRY_PAUSE);
        None
    })
}

/// Answers `Hello`, and returns whether the answer was an offer.
fn greet(channel: &Channel, holdings: &Holdings, control: &mut Control) -> io::Result<bool> {
    let refuse = |reason: String| {
        channel
            .send(&HandoverMessage::Refusal { may_retry: false, reason: reason.clone() }, None)?;
        Err(io::Error::other(reason))
    };
    let uid = channel.peer.uid();
    if uid != 0 && uid != geteuid().as_raw() {
        return refuse(format!("only its own user or root may take over, not uid {uid}"));
    }
    let (HandoverMessage::Hello { version, fingerprint }, _) = channel.receive()? else {
        return Err(out_of_turn());
    };
    let answer = if version != VERSION {
        return refuse(format!("it speaks version {VERSION} of the handover, not {version}"));
    } else if fingerprint == holdings.fingerprint {
        HandoverMessage::Unchanged
    } else if std::process::id() == 1 {
        return refuse("it is process 1, so its container would end with it".into());
    } else if control.is_following() {
        HandoverMessage::Refusal {
            may_retry: true,
            reason: "it is still following another server".into(),
        }
    } else {
        return offer(channel, holdings).map(|()| true);
    };
    channel.send(&answer, None).map(|()| false)
}

fn offer(channel: &Channel, holdings: &Holdings) -> io::Result<()> {
    let (Holdings { listening, origin, .. }, (moment, instant)) = (holdings, clock::now());
    let offer = Offer {
        are_inherited: listening.are_inherited(),
        hash_seed: origin.hash_seed,
        now_micros: origin.time_at(instant).micros(),
        boot_micros: moment.boot_micros,
        watchdog_micros: holdings.watchdog.map_or(0, |timeout| timeout.as_micros() as u64),
    };
    channel.send(&HandoverMessage::Offer(offer), None)?;
    for listener in listening.listeners() {
        let strictness = listener.rules.strictness();
        channel.send(&HandoverMessage::Listener { strictness }, Some(listener.socket.as_fd()))?;
    }
    if let Some(socket) = listening.metrics() {
        channel.send(&HandoverMessage::MetricsListener, Some(socket.as_fd()))?;
    }
    holdings
        .files
        .iter()
        .try_for_each(|file| channel.send(&HandoverMessage::File, Some(file.as_fd())))?;
    channel.send(&HandoverMessage::Done, None)
}

/// Waits until the successor is ready, and gives it the clients. After an error this server has
/// them all back.
fn transfer(
    channel: Channel,
    door: &Door,
    holdings: &Holdings,
    control: &mut Control,
    duties: &mut Duties,
) -> io::Result<Succession> {
    let stopping = || io::Error::other("this server is stopping");
    duties.wait_for(Some(channel.as_fd())).then_some(()).ok_or_else(stopping)?;
    let mut links = Vec::new();
    let file = loop {
        match channel.receive()? {
            (HandoverMessage::Link, fd) => links.push(needed(fd)?),
            (HandoverMessage::Ready, fd) => break fd.map(File::from),
            _ => return Err(out_of_turn()),
        }
    };
    let clients = loop {
        if let Some(clients) = control.detach(duties) {
            break clients;
        } else if duties.wait(Some(RETRY_PAUSE), Some(channel.as_fd())) {
            return Err(io::Error::other("it has not waited for a delete_prefix to end"));
        } else if duties.must_stop() {
            return Err(stopping());
        }
    };
    let passed =
        if duties.must_stop() { Err(stopping()) } else { send_clients(&channel, &clients) };
    let tunnel_ends = match passed.and_then(|ends| control.serve_links(links).map(|()| ends)) {
        Ok(tunnel_ends) => tunnel_ends,
        Err(error) => {
            control.resume(clients);
            return Err(error);
        }
    };

    // The plain sockets close here, or one that the successor closes would stay open.
    let encrypted = clients.into_iter().filter_map(|it| Some((it.tls?, it.socket, it.records)));
    let tunnel = |((session, client, records), end)| Tunnel::new(session, client, records, end);
    let tunnels: Vec<_> = encrypted.zip(tunnel_ends).map(tunnel).collect();
    let (pid, carried) = (channel.peer.pid(), tunnels.len());
    supervisor::announce_successor(pid.cast_unsigned());
    match channel.send(&HandoverMessage::Commit, Some(door.as_fd())) {
        Ok(()) => tracing::info!("process {pid} has taken over"),
        Err(error) => tracing::error!("process {pid} has taken the clients and left ({error})"),
    }
    let carriers = (carried > 0).then(|| carrier::carry(tunnels, holdings.shards));
    let carriers = carriers.and_then(|started| {
        tracing::info!("staying on to carry {carried} TLS connections until they close");
        started.inspect_err(|error| tracing::error!("cannot carry them ({error})")).ok()
    });
    let items = file.map_or(ItemRoute::Move, |file| ItemRoute::Save(file, channel));
    Ok(Succession { items, carriers })
}

/// Returns once the successor has taken them all, with this process's end of a socket pair for
/// each TLS client.
fn send_clients(channel: &Channel, clients: &[Departure<Socket>]) -> io::Result<Vec<UnixStream>> {
    let mut tunnel_ends = Vec::new();
    for client in clients {
        let pair = client.tls.is_some().then(UnixStream::pair).transpose()?;
        let socket = pair.as_ref().map_or(client.socket.as_fd(), |(_, far)| far.as_fd());
        let (listener, state) = (client.listener as u32, client.state.clone());
        channel.send(&HandoverMessage::Connection { listener, state }, Some(socket))?;
        tunnel_ends.extend(pair.map(|(near, _)| near));
    }
    channel.send(&HandoverMessage::Done, None)?;
    channel.expect(&HandoverMessage::Taken).map(|_| tunnel_ends)
}

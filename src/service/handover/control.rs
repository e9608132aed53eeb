//! How the main thread controls its own cores during a handover, in either process.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::links::Links;
use crate::client::Client;
use crate::runtime::io::Bell;
use crate::runtime::parts::{Commander, Departure};
use crate::service::duties::Duties;
use crate::service::progress::Progress;
use crate::shard::{ClientPause, Obstacle};

const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// How long clients get to take the large values that they have begun, and how often that is checked.
const STREAM_PATIENCE: Duration = Duration::from_secs(2);
const STREAM_INTERVAL: Duration = Duration::from_millis(10);

/// What all cores together may have left of such values, which is then copied to the successor.
const FEW_STREAM_BYTES: usize = 32 << 20;

/// A stopping server gives up on the rest of a move after this many checks without progress.
const MOST_IDLE_LOOKS: u32 = 30;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Control {
    commander: Commander<Socket>,
    /// Wakes the cores after each order.
    bell: Arc<Bell>,
    /// An internal connection to the cores.
    cores: Client<UnixStream>,
    /// The links of the latest move of items, to this server or from it.
    links: Links,
}

impl Control {
    pub fn new(commander: Commander<Socket>, bell: Arc<Bell>, cores: UnixStream) -> Self {
        Self { commander, bell, cores: Client::new(cores), links: Links::default() }
    }

    /// Takes all clients off the cores, unless a `delete_prefix` would keep them waiting. Commands
    /// that have begun are finished, and since one may be `refresh_certs`, `duties` go on meanwhile.
    pub fn detach(&mut self, duties: &mut Duties) -> Option<Vec<Departure<Socket>>> {
        if self.pause_clients(duties) == Some(Obstacle::Deletion) {
            self.resume(Vec::new());
            return None;
        }
        let departures = self.commander.detach();
        self.bell.ring();
        loop {
            duties.wait(Some(POLL_INTERVAL), None);
            if let Some(clients) = departures.poll() {
                return Some(clients);
            }
        }
    }

    pub fn resume(&mut self, clients: Vec<Departure<Socket>>) {
        self.commander.resume(clients);
        self.bell.ring();
    }

    /// Has the cores serve these ends of links as internal connections.
    pub fn serve_links(&mut self, ends: Vec<UnixStream>) -> io::Result<()> {
        self.links = Links::watch(&ends)?;
        for (core, end) in ends.into_iter().enumerate() {
            self.commander.connect(end.into(), core);
        }
        self.bell.ring();
        Ok(())
    }

    /// Gives each shard a link, and returns the other ends, for the old process to serve.
    pub fn open_links(&mut self, shards: usize) -> io::Result<Vec<UnixStream>> {
        let pairs = (0..shards).map(|_| UnixStream::pair());
        let (near, far): (_, Vec<_>) = pairs.collect::<io::Result<_>>()?;
        self.serve_links(near)?;
        for (shard, mut end) in far.iter().enumerate() {
            end.write_all(format!("follow link 1 {shard} utsuwa\r\n").as_bytes())?;
            let mut reply = [0; 4];
            end.read_exact(&mut reply)?;
            assert_eq!(&reply, b"OK\r\n", "a server that has not served yet can follow");
        }
        Ok(far)
    }

    /// Has the shards begin to take the items. The old process's clock is `offset_micros` ahead.
    pub fn begin_move(&mut self, offset_micros: i64) {
        if let Err(error) = self.cores.ask(&format!("follow inherit 1 {offset_micros}")) {
            tracing::error!("the last server's items are lost, since it has gone ({error})");
        }
    }

    /// In the new process, waits for the rest of the items for as long as they keep coming.
    pub fn finish_move(&mut self) {
        let (mut copied, mut idle_looks, mut progress) = (0, 0, Progress::new());
        while !self.links.wait_until_closed(LOOK_INTERVAL) {
            idle_looks += 1;
            if std::mem::replace(&mut copied, self.figure("follow_copied")) < copied {
                idle_looks = 0;
                progress.tick(format_args!("taking the last server's items before the save"));
            } else if idle_looks == MOST_IDLE_LOOKS {
                return tracing::warn!("not waiting for the rest of the last server's items");
            }
        }
    }

    /// In the old process, waits until the successor has closed its links. Returns how many items
    /// it has left behind.
    pub fn wait_until_emptied(&mut self) -> u64 {
        while !self.links.wait_until_closed(LOOK_INTERVAL) {}
        self.figure("curr_items")
    }

    /// Whether some of the server's items are still on another server.
    pub fn is_following(&mut self) -> bool {
        self.figure("following") == 1
    }

    fn figure(&mut self, name: &str) -> u64 {
        self.cores.all_stats().ok().and_then(|stats| stats.number(name)).unwrap_or(0.0) as u64
    }

    /// Pauses all clients, at a moment when little of large values is half sent if one comes soon.
    fn pause_clients(&mut self, duties: &mut Duties) -> Option<Obstacle> {
        let is_much = |it| matches!(it, Some(Obstacle::Streams(bytes)) if bytes > FEW_STREAM_BYTES);
        let begun = Instant::now();
        while begun.elapsed() < STREAM_PATIENCE {
            if is_much(self.pause(ClientPause::LargeReads)) {
                duties.wait(Some(STREAM_INTERVAL), None);
                continue;
            }
            // A client's first large read shows only when its window has come back.
            let paused = Instant::now();
            while paused.elapsed() < STREAM_INTERVAL {
                match self.pause(ClientPause::All) {
                    obstacle if is_much(obstacle) => _ = duties.wait(Some(POLL_INTERVAL), None),
                    obstacle => return obstacle,
                }
            }
        }
        self.pause(ClientPause::All)
    }

    /// Returns the obstacles of all cores as one.
    fn pause(&mut self, pause: ClientPause) -> Option<Obstacle> {
        let answers = self.commander.pause(pause);
        self.bell.ring();
        answers.iter().flatten().reduce(|one, other| match (one, other) {
            (Obstacle::Streams(one), Obstacle::Streams(other)) => Obstacle::Streams(one + other),
            _ => Obstacle::Deletion,
        })
    }
}

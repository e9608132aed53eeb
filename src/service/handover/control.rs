//! Gives the cores their orders, and wakes them for it.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use socket2::Socket;

use crate::client::Client;
use crate::runtime::parts::{Commander, Departure};
use crate::service::duties::Duties;
use crate::shard::{ClientPause, Obstacle};

const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// How long clients get to take the large values that they have begun, and how often that is checked.
const STREAM_PATIENCE: Duration = Duration::from_secs(2);
const STREAM_INTERVAL: Duration = Duration::from_millis(10);

pub struct Control {
    commander: Commander<Socket>,
    /// An internal connection to the cores.
    cores: Client<UnixStream>,
}

impl Control {
    pub fn new(commander: Commander<Socket>, cores: UnixStream) -> Self {
        Self { commander, cores: Client::new(cores) }
    }

    /// Takes all clients off the cores, unless a `delete_prefix` would keep them waiting. Commands
    /// that have begun are finished, and since one may be `refresh_certs`, `duties` go on meanwhile.
    pub fn detach(&mut self, duties: &mut Duties) -> Option<Vec<Departure<Socket>>> {
        let begun = Instant::now();
        while self.pause(ClientPause::LargeReads) == Some(Obstacle::Streams)
            && begun.elapsed() < STREAM_PATIENCE
        {
            duties.wait(Some(STREAM_INTERVAL), None);
        }
        if self.pause(ClientPause::All) == Some(Obstacle::Deletion) {
            self.resume(Vec::new());
            return None;
        }
        let departures = self.commander.detach();
        self.wake();
        loop {
            duties.wait(Some(POLL_INTERVAL), None);
            if let Some(clients) = departures.poll() {
                return Some(clients);
            }
        }
    }

    pub fn resume(&mut self, clients: Vec<Departure<Socket>>) {
        self.commander.resume(clients);
        self.wake();
    }

    /// Has the cores serve these as internal connections.
    pub fn connect(&mut self, sockets: impl IntoIterator<Item = UnixStream>) {
        for (core, socket) in sockets.into_iter().enumerate() {
            self.commander.connect(socket.into(), core);
        }
        self.wake();
    }

    /// Whether some of the server's items are still on another server.
    pub fn is_following(&mut self) -> io::Result<bool> {
        Ok(self.cores.stats("utsuwa")?.number("following") == Some(1.0))
    }

    /// Returns the greatest obstacle that any core has.
    fn pause(&mut self, pause: ClientPause) -> Option<Obstacle> {
        let answers = self.commander.pause(pause);
        self.wake();
        answers.iter().max().flatten()
    }

    /// `stats` visits every shard.
    fn wake(&mut self) {
        self.cores.stats("").expect("the cores answer for as long as they serve");
    }
}

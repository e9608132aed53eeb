//! Gives the cores their orders, and wakes them for it.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use socket2::Socket;

use crate::client::Client;
use crate::runtime::parts::Commander;
use crate::runtime::parts::Departure;

const POLL_INTERVAL: Duration = Duration::from_micros(200);

pub struct Control {
    commander: Commander<Socket>,
    cores: RefCell<Client<UnixStream>>,
    /// How many connections it has made, which go to the cores in turn.
    connections: Cell<usize>,
}

impl Control {
    /// `cores` is one of the server's own connections.
    pub fn new(commander: Commander<Socket>, cores: UnixStream) -> Self {
        Self { commander, cores: Client::new(cores).into(), connections: 0.into() }
    }

    /// Returns once no client is left. That waits for commands that have begun, but for no client.
    pub fn detach(&self) -> Vec<Departure<Socket>> {
        let departures = self.commander.detach();
        self.wake();
        loop {
            match departures.poll() {
                Some(clients) => return clients,
                None => std::thread::sleep(POLL_INTERVAL),
            }
        }
    }

    pub fn resume(&self, clients: Vec<Departure<Socket>>) {
        self.commander.resume(clients);
        self.wake();
    }

    /// Has the cores serve these as connections of the server's own.
    pub fn connect(&self, sockets: impl IntoIterator<Item = UnixStream>) {
        for socket in sockets {
            self.connections.update(|count| count + 1);
            self.commander.connect(socket.into(), self.connections.get());
        }
        self.wake();
    }

    /// Whether some of the server's items still lie with a source.
    pub fn is_following(&self) -> io::Result<bool> {
        Ok(self.cores.borrow_mut().stats("utsuwa")?.number("following") == Some(1.0))
    }

    /// `stats` visits every shard.
    fn wake(&self) {
        self.cores.borrow_mut().stats("").expect("the cores answer for as long as they serve");
    }
}

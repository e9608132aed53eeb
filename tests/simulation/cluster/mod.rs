//! The server's real drivers, sockets, acceptors, channels and shards on one thread, over a simulated
//! kernel with a virtual clock.
//!
//! A core runs only when the caller says so, and is runnable only for a reason that would end its
//! sleep in the real kernel. Once warm, the cluster itself allocates nothing.
#![allow(dead_code, reason = "the tests, fuzz targets and benchmarks each use a part")]

pub mod chance;
pub mod disk;
pub mod fillings;
pub mod host;
mod io;
mod kernel;
mod operations;
mod server;
mod socket;
mod thread;

use std::cell::RefMut;
use std::time::Duration;

use utsuwa::op::{Clock, KeyHasher, Time};
use utsuwa::runtime::io::{Buffers, Io};
use utsuwa::runtime::parts::Departure;
use utsuwa::shard::Settings;
use utsuwa::store::Store;

use self::chance::{Calm, Chance};
use self::host::login;
use self::io::{Descriptor, SimulatedIo};
pub use self::kernel::Link;
use self::kernel::{Core, Kernel};
use self::operations::Pool;
use self::server::Server;
pub use self::socket::Socket;

/// What running a core costs.
const STEP: Duration = Duration::from_micros(1);

/// A core that sleeps no longer than this may be polling, as it does for space in a full queue.
const NAP: Duration = Duration::from_micros(200);

/// Only the disk may delay a detaching, with the reads that the last windows have begun.
const LONGEST_DETACH: Duration = Duration::from_secs(20);

pub struct Cluster {
    hash_seed: u64,
    hasher: KeyHasher,
    needs_login: bool,
    kernel: Kernel,
    server: Server,
    /// When the server's clock began, by the machine's.
    started: Duration,
    /// Those of a server that has halted, until the next starts.
    halted_ios: Vec<SimulatedIo>,
    /// The clients that wait for a server to resume them.
    detached: Option<Vec<Departure<Descriptor>>>,
}

impl Cluster {
    /// On an idle machine, with every connection on core 0.
    pub fn calm(settings: &Settings) -> Self {
        Self::new(settings, 1, 1, Calm)
    }

    /// Connections are spread over the first `entry_cores` cores, whichever core accepts them.
    pub fn new(
        settings: &Settings,
        entry_cores: u16,
        hash_seed: u64,
        chance: impl Chance + 'static,
    ) -> Self {
        let kernel = Kernel::new(settings.store.shards);
        kernel.state().chance = Box::new(chance);
        let cluster = Self {
            server: Server::start(&kernel, settings, (entry_cores, hash_seed), Default::default()),
            hash_seed,
            hasher: KeyHasher::new(hash_seed),
            needs_login: settings.require_login,
            kernel,
            started: Duration::ZERO,
            halted_ios: Vec::new(),
            detached: None,
        };
        cluster.settle();
        cluster
    }

    /// Has the server let go of its clients, who then outlive a halt. Returns how many have unparsed
    /// input, and how many unsent output. `choose` picks the next core to run, of so many.
    pub fn detach(&mut self, mut choose: impl FnMut(usize) -> usize) -> (usize, usize) {
        let departures = self.server.commander.detach();
        self.wake_all();
        let begun = self.clock().now;
        let clients = loop {
            if let Some(clients) = departures.poll() {
                break clients;
            }
            assert!(self.clock().now < begun + LONGEST_DETACH, "a client holds up the others");
            match &Vec::from_iter((0..self.cores()).filter(|&core| self.is_runnable(core)))[..] {
                [] => self.pass(self.alarms().min().expect("a core polls").since(self.clock().now)),
                runnable => self.run(runnable[choose(runnable.len())]),
            }
        };
        let count =
            |has: fn(&Departure<Descriptor>) -> bool| clients.iter().filter(|it| has(it)).count();
        let counts =
            (count(|it| !it.state.input.is_empty()), count(|it| !it.state.output.is_empty()));
        self.detached = Some(clients);
        counts
    }

    /// Has the server that runs now go on with the detached clients.
    pub fn resume(&mut self) {
        self.server.commander.resume(self.detached.take().expect("clients were detached"));
        self.wake_all();
    }

    fn wake_all(&self) {
        self.kernel.state().cores.iter_mut().for_each(|core| core.woken = true);
    }

    /// The server that has just halted with these stores, on a machine with the same clocks.
    pub fn revive(
        &self,
        settings: &Settings,
        entry_cores: u16,
        stores: Vec<Store>,
        chance: impl Chance + 'static,
    ) -> Self {
        let kernel = Kernel::new(settings.store.shards);
        kernel.state().clock = self.kernel.state().clock;
        kernel.state().chance = Box::new(chance);
        let revived = Self {
            server: Server::start(
                &kernel,
                settings,
                (entry_cores, self.hash_seed),
                (Vec::new(), stores),
            ),
            hasher: self.hasher.clone(),
            needs_login: settings.require_login,
            kernel,
            halted_ios: Vec::new(),
            detached: None,
            ..*self
        };
        revived.settle();
        revived
    }

    /// Ends the server without warning, as it does once its clients have had their time, and
    /// returns its stores. `choose` picks the next core to run, of so many.
    pub fn halt(&mut self, mut choose: impl FnMut(usize) -> usize) -> Vec<Store> {
        while let running @ [_, ..] = &self.server.halt()[..] {
            if !running.iter().any(|&core| self.is_runnable(core)) {
                self.pass(NAP);
            }
            self.run(running[choose(running.len())]);
        }
        if self.detached.is_none() {
            self.kernel.state().connections.iter_mut().for_each(|it| it.socket.released = true);
        }
        let stores;
        (self.halted_ios, stores) =
            (0..self.cores()).map(|core| self.server.dismantle(core)).unzip();
        stores
    }

    /// Gives the halted stores' last writes to the disk, and waits out all that it has under way.
    pub fn finish_writes(&mut self, stores: &mut [Store]) {
        for (io, store) in self.halted_ios.iter_mut().zip(stores) {
            store.unfinished_writes().into_iter().for_each(|write| io.transfer(write));
        }
        self.pass(disk::LONGEST_DELAY);
    }

    /// Starts the next server, whose clock shows `uptime`. With as many cores as the last, each
    /// takes over the I/O of its predecessor, and with that its part of the disk.
    pub fn restart(
        &mut self,
        settings: &Settings,
        entry_cores: u16,
        stores: Vec<Store>,
        uptime: Time,
    ) {
        let mut ios = std::mem::take(&mut self.halted_ios);
        for io in &mut ios {
            io.enter(Some(Duration::ZERO)).expect("the simulated kernel does not fail");
            while io.next_event().is_some() {}
            *io.buffers() = Pool::new(io.buffers().count());
        }
        ios.retain(|_| stores.len() == self.cores());
        self.started = self.clock().now.since(uptime);
        self.kernel.state().clock.now = uptime;
        self.kernel.state().had_disk_trouble = false;
        self.kernel.state().cores = stores.iter().map(|_| Core::default()).collect();
        self.server =
            Server::start(&self.kernel, settings, (entry_cores, self.hash_seed), (ios, stores));
        if self.detached.is_some() {
            self.server.commander.detach();
            let cores = self.cores();
            for connection in &mut self.kernel.state().connections {
                (connection.core, connection.noticed) = (connection.core % cores, false);
            }
        }
        self.settle();
    }

    pub fn cores(&self) -> usize {
        self.server.cores()
    }

    pub fn hash_seed(&self) -> u64 {
        self.hash_seed
    }

    pub fn owner(&self, key: &[u8]) -> usize {
        self.hasher.hash(key).shard(self.cores() as u16).index()
    }

    /// The machine's clocks, which run on through a restart.
    pub fn clock(&self) -> Clock {
        Clock { now: self.uptime() + self.started, ..self.kernel.state().clock }
    }

    /// The server's own clock.
    pub fn uptime(&self) -> Time {
        self.kernel.state().clock.now
    }

    pub fn pass(&self, span: Duration) {
        self.kernel.state().pass(span);
    }

    pub fn set_wall_clock(&self, unix_micros: u64) {
        self.kernel.state().clock.unix_micros = unix_micros;
    }

    pub fn connect(&self) -> Link {
        self.kernel.state().connect()
    }

    /// A connection of the process's own, such as a link in an upgrade.
    pub fn connect_internally(&self, core: usize) -> Link {
        let link = self.connect();
        self.server.commander.connect(Descriptor::accept(&self.kernel, link), core);
        self.wake_all();
        link
    }

    /// A connection that has logged in, if the server asks for that.
    pub fn log_in(&self) -> Link {
        let link = self.connect();
        assert!(!self.needs_login || self.ask(link, login().as_bytes()) == b"STORED\r\n");
        link
    }

    /// Only to look at: the server would not hear of a change.
    pub fn socket(&self, link: Link) -> RefMut<'_, Socket> {
        RefMut::map(self.kernel.state(), |state| &mut state.connections[link.0].socket)
    }

    /// Acts as the client at the far end of a socket.
    pub fn client<T>(&self, link: Link, act: impl FnOnce(&mut Socket) -> T) -> T {
        self.kernel.state().change(link, |connection| act(&mut connection.socket))
    }

    /// Sends `requests`, and returns all that comes back before the cores rest.
    pub fn ask(&self, link: Link, requests: &[u8]) -> Vec<u8> {
        self.client(link, |socket| socket.write(requests));
        self.settle();
        self.client(link, |socket| std::mem::take(&mut socket.replies))
    }

    /// One figure of `stats` or `stats utsuwa`, read on a connection of its own.
    pub fn stat(&self, name: &str) -> u64 {
        figure(&self.report("stats\r\nstats utsuwa"), name)
    }

    /// The reply to an admin command, which is sent on a connection of its own.
    pub fn report(&self, command: &str) -> String {
        let login = if self.needs_login { login() } else { String::new() };
        let requests = format!("{login}{command}\r\nquit\r\n");
        String::from_utf8_lossy(&self.ask(self.connect(), requests.as_bytes())).into_owned()
    }

    pub fn is_runnable(&self, core: usize) -> bool {
        self.kernel.state().is_runnable(core)
    }

    /// The moments at which sleeping cores will wake by themselves.
    pub fn alarms(&self) -> impl Iterator<Item = Time> {
        let alarms = (0..self.cores()).filter_map(|core| self.kernel.state().cores[core].alarm);
        alarms.map(|alarm| alarm + self.started)
    }

    /// How many shards were seen to hold intents as their servers began to halt.
    pub fn halts_between_rounds(&self) -> u64 {
        self.kernel.state().halts_between_rounds
    }

    pub fn is_disk_busy(&self) -> bool {
        self.kernel.state().cores.iter().any(|core| core.awaits_disk)
    }

    /// Whether the disk has failed or stalled any request of this server.
    pub fn had_disk_trouble(&self) -> bool {
        self.kernel.state().had_disk_trouble
    }

    /// The end of a sleep so short that its core may have work in hand.
    pub fn end_of_nap(&self) -> Option<Time> {
        self.alarms().min().filter(|&alarm| alarm <= self.clock().now + NAP)
    }

    /// Runs a core until it enters the kernel or is preempted.
    pub fn run(&self, core: usize) {
        self.pass(STEP);
        self.server.run(core);
    }

    /// Runs the cores in turn until all are sound asleep.
    pub fn settle(&self) {
        loop {
            let runnable = (0..self.cores()).filter(|&core| self.is_runnable(core));
            if runnable.map(|core| self.run(core)).count() == 0 {
                let Some(alarm) = self.end_of_nap() else { return };
                self.pass(alarm.since(self.clock().now));
            }
        }
    }

    /// Has a core panic after its next turn if its store's accounts are off, or if it holds
    /// anything without having a connection.
    pub fn audit(&self, core: usize) {
        let core = &mut self.kernel.state().cores[core];
        (core.audit_due, core.woken) = (true, true);
    }

    /// Closes every socket, and checks that every connection ends and leaves nothing behind.
    pub fn finish(self) {
        let links = (0..self.kernel.state().connections.len()).map(Link);
        links.clone().for_each(|link| self.client(link, Socket::close));
        self.settle();
        for link in links {
            assert!(self.socket(link).is_released(), "{link:?} never ended");
        }
        (0..self.cores()).for_each(|core| self.audit(core));
        self.settle();
        assert_eq!(self.stat("pins"), 0, "a value is still pinned");
    }
}

pub fn figure(stats: &str, name: &str) -> u64 {
    let row = stats.lines().find_map(|line| line.strip_prefix(&format!("STAT {name} ")));
    row.and_then(|figure| figure.parse().ok()).unwrap_or_else(|| panic!("stats lack {name}"))
}

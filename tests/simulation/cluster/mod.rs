//! The server's real drivers, sockets, acceptors, lanes and shards on one thread, over a simulated
//! kernel with a virtual clock.
//!
//! A core runs only when the caller says so, and is runnable only for a reason that would end its
//! sleep in the real kernel. Once warm, the cluster itself allocates nothing.
#![allow(dead_code, reason = "the tests, fuzz targets and benchmarks each use a part")]

pub mod chance;
pub mod disk;
pub mod host;
mod io;
mod kernel;
mod operations;
mod socket;
mod thread;

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use utsuwa::op::{Clock, KeyHasher, ShardId, Time};
use utsuwa::runtime::parts::{Census, Driver, Shared, Slots, mesh};
use utsuwa::runtime::{Listener, Rules};
use utsuwa::shard::{Settings, Shard};

use self::chance::{Calm, Chance};
use self::host::{Process, login};
use self::io::{Descriptor, SimulatedIo};
use self::kernel::Kernel;
pub use self::kernel::Link;
pub use self::socket::Socket;
use self::thread::Thread;

/// What running a core costs.
const STEP: Duration = Duration::from_micros(1);

/// A core that sleeps no longer than this may be polling, as it does for room in a full lane.
const NAP: Duration = Duration::from_micros(200);

pub struct Cluster {
    hasher: KeyHasher,
    needs_login: bool,
    kernel: Kernel,
    threads: Vec<RefCell<Thread>>,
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
        let (hasher, cores) = (KeyHasher::new(hash_seed), settings.store.shards);
        let kernel = Kernel::new(cores);
        kernel.state().chance = Box::new(chance);
        #[allow(clippy::arc_with_non_send_sync, reason = "a driver takes nothing else")]
        let shared = Arc::new(Shared {
            listeners: vec![Listener { socket: Descriptor::LISTENER, rules: Rules::default() }],
            services: Arc::new(Process),
            spin: Duration::ZERO,
            may_poll: hash_seed.is_multiple_of(2),
            census: Census::new(settings.max_connections, entry_cores),
            slots: settings.lend.then(|| Slots::new(cores)),
        });
        let start = |(id, lanes): (ShardId, _)| {
            let io = SimulatedIo::new(kernel.clone(), id.index());
            let driver = Driver::new(id, io, shared.clone(), lanes, mpsc::channel().0);
            let shard = Shard::new(id, settings.clone(), hasher.clone(), Rc::new(kernel.clone()));
            let shard = shard.expect("address space for a store");
            let (shared, kernel) = (shared.clone(), kernel.clone());
            RefCell::new(Thread::new(move || {
                serve(id, driver, shard, shared.slots.as_ref(), &kernel)
            }))
        };
        let threads = (0..).map(ShardId).zip(mesh(cores)).map(start).collect();
        let cluster = Self { hasher, needs_login: settings.require_login, kernel, threads };
        cluster.settle();
        cluster
    }

    pub fn cores(&self) -> usize {
        self.threads.len()
    }

    pub fn owner(&self, key: &[u8]) -> usize {
        self.hasher.hash(key).shard(self.cores() as u16).index()
    }

    pub fn clock(&self) -> Clock {
        self.kernel.state().clock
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

    /// One figure of `stats`, read on a connection of its own.
    pub fn stat(&self, name: &str) -> u64 {
        figure(&self.report("stats"), name)
    }

    /// The reply to an admin command, which is sent on a connection of its own.
    pub fn report(&self, command: &str) -> String {
        let login = if self.needs_login { login() } else { String::new() };
        let requests = format!("{login}{command}\r\nquit\r\n");
        String::from_utf8(self.ask(self.connect(), requests.as_bytes())).expect("a report is text")
    }

    pub fn is_runnable(&self, core: usize) -> bool {
        self.kernel.state().is_runnable(core)
    }

    /// The moments at which sleeping cores will wake by themselves.
    pub fn alarms(&self) -> impl Iterator<Item = Time> {
        (0..self.cores()).filter_map(|core| self.kernel.state().cores[core].alarm)
    }

    /// The end of a sleep so short that its core may have work in hand.
    pub fn end_of_nap(&self) -> Option<Time> {
        self.alarms().min().filter(|&alarm| alarm <= self.clock().now + NAP)
    }

    /// Runs a core until it enters the kernel or is preempted.
    pub fn run(&self, core: usize) {
        self.pass(STEP);
        self.threads[core].borrow_mut().resume();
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
    }
}

pub fn figure(stats: &str, name: &str) -> u64 {
    let row = stats.lines().find_map(|line| line.strip_prefix(&format!("STAT {name} ")));
    row.and_then(|figure| figure.parse().ok()).unwrap_or_else(|| panic!("stats lack {name}"))
}

/// What a core's executor does.
fn serve(
    id: ShardId,
    mut driver: Driver<SimulatedIo>,
    mut shard: Shard,
    slots: Option<&Slots>,
    kernel: &Kernel,
) {
    loop {
        if driver.turn(&mut shard).expect("the simulated kernel does not fail") {
            shard.maintain();
        }
        if std::mem::take(&mut kernel.state().cores[id.index()].audit_due) {
            slots.iter().for_each(|slots| slots.reclaim(id, &mut shard));
            shard.check();
        }
    }
}

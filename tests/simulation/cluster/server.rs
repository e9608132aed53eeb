//! One process of the server: a thread for each core, from its start until all have halted.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use utsuwa::op::{KeyHasher, ShardId, Time};
use utsuwa::runtime::parts::{Census, Commander, Driver, Shared, Slots, mesh};
use utsuwa::runtime::{Listener, Rules};
use utsuwa::shard::{Backend, Settings, Shard};
use utsuwa::store::compression::Trainer;
use utsuwa::store::{self, Store};

use super::fillings::DICTIONARY;
use super::host::Process;
use super::io::{Descriptor, SimulatedIo};
use super::kernel::Kernel;
use super::thread::Thread;

type Halted = Option<Driver<SimulatedIo>>;

pub struct Server {
    kernel: Kernel,
    pub commander: Commander<Descriptor>,
    threads: Vec<RefCell<Thread>>,
    /// Under `--compress`, and the count of the cores' runs, which times it.
    trainer: RefCell<(Option<Trainer>, usize)>,
    must_halt: Rc<Cell<bool>>,
    halted: Rc<[RefCell<Halted>]>,
}

impl Server {
    /// The cores for which there is no I/O or no store get new ones.
    pub fn start(
        kernel: &Kernel,
        settings: &Settings,
        (entry_cores, hash_seed): (u16, u64),
        (ios, stores): (Vec<SimulatedIo>, Vec<Store>),
    ) -> Self {
        let (hasher, cores) = (KeyHasher::new(hash_seed), settings.store.shards);
        #[allow(clippy::arc_with_non_send_sync, reason = "a driver takes nothing else")]
        let shared = Arc::new(Shared {
            listeners: vec![Listener { socket: Descriptor::LISTENER, rules: Rules::default() }],
            services: Arc::new(Process),
            spin: Duration::ZERO,
            is_pinned_apart: !settings.lend && hash_seed.is_multiple_of(2),
            census: Census::new(settings.max_connections, entry_cores),
            slots: settings.lend.then(|| Slots::new(cores)),
        });
        let (commander, orders) = Commander::new(shared.clone(), cores);
        let must_halt = Rc::new(Cell::new(false));
        let halted: Rc<[RefCell<Halted>]> = (0..cores).map(|_| RefCell::default()).collect();
        let (mut ios, mut stores) = (ios.into_iter(), stores.into_iter());
        let (trainer, links) = settings.compress.then(|| Trainer::new(cores)).unzip();
        let mut links = links.into_iter().flatten();
        let start = |((id, channels), orders): ((ShardId, _), _)| {
            let io = ios.next().unwrap_or_else(|| SimulatedIo::new(kernel.clone(), id.index()));
            let (settings, hasher, host) =
                (settings.clone(), hasher.clone(), Rc::new(kernel.clone()));
            let kept = stores.next();
            let is_first_server = kept.is_none();
            let mut store = kept.unwrap_or_else(|| {
                let settings = store::Settings { shard: id, ..settings.store.clone() };
                Store::new(settings, hasher.clone()).expect("address space for a store")
            });
            links.next().into_iter().for_each(|link| store.compress(link));
            if settings.compress && is_first_server && !hash_seed.is_multiple_of(4) {
                store.adopt_dictionaries(&DICTIONARY, Time::START);
            }
            let backend = Backend::new(store, &settings);
            let halves = (Shard::new(id, settings, hasher, host), backend);
            let mut driver =
                Driver::new(id, io, halves, shared.clone(), channels, mpsc::channel().0)
                    .taking(orders);
            let (shared, kernel) = (shared.clone(), kernel.clone());
            let (must_halt, halted) = (must_halt.clone(), halted.clone());
            RefCell::new(Thread::new(move || {
                // Looking closes the intents a turn early, so only some servers do.
                let mut looks = shared.slots.is_none() && hash_seed.is_multiple_of(2);
                while !driver.has_halted() {
                    if must_halt.get() {
                        if std::mem::take(&mut looks) && !driver.settle() {
                            kernel.state().halts_between_rounds += 1;
                        }
                        driver.halt();
                    }
                    serve(id, &mut driver, &kernel);
                }
                halted[id.index()].replace(Some(driver));
            }))
        };
        let threads = (0..).map(ShardId).zip(mesh(cores)).zip(orders).map(start).collect();
        let trainer = RefCell::new((trainer, 0));
        Self { kernel: kernel.clone(), commander, threads, trainer, must_halt, halted }
    }

    pub fn cores(&self) -> usize {
        self.threads.len()
    }

    /// Runs a core until it enters the kernel, is preempted or halts.
    pub fn run(&self, core: usize) {
        self.threads[core].borrow_mut().resume();
        if let (Some(trainer), runs) = &mut *self.trainer.borrow_mut() {
            *runs += 1;
            if runs.is_multiple_of(64) {
                trainer.work(Duration::ZERO);
            }
        }
    }

    /// Has every core begin to halt after the turn that it is in, and names those that still run.
    pub fn halt(&self) -> Vec<usize> {
        self.must_halt.set(true);
        (0..self.cores()).filter(|&core| self.halted[core].borrow().is_none()).collect()
    }

    /// Takes the I/O and the store of a core, once all have halted. Its sockets close.
    pub fn dismantle(&self, core: usize) -> (SimulatedIo, Store) {
        let mut driver = self.halted[core].take().expect("the core has halted");
        let io = std::mem::replace(driver.io(), SimulatedIo::new(self.kernel.clone(), core));
        (io, driver.take_store())
    }
}

/// What a core's executor does for one turn.
fn serve(id: ShardId, driver: &mut Driver<SimulatedIo>, kernel: &Kernel) {
    if driver.turn().expect("the simulated kernel does not fail") {
        driver.maintain();
    }
    if std::mem::take(&mut kernel.state().cores[id.index()].audit_due) {
        driver.check();
    }
}

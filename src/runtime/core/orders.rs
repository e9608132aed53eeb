//! Orders from the main thread to the cores: to pause, to let go of all clients, and to take
//! connections on.
//!
//! A core looks for orders in each turn. Whoever gives one then rings the `Bell` to wake the cores.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use crate::op::{ShardId, Time};
use crate::runtime::io::Io;
use crate::runtime::net::acceptor::Acceptor;
use crate::runtime::net::sockets::{Arrival, Departure, Sockets};
use crate::runtime::shared::Shared;
use crate::shard::{ClientPause, Frontend, Obstacle};

/// How long the other clients wait for one that is listing keys.
const GRACE: Duration = Duration::from_millis(100);

/// How often a core looks at the clients that have yet to leave.
const POLL_INTERVAL: Duration = Duration::from_micros(500);

enum Order<S> {
    Pause(ClientPause, Sender<Option<Obstacle>>),
    Detach { departures: Sender<Departure<S>>, accepting: Sender<()> },
    Attach(Departure<S>),
    Connect(S),
    Resume,
}

/// The side that gives orders.
pub struct Commander<S> {
    shared: Arc<Shared<S>>,
    cores: Vec<(Sender<Order<S>>, Arc<AtomicBool>)>,
}

impl<S> Commander<S> {
    pub fn new(shared: Arc<Shared<S>>, cores: u16) -> (Self, Vec<Orders<S>>) {
        let ends = (0..cores).map(ShardId).map(|id| {
            let ((sender, inbox), has_news) = (mpsc::channel(), Arc::<AtomicBool>::default());
            ((sender, has_news.clone()), Orders { id, inbox, has_news, detaching: None })
        });
        let (cores, orders) = ends.unzip();
        (Self { shared, cores }, orders)
    }

    /// Has the cores pause until [`Self::resume`]. Each answers with what keeps it from detaching.
    pub fn pause(&self, pause: ClientPause) -> Receiver<Option<Obstacle>> {
        let (answer, answers) = mpsc::channel();
        self.send_to_all(|| Order::Pause(pause, answer.clone()));
        answers
    }

    /// Has the cores pause, stop accepting and let go of their clients, until [`Self::resume`].
    pub fn detach(&self) -> Departures<S> {
        let ((departures, departed), (accepting, stopped)) = (mpsc::channel(), mpsc::channel());
        self.send_to_all(|| Order::Detach {
            departures: departures.clone(),
            accepting: accepting.clone(),
        });
        Departures { shared: self.shared.clone(), departed, stopped }
    }

    /// Has the cores serve again, and go on with these clients, even past the connection limit.
    pub fn resume(&self, clients: Vec<Departure<S>>) {
        self.send_to_all(|| Order::Resume);
        for client in clients {
            self.send(self.shared.census.add().index(), Order::Attach(client));
        }
    }

    /// Opens an internal connection, which needs no login and is neither paused nor detached.
    pub fn connect(&self, socket: S, core: usize) {
        self.send(core % self.cores.len(), Order::Connect(socket));
    }

    fn send_to_all(&self, order: impl Fn() -> Order<S>) {
        (0..self.cores.len()).for_each(|core| self.send(core, order()));
    }

    fn send(&self, core: usize, order: Order<S>) {
        let (inbox, has_news) = &self.cores[core];
        // A core that has halted takes no more orders.
        drop(inbox.send(order));
        has_news.store(true, Ordering::Release);
    }
}

/// The clients of all cores, as they leave.
pub struct Departures<S> {
    shared: Arc<Shared<S>>,
    departed: Receiver<Departure<S>>,
    /// Disconnects when no core can accept another client.
    stopped: Receiver<()>,
}

impl<S> Departures<S> {
    /// Returns them once the last has left. No command of theirs is then running.
    pub fn poll(&self) -> Option<Vec<Departure<S>>> {
        let have_stopped = self.stopped.try_recv() == Err(TryRecvError::Disconnected);
        (have_stopped && self.shared.census.is_empty()).then(|| self.departed.try_iter().collect())
    }
}

/// The side of one core, which receives the orders.
pub struct Orders<S> {
    id: ShardId,
    inbox: Receiver<Order<S>>,
    /// Cheaper to look at than the inbox.
    has_news: Arc<AtomicBool>,
    detaching: Option<Detaching<S>>,
}

struct Detaching<S> {
    departures: Sender<Departure<S>>,
    /// Dropped once the core's last accept has ended.
    accepting: Option<Sender<()>>,
    late_at: Time,
    has_clients: bool,
}

/// What orders act on.
pub struct Core<'a, I: Io> {
    pub shared: &'a Shared<I::Socket>,
    pub acceptor: &'a mut Acceptor,
    pub sockets: &'a mut Sockets<I>,
    pub frontend: &'a mut Frontend,
    pub io: &'a mut I,
}

impl<S> Orders<S> {
    #[inline]
    pub fn are_pending(&self) -> bool {
        self.detaching.is_some() || self.has_news.load(Ordering::Relaxed)
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let detaching = self.detaching.as_ref()?;
        (detaching.has_clients || detaching.accepting.is_some()).then(|| now + POLL_INTERVAL)
    }

    #[cold]
    pub fn carry_out<I: Io<Socket = S>>(&mut self, core: Core<I>, now: Time) {
        let Core { shared, acceptor, sockets, frontend, io } = core;
        self.has_news.swap(false, Ordering::Acquire);
        for order in self.inbox.try_iter() {
            match order {
                Order::Pause(pause, answer) => _ = answer.send(frontend.set_pause(pause)),
                Order::Detach { departures, accepting } => {
                    frontend.set_pause(ClientPause::Final);
                    acceptor.hold(shared, io);
                    let (accepting, late_at) = (Some(accepting), now + GRACE);
                    self.detaching =
                        Some(Detaching { departures, accepting, late_at, has_clients: true });
                }
                Order::Attach(client) => {
                    let dialects = shared.listeners[client.listener].rules.dialects;
                    sockets.attach(client, dialects, (frontend, io));
                }
                Order::Connect(socket) => {
                    let arrival = Arrival { socket, tls: None, dialects: None, listener: None };
                    sockets.adopt(arrival, frontend);
                }
                Order::Resume => {
                    frontend.set_pause(ClientPause::Off);
                    acceptor.release();
                    self.detaching = None;
                }
            }
        }
        let Some(detaching) = &mut self.detaching else { return };
        let Detaching { departures, accepting, late_at, has_clients } = detaching;
        accepting.take_if(|_| acceptor.is_idle(shared));
        *has_clients = sockets.detach_clients((frontend, io), *late_at <= now, |client| {
            drop(departures.send(client));
            shared.census.leave(self.id);
        });
    }
}

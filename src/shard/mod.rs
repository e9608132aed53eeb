//! One core's logic, as a state machine with no sockets and no clock.
//!
//! [`Shard`] only dispatches: `handle_*` takes an event to the part that it concerns, and `poll_*`
//! gives what the driver should do. A turn is [`Shard::handle_time`], any number of events,
//! [`Shard::schedule`], and then [`Shard::poll_message`] and [`Shard::run_own`] in rounds for as
//! long as it [`Shard::has_unsent`]. Last, the driver sees to each [`Shard::poll_changed`].

// Each group of modules uses only the groups before it.
mod buffer;
mod host;
mod ids;
mod pool;
mod settings;

mod exchange;

mod observe;

mod backend;
mod frontend;

mod admin;

mod message;

mod custody;

use std::io;
use std::rc::Rc;

pub use self::backend::Backend;
pub use self::buffer::Buffer;
pub use self::custody::Loan;
pub use self::frontend::{Intake, Origin};
pub use self::host::{Action, Host, Network, Peer, Process, Usage};
pub use self::ids::{ConnId, SocketId};
pub use self::message::{Expected, Message};
pub use self::settings::Settings;

use self::admin::{Activity, Coordinator, Parts};
use self::custody::Custody;
use self::frontend::{AdminEvent, Frontend, Phase};
use self::message::{Kind, Outbox};
use crate::op::{Clock, KeyHasher, ShardId, Time};
use crate::store::Store;
use crate::store::flash::DiskRequest;

pub struct Shard {
    id: ShardId,
    host: Rc<dyn Host>,
    frontend: Frontend,
    custody: Custody,
    coordinator: Coordinator,
    outbox: Outbox,
    activity: Activity,
    /// Whether the core slept before this turn. If so it sends what replies it can for its peers,
    /// which saves waking them.
    was_idle: bool,
}

impl Shard {
    /// Call this on the thread that will run the shard, so that its memory is near.
    pub fn new(
        id: ShardId,
        mut settings: Settings,
        hasher: KeyHasher,
        host: Rc<dyn Host>,
    ) -> io::Result<Self> {
        settings.store.shard = id;
        let store = Store::new(settings.store.clone(), hasher.clone())?;
        Ok(Self::with_store(id, settings, hasher, host, store))
    }

    /// The same around a store that was made with these settings and this hasher.
    pub fn with_store(
        id: ShardId,
        settings: Settings,
        hasher: KeyHasher,
        host: Rc<dyn Host>,
        store: Store,
    ) -> Self {
        Self {
            id,
            frontend: Frontend::new(id, &settings, hasher, host.clone()),
            host,
            custody: Custody::new(Backend::new(store, &settings)),
            coordinator: Coordinator::new(id, settings),
            outbox: Outbox::new(id),
            activity: Activity::default(),
            was_idle: false,
        }
    }

    /// Ends the shard. Its backend must be at home.
    pub fn into_store(self) -> Option<Store> {
        self.custody.into_backend().map(Backend::into_store)
    }

    /// Starts a turn. Read the clock after the events that the turn will handle have happened.
    #[inline]
    pub fn handle_time(&mut self, clock: Clock, was_idle: bool) {
        self.frontend.handle_time(clock);
        self.was_idle = was_idle;
    }

    pub fn handle_open(&mut self, origin: Origin) -> ConnId {
        self.frontend.handle_open(origin)
    }

    /// Counts a client that was turned away at the connection limit.
    pub fn handle_rejection(&mut self) {
        self.frontend.handle_rejection();
    }

    /// Takes bytes from a client, whatever [`Self::intake`] says: a read cannot be stopped at once.
    #[inline]
    pub fn handle_input(&mut self, id: ConnId, bytes: &[u8]) {
        self.frontend.handle_input(id, bytes);
    }

    /// Notes that no more input will come. The commands that are complete still run.
    pub fn handle_input_end(&mut self, id: ConnId) {
        self.frontend.handle_input_end(id);
    }

    /// Notes that a client has closed its side, although its input has not all been read.
    pub fn handle_hang_up(&mut self, id: ConnId) {
        self.frontend.handle_hang_up(id);
    }

    /// Notes that the socket took `len` bytes of the output.
    #[inline]
    pub fn handle_progress(&mut self, id: ConnId, len: usize) {
        self.frontend.handle_progress(id, len);
    }

    /// Takes back output that has all gone out.
    #[inline]
    pub fn handle_sent(&mut self, id: ConnId, output: Buffer) {
        self.frontend.handle_output_done(id, output, true);
    }

    /// Takes back output that the client will never read. Its remaining commands still run.
    pub fn handle_send_failure(&mut self, id: ConnId, output: Buffer) {
        self.frontend.handle_output_done(id, output, false);
    }

    /// Takes the result of an [`Action::Reload`].
    pub fn handle_reloaded(&mut self, id: ConnId, result: Result<(), String>) {
        self.coordinator.handle_reloaded(id, result, &mut self.frontend);
    }

    /// Takes back a request from [`Self::poll_disk`], with the count of bytes transferred.
    pub fn handle_disk(&mut self, request: DiskRequest, result: io::Result<usize>) {
        let backend = self.custody.backend().expect("a backend that awaits the disk is not lent");
        backend.store().handle_disk(request, result);
        self.use_backend(Kind::Attend);
    }

    pub fn handle_message(&mut self, Message(kind): Message) {
        match kind {
            Kind::Replies(batch) => self.frontend.handle_replies(batch),
            Kind::Resume(id) => self.frontend.handle_resume(id),
            Kind::News(id) => self.coordinator.handle_news(id, &mut self.frontend),
            Kind::Broadcast(broadcast) if broadcast.is_homeward() => {
                self.coordinator.handle_return(broadcast, &mut self.frontend, &*self.host)
            }
            kind => self.use_backend(kind),
        }
    }

    /// Does what is due by the clock, and lets the queued connections go on. Once a turn.
    #[inline]
    pub fn schedule(&mut self) {
        self.frontend.schedule();
    }

    /// The next message for another shard. Poll these before [`Self::run_own`], so that the peers
    /// work while this core does.
    #[inline]
    pub fn poll_message(&mut self) -> Option<(ShardId, Message)> {
        self.collect_unsent();
        let message = self.outbox.next_foreign();
        self.activity.messages += u64::from(message.is_some());
        message
    }

    /// Whether [`Self::run_own`] has anything to do.
    #[inline]
    pub fn has_own_work(&self) -> bool {
        self.outbox.has_own()
    }

    /// Handles what this shard has sent to itself.
    #[inline]
    pub fn run_own(&mut self) {
        while let Some(message) = self.outbox.next_own() {
            self.handle_message(message);
        }
        self.frontend.review_pressure();
    }

    /// Whether the turn needs another round.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.frontend.has_unsent() || !self.outbox.is_empty()
    }

    #[inline]
    pub fn poll_action(&mut self) -> Option<Action> {
        self.coordinator.poll_action()
    }

    /// A read or write for the flash tier. Poll these before every wait.
    #[inline]
    pub fn poll_disk(&mut self) -> Option<DiskRequest> {
        self.custody.backend()?.store().poll_disk()
    }

    /// A connection for which [`Self::poll_output`], [`Self::intake`] or [`Self::is_closed`] may
    /// have a new answer.
    #[inline]
    pub fn poll_changed(&mut self) -> Option<ConnId> {
        self.frontend.poll_changed()
    }

    /// The bytes to send next. Hand them back to [`Self::handle_sent`] or
    /// [`Self::handle_send_failure`]; no more output comes before that.
    #[inline]
    pub fn poll_output(&mut self, id: ConnId) -> Option<Buffer> {
        self.frontend.poll_output(id)
    }

    /// When a turn must run at the latest. A backend that is missed says when it is back.
    pub fn poll_timeout(&self) -> Option<Time> {
        let backend = self.custody.attention_due().filter(|_| !self.misses_backend());
        self.frontend.poll_timeout().into_iter().chain(backend).min()
    }

    #[inline]
    pub fn intake(&self, id: ConnId) -> Intake {
        self.frontend.intake(id)
    }

    /// Whether the shard is done with this connection, and waits for [`Self::release`].
    #[inline]
    pub fn is_closed(&self, id: ConnId) -> bool {
        self.frontend.connections()[id].phase() == Phase::Closed
    }

    /// Frees the id of a closed connection, of which no more events will come.
    pub fn release(&mut self, id: ConnId) {
        self.frontend.release(id);
    }

    /// Whether another turn would get something done even if no event came.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.has_unsent() || self.frontend.has_runnable()
    }

    /// What is likely to come soon, after the messages sent since the last call.
    #[inline]
    pub fn take_expected(&mut self) -> Option<Expected> {
        self.outbox
            .take_expected()
            .filter(|&kind| kind == Expected::Calls || self.frontend.has_calls_out())
    }

    /// How many peers must have replied before any connection here can go on.
    #[inline]
    pub fn replies_needed(&self) -> u16 {
        self.frontend.replies_needed()
    }

    /// Whether anything here would stall if an ack lay unread.
    #[inline]
    pub fn awaits_acks(&self) -> bool {
        self.frontend.awaits_acks()
    }

    #[inline]
    pub fn is_maintenance_due(&self) -> bool {
        self.custody.is_home() && self.custody.attention_due().is_some_and(|due| due <= self.now())
    }

    /// Does one short slice of the store's background work.
    pub fn maintain(&mut self) {
        if let Some(backend) = self.custody.backend() {
            backend.handle_time(self.frontend.clock());
            backend.maintain();
            self.use_backend(Kind::Attend);
        }
    }

    /// Gives up the backend, for other cores to borrow, unless it has work to do here.
    pub fn lend_backend(&mut self) -> Option<Box<Loan>> {
        self.custody.lend(self.now())
    }

    /// Whether the backend has been lent, and is needed back.
    #[inline]
    pub fn misses_backend(&self) -> bool {
        self.custody.is_missed(self.now())
    }

    pub fn handle_backend(&mut self, loan: Box<Loan>) {
        self.custody.take_back(loan);
        self.use_backend(Kind::Attend);
        while let Some(message) = self.custody.next_deferred() {
            self.handle_message(message);
        }
    }

    /// Runs a message that is worth borrowing for on the backend of the shard that it was meant
    /// for. Returns whether that shard must be told to attend to its backend.
    pub fn run_borrowed(&mut self, Message(kind): Message, loan: &mut Loan) -> bool {
        let Kind::Calls(mut batch) = kind else {
            unreachable!("only calls are worth borrowing for")
        };
        loan.backend().run(&mut batch, &*self.host);
        loan.backend().review_allowance();
        self.outbox.send(self.id, Kind::Replies(batch));
        self.activity.messages -= 1;
        self.activity.borrowed_batches += 1;
        loan.take_alarm()
    }

    /// Tells a shard that its backend is back in its slot, and needs it.
    pub fn call_owner(&mut self, owner: ShardId) {
        self.outbox.send(owner, Kind::Attend);
    }

    /// Panics if the store's accounts are off, or if anything is still held with no connection left.
    pub fn check(&mut self) {
        self.custody.backend().into_iter().for_each(|backend| backend.store().check());
        self.frontend.check();
    }

    #[inline]
    fn now(&self) -> Time {
        self.frontend.clock().now
    }

    /// Handles a message that needs the backend, now or once that is back.
    fn use_backend(&mut self, kind: Kind) {
        let Some(backend) = self.custody.backend() else {
            return self.custody.defer(Message(kind));
        };
        backend.handle_time(self.frontend.clock());
        match kind {
            Kind::Calls(mut batch) => {
                backend.run(&mut batch, &*self.host);
                if batch.origin() != self.id {
                    batch.try_to_ack(&*self.host, self.was_idle);
                }
                self.outbox.send(batch.origin(), Kind::Replies(batch));
            }
            Kind::Broadcast(mut broadcast) => {
                backend.handle_time(broadcast.clock());
                let (frontend, activity, host) =
                    (&mut self.frontend, &mut self.activity, &*self.host);
                let parts = &mut Parts { frontend, backend, activity, host };
                self.coordinator.handle_visit(&mut broadcast, parts);
                self.outbox.send(broadcast.destination(), Kind::Broadcast(broadcast));
            }
            Kind::Note(from, note) => backend.handle_note(from, note),
            Kind::Connection(event) => backend.handle_connection(*event),
            Kind::Attend | Kind::Replies(_) | Kind::News(_) | Kind::Resume(_) => {}
        }
        backend.review_allowance();
        while let Some(event) = backend.poll_event() {
            match event {
                backend::Event::Note(peer, note) => {
                    self.outbox.send(peer, Kind::Note(self.id, note))
                }
                backend::Event::News(shard, id) => self.outbox.send(shard, Kind::News(id)),
                backend::Event::Resume(shard, id) => self.outbox.send(shard, Kind::Resume(id)),
            }
        }
    }

    /// Moves what the frontend has to say into the outbox.
    #[inline]
    fn collect_unsent(&mut self) {
        while let Some(event) = self.frontend.poll_event() {
            if let AdminEvent::Connection(event) = event {
                self.outbox.send(self.id, Kind::Connection(event));
            } else if let Some(broadcast) = self.coordinator.handle_event(event, &mut self.frontend)
            {
                self.outbox.send(broadcast.destination(), Kind::Broadcast(broadcast));
            }
        }
        while let Some((to, batch)) = self.frontend.poll_batch() {
            self.outbox.send(to, Kind::Calls(batch));
        }
    }
}

//! One core's logic, as a state machine with no sockets and no clock.
//!
//! [`Shard`] only dispatches: `handle_*` takes an event to the part that it concerns, and `poll_*`
//! gives what the driver should do. A turn is [`Shard::handle_time`], any number of events,
//! [`Shard::schedule`], and then [`Shard::poll_messages`] and [`Shard::run`] in rounds for as long as
//! it [`Shard::has_jobs`]. Last, the driver sees to each [`Shard::poll_changed`].

// Each group of modules uses only the groups before it.
mod budget;
mod host;
mod ids;
mod settings;

mod observe;

mod window;

mod connection;

mod follow;

mod backend;

mod admin;

mod detaching;
mod following;
mod message;

use std::io;
use std::rc::Rc;

pub use self::backend::Loan;
pub use self::budget::Buffer;
pub use self::connection::{ClientPause, Detached, Intake, Obstacle, Origin};
pub use self::host::{Action, Host, Network, Peer, Process, Usage};
pub use self::ids::{ConnId, SocketId};
pub use self::message::Message;
pub use self::settings::Settings;

use self::admin::{Activity, Coordinator, Parts};
use self::backend::{Backend, Lender, Notice};
use self::connection::{AdminEvent, Frontend, Phase};
use self::follow::LinkSockets;
use self::message::{Content, Outbox};
use self::window::{Job, Next, Router, Window};
use crate::op::{Clock, KeyHasher, ShardId, Time};
use crate::store::Store;
use crate::store::flash::DiskRequest;

/// A core that wakes up to more jobs than this has busy peers, which would gain nothing by acks.
const MOST_JOBS_OF_IDLE_CORE: usize = 4;

pub struct Shard {
    id: ShardId,
    host: Rc<dyn Host>,
    frontend: Frontend,
    lender: Lender,
    router: Router,
    coordinator: Coordinator,
    link_sockets: LinkSockets,
    outbox: Outbox,
    /// Takes turns with the outbox's list, so that running jobs can make new ones.
    spare_jobs: Vec<Job>,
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
            lender: Lender::new(Backend::new(store, &settings)),
            router: Router::new(settings.store.shards),
            coordinator: Coordinator::new(id, settings),
            link_sockets: LinkSockets::default(),
            outbox: Outbox::new(id),
            spare_jobs: Vec::new(),
            activity: Activity::default(),
            was_idle: false,
        }
    }

    /// Ends the shard. Its backend must be at home.
    pub fn into_store(self) -> Option<Store> {
        self.lender.into_backend().map(Backend::into_store)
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

    /// Lets a connection that awaits a large value read some of it straight into its buffer. Call
    /// it only for a plain socket with no receive under way.
    #[inline]
    pub fn receive_value(&mut self, id: ConnId) {
        self.frontend.receive_value(id);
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
        let backend = self.lender.backend().expect("a backend that awaits the disk is not lent");
        backend.store().handle_disk(request, result);
        backend.handle_time(self.frontend.clock());
        self.attend();
    }

    /// Takes a message from a peer. What needs the backend waits for [`Self::run`].
    #[inline]
    pub fn handle_message(&mut self, Message(content): Message) {
        match content {
            Content::Window(window) => self.frontend.handle_window(window),
            content => self.outbox.send(self.id, content),
        }
    }

    /// Does what is due by the clock, and gives the connections and the paused jobs their turn.
    #[inline]
    pub fn schedule(&mut self) {
        let Self { frontend, lender, router, outbox, .. } = self;
        if let Some(backend) = lender.backend() {
            backend.resume(&mut outbox.jobs);
            if backend.following().0.is_passing() {
                return self.schedule_passing();
            }
        }
        let clock = frontend.clock();
        frontend.schedule(|window| outbox.dispatch(window, clock, router));
    }

    /// Swaps the messages for other shards into an empty list, and says if there are any. Send them before [`Self::run`], so that the peers work
    /// while this core does.
    #[inline]
    pub fn poll_messages(&mut self, into: &mut Vec<(ShardId, Message)>) -> bool {
        self.activity.messages += self.outbox.foreign.len() as u64;
        std::mem::swap(&mut self.outbox.foreign, into);
        !into.is_empty()
    }

    /// Whether [`Self::run`] has anything to do.
    #[inline]
    pub fn has_jobs(&self) -> bool {
        self.frontend.has_events()
            || !self.outbox.own.is_empty()
            || self.lender.is_home() && self.outbox.needs_backend()
    }

    /// Does one round of this shard's own work.
    #[inline]
    pub fn run(&mut self) {
        while let Some(event) = self.frontend.poll_event() {
            self.handle_admin_event(event);
        }
        while let Some(content) = self.outbox.own.pop_front() {
            self.handle_own(content);
        }
        let Self { id, host, frontend, lender, router, outbox, spare_jobs, was_idle, .. } = self;
        if let Some(backend) = lender.backend().filter(|_| !outbox.jobs.is_empty()) {
            std::mem::swap(&mut outbox.jobs, spare_jobs);
            backend.handle_time(frontend.clock());
            let may_ack = *was_idle && spare_jobs.len() <= MOST_JOBS_OF_IDLE_CORE;
            let mut post = Post { id: *id, host: &**host, frontend, outbox, may_ack };
            backend.run(spare_jobs, &**host, |window, clock| post.pass_on(window, clock, router));
            self.attend();
        }
        self.frontend.review_pressure();
    }

    #[inline]
    pub fn poll_action(&mut self) -> Option<Action> {
        self.coordinator.poll_action()
    }

    /// A read or write for the flash tier. Poll these before every wait.
    #[inline]
    pub fn poll_disk(&mut self) -> Option<DiskRequest> {
        self.lender.backend()?.store().poll_disk()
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
        let backend = self.lender.attention_due().filter(|_| !self.misses_backend());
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
        self.has_jobs()
            || !self.outbox.foreign.is_empty()
            || self.frontend.has_runnable()
            || self.lender.has_runnable()
    }

    /// Whether anything here would stall if an ack lay unread.
    #[inline]
    pub fn awaits_acks(&self) -> bool {
        self.frontend.awaits_acks()
    }

    #[inline]
    pub fn is_maintenance_due(&self) -> bool {
        self.lender.is_home() && self.lender.attention_due().is_some_and(|due| due <= self.now())
    }

    /// Does one short slice of the store's background work.
    pub fn maintain(&mut self) {
        if let Some(backend) = self.lender.backend() {
            backend.handle_time(self.frontend.clock());
            backend.maintain();
            self.attend();
        }
    }

    /// Grants no more intents and starts no more admin commands, and says whether none is left. A
    /// server halts only once that holds for all its shards, or it would keep a part of a run of
    /// writes or of a `flush_all`.
    pub fn settle(&mut self) -> bool {
        if !self.lender.is_home() {
            self.outbox.send(self.id, Content::Attend);
        }
        self.coordinator.settle() & self.lender.backend().is_some_and(Backend::settle)
    }

    /// Gives up the backend, for other cores to borrow, unless it has work to do here.
    pub fn lend_backend(&mut self) -> Option<Box<Loan>> {
        self.lender.lend(self.now())
    }

    /// Whether the backend has been lent, and is needed back.
    #[inline]
    pub fn misses_backend(&self) -> bool {
        let is_due = || self.lender.attention_due().is_some_and(|due| due <= self.now());
        !self.lender.is_home() && (self.outbox.needs_backend() || is_due())
    }

    pub fn handle_backend(&mut self, loan: Box<Loan>) {
        self.lender.take_back(loan);
        // What was put off goes first, since broadcasts and notes must keep their order.
        self.outbox.deferred.append(&mut self.outbox.own);
        std::mem::swap(&mut self.outbox.own, &mut self.outbox.deferred);
        self.attend();
    }

    /// Runs a message's job on the backend of the shard that it was meant for. Returns whether
    /// that shard must be told to attend to its backend.
    pub fn run_borrowed(&mut self, Message(content): Message, loan: &mut Loan) -> bool {
        let Content::Job(job) = content else { unreachable!("only jobs are borrowed for") };
        let Self { id, host, frontend, router, outbox, spare_jobs, was_idle, .. } = self;
        spare_jobs.push(job);
        loan.backend().handle_time(frontend.clock());
        let mut post = Post { id: *id, host: &**host, frontend, outbox, may_ack: *was_idle };
        loan.backend()
            .run(spare_jobs, &**host, |window, clock| post.pass_on(window, clock, router));
        loan.backend().review();
        self.activity.messages -= 1;
        self.activity.borrowed_batches += 1;
        loan.take_alarm()
    }

    /// Tells a shard that its backend is back in its slot, and needs it.
    pub fn call_owner(&mut self, owner: ShardId) {
        self.outbox.send(owner, Content::Attend);
    }

    /// Panics if the store's accounts are off, or if anything is still held with no connection left.
    pub fn check(&mut self) {
        self.lender.backend().into_iter().for_each(|backend| backend.store().check());
        self.frontend.check();
    }

    #[inline]
    fn now(&self) -> Time {
        self.frontend.clock().now
    }

    #[cold]
    fn handle_admin_event(&mut self, event: AdminEvent) {
        if let AdminEvent::Connection(event) = event {
            self.outbox.send(self.id, Content::Connection(event));
        } else if let AdminEvent::Pin(owner, note) = event {
            self.outbox.send(owner, Content::Pin(note));
        } else if let Some(event) = self.divert(event)
            && let Some(broadcast) = self.coordinator.handle_event(event, &mut self.frontend)
        {
            self.outbox.send(broadcast.destination(), Content::Broadcast(broadcast));
        }
    }

    /// Handles anything but a job. What needs the backend is put off while that is away.
    fn handle_own(&mut self, content: Content) {
        let (content, backend) = match (content, self.lender.backend()) {
            (Content::Window(window), _) => return self.frontend.handle_window(window),
            (Content::LinkOutput(output), _) => return self.handle_link_output(*output),
            (Content::News(id), _) => return self.coordinator.handle_news(id, &mut self.frontend),
            (Content::Broadcast(broadcast), _) if broadcast.is_homeward() => {
                return self.coordinator.handle_return(
                    broadcast,
                    &mut self.frontend,
                    (&*self.host, &mut self.link_sockets),
                );
            }
            (content, None) => return self.outbox.deferred.push_back(content),
            (content, Some(backend)) => (content, backend),
        };
        backend.handle_time(self.frontend.clock());
        match content {
            Content::Broadcast(mut broadcast) => {
                backend.handle_time(broadcast.clock());
                let (frontend, activity, host) =
                    (&mut self.frontend, &mut self.activity, &*self.host);
                let parts = &mut Parts { frontend, backend, activity, host };
                self.coordinator.handle_visit(&mut broadcast, parts);
                self.outbox.send(broadcast.destination(), Content::Broadcast(broadcast));
            }
            Content::Note(from, note) => backend.handle_note(from, note),
            Content::Pin(note) => backend.handle_pin_note(note),
            Content::Connection(event) => backend.handle_connection(*event),
            Content::LinkInput(input) => backend.following().0.handle_input(*input),
            Content::Attend
            | Content::LinkOutput(_)
            | Content::Job(_)
            | Content::Window(_)
            | Content::News(_) => {}
        }
        self.attend();
    }

    /// Passes on what the backend has to tell. Call it after any use.
    #[inline]
    fn attend(&mut self) {
        let Some(backend) = self.lender.backend() else { return };
        backend.review();
        while let Some(notice) = backend.poll_notice() {
            match notice {
                Notice::Note(peer, note) => self.outbox.send(peer, Content::Note(self.id, note)),
                Notice::News(shard, id) => self.outbox.send(shard, Content::News(id)),
            }
        }
        if backend.following().0.is_active() {
            self.attend_to_link();
        }
    }
}

/// Where a window goes from a core that has finished one of its steps.
struct Post<'a> {
    id: ShardId,
    host: &'a dyn Host,
    frontend: &'a mut Frontend,
    outbox: &'a mut Outbox,
    /// Whether this core has time to send a peer's replies.
    may_ack: bool,
}

impl Post<'_> {
    #[inline]
    fn pass_on(&mut self, window: Window, clock: Clock, router: &mut Router) {
        router.route(window, clock, |next| match next {
            Next::Job(to, job) => self.outbox.send(to, Content::Job(job)),
            Next::Home(window) if window.body().caller().home == self.id => {
                self.frontend.handle_window(window)
            }
            Next::Home(mut window) => {
                window.try_to_ack(self.host, self.may_ack);
                self.outbox.send(window.body().caller().home, Content::Window(window));
            }
        });
    }
}

//! One core's logic, as a state machine with no sockets and no clock.
//!
//! It has two halves. The [`Frontend`] serves the core's connections, and the driver tells it of
//! their sockets. The [`Backend`] owns the core's keys. A [`Shard`] joins the two to each other and
//! to the other shards.
//!
//! A turn is [`Shard::handle_time`], any number of events, [`Shard::schedule`], and then
//! [`Shard::poll_messages`] and [`Shard::run`] in rounds for as long as there is work. Last, the
//! driver sees to the connections that have changed.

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

mod following;
mod lending;
mod message;

use std::io;
use std::rc::Rc;

pub use self::backend::Backend;
pub use self::budget::Buffer;
pub use self::connection::{ClientPause, Detached, Frontend, Intake, Obstacle, Origin};
pub use self::host::{Action, Host, Network, Peer, Process, Usage};
pub use self::ids::{ConnId, SocketId};
pub use self::lending::{Lender, Loan};
pub use self::message::Message;
pub use self::settings::Settings;

use self::admin::{Activity, Coordinator, Parts};
use self::backend::Notice;
use self::connection::AdminEvent;
use self::follow::LinkSockets;
use self::message::{MessageBody, Outbox};
use self::window::{Job, Next, Router, Window};
use crate::op::{Clock, KeyHasher, ShardId};
use crate::store::flash::DiskRequest;

/// A core that wakes to more jobs than this sends no replies for its peers. They are busy, and
/// would be awake anyway.
const MOST_JOBS_OF_IDLE_CORE: usize = 4;

pub struct Shard {
    pub frontend: Frontend,
    pub coordinator: Coordinator,
    id: ShardId,
    host: Rc<dyn Host>,
    router: Router,
    link_sockets: LinkSockets,
    outbox: Outbox,
    /// The jobs that are being run. It is swapped with the outbox's list, which they may add to.
    spare_jobs: Vec<Job>,
    activity: Activity,
    /// Whether the core slept before this turn. If so it sends what replies it can for its peers,
    /// which saves waking them.
    was_idle: bool,
}

impl Shard {
    /// Call this on the thread that will run the shard, so that its memory is near.
    pub fn new(id: ShardId, settings: Settings, hasher: KeyHasher, host: Rc<dyn Host>) -> Self {
        Self {
            frontend: Frontend::new(id, &settings, hasher, host.clone()),
            router: Router::new(settings.store.shards),
            coordinator: Coordinator::new(id, settings),
            id,
            host,
            link_sockets: LinkSockets::default(),
            outbox: Outbox::new(id),
            spare_jobs: Vec::new(),
            activity: Activity::default(),
            was_idle: false,
        }
    }

    /// Starts a turn. Read the clock after the events that the turn will handle have happened.
    #[inline]
    pub fn handle_time(&mut self, clock: Clock, was_idle: bool) {
        self.frontend.handle_time(clock);
        self.was_idle = was_idle;
    }

    /// Takes back a request of the store's to the disk, with the count of bytes transferred.
    pub fn handle_disk(
        &mut self,
        request: DiskRequest,
        result: io::Result<usize>,
        backend: &mut Backend,
    ) {
        backend.store().handle_disk(request, result);
        backend.handle_time(self.frontend.clock());
        self.attend(backend);
    }

    /// Takes a message from a peer. Only a window is dealt with at once; the rest waits for [`Self::run`].
    #[inline]
    pub fn handle_message(&mut self, Message(content): Message) {
        match content {
            MessageBody::Window(window) => self.frontend.handle_window(window),
            content => self.outbox.send(self.id, content),
        }
    }

    /// Gives the paused jobs and the connections their turn.
    #[inline]
    pub fn schedule(&mut self, backend: &mut Backend) {
        backend.resume(&mut self.outbox.jobs);
        match backend.following().0.is_passing() {
            true => self.schedule_passing(backend),
            false => self.schedule_connections(),
        }
    }

    /// Gives the connections their turn, and sends each window to the owners of its first keys.
    #[inline]
    pub fn schedule_connections(&mut self) {
        let (clock, Self { frontend, router, outbox, .. }) = (self.frontend.clock(), self);
        frontend.schedule(|window| outbox.dispatch(window, clock, router));
    }

    /// Swaps the messages for other shards into an empty list, and says if there are any. Send them
    /// before [`Self::run`], so that the peers work while this core does.
    #[inline]
    pub fn poll_messages(&mut self, into: &mut Vec<(ShardId, Message)>) -> bool {
        self.activity.messages += self.outbox.foreign.len() as u64;
        std::mem::swap(&mut self.outbox.foreign, into);
        !into.is_empty()
    }

    /// Whether [`Self::run`] has jobs to run.
    #[inline]
    pub fn has_jobs(&self) -> bool {
        !self.outbox.jobs.is_empty()
    }

    /// Whether [`Self::run`] has anything else to do.
    #[inline]
    pub fn has_events(&self) -> bool {
        self.frontend.journal.has_events() || !self.outbox.own.is_empty()
    }

    /// Whether another turn would get something done with no job and no event from outside.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.has_events() || !self.outbox.foreign.is_empty() || self.frontend.has_runnable()
    }

    /// Does one round of this shard's own work.
    #[inline]
    pub fn run(&mut self, backend: &mut Backend) {
        while let Some(event) = self.frontend.journal.poll_event() {
            if !self.pass_admin_command(&event, backend) {
                self.handle_admin_event(event);
            }
        }
        while let Some(content) = self.outbox.own.pop_front() {
            if let Some(content) = self.handle_in_frontend(content) {
                self.handle_in_backend(content, backend);
            }
        }
        if self.has_jobs() {
            std::mem::swap(&mut self.outbox.jobs, &mut self.spare_jobs);
            self.run_jobs(backend);
            self.attend(backend);
        }
        self.frontend.review_pressure();
    }

    /// Does one short slice of the store's background work.
    pub fn maintain(&mut self, backend: &mut Backend) {
        backend.handle_time(self.frontend.clock());
        backend.maintain();
        self.attend(backend);
    }

    #[inline]
    fn run_jobs(&mut self, backend: &mut Backend) {
        let Self { id, host, frontend, router, outbox, spare_jobs, was_idle, .. } = self;
        backend.handle_time(frontend.clock());
        let may_ack = *was_idle && spare_jobs.len() <= MOST_JOBS_OF_IDLE_CORE;
        let mut post = Post { id: *id, host: &**host, frontend, outbox, may_ack };
        backend.run(spare_jobs, &**host, |window, clock| post.pass_on(window, clock, router));
    }

    #[cold]
    fn handle_admin_event(&mut self, event: AdminEvent) {
        match event {
            AdminEvent::Connection(event) => {
                self.outbox.send(self.id, MessageBody::Connection(event))
            }
            AdminEvent::Pin(owner, note) => self.outbox.send(owner, MessageBody::Pin(note)),
            AdminEvent::Due(conn) | AdminEvent::Abandoned(conn) | AdminEvent::LinkInput(conn)
                if self.link_sockets.contains(conn) =>
            {
                let input = self.link_sockets.handle_event(conn, &event, &mut self.frontend);
                self.send_link_input(input);
            }
            event => {
                if let Some(broadcast) = self.coordinator.handle_event(event, &mut self.frontend) {
                    self.outbox.send(broadcast.destination(), MessageBody::Broadcast(broadcast));
                }
            }
        }
    }

    /// Deals with a message for the core's connections, and gives any other back.
    fn handle_in_frontend(&mut self, content: MessageBody) -> Option<MessageBody> {
        let Self { frontend, coordinator, host, link_sockets, .. } = self;
        match content {
            MessageBody::Window(window) => frontend.handle_window(window),
            MessageBody::News(news) => coordinator.handle_news(news, frontend),
            MessageBody::Broadcast(broadcast) if broadcast.is_homeward() => {
                coordinator.handle_return(broadcast, frontend, (&**host, link_sockets))
            }
            MessageBody::LinkOutput(output) => {
                let input = link_sockets.handle_output(*output, frontend);
                self.send_link_input(input);
            }
            content => return Some(content),
        }
        None
    }

    fn handle_in_backend(&mut self, content: MessageBody, backend: &mut Backend) {
        backend.handle_time(self.frontend.clock());
        match content {
            MessageBody::Broadcast(mut broadcast) => {
                backend.handle_time(broadcast.clock());
                let Self { frontend, activity, host, coordinator, .. } = self;
                let parts = &mut Parts { frontend, backend, activity, host: &**host };
                coordinator.handle_visit(&mut broadcast, parts);
                self.outbox.send(broadcast.destination(), MessageBody::Broadcast(broadcast));
            }
            MessageBody::Note(from, note) => backend.handle_note(from, note),
            MessageBody::Pin(note) => backend.handle_pin_note(note),
            MessageBody::Connection(event) => backend.handle_connection(*event),
            MessageBody::LinkInput(input) => backend.following().0.handle_input(*input),
            _ => {}
        }
        self.attend(backend);
    }

    /// Sends the backend's pending messages. Call it after any use of the backend.
    #[inline]
    fn attend(&mut self, backend: &mut Backend) {
        backend.review();
        while let Some(notice) = backend.poll_notice() {
            match notice {
                Notice::Note(peer, note) => {
                    self.outbox.send(peer, MessageBody::Note(self.id, note))
                }
                Notice::News(shard, id) => self.outbox.send(shard, MessageBody::News(id)),
            }
        }
        if backend.following().0.is_active() {
            self.attend_to_link(backend);
        }
    }
}

/// Sends a window on, from a core that has finished one of its steps.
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
            Next::Job(to, job) => self.outbox.send(to, MessageBody::Job(job)),
            Next::Home(window) if window.body().caller().home == self.id => {
                self.frontend.handle_window(window)
            }
            Next::Home(mut window) => {
                window.try_to_ack(self.host, self.may_ack);
                self.outbox.send(window.body().caller().home, MessageBody::Window(window));
            }
        });
    }
}

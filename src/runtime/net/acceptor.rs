//! One core's part in accepting connections. Every core accepts on every listener.

use std::io;
use std::time::Duration;

use super::sockets::Arrival;
use super::tls::Session;
use crate::op::{ShardId, Time};
use crate::protocol::TOO_MANY_CONNECTIONS;
use crate::runtime::io::{Io, Socket};
use crate::runtime::shared::Shared;

/// How long to wait after a failure, such as for want of descriptors. Clients queue meanwhile.
const RETRY_DELAY: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub enum Accepted<S> {
    /// A connection, and the core that is to have it.
    For(ShardId, Arrival<S>),
    Rejected,
    Nothing,
}

pub struct Acceptor {
    /// The listeners on which this core is not accepting.
    paused: Vec<usize>,
    resume_at: Time,
    warn_at: Time,
    stopped: bool,
    /// Whether a handover has paused accepting, until [`Self::release`].
    is_held: bool,
}

impl Acceptor {
    pub fn new(listeners: usize) -> Self {
        Self {
            paused: (0..listeners).collect(),
            resume_at: Time::START,
            warn_at: Time::START,
            stopped: false,
            is_held: false,
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        (!self.paused.is_empty() && !self.stopped && !self.is_held).then_some(self.resume_at)
    }

    #[inline]
    pub fn resume<I: Io>(&mut self, now: Time, shared: &Shared<I::Socket>, io: &mut I) {
        if self.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.paused
                .drain(..)
                .for_each(|index| io.accept(index, &shared.listeners[index].socket));
        }
    }

    pub fn stop<I: Io>(&mut self, shared: &Shared<I::Socket>, io: &mut I) {
        self.stopped = true;
        (0..shared.listeners.len()).for_each(|index| io.cancel_accept(index));
    }

    /// Leaves new clients in the listeners' queues, until [`Self::release`].
    pub fn hold<I: Io>(&mut self, shared: &Shared<I::Socket>, io: &mut I) {
        self.is_held = true;
        let accepting = (0..shared.listeners.len()).filter(|index| !self.paused.contains(index));
        accepting.for_each(|index| io.cancel_accept(index));
    }

    pub fn release(&mut self) {
        (self.is_held, self.resume_at) = (false, Time::START);
    }

    /// Whether no accept is under way.
    pub fn is_idle<S>(&self, shared: &Shared<S>) -> bool {
        self.paused.len() == shared.listeners.len()
    }

    /// Notes that the accept on a listener has ended, and must be started again.
    pub fn ended(&mut self, listener: usize) {
        self.paused.push(listener);
    }

    pub fn accepted<S: Socket>(
        &mut self,
        listener: usize,
        result: io::Result<S>,
        now: Time,
        shared: &Shared<S>,
    ) -> Accepted<S> {
        let socket = match result {
            Ok(socket) => socket,
            Err(error) => {
                self.resume_at = now + RETRY_DELAY;
                if !self.stopped && !self.is_held && self.warn_at <= now {
                    self.warn_at = now + WARNING_INTERVAL;
                    tracing::warn!(
                        "cannot accept connections: {error}; if that is for want of files, raise `ulimit -n`"
                    );
                }
                return Accepted::Nothing;
            }
        };
        let rules = shared.listeners[listener].rules;
        let Some(core) = shared.census.admit() else {
            // As on memcached, TLS clients get this line too. `utsuwa ping` looks for it.
            socket.send_last_words(TOO_MANY_CONNECTIONS);
            return Accepted::Rejected;
        };
        let tls = rules
            .tls
            .and_then(|rule| Session::new(shared.services.tls(rule, core)?, socket.peer()));
        if rules.tls.is_some() && tls.is_none() {
            shared.census.leave(core);
            return Accepted::Nothing;
        }
        Accepted::For(
            core,
            Arrival { socket, tls, dialects: rules.dialects, listener: Some(listener) },
        )
    }
}

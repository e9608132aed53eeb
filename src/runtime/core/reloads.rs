//! The reloads that one core's connections wait for, while another thread reads the files.

use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use crate::op::Time;
use crate::shard::{ConnId, Shard};

/// Reloads are rare and short, so the core looks this often and needs no way to be woken.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Reloads(Vec<(ConnId, Receiver<Result<(), String>>)>);

impl Reloads {
    pub fn add(&mut self, conn: ConnId, outcome: Receiver<Result<(), String>>) {
        self.0.push((conn, outcome));
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        (!self.0.is_empty()).then(|| now + POLL_INTERVAL)
    }

    /// Tells the shard of those that have ended.
    #[inline]
    pub fn deliver(&mut self, shard: &mut Shard) {
        self.0.retain(|(conn, outcome)| {
            let outcome = match outcome.try_recv() {
                Ok(outcome) => outcome,
                Err(TryRecvError::Empty) => return true,
                Err(TryRecvError::Disconnected) => Err("the server is stopping".into()),
            };
            shard.coordinator.handle_reloaded(*conn, outcome, &mut shard.frontend);
            false
        });
    }
}

//! What the threads that serve one target share.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// It only ever moves down this list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Following,
    /// The job is done, or the target has ended the session.
    Ending,
    Failed,
}

pub struct Session {
    pub id: u64,
    /// The target's `-I`.
    pub max_value_bytes: u32,
    state: Mutex<State>,
    stage_changed: Condvar,
}

#[derive(Default)]
struct State {
    stage: Stage,
    /// The last round whose deletes have been carried out.
    deleted: u64,
    /// What that was when each of the present holds began.
    holds: Vec<u64>,
}

/// Keeps the target from forgetting the keys that are written from now on.
pub struct Hold<'a>(&'a Session, u64);

impl Session {
    pub fn new(id: u64, max_value_bytes: u32) -> Self {
        Self { id, max_value_bytes, state: Mutex::default(), stage_changed: Condvar::new() }
    }

    /// Take one before reading items that the target has not asked for, and keep it until they have
    /// arrived. One of them may be written at the target meanwhile, and must then be kept out.
    pub fn hold(&self) -> Hold<'_> {
        let mut state = self.state();
        let round = state.deleted;
        state.holds.push(round);
        Hold(self, round)
    }

    pub fn note_deleted(&self, round: u64) {
        self.state().deleted = round;
    }

    /// The last round that the target may forget.
    pub fn done(&self) -> u64 {
        let state = self.state();
        state.holds.iter().copied().fold(state.deleted, u64::min)
    }

    pub fn stage(&self) -> Stage {
        self.state().stage
    }

    pub fn goes_on(&self) -> bool {
        self.stage() == Stage::Following
    }

    pub fn enter(&self, stage: Stage) {
        let mut state = self.state();
        state.stage = state.stage.max(stage);
        self.stage_changed.notify_all();
    }

    /// Ends early if the session does.
    pub fn sleep(&self, time: Duration) {
        let goes_on = |state: &mut State| state.stage == Stage::Following;
        drop(self.stage_changed.wait_timeout_while(self.state(), time, goes_on));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let holds = &mut self.0.state().holds;
        if let Some(index) = holds.iter().position(|&round| round == self.1) {
            holds.swap_remove(index);
        }
    }
}

//! Runs a set whose value is still in its socket.

use super::{Pause, Runner};
use crate::op::Request;
use crate::shard::window::Window;

impl Runner<'_> {
    /// Reads the value straight into the store and answers the call, if it can. Otherwise it reads
    /// the value into the window's input. Returns whether the call has yet to run from there.
    #[inline(never)]
    pub(super) fn run_direct_set(&mut self, window: &mut Window) -> Result<bool, Pause> {
        let (calls, now) = (window.body().calls(), self.clock.now);
        let (call, hash) = (calls.call(&calls.entries[0]), calls.entries[0].hash);
        if self.must_yield(call.value.len()) {
            return Err(Pause::Yield);
        }
        let request = Request { key: call.key, hash, op: &call.op, value: call.value };
        if !self.may_take_fast_path() {
            return Ok(window.receive_value(self.network, []));
        }
        let Some(mut set) = self.store.begin_direct_set(&request, now).map_err(Pause::of)? else {
            return Ok(window.receive_value(self.network, []));
        };
        if !window.receive_value(self.network, set.pages()) {
            return Ok(false);
        }

        let (calls, caller, replies) = window.parts();
        let call = calls.call(&calls.entries[0]);
        let request = Request { key: call.key, hash, op: &call.op, value: call.value };
        let outcome = set.finish(&request);
        self.following.note_write();
        let len = self.conclude(&call, &calls.entries[0], caller, outcome, replies.space());
        replies.push(len);
        Ok(false)
    }
}

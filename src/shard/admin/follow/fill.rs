//! `follow fill`: the source's answers, and the items of its bulk copy.

use std::fmt::Write;

use super::block::{Block, MALFORMED, Progress};
use crate::op::ShardId;
use crate::shard::admin::task::{Conclusion, Controls, Home, Parts, Response, Task, Visit};
use crate::shard::backend::Arrival;

#[derive(Debug)]
pub struct Fill {
    session: u64,
    done: u64,
    block: Block,
    has_ended: bool,
    stored: u64,
    superseded: u64,
    no_room: u64,
}

impl Fill {
    pub fn new(session: u64, done: u64, block: Block) -> Self {
        Self { session, done, block, has_ended: false, stored: 0, superseded: 0, no_room: 0 }
    }
}

impl Task for Fill {
    fn visit(
        &mut self,
        Parts { backend, .. }: &mut Parts,
        _: &mut Controls,
        _: &mut Response,
    ) -> Visit {
        let clock = backend.clock();
        let (following, store) = backend.following();
        self.has_ended = !following.confirm(self.session, 0, clock.now);
        if self.has_ended {
            return Visit::Complete;
        }
        let visit = self.block.visit(store, |store, record, hash| {
            match following.receive(store, record, hash, clock) {
                Arrival::Stored => self.stored += 1,
                Arrival::Superseded => self.superseded += 1,
                Arrival::NoRoom => self.no_room += 1,
                Arrival::Ignored => {}
                Arrival::Postponed => return Progress::Later,
            }
            Progress::Taken
        });
        // Only now, since this block's items may have been read before the deletes of that round.
        if visit == Visit::Complete {
            following.confirm(self.session, self.done, clock.now);
        }
        visit
    }

    fn skip_to(&self, from: ShardId) -> Option<ShardId> {
        let confirms = self.done > 0 && self.block.is_indexed();
        if confirms { Some(from) } else { self.block.next_shard() }.filter(|_| !self.has_ended)
    }

    fn conclude(&mut self, _: &Home, Response { output, .. }: &mut Response) -> Conclusion {
        let Self { stored, superseded, no_room, .. } = self;
        if self.has_ended {
            output.extend_from_slice(b"NOT_FOLLOWING\r\n");
        } else if self.block.is_malformed() {
            output.extend_from_slice(MALFORMED);
        } else {
            let _ = write!(output, "FILLED {stored} {superseded} {no_room}\r\n");
        }
        Conclusion::Done
    }
}

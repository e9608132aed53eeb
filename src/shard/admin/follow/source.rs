//! The commands of a server that is itself the source: `follow describe`, `serve` and `take`.

use std::fmt::Write;

use bytes::BytesMut;

use super::block::{Block, MALFORMED, Progress};
use crate::op::ShardId;
use crate::protocol::follow::{self, VERSION};
use crate::shard::admin::task::{Conclusion, Controls, Home, Parts, Response, Task, Visit};
use crate::shard::ids::ConnId;

/// Items go home once there are this many bytes of them.
const SLICE_BYTES: usize = 128 << 10;

#[derive(Debug, Default)]
pub struct Description {
    last_cas: u64,
    flush_at: u64,
}

impl Task for Description {
    fn visit(
        &mut self,
        Parts { backend, .. }: &mut Parts,
        _: &mut Controls,
        _: &mut Response,
    ) -> Visit {
        let (clock, store) = (backend.clock(), backend.store());
        self.last_cas = self.last_cas.max(store.last_cas());
        if let Some(at) = store.pending_flush(clock.now) {
            self.flush_at = follow::unix_micros(at, clock);
        }
        Visit::Complete
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        response.row("version", VERSION);
        response.row("last_cas", self.last_cas);
        response.row("flush_at", self.flush_at);
        response.end_rows()
    }
}

#[derive(Debug)]
pub struct Serve {
    orders: Block,
    answers: Vec<u8>,
}

impl Serve {
    pub fn new(orders: Block) -> Self {
        Self { orders, answers: Vec::new() }
    }
}

impl Task for Serve {
    fn skip_to(&self, _: ShardId) -> Option<ShardId> {
        self.orders.next_shard()
    }

    fn visit(
        &mut self,
        Parts { backend, .. }: &mut Parts,
        _: &mut Controls,
        Response { output, .. }: &mut Response,
    ) -> Visit {
        let clock = backend.clock();
        let (giver, store) = backend.giver();
        let visit = self.orders.visit(store, |store, order, hash| {
            if self.answers.len() >= SLICE_BYTES {
                return Progress::Later;
            }
            giver.serve(store, (order, hash), clock, &mut self.answers);
            Progress::Taken
        });
        if visit == Visit::Partial {
            write_items(&mut self.answers, output);
        }
        visit
    }

    fn conclude(&mut self, _: &Home, Response { output, .. }: &mut Response) -> Conclusion {
        write_items(&mut self.answers, output);
        output.extend_from_slice(if self.orders.is_malformed() { MALFORMED } else { b"END\r\n" });
        Conclusion::Done
    }
}

#[derive(Debug)]
pub struct Take {
    taker: (ShardId, ConnId),
    items: Vec<u8>,
    has_more: bool,
}

impl Take {
    pub fn new(taker: (ShardId, ConnId)) -> Self {
        Self { taker, items: Vec::new(), has_more: false }
    }
}

impl Task for Take {
    fn visit(
        &mut self,
        Parts { backend, .. }: &mut Parts,
        _: &mut Controls,
        Response { output, .. }: &mut Response,
    ) -> Visit {
        if self.items.len() >= SLICE_BYTES {
            write_items(&mut self.items, output);
            return Visit::Partial;
        }
        let clock = backend.clock();
        let (giver, store) = backend.giver();
        self.has_more |= giver.give(store, self.taker, clock, &mut self.items);
        Visit::Complete
    }

    fn conclude(&mut self, _: &Home, Response { output, .. }: &mut Response) -> Conclusion {
        write_items(&mut self.items, output);
        output.extend_from_slice(if self.has_more { b"END\r\n" } else { b"EMPTY\r\n" });
        Conclusion::Done
    }
}

fn write_items(records: &mut Vec<u8>, output: &mut BytesMut) {
    if !records.is_empty() {
        let _ = write!(output, "ITEMS {}\r\n", records.len());
        output.extend_from_slice(records);
        records.clear();
    }
}

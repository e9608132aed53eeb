//! `follow attach`: a broadcast that goes round whenever a shard has orders for the source, for as
//! long as the server follows it.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use bytes::BytesMut;

use crate::op::{ShardId, Time};
use crate::protocol::follow::{Ending, Expiry};
use crate::shard::admin::task::{Conclusion, Controls, Home, Next, Parts, Response, Task, Visit};
use crate::shard::backend::Attachment;
use crate::shard::ids::ConnId;
use crate::store::DumpCursor;

const BUSY: &[u8] = b"SERVER_ERROR already following a source\r\n";

/// A visit makes at most this many steps through a store.
const SLICE_STEPS: usize = 16;

/// A round visits only the shards that have called, except that one this often visits all. That is
/// a little less than the first shard's heartbeat.
const FULL_ROUND_INTERVAL: Duration = Duration::from_millis(40);

/// What a round does on each shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Takes all CAS values above the floor, so that none is mistaken for one of the source's.
    Renewing(DumpCursor),
    Attaching,
    /// The first shard has another source.
    Refused,
    Collecting,
    Detaching(Ending),
}

#[derive(Debug)]
pub struct Orders {
    attachment: Attachment,
    cas_floor: u64,
    flush_at: u64,
    stage: Stage,
    round: u64,
    /// The shards that this round visits, unless that is all.
    only: Option<BTreeSet<ShardId>>,
    next_full_round: Time,
    orders: Vec<u8>,
    /// What the first shard to stop has given as its reason.
    ending: Option<Ending>,
}

impl Orders {
    pub fn new(session: u64, stream: (ShardId, ConnId), cas_floor: u64, flush_at: u64) -> Self {
        Self {
            attachment: Attachment { session, stream },
            cas_floor,
            flush_at,
            stage: Stage::Renewing(DumpCursor::default()),
            round: 1,
            only: None,
            next_full_round: Time::START,
            orders: Vec::new(),
            ending: None,
        }
    }

    fn write_round(&mut self, output: &mut BytesMut) {
        let _ = write!(output, "ORDERS {} {}\r\n", self.round, self.orders.len());
        output.extend_from_slice(&self.orders);
        self.orders.clear();
        (self.round, self.only) = (self.round + 1, None);
    }
}

impl Task for Orders {
    fn visit(
        &mut self,
        Parts { backend, .. }: &mut Parts,
        _: &mut Controls,
        _: &mut Response,
    ) -> Visit {
        let (session, clock) = (self.attachment.session, backend.clock());
        let (following, store) = backend.following();
        let (shard, shards) = (store.settings().shard, store.settings().shards);
        match self.stage {
            Stage::Renewing(_) | Stage::Attaching if shard.0 == 0 && following.is_active() => {
                self.stage = Stage::Refused
            }
            Stage::Renewing(from) => {
                store.raise_cas(self.cas_floor);
                let step = |from, _| store.renew_cas(self.cas_floor, from, clock.now);
                let next = (0..SLICE_STEPS).try_fold(from, step);
                self.stage = Stage::Renewing(next.unwrap_or_default());
                if next.is_some() {
                    return Visit::Partial;
                }
                if shard.0 + 1 == shards {
                    self.stage = Stage::Attaching;
                    return Visit::Again;
                }
            }
            Stage::Attaching => {
                if self.flush_at > clock.unix_micros {
                    store.flush(Expiry::At(self.flush_at).time(clock), clock.now);
                }
                following.attach(self.attachment, store, clock.now);
            }
            Stage::Refused => {}
            Stage::Collecting => {
                let ending = following.collect(session, self.round, &mut self.orders, clock.now);
                self.ending = self.ending.or(ending);
            }
            Stage::Detaching(ending) => following.detach(session, ending, &mut self.orders),
        }
        Visit::Complete
    }

    fn skip_to(&self, from: ShardId) -> Option<ShardId> {
        self.only.as_ref().map_or(Some(from), |shards| shards.range(from..).next().copied())
    }

    fn conclude(&mut self, home: &Home, Response { output, .. }: &mut Response) -> Conclusion {
        match self.stage {
            Stage::Renewing(_) | Stage::Refused => {
                output.extend_from_slice(BUSY);
                return Conclusion::Done;
            }
            Stage::Attaching => {
                let user = home.client.totals.user_name().map(tracing::field::display);
                tracing::info!(user, peer = %home.client.peer(), "following a source");
                output.extend_from_slice(b"OK\r\n");
            }
            Stage::Collecting => self.write_round(output),
            Stage::Detaching(ending) => {
                self.write_round(output);
                let _ = write!(output, "END {}\r\n", ending.word());
                return Conclusion::Close;
            }
        }
        self.stage = Stage::Collecting;
        Conclusion::Open
    }

    fn resume(&mut self, _: &mut Controls, _: Time, _: &mut Response) -> Next {
        let Some(ending) = self.ending else { return Next::AwaitNews };
        self.stage = Stage::Detaching(ending);
        Next::Round
    }

    fn handle_news(&mut self, from: BTreeSet<ShardId>, now: Time) {
        if now >= self.next_full_round {
            self.next_full_round = now + FULL_ROUND_INTERVAL;
        } else if self.stage == Stage::Collecting {
            self.only = Some(from);
        }
    }

    fn hang_up(&mut self) {
        self.stage = Stage::Detaching(self.ending.unwrap_or(Ending::Left));
    }
}

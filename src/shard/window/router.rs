//! Chooses a window's next step, on whichever core has finished the last.
//!
//! | The next calls are | The step is |
//! |---|---|
//! | Reads on several shards, with the gets that may write but are not expected to | All of them in parallel |
//! | Writes that change shards far more often than they have shards | Two parallel rounds, by intents |
//! | Anything else | Those that follow each other on one shard |

use super::calls::{Calls, Effect, Entry, NO_CALL};
use super::job::{Job, Part, Round};
use super::replies::planned_bytes;
use super::{Body, USUAL_OVERHEAD_BYTES, Window};
use crate::op::{Clock, ShardId};
use crate::protocol::Reply;

/// No shorter run of writes can gain by intents.
const SHORTEST_RUN: usize = 8;

/// Where a window goes.
pub enum Next {
    Job(ShardId, Job),
    Home(Window),
}

/// The calls of one shard in the step that is being planned, as a list through their entries.
#[derive(Clone, Copy)]
struct Chain {
    shard: ShardId,
    first: u16,
    last: u16,
    calls: u16,
}

/// How far a parallel step could reach.
#[derive(Clone, Copy)]
struct Reach {
    end: usize,
    calls: usize,
    /// How often the owner changes from one call to the next.
    hops: usize,
    /// What the known replies among its calls may take.
    known_bytes: usize,
}

pub struct Router {
    chains: Vec<Chain>,
    /// The part of the scratch buffer that each chain gets.
    region_bytes: Vec<u32>,
    /// For each shard, the index of its chain. One that names another shard's chain is stale.
    chain_of: Box<[u16]>,
}

impl Router {
    pub fn new(shards: u16) -> Self {
        Self {
            chains: Vec::new(),
            region_bytes: Vec::new(),
            chain_of: vec![0; shards.into()].into(),
        }
    }

    /// Sends on a window that is leaving home, or has finished a step.
    #[inline]
    pub fn route(&mut self, mut window: Window, clock: Clock, mut send: impl FnMut(Next)) {
        let body = &mut *window.0;
        if clock.now > body.clock.now {
            body.clock = clock;
        }
        match body.step {
            None => {}
            Some((Round::Intend, end)) => {
                let round = match std::mem::take(body.has_conflict.get_mut()) {
                    true => Round::Withdraw,
                    false => Round::Commit,
                };
                let reach = self.link_writes(&mut window, end);
                return self.split(window, round, reach, send);
            }
            Some((Round::Withdraw, end)) => (body.step, body.replies.in_order_until) = (None, end),
            // The last replies are best merged by the core that sends them.
            Some((_, end)) if end == body.calls.entries.len() => return send(Next::Home(window)),
            Some(_) => window.merge(),
        }
        let Some(owner) = next_owner(&mut window.0) else {
            return send(Next::Home(window));
        };
        match self.plan(&mut window) {
            Some((round, reach)) => self.split(window, round, reach, send),
            None => send(Next::Job(owner, Job::Whole(window))),
        }
    }

    /// The parallel step that should come next, if any.
    #[inline]
    fn plan(&mut self, window: &mut Window) -> Option<(Round, Reach)> {
        let (limit_bytes, Body { calls, replies, .. }) = (limit(window), &*window.0);
        if limit_bytes == 0 || replies.next < replies.in_order_until {
            return None;
        }
        let expects_reads = calls.expects_reads();
        let is_read = move |entry: &Entry| entry.is_read() || expects_reads && entry.may_write();
        if is_read(&calls.entries[replies.next]) {
            let reach = self.link_reads(window, is_read);
            return (self.chains.len() > 1).then_some((Round::Read, reach));
        }
        let first_calls = calls.entries[replies.next..].get(..SHORTEST_RUN)?;
        if !first_calls.iter().all(Entry::fits_a_run) {
            return None;
        }
        let reach = self.link_writes(window, usize::MAX);
        // In order, each change of owner wakes a core. With intents, each of two rounds wakes them
        // all.
        if reach.hops > 2 * self.chains.len() + 2 {
            return Some((Round::Intend, reach));
        }
        window.0.replies.in_order_until = reach.end;
        None
    }

    /// Plans a step of reads. The shards get half of the scratch buffer at once, or more if longer
    /// replies are expected. One that finds a longer value claims space from the rest.
    fn link_reads(&mut self, window: &mut Window, is_read: impl Fn(&Entry) -> bool) -> Reach {
        let (limit_bytes, reply_bytes) = (limit(window), window.value_reply_bytes());
        let call_bytes = planned_bytes(reply_bytes) + USUAL_OVERHEAD_BYTES;
        let weigh = |_: &Calls, entry: &Entry| is_read(entry).then_some(call_bytes);
        let reach = self.link(&mut window.0, usize::MAX, limit_bytes, weigh);
        let even_bytes = (limit_bytes - reach.known_bytes) as u32 / 2 / reach.calls.max(1) as u32;
        for (bytes, chain) in self.region_bytes.iter_mut().zip(&self.chains) {
            *bytes = (*bytes).max(even_bytes * u32::from(chain.calls));
        }
        reach
    }

    /// Each write gets all the space that its reply can take, so a commit never lacks any.
    fn link_writes(&mut self, window: &mut Window, end: usize) -> Reach {
        let weigh =
            |calls: &Calls, entry: &Entry| entry.fits_a_run().then(|| calls.overhead_bytes(entry));
        let limit_bytes = limit(window);
        self.link(&mut window.0, end, limit_bytes, weigh)
    }

    /// Chains the next calls by shard, for as long as `weigh` gives the space that each needs.
    #[inline(always)]
    fn link(
        &mut self,
        Body { calls, replies, .. }: &mut Body,
        end: usize,
        mut free_bytes: usize,
        weigh: impl Fn(&Calls, &Entry) -> Option<usize>,
    ) -> Reach {
        self.chains.clear();
        self.region_bytes.clear();
        let mut reach = Reach { end: replies.next, calls: 0, hops: 0, known_bytes: 0 };
        let mut previous = None;
        for index in replies.next..end.min(calls.entries.len()) {
            let entry = &calls.entries[index];
            let (shard, is_known) = (entry.owner, entry.effect == Effect::Answered);
            let bytes = if is_known { Some(Reply::LONGEST_BYTES) } else { weigh(calls, entry) };
            let Some(bytes) = bytes.filter(|&bytes| bytes <= free_bytes) else { break };
            (free_bytes, reach.end) = (free_bytes - bytes, index + 1);
            if is_known {
                reach.known_bytes += bytes;
                continue;
            }
            reach.calls += 1;
            reach.hops += usize::from(previous.replace(shard) != Some(shard));
            calls.entries[index].next = NO_CALL;
            let (place, index) = (&mut self.chain_of[shard.index()], index as u16);
            match self.chains.get_mut(usize::from(*place)) {
                Some(chain) if chain.shard == shard => {
                    calls.entries[usize::from(chain.last)].next = index;
                    (chain.last, chain.calls) = (index, chain.calls + 1);
                    self.region_bytes[usize::from(*place)] += bytes as u32;
                }
                _ => {
                    *place = self.chains.len() as u16;
                    self.chains.push(Chain { shard, first: index, last: index, calls: 1 });
                    self.region_bytes.push(bytes as u32);
                }
            }
        }
        reach
    }

    #[inline]
    fn split(&self, mut window: Window, round: Round, reach: Reach, mut send: impl FnMut(Next)) {
        window.0.step = Some((round, reach.end));
        let limit_bytes = (limit(&mut window) - reach.known_bytes) as u32;
        window.0.split(&self.region_bytes, limit_bytes, |index, share| {
            let Chain { shard, first, calls, .. } = self.chains[index];
            send(Next::Job(shard, Job::Part(Part { share, round, first, next: first, calls })));
        });
    }
}

/// What the replies of a parallel step may come to, so that merging them cannot fail.
#[inline]
fn limit(window: &mut Window) -> usize {
    let (body, scratch) = window.0.with_scratch();
    scratch.size().min(body.replies.output.free_bytes())
}

/// Writes the known replies that come next, and returns the owner of the call behind them, if it
/// can run.
#[inline]
fn next_owner(Body { calls, replies, .. }: &mut Body) -> Option<ShardId> {
    loop {
        let entry = calls.entries.get(replies.next).filter(|_| replies.wanted_bytes.is_none())?;
        if entry.effect != Effect::Answered {
            return Some(entry.owner);
        }
        replies.push_known(calls.reply(entry));
    }
}

//! The only way between cores: one single-producer, single-consumer lane for each ordered pair.
//!
//! Mail between two cores keeps its order, and sending never waits: what does not fit in a lane
//! stays with the sender until it does.

use std::collections::VecDeque;
use std::sync::Arc;

use rtrb::{Consumer, Producer, PushError, RingBuffer};

use super::doorbell;
use crate::op::ShardId;

/// A lane carries pointers to batches, about two a turn, so a short one does.
const LANE_SLOTS: usize = 16;

pub type Doorbell = doorbell::Doorbell<{ ShardId::LIMIT / 64 }>;

/// When a message wakes a sleeping peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Only if the peer sleeps lightly.
    Ack,
    /// Once the peer has as many replies as it asked for.
    Reply,
    Urgent,
}

struct Outbound<T> {
    lane: Producer<T>,
    held: VecDeque<T>,
    /// Whether it is in `Lanes::active`.
    active: bool,
    /// The highest among the mail that is yet to be announced.
    urgency: Urgency,
}

/// One core's ends of its lanes.
pub struct Lanes<T> {
    id: ShardId,
    doorbells: Arc<[Doorbell]>,
    outbound: Vec<Outbound<T>>,
    inbound: Vec<Consumer<T>>,
    /// The peers with mail that has not been announced, or that is still held.
    active: Vec<ShardId>,
}

/// Joins `cores` cores, each to each.
pub fn mesh<T>(cores: u16) -> Vec<Lanes<T>> {
    let doorbells: Arc<[_]> = (0..cores).map(|_| Doorbell::new(cores.into())).collect();
    let ends = |id| Lanes {
        id: ShardId(id),
        doorbells: doorbells.clone(),
        outbound: Vec::with_capacity(cores.into()),
        inbound: Vec::with_capacity(cores.into()),
        active: Vec::with_capacity(cores.into()),
    };
    let mut mesh: Vec<_> = (0..cores).map(ends).collect();
    for from in 0..mesh.len() {
        for to in 0..mesh.len() {
            let (lane, consumer) = RingBuffer::new(LANE_SLOTS);
            mesh[from].outbound.push(Outbound {
                lane,
                held: VecDeque::new(),
                active: false,
                urgency: Urgency::Ack,
            });
            mesh[to].inbound.push(consumer);
        }
    }
    mesh
}

impl<T> Lanes<T> {
    /// Posts mail, which the peer hears of at the next [`Self::announce`].
    pub fn send(&mut self, to: ShardId, mail: T) {
        self.send_with(Urgency::Urgent, to, mail);
    }

    pub fn send_with(&mut self, urgency: Urgency, to: ShardId, mail: T) {
        let outbound = &mut self.outbound[to.index()];
        outbound.urgency = outbound.urgency.max(urgency);
        if !outbound.held.is_empty() {
            outbound.held.push_back(mail);
        } else if let Err(PushError::Full(mail)) = outbound.lane.push(mail) {
            outbound.held.push_back(mail);
        }
        if !std::mem::replace(&mut outbound.active, true) {
            self.active.push(to);
        }
    }

    /// Rings each peer that has new mail, once, and shows `wake` those that are parked.
    pub fn announce(&mut self, mut wake: impl FnMut(ShardId)) {
        self.active.retain(|&to| {
            let outbound = &mut self.outbound[to.index()];
            while let Some(mail) = outbound.held.pop_front() {
                if let Err(PushError::Full(mail)) = outbound.lane.push(mail) {
                    outbound.held.push_front(mail);
                    break;
                }
            }
            outbound.active = !outbound.held.is_empty();
            let ring = match std::mem::replace(&mut outbound.urgency, Urgency::Ack) {
                Urgency::Ack if !outbound.active => Doorbell::ring_softly,
                Urgency::Reply if !outbound.active => Doorbell::ring_with_reply,
                _ => Doorbell::ring,
            };
            if outbound.active {
                outbound.urgency = Urgency::Urgent;
            }
            if ring(&self.doorbells[to.index()], self.id.index()) {
                wake(to);
            }
            outbound.active
        });
    }

    /// Whether a peer has taken all that was sent to it.
    #[inline]
    pub fn is_clear(&self, to: ShardId) -> bool {
        let outbound = &self.outbound[to.index()];
        outbound.held.is_empty() && outbound.lane.slots() == LANE_SLOTS
    }

    /// Whether mail waits for room in a lane. Nothing announces that room, so look again soon.
    pub fn is_holding(&self) -> bool {
        !self.active.is_empty()
    }

    /// Shows `each` the mail that has been announced, and counts it.
    pub fn receive(&mut self, mut each: impl FnMut(T)) -> usize {
        let mut count = 0;
        self.doorbells[self.id.index()].answer(|from| {
            // What a busy peer adds meanwhile comes with a ring of its own.
            let lane = &mut self.inbound[from];
            let waiting = lane.slots();
            (0..waiting).map_while(|_| lane.pop().ok()).for_each(&mut each);
            count += waiting;
        });
        count
    }

    pub fn doorbell(&self) -> &Doorbell {
        &self.doorbells[self.id.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mail_past_a_full_lane_is_held_and_keeps_its_order() {
        let mut mesh = mesh(70);
        let mut received = Vec::new();
        for round in 0..10 {
            (0..40).for_each(|index| mesh[69].send(ShardId(3), round * 40 + index));
            mesh[69].announce(|_| panic!("nobody is parked"));
            mesh[3].receive(|mail| received.push(mail));
        }
        while mesh[69].is_holding() {
            mesh[69].announce(|_| {});
            mesh[3].receive(|mail| received.push(mail));
        }
        assert!(received.into_iter().eq(0..400));
    }

    #[test]
    fn soft_mail_wakes_a_deep_sleeper_only_when_it_fills_the_lane() {
        let mut mesh = mesh(2);
        mesh[0].doorbell().sleep_lightly(false);
        assert!(mesh[0].doorbell().park());
        let sent_until_woken = (1..).find(|_| {
            let mut woken = false;
            mesh[1].send_with(Urgency::Ack, ShardId(0), ());
            mesh[1].announce(|_| woken = true);
            woken
        });
        assert_eq!(sent_until_woken, Some(LANE_SLOTS + 1));
    }

    #[test]
    fn only_the_last_of_the_replies_that_a_core_needs_wakes_it() {
        let mut mesh = mesh(4);
        mesh[0].doorbell().set_quorum(3);
        assert!(mesh[0].doorbell().park());
        let wakes = mesh[1..].iter_mut().map(|sender| {
            let mut woken = false;
            sender.send_with(Urgency::Reply, ShardId(0), ());
            sender.announce(|_| woken = true);
            woken
        });
        assert!(wakes.eq([false, false, true]));
    }

    #[test]
    fn a_parked_core_is_woken_once() {
        let mut mesh = mesh(3);
        let mut woken = Vec::new();
        assert!(mesh[0].doorbell().park());
        for sender in &mut mesh[1..] {
            sender.send(ShardId(0), ());
            sender.announce(|peer| woken.push(peer));
        }
        assert_eq!(woken, [ShardId(0)]);
        assert!(!mesh[0].doorbell().park());
    }
}

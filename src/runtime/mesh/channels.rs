//! The only way between cores: each has one queue, and a sender into every other's.
//!
//! Messages between two cores keep their order, and sending never waits: what does not fit in a
//! queue stays with the sender until it does.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

pub use super::queue::Urgency;
use super::queue::{self, Receiver, Sender};
use crate::op::ShardId;

/// The length of each core's queue. A longer one would not help a core that is this far behind.
const QUEUE_SLOTS: usize = 512;

struct PeerSender<T> {
    sender: Sender<T>,
    /// How many messages in `Channels::unsent` are for it, and the highest urgency among them.
    unsent: u32,
    urgency: Urgency,
}

/// One core's ends of the channels.
pub struct Channels<T> {
    receiver: Receiver<T>,
    peers: Box<[PeerSender<T>]>,
    unsent: Vec<(ShardId, T)>,
    /// The peers with unsent messages.
    addressed: Vec<ShardId>,
    /// Swapped with `unsent` during a flush, so that neither is allocated again.
    spare: Vec<(ShardId, T)>,
    /// The cores that have yet to say that they can halt.
    unsettled: Arc<AtomicU16>,
}

/// Joins `cores` cores, each to each.
pub fn mesh<T>(cores: u16) -> Vec<Channels<T>> {
    let receivers: Vec<_> = (0..cores).map(|_| Receiver::new(QUEUE_SLOTS)).collect();
    let peer =
        |to: &Receiver<T>| PeerSender { sender: to.sender(), unsent: 0, urgency: Urgency::Ack };
    let peers: Vec<_> = (0..cores).map(|_| receivers.iter().map(peer).collect()).collect();
    let unsettled = Arc::new(AtomicU16::new(cores));
    let ends = |(receiver, peers)| Channels {
        receiver,
        peers,
        unsent: Vec::new(),
        addressed: Vec::new(),
        spare: Vec::new(),
        unsettled: unsettled.clone(),
    };
    receivers.into_iter().zip(peers).map(ends).collect()
}

impl<T> Channels<T> {
    /// Posts a message, which leaves at the next [`Self::flush`].
    #[inline]
    pub fn send(&mut self, to: ShardId, urgency: Urgency, message: T) {
        let peer = &mut self.peers[to.index()];
        if peer.unsent == 0 {
            self.addressed.push(to);
        }
        (peer.unsent, peer.urgency) = (peer.unsent + 1, peer.urgency.max(urgency));
        self.unsent.push((to, message));
    }

    /// Puts the messages into their queues, with one claim for each, and shows `wake` the peers that
    /// must be woken.
    #[inline]
    pub fn flush(&mut self, mut wake: impl FnMut(ShardId)) {
        if self.addressed.is_empty() {
            return;
        }
        for to in &self.addressed {
            let peer = &mut self.peers[to.index()];
            peer.sender.claim(std::mem::take(&mut peer.unsent) as usize);
        }
        std::mem::swap(&mut self.unsent, &mut self.spare);
        for (to, message) in self.spare.drain(..) {
            let peer = &mut self.peers[to.index()];
            if let Err(message) = peer.sender.send(message) {
                // Only the peer can make space, even if all that it has are acks.
                (peer.unsent, peer.urgency) = (peer.unsent + 1, Urgency::Urgent);
                self.unsent.push((to, message));
            }
        }
        queue::publish();
        self.addressed.retain(|&to| {
            let peer = &mut self.peers[to.index()];
            if peer.sender.ring(peer.urgency) {
                wake(to);
            }
            if peer.unsent == 0 {
                peer.urgency = Urgency::Ack;
            }
            peer.unsent > 0
        });
    }

    /// Whether messages wait for space in a queue. Nothing announces that, so look again soon.
    pub fn is_holding(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Says, once, that this core can halt.
    pub fn settle(&self) {
        self.unsettled.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn are_all_settled(&self) -> bool {
        self.unsettled.load(Ordering::Relaxed) == 0
    }

    #[inline]
    pub fn receiver(&mut self) -> &mut Receiver<T> {
        &mut self.receiver
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_past_a_full_queue_are_held_and_keep_their_order() {
        let (mut mesh, mut received) = (mesh(3), [Vec::new(), Vec::new()]);
        for round in 0..10 {
            for (from, sender) in mesh[..2].iter_mut().enumerate() {
                let messages = (0..400).map(|index| (from, round * 400 + index));
                messages.for_each(|it| sender.send(ShardId(2), Urgency::Urgent, it));
                sender.flush(|_| panic!("nobody is parked"));
            }
            mesh[2].receiver().receive(|(from, message)| received[from].push(message));
        }
        while mesh[1].is_holding() {
            mesh[1].flush(|_| {});
            mesh[2].receiver().receive(|(from, message)| received[from].push(message));
        }
        assert!(received.into_iter().all(|messages| messages.into_iter().eq(0..4000)));
    }

    #[test]
    fn acks_wake_a_deep_sleeper_only_when_they_fill_its_queue() {
        let mut mesh = mesh(2);
        assert!(mesh[0].receiver().park(Urgency::Urgent));
        let sent_until_woken = (1..).find(|_| {
            let mut woken = false;
            mesh[1].send(ShardId(0), Urgency::Ack, ());
            mesh[1].flush(|_| woken = true);
            woken
        });
        assert_eq!(sent_until_woken, Some(QUEUE_SLOTS + 1));
    }

    #[test]
    fn a_parked_core_is_woken_once() {
        let (mut mesh, mut woken) = (mesh(3), Vec::new());
        assert!(mesh[0].receiver().park(Urgency::Urgent));
        for sender in &mut mesh[1..] {
            sender.send(ShardId(0), Urgency::Urgent, ());
            sender.flush(|peer| woken.push(peer));
        }
        assert_eq!(woken, [ShardId(0)]);
        assert!(!mesh[0].receiver().park(Urgency::Urgent));
    }
}

//! Jobs that cannot go on. Each stays on its shard, under a ticket that names what it waits for.
//!
//! The call that waits has changed nothing, and is simply run again. A needless try does no harm.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::op::Ticket;

struct Node<T> {
    /// `None` while the node is free.
    waiter: Option<T>,
    next: Option<usize>,
}

/// A queue for each ticket, all in one pool of nodes. A window has at most one job on a shard, so
/// there are never more nodes than connections.
pub struct Waiters<T> {
    /// The first and the last node of each queue.
    queues: HashMap<u64, (usize, usize)>,
    nodes: Vec<Node<T>>,
    free: Option<usize>,
}

impl<T> Waiters<T> {
    pub fn new() -> Self {
        Self { queues: HashMap::default(), nodes: Vec::new(), free: None }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn add(&mut self, Ticket(ticket): Ticket, waiter: T) {
        let at = self.free.unwrap_or_else(|| {
            self.nodes.push(Node { waiter: None, next: None });
            self.nodes.len() - 1
        });
        let node = Node { waiter: Some(waiter), next: None };
        self.free = std::mem::replace(&mut self.nodes[at], node).next;
        match self.queues.entry(ticket) {
            Entry::Vacant(queue) => _ = queue.insert((at, at)),
            Entry::Occupied(mut queue) => {
                self.nodes[std::mem::replace(&mut queue.get_mut().1, at)].next = Some(at)
            }
        }
    }

    /// Moves those that wait for `ticket` to `woken`, in the order in which they came.
    pub fn wake(&mut self, Ticket(ticket): Ticket, woken: &mut impl Extend<T>) {
        let mut next = self.queues.remove(&ticket).map(|(first, _)| first);
        while let Some(at) = next {
            let node = &mut self.nodes[at];
            woken.extend(node.waiter.take());
            next = std::mem::replace(&mut node.next, self.free.replace(at));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_wakes_its_own_waiters_in_order_and_their_nodes_are_used_again() {
        let mut waiters = Waiters::new();
        for _ in 0..3 {
            (0..9).for_each(|waiter| waiters.add(Ticket(waiter % 3), waiter));
            let mut woken = Vec::new();
            [1, 1, 7, 2, 0].into_iter().for_each(|ticket| waiters.wake(Ticket(ticket), &mut woken));
            assert_eq!(woken, [1, 4, 7, 2, 5, 8, 0, 3, 6]);
        }
        assert!(waiters.is_empty() && waiters.nodes.len() == 9);
    }
}

//! The network between a follower and its source: one pipe for each link, which copies bytes late.

use std::collections::VecDeque;

use crate::client::Surroundings;
use crate::cluster::{Cluster, Link, Socket};
use crate::history::Micros;

/// The bytes on their way in one direction, each piece with the moment of its arrival.
type Transit = VecDeque<(Micros, Vec<u8>)>;

struct Pipe {
    near: Link,
    far: Link,
    to_source: Transit,
    to_follower: Transit,
}

#[derive(Default)]
pub struct Relay {
    pipes: Vec<Pipe>,
    /// The longest that a piece takes.
    pub delay: Micros,
}

impl Relay {
    /// Joins a connection of the follower to one of the source. The follower has `sent` some bytes.
    pub fn join(&mut self, near: Link, far: Link, sent: Vec<u8>) {
        self.pipes.push(Pipe { near, far, to_source: [(0, sent)].into(), to_follower: [].into() });
    }

    pub fn is_closed(&self) -> bool {
        self.pipes.is_empty()
    }

    /// When the next piece arrives.
    pub fn next_arrival(&self) -> Option<Micros> {
        let fronts =
            |pipe: &Pipe| [&pipe.to_source, &pipe.to_follower].map(|it| Some(it.front()?.0));
        self.pipes.iter().flat_map(fronts).flatten().min()
    }

    pub fn can_step(&self, at: &Surroundings) -> bool {
        let has_news = |server: &Cluster, link| {
            let socket = server.socket(link);
            !socket.replies.is_empty() || socket.is_released()
        };
        let is_busy = |it: &Pipe| has_news(&at.cluster, it.near) || has_news(at.source(), it.far);
        self.next_arrival().is_some_and(|due| due <= at.now()) || self.pipes.iter().any(is_busy)
    }

    pub fn step(&mut self, at: &mut Surroundings) {
        let (now, rng) = (at.now(), &mut at.rng.fork());
        let mut carry = |from: (&Cluster, Link), to: (&Cluster, Link), transit: &mut Transit| {
            if !from.0.socket(from.1).replies.is_empty() {
                let bytes = from.0.client(from.1, |socket| std::mem::take(&mut socket.replies));
                transit.push_back((now + rng.u64(..=self.delay), bytes));
            }
            while let Some((_, bytes)) = transit.pop_front_if(|(due, _)| *due <= now) {
                to.0.client(to.1, |socket| socket.write(&bytes));
            }
        };
        self.pipes.retain_mut(|Pipe { near, far, to_source, to_follower }| {
            let (near, far) = ((&at.cluster, *near), (at.source(), *far));
            assert!(!far.0.socket(far.1).is_released(), "the source has dropped a link");
            carry(near, far, to_source);
            carry(far, near, to_follower);
            let is_open = !near.0.socket(near.1).is_released();
            if !is_open {
                far.0.client(far.1, Socket::close);
            }
            is_open
        });
    }

    /// Breaks one link, and loses what is on its way.
    pub fn break_one(&mut self, at: &mut Surroundings) {
        if !self.pipes.is_empty() {
            let Pipe { near, far, .. } = self.pipes.swap_remove(at.rng.usize(..self.pipes.len()));
            at.cluster.client(near, Socket::close);
            at.source().client(far, Socket::close);
        }
    }
}

//! Real shards on one thread, joined by queues in place of lanes and sockets, under a virtual clock.
//!
//! A core takes the steps of the server's driver in the same order, and wants a turn only for a
//! reason that would wake that driver. Once warm, the cluster itself allocates nothing.
#![allow(dead_code, reason = "the tests, fuzz targets and benchmarks each use a part")]

mod machine;
mod socket;

use std::collections::VecDeque;
use std::time::Duration;

use utsuwa::op::{Clock, KeyHasher, ShardId, Time};
use utsuwa::shard::{Message, Settings, Shard, SocketId};

use self::machine::Machine;
pub use self::socket::Socket;

const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(1);
const START: Clock = Clock { now: Time::START, unix_micros: 1_800_000_000_000_000 };

/// What the kernel and the other cores decide. The defaults are those of an idle machine.
pub trait Chance {
    /// How much of `len` bytes one read or write moves; at least one.
    fn shorten(&mut self, len: usize) -> usize {
        len
    }

    /// Whether a socket's event is left for a later turn.
    fn delays_event(&mut self) -> bool {
        false
    }

    /// Whether a message, and with it all behind it in its lane, is left for a later turn.
    fn delays_mail(&mut self, _from: usize, _to: usize) -> bool {
        false
    }

    /// The most that a socket takes of what a key's owner sends directly.
    fn direct_bytes(&mut self) -> usize {
        usize::MAX
    }

    /// Whether a core has time to send its peers' replies.
    fn is_at_leisure(&mut self) -> bool {
        false
    }

    /// Whether a receive that is being cancelled brings more bytes first.
    fn overshoots(&mut self) -> bool {
        false
    }
}

pub struct Calm;

impl Chance for Calm {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link(usize);

struct Core {
    shard: Shard,
    mail: VecDeque<(usize, Message)>,
    /// The sockets with an event, each once.
    eventful: VecDeque<Link>,
    /// By connection id.
    links: Vec<Link>,
    /// `Some` between the two halves of a turn, with whether it has had an event.
    busy: Option<bool>,
    last_maintained: Time,
}

pub struct Cluster {
    pub clock: Clock,
    /// How many have passed between cores.
    pub messages: u64,
    hasher: KeyHasher,
    machine: Machine,
    cores: Vec<Core>,
    sockets: Vec<Socket>,
    held_lanes: Vec<usize>,
}

impl Cluster {
    pub fn new(settings: &Settings, hash_seed: u64) -> Self {
        let hasher = KeyHasher::new(hash_seed);
        let machine = Machine::default();
        let core = |id| Core {
            shard: Shard::new(
                ShardId(id),
                settings.clone(),
                hasher.clone(),
                Box::new(machine.clone()),
            )
            .expect("address space for a store"),
            mail: VecDeque::new(),
            eventful: VecDeque::new(),
            links: Vec::new(),
            busy: None,
            last_maintained: Time::START,
        };
        let cores = (0..settings.store.shards).map(core).collect();
        Self {
            clock: START,
            messages: 0,
            hasher,
            machine,
            cores,
            sockets: vec![],
            held_lanes: vec![],
        }
    }

    pub fn cores(&self) -> usize {
        self.cores.len()
    }

    pub fn owner(&self, key: &[u8]) -> usize {
        self.hasher.hash(key).shard(self.cores.len() as u16).index()
    }

    pub fn pass(&mut self, span: Duration) {
        self.clock.now = self.clock.now + span;
        self.clock.unix_micros += span.as_micros() as u64;
    }

    pub fn connect(&mut self, core: usize) -> Link {
        let link = Link(self.sockets.len());
        self.sockets.push(Socket::new(core));
        self.notice(link);
        link
    }

    pub fn socket(&self, link: Link) -> &Socket {
        &self.sockets[link.0]
    }

    /// Acts as the client at the far end of a socket.
    pub fn client<T>(&mut self, link: Link, act: impl FnOnce(&mut Socket) -> T) -> T {
        let result = act(&mut self.sockets[link.0]);
        self.notice(link);
        result
    }

    /// Sends `requests`, and returns all that comes back without time passing.
    pub fn ask(&mut self, link: Link, requests: &[u8]) -> Vec<u8> {
        self.client(link, |socket| socket.write(requests));
        self.settle(&mut Calm);
        self.client(link, |socket| std::mem::take(&mut socket.replies))
    }

    pub fn wants_turn(&self, core: usize) -> bool {
        let Core { shard, mail, eventful, busy, .. } = &self.cores[core];
        busy.is_some()
            || !eventful.is_empty()
            || mail.iter().any(|(_, message)| !message.is_receipt() || shard.awaits_receipts())
            || shard.has_work()
            || shard.next_deadline().is_some_and(|deadline| deadline <= self.clock.now)
    }

    pub fn next_deadline(&self, core: usize) -> Option<Time> {
        self.cores[core].shard.next_deadline()
    }

    /// Gives turns all round until no core wants one.
    pub fn settle(&mut self, chance: &mut impl Chance) {
        let mut resting = 0;
        for core in (0..self.cores()).cycle() {
            if self.wants_turn(core) {
                self.half_turn(core, chance);
                if self.cores[core].busy.is_some() {
                    self.half_turn(core, chance);
                }
                resting = 0;
            } else if resting == self.cores() {
                return;
            } else {
                resting += 1;
            }
        }
    }

    /// Other cores may act between the halves, so that mail can be newer than a turn's clock.
    pub fn half_turn(&mut self, core: usize, chance: &mut impl Chance) {
        match self.cores[core].busy.take() {
            None => self.cores[core].busy = Some(self.handle_events(core, chance)),
            Some(had_events) => {
                self.machine.limit_sends(chance.direct_bytes());
                self.cores[core].shard.set_at_leisure(chance.is_at_leisure());
                let had_mail = self.read_mail(core, chance);
                self.cores[core].shard.run_own();
                self.machine.hand_over(|link, bytes| self.sockets[link.0].send_directly(bytes));
                self.publish(core);
                self.update_sockets(core);
                self.maintain(core, had_events || had_mail);
            }
        }
    }

    /// Panics if a store's accounts are off, or if a shard without connections holds anything.
    pub fn check(&self, core: usize) {
        self.cores[core].shard.check();
    }

    /// Hangs up everywhere, and checks that every connection ends and leaves nothing behind.
    pub fn finish(mut self) {
        for link in (0..self.sockets.len()).map(Link) {
            self.client(link, Socket::close);
        }
        self.settle(&mut Calm);
        assert!(self.sockets.iter().all(Socket::is_released), "a connection never ended");
        (0..self.cores()).for_each(|core| self.check(core));
    }

    fn handle_events(&mut self, core: usize, chance: &mut impl Chance) -> bool {
        self.cores[core].shard.begin_turn(self.clock);
        let events = self.cores[core].eventful.len();
        for _ in 0..events {
            let Core { shard, eventful, links, .. } = &mut self.cores[core];
            let Some(link) = eventful.pop_front() else { break };
            if chance.delays_event() {
                eventful.push_back(link);
                continue;
            }
            let socket = &mut self.sockets[link.0];
            socket.noticed = false;
            if socket.id.is_none() {
                let id = *socket.id.insert(shard.open(SocketId(link.0 as i32)));
                links.resize(links.len().max(id.index() + 1), link);
                links[id.index()] = link;
            }
            socket.complete(shard, chance);
            self.notice(link);
        }
        self.cores[core].shard.seal();
        self.publish(core);
        events > 0
    }

    fn read_mail(&mut self, core: usize, chance: &mut impl Chance) -> bool {
        let Core { shard, mail, .. } = &mut self.cores[core];
        let waiting = mail.len();
        self.held_lanes.clear();
        for _ in 0..waiting {
            let Some((from, message)) = mail.pop_front() else { break };
            if self.held_lanes.contains(&from) || chance.delays_mail(from, core) {
                self.held_lanes.push(from);
                mail.push_back((from, message));
            } else {
                shard.deliver(message);
            }
        }
        mail.len() < waiting
    }

    fn publish(&mut self, core: usize) {
        while let Some((to, message)) = self.cores[core].shard.next_message() {
            self.cores[to.index()].mail.push_back((core, message));
            self.messages += 1;
        }
    }

    /// Looks only at the sockets that the shard names, so that one it forgets to name hangs.
    fn update_sockets(&mut self, core: usize) {
        while let Some(id) = self.cores[core].shard.next_changed() {
            let link = self.cores[core].links[id.index()];
            self.sockets[link.0].update(&mut self.cores[core].shard);
            self.notice(link);
        }
    }

    fn maintain(&mut self, core: usize, was_busy: bool) {
        let (core, now) = (&mut self.cores[core], self.clock.now);
        let may = !was_busy || now.since(core.last_maintained) >= MAINTENANCE_INTERVAL;
        if may && core.shard.is_maintenance_due() {
            core.last_maintained = now;
            core.shard.maintain();
        }
    }

    fn notice(&mut self, link: Link) {
        let socket = &mut self.sockets[link.0];
        if !socket.noticed && socket.has_event() {
            socket.noticed = true;
            self.cores[socket.core].eventful.push_back(link);
        }
    }
}

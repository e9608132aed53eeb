//! Following: the next server starts empty and follows the last, which runs on without clients.
//!
//! The mover carries orders and items between the two, as a new process does in an upgrade.

use std::time::Duration;

use fastrand::Rng;
use memchr::memmem;
use utsuwa::protocol::follow::VERSION;

use crate::client::Surroundings;
use crate::cluster::{Cluster, Link, Socket, figure};
use crate::history::Micros;
use crate::scenario::pick;

const SESSION: u64 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The source has items left, of which the next are taken at this moment.
    Taking(Micros),
    Emptied,
    /// Following has ended, and the mover waits for the server's `stats`.
    Ended,
}

pub struct Mover {
    source: Cluster,
    to_source: Link,
    /// The server's connections that give the orders, and that take the items.
    orders: Channel,
    fills: Channel,
    unanswered_fills: usize,
    longest_rest: Micros,
    stage: Stage,
    pub has_delayed_flush: bool,
}

struct Channel {
    link: Link,
    input: Vec<u8>,
}

impl Mover {
    /// No client may have reached `server` yet.
    pub fn attach(source: Cluster, server: &Cluster, rng: &mut Rng) -> Self {
        let description = source.report("follow describe");
        let [last_cas, flush_at] = ["last_cas", "flush_at"].map(|name| figure(&description, name));
        let [mut orders, fills] =
            [(); 2].map(|()| Channel { link: server.log_in(), input: Vec::new() });
        let attach = format!("follow attach {VERSION} {SESSION} {last_cas} {flush_at}\r\n");
        orders.input = server.ask(orders.link, attach.as_bytes());
        assert_eq!(orders.next(server).expect("an answer").0, "OK");
        Self {
            to_source: source.connect(),
            source,
            orders,
            fills,
            unanswered_fills: 0,
            has_delayed_flush: flush_at > 0,
            longest_rest: pick(rng, &[0, 2000, 300_000]),
            stage: Stage::Taking(server.clock().now.micros() + pick(rng, &[0, 500, 1_500_000])),
        }
    }

    /// When it takes more items, unless it waits for the server.
    pub fn next_take(&self) -> Option<Micros> {
        match self.stage {
            Stage::Taking(at) if self.unanswered_fills == 0 => Some(at),
            _ => None,
        }
    }

    pub fn can_step(&self, at: &Surroundings) -> bool {
        let has_news = |it: &Channel| !at.cluster.socket(it.link).replies.is_empty();
        has_news(&self.orders)
            || has_news(&self.fills)
            || self.next_take().is_some_and(|due| due <= at.now())
    }

    /// Returns the server's `stats` once following is over.
    pub fn step(&mut self, at: &mut Surroundings) -> Option<String> {
        let server = &at.cluster;
        while let Some((line, block)) = self.orders.next(server) {
            match line.split(' ').collect::<Vec<_>>()[..] {
                _ if self.stage == Stage::Ended => {}
                ["ORDERS", round, len] => {
                    if !block.is_empty() {
                        self.carry(
                            &[format!("follow serve {len}\r\n").as_bytes(), &block].concat(),
                            server,
                        );
                    }
                    self.fill(round, &[], server);
                }
                ["END", "flushed"] => self.stage = Stage::Emptied,
                _ => panic!("the orders end with {line:?}"),
            }
        }
        while self.unanswered_fills > 0
            && let Some((line, _)) = self.fills.next(server)
        {
            assert!(line.starts_with("FILLED ") || line == "NOT_FOLLOWING", "a fill got {line:?}");
            self.unanswered_fills -= 1;
        }
        if self.next_take().is_some_and(|due| due <= at.now()) {
            self.stage = match self.carry(b"follow take\r\n", server).as_str() {
                "EMPTY" => Stage::Emptied,
                _ => Stage::Taking(at.now() + at.rng.u64(..=self.longest_rest)),
            };
        }
        if self.stage == Stage::Emptied {
            self.fills.send(format!("follow end {SESSION}\r\nstats utsuwa\r\n").as_bytes(), server);
            self.stage = Stage::Ended;
        }
        self.fills.receive(server);
        let is_over = self.stage == Stage::Ended && self.fills.input.ends_with(b"\r\nEND\r\n");
        is_over.then(|| String::from_utf8_lossy(&self.fills.input).into())
    }

    /// Hangs up, and returns how many items each of the source's shards has evicted in its life.
    pub fn leave(mut self, server: &Cluster, rng: &mut Rng) -> Vec<u64> {
        [self.orders, self.fills].iter().for_each(|it| server.client(it.link, Socket::close));
        let stores = self.source.halt(|cores| rng.usize(..cores));
        stores.iter().map(|store| store.report(self.source.uptime()).evictions()).collect()
    }

    /// Passes on the items with which the source answers `request`, and returns its last word.
    fn carry(&mut self, request: &[u8], server: &Cluster) -> String {
        // Both are on one machine, so each clock catches up with the other.
        let lead = |a: &Cluster, b: &Cluster| {
            Duration::from_micros(a.clock().unix_micros.saturating_sub(b.clock().unix_micros))
        };
        self.source.pass(lead(server, &self.source));
        let mut answer =
            Channel { link: self.to_source, input: self.source.ask(self.to_source, request) };
        server.pass(lead(&self.source, server));
        loop {
            match answer.next(&self.source).expect("the source answers at once") {
                (line, items) if line.starts_with("ITEMS ") => self.fill("0", &items, server),
                (line, _) if line == "END" || line == "EMPTY" => return line,
                (line, _) => panic!("the source says {line:?}"),
            }
        }
    }

    fn fill(&mut self, done: &str, items: &[u8], server: &Cluster) {
        self.fills
            .send(format!("follow fill {SESSION} {done} {}\r\n", items.len()).as_bytes(), server);
        self.fills.send(items, server);
        self.unanswered_fills += 1;
    }
}

impl Channel {
    fn send(&self, bytes: &[u8], to: &Cluster) {
        to.client(self.link, |socket| socket.write(bytes));
    }

    fn receive(&mut self, from: &Cluster) {
        from.client(self.link, |socket| self.input.append(&mut socket.replies));
    }

    /// The next line, with the block whose length it gives.
    fn next(&mut self, from: &Cluster) -> Option<(String, Vec<u8>)> {
        self.receive(from);
        let start = memmem::find(&self.input, b"\r\n")? + 2;
        let line = String::from_utf8_lossy(&self.input[..start - 2]).into_owned();
        let len = match line.split(' ').collect::<Vec<_>>()[..] {
            ["ORDERS", _, len] | ["ITEMS", len] => len.parse().expect("a length"),
            _ => 0,
        };
        let block = self.input.get(start..start + len)?.to_vec();
        self.input.drain(..start + len);
        Some((line, block))
    }
}

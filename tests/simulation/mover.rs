//! Following: the next server starts empty and follows the last, which runs on as its source.
//!
//! The mover does what `utsuwa copy --follow` does in a migration, or the handover in an upgrade. In
//! a migration, clients use both servers until the follower takes over.

use crate::client::Surroundings;
use crate::cluster::host::login;
use crate::cluster::{Cluster, Link, figure};
use crate::history::{Key, Micros, SECOND, Server};
use crate::relay::Relay;
use crate::restart;
use crate::scenario::{Mishap, Scenario, pick};

const SESSION: u64 = 7;

/// A migration bears 30 s of silence from its source. An upgrade bears any, and so does a follower
/// that is frozen itself.
const SHORT_FREEZES: [Micros; 3] = [SECOND / 10, 6 * SECOND, 12 * SECOND];
const LONG_FREEZES: [Micros; 3] = [SECOND / 10, 6 * SECOND, 100 * SECOND];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Passing,
    /// It has asked for a hold, to look at the source or to take over.
    Holding,
    /// The bulk copy has got to this key.
    Copying(usize),
    /// It waits for the links to close.
    Ending,
    /// One link has broken, and it closes the others.
    Breaking,
    /// It waits for the follower's `stats`.
    Over,
}

pub struct Mover {
    scenario: Scenario,
    relay: Relay,
    stage: Stage,
    /// Whether the follower treats its source as memcached.
    speaks_meta: bool,
    /// The connection of the command that it awaits the reply to.
    asking: Option<Link>,
    next_step: Micros,
    /// It doubles while there is nothing to do but wait.
    pause: Micros,
    longest_rest: Micros,
    /// Until then, new clients may connect to the source.
    pub switch_at: Micros,
    /// Until then, the system does not run the source, and the follower.
    pub source_thaws_at: Micros,
    pub follower_thaws_at: Micros,
    freezes_left: u32,
}

impl Mover {
    /// No client may have reached the follower yet.
    pub fn attach(scenario: &Scenario, at: &mut Surroundings) -> Self {
        let (now, is_upgrade, rng) = (at.now(), scenario.hands_over, &mut at.rng.fork());
        let mut mover = Self {
            scenario: scenario.clone(),
            relay: Relay::default(),
            stage: if is_upgrade { Stage::Ending } else { Stage::Passing },
            speaks_meta: !is_upgrade && rng.bool(),
            asking: None,
            next_step: now,
            pause: 0,
            longest_rest: pick(rng, &[0, 2000, 300_000]),
            switch_at: if is_upgrade { 0 } else { now + pick(rng, &[500, 20_000, 1_500_000]) },
            source_thaws_at: 0,
            follower_thaws_at: 0,
            freezes_left: rng.u32(..3),
        };
        // A window makes one round trip, so thousands of tiny windows would take minutes.
        let longest_delay = if scenario.commands_per_turn < 256 { 3000 } else { 40_000 };
        mover.relay.delay = pick(rng, &[0, 0, 300, longest_delay]);
        let (follower, source) = (&at.cluster, at.source());
        let connect = |server: &Cluster, core| match is_upgrade {
            true => server.connect_internally(core),
            false => server.log_in(),
        };
        let kind = if mover.speaks_meta { "memcached" } else { "utsuwa" };
        for shard in 0..follower.cores() {
            let (near, far) = (connect(follower, rng.usize(..)), connect(source, shard));
            assert_eq!(source.ask(far, b"follow serve\r\n"), b"OK\r\n");
            let reply =
                follower.ask(near, format!("follow link {SESSION} {shard} {kind}\r\n").as_bytes());
            mover.relay.join(
                near,
                far,
                reply.strip_prefix(b"OK\r\n").expect("a link is granted").into(),
            );
        }
        at.synchronise_clocks();
        let command = if is_upgrade {
            let ahead = at.source().uptime().micros() as i64 - at.cluster.uptime().micros() as i64;
            format!("follow inherit {SESSION} {ahead}\r\nquit\r\n")
        } else {
            format!("follow pass {SESSION}\r\nquit\r\n")
        };
        assert_eq!(at.cluster.ask(connect(&at.cluster, 0), command.as_bytes()), b"OK\r\n");
        at.synchronise_clocks();
        if is_upgrade {
            mover.next_step = now + rng.u64(..20_000);
            mover.take_over(at);
        } else {
            at.workload.is_passing = true;
            // A TTL leaves the source as the time that is left, in whole seconds from memcached.
            let late = 4 * mover.relay.delay + SECOND / 4 + u64::from(mover.speaks_meta) * SECOND;
            at.history.transit += late;
        }
        mover
    }

    /// Whether a client may be waiting for it, or for the source.
    pub fn may_hinder(&self, at: &Surroundings) -> bool {
        self.source_thaws_at.max(self.follower_thaws_at) > at.now()
            || self.relay.next_arrival().is_some()
            || self.stage == Stage::Holding
            || at.source().end_of_nap().is_some()
            // A write waits for the next list of keys, which says whether there is memory for it.
            || self.scenario.hands_over && !self.scenario.ample_memory
    }

    /// The moments at which it or the source has something to do.
    pub fn timers(&self) -> impl Iterator<Item = Micros> {
        [self.next_step, self.source_thaws_at, self.follower_thaws_at]
            .into_iter()
            .chain(self.relay.next_arrival())
    }

    pub fn can_step(&self, at: &Surroundings) -> bool {
        self.relay.can_step(at)
            || match self.asking {
                Some(link) => at.cluster.socket(link).is_released(),
                None if self.stage == Stage::Ending && self.relay.is_closed() => true,
                None => self.next_step <= at.now(),
            }
    }

    /// Returns the follower's `stats utsuwa` once following is over.
    pub fn step(&mut self, is_source_in_use: bool, at: &mut Surroundings) -> Option<String> {
        self.relay.step(at);
        if let Some(link) = self.asking.take_if(|link| at.cluster.socket(*link).is_released()) {
            let reply = String::from_utf8_lossy(&at.cluster.socket(link).replies).into_owned();
            assert!(!reply.contains("ERROR"), "at {:?} the follower says {reply}", self.stage);
            match self.stage {
                Stage::Holding => self.handle_hold(&reply, is_source_in_use, at),
                Stage::Over if figure(&reply, "following") == 0 => return Some(reply),
                _ => {}
            }
        }
        let has_ended = self.stage == Stage::Ending && self.relay.is_closed();
        if self.asking.is_none() && (self.next_step <= at.now() || has_ended) {
            self.next_step = at.now() + 100 + at.rng.u64(..=self.longest_rest);
            self.act(is_source_in_use, at);
        }
        None
    }

    fn act(&mut self, is_source_in_use: bool, at: &mut Surroundings) {
        let may_switch = !is_source_in_use && at.now() > self.switch_at;
        let breaks = match self.stage {
            Stage::Passing => self.scenario.mishap == Mishap::InPass && may_switch,
            Stage::Copying(_) | Stage::Ending => {
                self.scenario.mishap == Mishap::InTake && at.rng.bool()
            }
            _ => false,
        };
        if self.freezes_left > 0 && at.rng.u8(..3) == 0 {
            self.freeze(at);
        }
        let keys = self.scenario.greedy_keys().end;
        match self.stage {
            Stage::Ending | Stage::Breaking | Stage::Over if self.relay.is_closed() => {
                self.stage = Stage::Over;
                self.ask("stats utsuwa\r\n", at);
            }
            Stage::Passing if breaks => {
                self.take_over(at).broke_in_pass = true;
                at.may_drop_clients = true;
                self.break_link(at);
            }
            _ if breaks || self.stage == Stage::Breaking => self.break_link(at),
            Stage::Passing if !may_switch && at.rng.u8(..4) > 0 => self.wait(at),
            Stage::Passing | Stage::Holding => {
                self.stage = Stage::Holding;
                self.ask(&format!("follow hold {SESSION}\r\n"), at);
            }
            Stage::Copying(first) if first < keys => {
                let end = keys.min(first + at.rng.usize(1..1000));
                let batch = (first..end).map(|key| format!("me {}\r\n", Key(key).name()));
                self.stage = Stage::Copying(end);
                self.ask(&batch.collect::<String>(), at);
            }
            Stage::Copying(_) => {
                self.stage = Stage::Ending;
                self.ask(&format!("follow end {SESSION}\r\n"), at);
            }
            Stage::Ending | Stage::Breaking | Stage::Over => self.wait(at),
        }
    }

    fn wait(&mut self, at: &Surroundings) {
        self.pause = (2 * self.pause).clamp(500, SECOND / 2);
        self.next_step = at.now() + self.pause;
    }

    /// Stops one of the two processes for a while, unless one is stopped already.
    fn freeze(&mut self, at: &mut Surroundings) {
        if self.source_thaws_at.max(self.follower_thaws_at) > at.now() {
            return;
        }
        // A frozen server finds that its clients have been idle.
        let is_follower = !self.scenario.idle_timeout && at.rng.bool();
        let bears_any = is_follower || self.scenario.hands_over;
        let span = pick(&mut at.rng, if bears_any { &LONG_FREEZES } else { &SHORT_FREEZES });
        *if is_follower { &mut self.follower_thaws_at } else { &mut self.source_thaws_at } =
            at.now() + span;
        at.history.transit += if self.scenario.hands_over { 0 } else { span };
        self.freezes_left -= 1;
    }

    fn handle_hold(&mut self, reply: &str, is_source_in_use: bool, at: &mut Surroundings) {
        if figure(reply, "unanswered") > 0 || self.source_thaws_at > at.now() {
            self.wait(at);
        } else if is_source_in_use
            || at.now() <= self.switch_at
            || self.scenario.mishap == Mishap::InPass
        {
            self.stage = Stage::Passing;
            self.ask(&format!("follow pass {SESSION}\r\n"), at);
        } else {
            let description = at.source().report("follow describe");
            at.synchronise_clocks();
            let line =
                description.lines().find(|line| line.starts_with("VA ")).expect("a description");
            let number = |at| line.split(' ').nth(at).and_then(|it: &str| it.parse::<u64>().ok());
            let number = |at| number(at).filter(|_| self.speaks_meta).unwrap_or(0);
            let take =
                format!("follow take {SESSION} {} {}\r\n", number(2), number(3).div_ceil(1000));
            self.take_over(at);
            (self.stage, self.pause) = (Stage::Copying(0), 0);
            self.next_step = at.now() + pick(&mut at.rng, &[0, 20_000, 1_500_000]);
            self.ask(&take, at);
        }
    }

    /// From now on the follower may answer by itself.
    fn take_over<'a>(&mut self, at: &'a mut Surroundings) -> &'a mut Server {
        let mut server = restart::describe(&at.cluster, &self.scenario);
        server.has_bulk_copy = !self.scenario.hands_over;
        at.workload.is_passing = false;
        at.history.servers.push_mut(server)
    }

    fn break_link(&mut self, at: &mut Surroundings) {
        self.relay.break_one(at);
        self.stage = Stage::Breaking;
        at.history.servers.last_mut().expect("a server is running").has_lost_source = true;
    }

    fn ask(&mut self, commands: &str, at: &Surroundings) {
        let login = if self.scenario.logins { login() } else { String::new() };
        let link = *self.asking.insert(at.cluster.connect());
        let requests = format!("{login}{commands}quit\r\n");
        at.cluster.client(link, |socket| socket.write(requests.as_bytes()));
    }
}

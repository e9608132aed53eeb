//! Every kind of command, on items in every state, through a server that follows another.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{ON_DEMAND, Old, Tool, for_each_pair, join};
use crate::common::binary::{self, Packet};
use crate::common::{Client, Server};

/// `@` stands for the key, and `#` for the item's CAS value.
const COMMANDS: &[&str] = &[
    "get @",
    "get @ @ other",
    "gat 100 @",
    "gat -1 @",
    "touch @ 100",
    "touch @ -1",
    "set @ 3 0 1\r\nx",
    "set @ 0 -1 1\r\nx",
    "set @ 0 0 1 noreply\r\nx",
    "add @ 0 0 1\r\nx",
    "replace @ 0 0 1\r\nx",
    "append @ 0 0 1\r\nx",
    "prepend @ 0 0 1\r\nx",
    "cas @ 0 0 1 #\r\nx",
    "cas @ 0 0 1 999999\r\nx",
    "incr @ 5",
    "incr @ 5 noreply",
    "decr @ 50",
    "delete @",
    "mg @",
    "mg @ v f s k O7",
    "mg @ v q",
    "mg @ v u",
    "mg @ v T100",
    "mg @ v N30",
    "mg @ v N30 T100",
    "mg @ v R1000",
    "ms @ 1\r\nx",
    "ms @ 1 q T100 F9\r\nx",
    "ms @ 1 ME\r\nx",
    "ms @ 1 MR\r\nx",
    "ms @ 1 MA\r\nx",
    "ms @ 1 MP\r\nx",
    "ms @ 1 C#\r\nx",
    "ms @ 1 C999999\r\nx",
    "ms @ 1 I C1\r\nx",
    "ma @",
    "ma @ q",
    "ma @ v MD D3",
    "ma @ v T100",
    "ma @ v N30 J5",
    "ma @ v N30 J11",
    "ma @ N30",
    "ma @ C#",
    "ma @ C999999",
    "md @",
    "md @ q",
    "md @ I",
    "md @ I T30",
    "md @ C#",
    "md @ C999999",
];

/// What makes the key's item before each command.
const STATES: [&str; 4] =
    ["", "set @ 7 500 2\r\n10\r\n", "set @ 7 0 4\r\nword\r\n", "set @ 7 0 2\r\n10\r\nmd @ I\r\n"];

fn packets(cas: u64) -> Vec<Packet> {
    use binary::*;
    let count = |opcode, start: u64, exptime: u32| {
        let extras = [&1u64.to_be_bytes()[..], &start.to_be_bytes(), &exptime.to_be_bytes()];
        Packet::new(opcode).extras(extras.concat())
    };
    let mut packets = Vec::from_iter([GET, GETQ, GETK, GETKQ, DELETE, DELETEQ].map(Packet::new));
    packets.extend([TOUCH, GAT, GATQ].map(|it| Packet::new(it).extras(100u32.to_be_bytes())));
    packets.extend([SET, SETQ, ADD, REPLACE].map(|opcode| Packet::store(opcode, "", "x")));
    packets.extend([APPEND, PREPEND].map(|opcode| Packet::new(opcode).value("x")));
    packets.extend([count(INCR, 5, 0), count(INCR, 11, 0), count(DECR, 5, u32::MAX)]);
    for cas in [cas, 999_999] {
        packets.extend([Packet::store(SET, "", "x").cas(cas), Packet::new(DELETE).cas(cas)]);
        packets.extend([Packet::new(APPEND).value("x").cas(cas), count(INCR, 5, 0).cas(cas)]);
    }
    packets
}

/// One command on a key of its own.
struct Case {
    key: String,
    state: &'static str,
    /// An index into [`COMMANDS`], and past those into [`packets`].
    command: usize,
}

fn cases() -> Vec<Case> {
    let commands = 0..COMMANDS.len() + packets(0).len();
    let pairs = commands.flat_map(|command| STATES.map(|state| (command, state)));
    pairs
        .enumerate()
        .map(|(id, (command, state))| Case { key: format!("k{id}"), state, command })
        .collect()
}

impl Case {
    /// Makes the item, and returns its CAS value.
    fn prepare(&self, client: &mut Client) -> u64 {
        client.send(format!("{}me @\r\nmn\r\n", self.state).replace('@', &self.key));
        let lines = client.lines_until("MN").concat();
        let cas = lines.split(' ').find_map(|word| word.strip_prefix("cas="));
        cas.map_or(999_998, |cas| cas.parse().unwrap())
    }

    /// Returns the request and its replies, without what differs from one server to the next.
    fn run(&self, server: &Server, cas: u64) -> String {
        let mut client = server.connect();
        let Some(command) = COMMANDS.get(self.command) else {
            let packet = packets(cas).swap_remove(self.command - COMMANDS.len()).key(&self.key);
            client.send([packet.encode(), Packet::new(binary::NOOP).encode()].concat());
            let replies = std::iter::from_fn(|| Some(client.packet()));
            let replies = replies.take_while(|reply| reply.opcode != binary::NOOP);
            let replies = replies.map(|reply| match reply.status {
                0 => reply.cas(0),
                status => Packet::new(reply.opcode).status(status),
            });
            let request = packets(1).swap_remove(self.command - COMMANDS.len());
            return format!("{request:?} after {:?}: {:?}", self.state, Vec::from_iter(replies));
        };
        client.send(
            format!("{command}\r\nmn\r\n").replace('@', &self.key).replace('#', &cas.to_string()),
        );
        let replies = std::iter::from_fn(|| Some(client.line())).take_while(|line| line != "MN");
        format!("{command:?} after {:?}: {:?}", self.state, Vec::from_iter(replies))
    }

    /// The replies, and the item that is left.
    fn outcome(&self, server: &Server, cas: u64) -> String {
        let (replies, mut client) = (self.run(server, cas), server.connect());
        client.send(format!("mg {} v f\r\nmn\r\n", self.key));
        format!("{replies}, leaving {:?}", client.lines_until("MN"))
    }
}

/// Checks that `to` answers each case as `model` does, after both were prepared alike.
fn compare(from: &Server, to: &Server, model: &Server, takes_over: bool) {
    let (cases, mut clients) = (cases(), [from.connect(), model.connect()]);
    let tokens =
        Vec::from_iter(cases.iter().map(|case| clients.each_mut().map(|it| case.prepare(it))));
    let mut tool = Tool::start(from, to, ON_DEMAND);
    if takes_over {
        tool.take_over();
    }
    let outcomes = cases
        .iter()
        .zip(tokens)
        .map(|(case, [own, models])| (case.outcome(to, own), case.outcome(model, models)));
    let wrong = outcomes.filter(|(got, wanted)| got != wanted);
    let wrong =
        String::from_iter(wrong.map(|(got, wanted)| format!("   got {got}\nwanted {wanted}\n")));
    assert!(wrong.is_empty(), "\n{wrong}");
}

#[test]
fn a_command_that_is_passed_on_does_what_it_would_on_the_old_server() {
    for_each_pair(&[], |old, from, to| compare(from, to, &old.start(&[]), false));
}

#[test]
fn after_the_take_over_a_command_acts_as_if_the_new_server_had_always_held_the_item() {
    for_each_pair(&[], |_, from, to| compare(from, to, &Server::with_shards(2, &[]), true));
}

/// The tool tells from this whether the old server still has clients of its own.
#[test]
fn the_new_server_knows_exactly_what_its_clients_add_to_the_old_ones_counters() {
    const COUNTERS: &str = "cmd_get cmd_set cmd_touch delete_hits delete_misses incr_hits incr_misses decr_hits decr_misses";
    for_each_pair(&[], |old, from, to| {
        let (mut source, mut control) = (from.connect(), to.connect());
        let kind = if old == Old::Memcached { "memcached" } else { "utsuwa" };
        for shard in 0..control.stats().number("threads") {
            let (mut link, mut reply) = (TcpStream::connect(to.addr()).unwrap(), [0; 4]);
            link.write_all(format!("follow link 1 {shard} {kind}\r\n").as_bytes()).unwrap();
            link.read_exact(&mut reply).unwrap();
            assert_eq!(&reply, b"OK\r\n");
            join(link, TcpStream::connect(from.addr()).unwrap(), Duration::ZERO);
        }
        control.check("follow pass 1\r\n", "OK\r\n");
        let mut uncounted = |source: &mut Client| {
            control.send("follow hold 1\r\nfollow pass 1\r\n");
            let held = control.lines_until("OK");
            let counted = held.iter().find_map(|line| line.strip_prefix("STAT counted ")).unwrap();
            let stats = source.stats_of("");
            let sum: u64 = COUNTERS.split(' ').map(|name| stats.number(name)).sum();
            sum.cast_signed() - counted.parse::<i64>().unwrap()
        };
        let mut wrong = String::new();
        for case in cases() {
            let (cas, before) = (case.prepare(&mut source), uncounted(&mut source));
            let (replies, after) = (case.run(to, cas), uncounted(&mut source));
            // memcached counts no increment that creates its item. One that reaches the initial
            // value looks the same, and so passes for a client of the old server's own.
            let is_ambiguous = old == Old::Memcached
                && case.state.contains("10")
                && (replies.contains("J11") || replies.contains("0, 11, 0"));
            if after - before != i64::from(is_ambiguous) {
                wrong += &format!("{:+}: {replies}\n", after - before);
            }
        }
        assert!(wrong.is_empty(), "the old server counted more:\n{wrong}");
    });
}

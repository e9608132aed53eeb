//! Plays a table of requests and replies against 1, 2 and 8 shards: row by row, in one pipeline,
//! and cut at every byte. Each time the cache starts empty, and no other byte may come back.
//!
//! In a text table `|` stands for CRLF. In its replies `BADFMT` is the error for a bad command
//! line, `#` is any number, and `~N` is a lifetime that began at N seconds and has run a little.

use std::io::Write;
use std::thread;

use crate::common::binary::{NOOP, Packet};
use crate::common::{Client, Server, show};

pub const SHARD_COUNTS: [usize; 3] = [1, 2, 8];

/// In an expected packet, any CAS but 0.
pub const SOME_CAS: u64 = u64::MAX;

/// Runs `test` on a fresh server of each shard count.
pub fn on_each_shard_count(flags: &[&str], test: impl Fn(&Server)) {
    for shards in SHARD_COUNTS {
        println!("on {shards} shards");
        test(&Server::with_shards(shards, flags));
    }
}

#[track_caller]
pub fn play(rows: &[(&str, &str)]) {
    play_with(&[], rows);
}

#[track_caller]
pub fn play_with(flags: &[&str], rows: &[(&str, &str)]) {
    let fence = ("version|", "VERSION 1.6.45|");
    run(flags, &text_rows(&[rows, &[fence]].concat()), Ending::Open);
}

/// The server closes the connection after the last reply.
#[track_caller]
pub fn play_until_closed(rows: &[(&str, &str)]) {
    run(&[], &text_rows(rows), Ending::Closed);
}

#[track_caller]
pub fn play_packets(rows: &[(Packet, Option<Packet>)]) {
    let fence = (Packet::new(NOOP), Some(Packet::new(NOOP)));
    run(&[], &packet_rows(&[rows, &[fence]].concat()), Ending::Open);
}

#[track_caller]
pub fn play_packets_until_closed(rows: &[(Packet, Option<Packet>)]) {
    run(&[], &packet_rows(rows), Ending::Closed);
}

/// Plays text rows once, on a connection that the test goes on to use.
#[track_caller]
pub fn converse(client: &mut Client, rows: &[(&str, &str)]) {
    for row in text_rows(rows) {
        client.send(&row.request);
        row.check(client);
    }
}

struct Row {
    request: Vec<u8>,
    reply: Reply,
}

enum Reply {
    Text(String),
    Binary(Option<Packet>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Delivery {
    RowByRow,
    Pipelined,
    InCrumbs,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Open,
    Closed,
}

fn text_rows(rows: &[(&str, &str)]) -> Vec<Row> {
    let row = |(request, reply): &(&str, &str)| Row {
        request: request.replace('|', "\r\n").into(),
        reply: Reply::Text(
            reply.replace('|', "\r\n").replace("BADFMT", "CLIENT_ERROR bad command line format"),
        ),
    };
    rows.iter().map(row).collect()
}

/// Gives each row an opaque of its own, so that every table checks that it is echoed.
fn packet_rows(rows: &[(Packet, Option<Packet>)]) -> Vec<Row> {
    let row = |((request, reply), opaque): ((Packet, Option<Packet>), u32)| Row {
        request: request.opaque(opaque).encode(),
        reply: Reply::Binary(reply.map(|reply| reply.opaque(opaque))),
    };
    rows.iter().cloned().zip(0xa1b2_c300..).map(row).collect()
}

#[track_caller]
fn run(flags: &[&str], rows: &[Row], ending: Ending) {
    for shards in SHARD_COUNTS {
        let server = Server::with_shards(shards, flags);
        let mut bystander = server.connect();
        for delivery in [Delivery::RowByRow, Delivery::Pipelined, Delivery::InCrumbs] {
            println!("on {shards} shards, {delivery:?}");
            let mut client = server.connect();
            if delivery == Delivery::Pipelined {
                send_pipelined(&client, rows);
            }
            for row in rows {
                // A server that hangs up may do so before it has been sent everything.
                let _ = match delivery {
                    Delivery::RowByRow => client.try_send(&row.request),
                    Delivery::Pipelined => Ok(()),
                    Delivery::InCrumbs => send_crumbs(&mut client, &mut bystander, &row.request),
                };
                row.check(&mut client);
            }
            if ending == Ending::Closed {
                client.expect_closed();
            }
            bystander.check("flush_all\r\n", "OK\r\n");
        }
    }
}

/// Writes from a thread of its own, since the server may wait for its replies to be read.
fn send_pipelined(client: &Client, rows: &[Row]) {
    let bytes: Vec<u8> = rows.iter().map(|row| &row.request[..]).collect::<Vec<_>>().concat();
    let mut socket = client.socket().try_clone().unwrap();
    thread::spawn(move || socket.write_all(&bytes));
}

/// Sends byte by byte, but for the middle of a long request. The bystander's round trip after each
/// piece gives the server a turn in which to read that piece alone.
fn send_crumbs(client: &mut Client, bystander: &mut Client, request: &[u8]) -> std::io::Result<()> {
    let (head, rest) = request.split_at(request.len().min(56));
    let (middle, tail) = rest.split_at(rest.len().saturating_sub(16));
    for piece in head.chunks(1).chain(middle.chunks(middle.len() / 7 + 1)).chain(tail.chunks(1)) {
        client.try_send(piece)?;
        bystander.check("mn\r\n", "MN\r\n");
    }
    Ok(())
}

impl Row {
    #[track_caller]
    fn check(&self, client: &mut Client) {
        match &self.reply {
            Reply::Text(pattern) => {
                if let Err(difference) = match_text(client, pattern) {
                    panic!("after {}\n{difference}", show(&self.request));
                }
            }
            Reply::Binary(None) => {}
            Reply::Binary(Some(wanted)) => {
                let mut got = client.packet();
                if wanted.cas == SOME_CAS && got.cas != 0 {
                    got.cas = SOME_CAS;
                }
                assert!(got == *wanted, "wanted {wanted:?}\n   got {got:?}");
            }
        }
    }
}

fn match_text(client: &mut Client, mut pattern: &str) -> Result<(), String> {
    while let Some(at) = pattern.find(['#', '~']) {
        client.try_expect(&pattern.as_bytes()[..at])?;
        let rest = pattern[at + 1..].trim_start_matches(|c: char| c.is_ascii_digit());
        let wildcard = &pattern[at..pattern.len() - rest.len()];
        let allowed = match wildcard[1..].parse::<u64>() {
            Ok(ttl_secs) => ttl_secs.saturating_sub(60)..=ttl_secs,
            Err(_) => 0..=u64::MAX,
        };
        match client.number() {
            Some(number) if allowed.contains(&number) => pattern = rest,
            got => return Err(format!("wanted {wildcard}, got {got:?}")),
        }
    }
    client.try_expect(pattern.as_bytes())
}

//! The load generator: what it sends, and what it lets pass.

use std::io::Write;
use std::net::TcpListener;
use std::num::NonZeroU32;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use fastrand::Rng;

use crate::floor::{self, Hit, Responder};
use crate::load::keys::{FIRST_STAMP, MAX_KEYS, Stamp, Zipf};
use crate::load::session::{Session, Tally, Traffic};
use crate::load::worker::Schedule;
use crate::load::workload::{Protocol, Verb, Workload};
use crate::load::{self, Report, Timing};
use crate::not_run::say_not_run;
use crate::ring::Ring;
use crate::{Result, binary};

#[test]
fn a_stamp_is_its_key_in_decimal() {
    for key in (0..20_000).chain((0..MAX_KEYS as u32).rev().step_by(4999)) {
        assert_eq!(Stamp::of(key).0, (FIRST_STAMP + key).to_string().as_bytes());
    }
}

#[test]
fn zipf_follows_its_law_below_at_and_above_one() {
    const DRAWS: usize = 100_000;
    for alpha in [0.3, 1.0, 1.21, 2.1] {
        let (zipf, mut rng, mut counts) = (Zipf::new(20, alpha), Rng::with_seed(1), [0.0; 21]);
        (0..DRAWS).for_each(|_| counts[zipf.rank(&mut rng) as usize] += 1.0);
        let weight = |rank: usize| (rank as f64).powf(-alpha);
        let total: f64 = (1..=20).map(weight).sum();
        for (rank, count) in counts.into_iter().enumerate().skip(1) {
            let expected = DRAWS as f64 * weight(rank) / total;
            assert!((count - expected).abs() < 4.0 * expected.sqrt(), "rank {rank} at {alpha}");
        }
    }
}

#[test]
fn workloads_and_reports_survive_the_trip_between_processes() {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        workload: Workload,
    }
    let workload = Workload {
        protocol: Protocol::Binary,
        verb: Verb::Gat,
        keys: 7,
        zipf: 0.43,
        key_bytes: 72,
        value_bytes: 20_134,
        set_percent: 37,
        ttl_secs: vec![0, 5],
        refill: true,
        keys_per_get: 3,
        pipeline: 2,
        connections: 9,
        rate: NonZeroU32::new(1000),
    };
    let args = ["load".to_owned()].into_iter().chain(workload.to_args());
    assert_eq!(Flags::parse_from(args).workload, workload);
    assert_eq!(Flags::parse_from(["load"]).workload, Workload::default());
    let report = Report { ops_per_sec: 1.5, p99_us: 2.0, p999_us: 3.0, ..Report::default() };
    assert_eq!(report.to_string().parse::<Report>().unwrap(), report);
}

#[test]
fn a_late_request_keeps_the_time_at_which_it_was_due() {
    let first = Instant::now();
    let mut schedule = Schedule::Fixed { first, interval_secs: 1.0, taken: 0 };
    let late = first + Duration::from_millis(2500);
    let due: Vec<_> = std::iter::from_fn(|| schedule.take(late)).map(|due| due - first).collect();
    assert_eq!(due, [0, 1, 2].map(Duration::from_secs));
}

/// Asks for key 0, `keys_per_get` times in one get, and feeds `reply` in a byte at a time.
fn answer(protocol: Protocol, keys_per_get: u32, reply: &[u8]) -> Result<(u64, u64)> {
    answer_in(Workload { protocol, keys_per_get, ..Workload::default() }, reply)
}

fn answer_in(workload: Workload, reply: &[u8]) -> Result<(u64, u64)> {
    let workload = Workload { key_bytes: 9, value_bytes: 18, keys: 1, set_percent: 0, ..workload };
    let (mut traffic, mut session) =
        (Traffic::new(&workload, Rng::with_seed(1)), Session::default());
    session.ask(&mut traffic, &mut Vec::new());
    reply.chunks(1).try_for_each(|byte| session.receive(byte, &mut traffic))?;
    assert!(session.is_idle() && traffic.tally.requests > 0, "{}", reply.escape_ascii());
    Ok((traffic.tally.hits, traffic.tally.misses))
}

fn packet(opcode: u8, status: u16, body: &str) -> String {
    let mut header = binary::request(opcode, 0, 0, body.len());
    header[0] = b'?';
    header[7] = status as u8;
    String::from_utf8(header.to_vec()).unwrap() + body
}

/// A reply in which `?` stands for the binary protocol's magic byte.
fn bytes(reply: &str) -> Vec<u8> {
    reply.bytes().map(|byte| if byte == b'?' { 0x81 } else { byte }).collect()
}

#[test]
fn hits_and_misses_are_counted_in_every_protocol() {
    let hit = |opcode| packet(opcode, binary::OK, "\0\0\0\x0010000000vv10000000");
    let noop = packet(binary::NOOP, binary::OK, "");
    for (protocol, keys, reply, expected) in [
        (Protocol::Text, 1, "END\r\n", (0, 1)),
        (Protocol::Text, 3, "VALUE k10000000 0 18\r\n10000000vv10000000\r\nEND\r\n", (1, 2)),
        (Protocol::Meta, 1, "EN\r\n", (0, 1)),
        (Protocol::Meta, 1, "VA 18 f0\r\n10000000vv10000000\r\n", (1, 0)),
        (Protocol::Meta, 3, "VA 18 f0\r\n10000000vv10000000\r\nMN\r\n", (1, 2)),
        (Protocol::Binary, 1, &packet(binary::GET, binary::NOT_FOUND, "Not found"), (0, 1)),
        (Protocol::Binary, 1, &hit(binary::GET), (1, 0)),
        (Protocol::Binary, 3, &(hit(binary::GET_QUIET) + &noop), (1, 2)),
    ] {
        assert_eq!(answer(protocol, keys, &bytes(reply)).unwrap(), expected, "{reply:?}");
    }
}

#[test]
fn a_reply_that_is_not_the_keys_own_is_an_error() {
    for (protocol, reply) in [
        (Protocol::Text, "VALUE k10000001 0 18\r\n10000001vv10000001\r\nEND\r\n"),
        (Protocol::Text, "VALUE k10000001 0 18\r\n10000000vv10000000\r\nEND\r\n"),
        (Protocol::Text, "VALUE k10000000 0 18\r\n10000001vv10000000\r\nEND\r\n"),
        (Protocol::Text, "VALUE k10000000 0 18\r\n10000000vv10000001\r\nEND\r\n"),
        (Protocol::Text, "VALUE k10000000 0 17\r\n10000000v10000000\r\nEND\r\n"),
        (Protocol::Text, "STORED\r\n"),
        (Protocol::Text, "END\r\nEND\r\n"),
        (Protocol::Text, "ERROR\r\n"),
        (Protocol::Meta, "VA 18 f0\r\n10000001vv10000001\r\n"),
        (Protocol::Binary, &packet(binary::GET, binary::OK, "\0\0\0\x0010000001vv10000001")),
        (Protocol::Binary, &packet(binary::GET, binary::OK, "\0\0\0\x0010000000v10000000")),
    ] {
        assert!(answer(protocol, 1, &bytes(reply)).is_err(), "{reply:?}");
    }
}

#[test]
fn each_verb_takes_only_the_replies_of_a_request_that_worked() {
    let value = "\r\n10000000vv10000000\r\n";
    for (protocol, verb, right, wrong) in [
        (Protocol::Text, Verb::Gets, &*format!("VALUE k10000000 0 18 77{value}END\r\n"), "HD\r\n"),
        (Protocol::Meta, Verb::Lease, &format!("VA 18 f0 c77 t-1{value}"), "CLIENT_ERROR no\r\n"),
        (Protocol::Text, Verb::Touch, "TOUCHED\r\n", "NOT_FOUND\r\n"),
        (Protocol::Text, Verb::Incr, "42\r\n", "NOT_FOUND\r\n"),
        (Protocol::Text, Verb::Append, "STORED\r\n", "NOT_STORED\r\n"),
        (Protocol::Text, Verb::Lock, "STORED\r\nDELETED\r\n", "STORED\r\nERROR\r\n"),
    ] {
        let workload = Workload { protocol, verb, ..Workload::default() };
        assert!(answer_in(workload.clone(), right.as_bytes()).is_ok(), "{right:?}");
        assert!(answer_in(workload, wrong.as_bytes()).is_err(), "{wrong:?}");
    }
}

#[test]
fn the_floor_and_the_load_agree_however_the_bytes_are_cut() {
    let workload =
        Workload { pipeline: 20, keys_per_get: 3, set_percent: 50, ..Workload::default() };
    let hit = Hit::new(workload.value_bytes as usize);
    for cut in 1..200 {
        let (mut traffic, mut session) =
            (Traffic::new(&workload, Rng::with_seed(1)), Session::default());
        let (mut responder, mut requests, mut replies) = (Responder::default(), vec![], vec![]);
        session.ask(&mut traffic, &mut requests);
        requests.chunks(cut).for_each(|part| responder.receive(part, &hit, &mut replies).unwrap());
        replies.chunks(cut).for_each(|part| session.receive(part, &mut traffic).unwrap());
        let gets = memchr::memmem::find_iter(&requests, b"get ").count() as u64;
        assert_eq!(traffic.tally, Tally { requests: 20, hits: 3 * gets, ..Tally::default() });
        assert!(session.is_idle() && (1..20).contains(&gets));
    }
}

#[test]
fn megabyte_values_cross_real_rings_in_both_directions() {
    if let Err(cause) = Ring::new(1) {
        return say_not_run(&cause.to_string());
    }
    let sizes = Workload { value_bytes: 1 << 20, set_percent: 50, ..Workload::default() };
    let workload = Workload { connections: 3, pipeline: 8, ..sizes };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let ((sender, sockets), (mut button, bell)) = (mpsc::channel(), UnixStream::pair().unwrap());
    let floor = thread::spawn(move || floor::serve(&sockets, bell, 3, 1 << 20));
    let acceptor = thread::spawn(move || {
        for socket in listener.incoming().take(3) {
            sender.send(socket.unwrap()).unwrap();
            button.write_all(&[0]).unwrap();
        }
        button
    });
    let timing = Timing { warm_up: Duration::ZERO, window: Duration::from_secs(2) };
    let mut marks = Vec::new();
    let mark = |mark: &str| marks.push(mark.to_owned());
    let report = load::generate(address, &workload, NonZeroU32::MIN, timing, mark).unwrap();
    assert_eq!(marks, [load::WINDOW_OPENS, load::WINDOW_CLOSES]);
    assert!(report.ops_per_sec > 0.0 && report.misses_per_sec == 0.0, "{report}");
    drop(acceptor.join().unwrap());
    floor.join().unwrap().unwrap();
}

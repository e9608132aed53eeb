//! The binary protocol.

use crate::common::binary::*;
use crate::common::{Server, show};
use crate::table::{
    SOME_CAS, converse, on_each_shard_count, play_packets, play_packets_until_closed,
};

type Row = (Packet, Option<Packet>);

const NOT_FOUND: (u16, &str) = (1, "Not found");
const EXISTS: (u16, &str) = (2, "Data exists for key.");
const TOO_LARGE: (u16, &str) = (3, "Too large.");
const INVALID: (u16, &str) = (4, "Invalid arguments");
const NOT_STORED: (u16, &str) = (5, "Not stored.");
const NOT_NUMERIC: (u16, &str) = (6, "Non-numeric server-side value for incr or decr");
const UNKNOWN: (u16, &str) = (0x81, "Unknown command");

const NEVER_CREATE: u32 = u32::MAX;
const IN_1970: u32 = 2_592_001;

fn on_k(opcode: u8) -> Packet {
    Packet::new(opcode).key("k")
}

fn store(opcode: u8, value: &str) -> Packet {
    Packet::store(opcode, "k", value)
}

fn touch(opcode: u8, exptime: u32) -> Packet {
    on_k(opcode).extras(exptime.to_be_bytes())
}

fn count(opcode: u8, delta: u64, initial: u64, exptime: u32) -> Packet {
    let extras = [&delta.to_be_bytes()[..], &initial.to_be_bytes(), &exptime.to_be_bytes()];
    on_k(opcode).extras(extras.concat())
}

fn answered(request: Packet, reply: impl FnOnce(Packet) -> Packet) -> Row {
    let reply = reply(Packet::new(request.opcode));
    (request, Some(reply))
}

fn silent(request: Packet) -> Row {
    (request, None)
}

fn done(request: Packet) -> Row {
    answered(request, |reply| reply)
}

fn stored(request: Packet) -> Row {
    answered(request, |reply| reply.cas(SOME_CAS))
}

fn hit(request: Packet, value: &str) -> Row {
    answered(request, |reply| reply.cas(SOME_CAS).extras([0; 4]).value(value))
}

fn hit_with_key(request: Packet, value: &str) -> Row {
    let key = request.key.clone();
    answered(request, |reply| reply.cas(SOME_CAS).extras([0; 4]).key(key).value(value))
}

fn counted(request: Packet, number: u64) -> Row {
    answered(request, |reply| reply.cas(SOME_CAS).value(number.to_be_bytes()))
}

fn fails(request: Packet, (status, text): (u16, &str)) -> Row {
    answered(request, |reply| reply.status(status).value(text))
}

#[test]
fn each_storage_command_keeps_its_condition() {
    play_packets(&[
        fails(on_k(GET), NOT_FOUND),
        fails(store(REPLACE, "a"), NOT_FOUND),
        fails(on_k(APPEND).value("a"), NOT_STORED),
        fails(on_k(PREPEND).value("a"), NOT_STORED),
        stored(store(ADD, "a")),
        fails(store(ADD, "b"), EXISTS),
        stored(store(REPLACE, "c")),
        stored(on_k(APPEND).value("d")),
        stored(on_k(PREPEND).value("b")),
        hit(on_k(GET), "bcd"),
        stored(store(SET, "")),
        hit(on_k(GET), ""),
        done(on_k(DELETE)),
        fails(on_k(DELETE), NOT_FOUND),
    ]);
}

#[test]
fn quiet_changes_report_only_failure() {
    play_packets(&[
        fails(store(REPLACEQ, "a"), NOT_FOUND),
        fails(on_k(APPENDQ).value("a"), NOT_STORED),
        fails(on_k(DELETEQ), NOT_FOUND),
        fails(count(INCRQ, 1, 0, NEVER_CREATE), NOT_FOUND),
        silent(store(ADDQ, "a")),
        fails(store(ADDQ, "b"), EXISTS),
        fails(store(SETQ, "b").cas(u64::MAX), EXISTS),
        silent(store(SETQ, "b")),
        silent(store(REPLACEQ, "2")),
        silent(on_k(APPENDQ).value("3")),
        silent(on_k(PREPENDQ).value("1")),
        silent(count(INCRQ, 10, 0, 0)),
        silent(count(DECRQ, 1, 0, 0)),
        hit(on_k(GET), "132"),
        silent(on_k(DELETEQ)),
        fails(on_k(GET), NOT_FOUND),
    ]);
}

#[test]
fn quiet_reads_hide_misses_and_keyed_reads_name_the_key() {
    play_packets(&[
        silent(on_k(GETQ)),
        silent(on_k(GETKQ)),
        silent(touch(GATQ, 0)),
        silent(touch(GATKQ, 0)),
        answered(on_k(GETK), |reply| reply.status(1).key("k")),
        answered(touch(GATK, 0), |reply| reply.status(1).key("k")),
        stored(store(SET, "a")),
        hit(on_k(GETQ), "a"),
        hit(touch(GATQ, 0), "a"),
        hit_with_key(on_k(GETK), "a"),
        hit_with_key(on_k(GETKQ), "a"),
        hit_with_key(touch(GATK, 0), "a"),
        hit_with_key(touch(GATKQ, 0), "a"),
    ]);
}

#[test]
fn touch_and_gat_return_the_flags_and_set_the_lifetime() {
    play_packets(&[
        fails(touch(TOUCH, 100), NOT_FOUND),
        fails(touch(GAT, 100), NOT_FOUND),
        stored(store(SET, "a").extras([1, 2, 3, 4, 0, 0, 0, 0])),
        answered(touch(TOUCH, IN_1970), |reply| reply.cas(SOME_CAS).extras([1, 2, 3, 4])),
        fails(on_k(GET), NOT_FOUND),
        stored(store(SET, "a")),
        hit(touch(GAT, IN_1970), "a"),
        fails(on_k(GET), NOT_FOUND),
    ]);
}

#[test]
fn a_counter_starts_at_its_initial_value_unless_told_not_to() {
    play_packets(&[
        fails(count(INCR, 1, 5, NEVER_CREATE), NOT_FOUND),
        counted(count(INCR, 100, 5, 0), 5),
        hit(on_k(GET), "5"),
        counted(count(INCR, u64::MAX, 0, NEVER_CREATE), 4),
        counted(count(DECR, 9, 0, 0), 0),
        stored(store(SET, "a")),
        fails(count(DECR, 1, 0, 0), NOT_NUMERIC),
    ]);
}

#[test]
fn flush_acts_now_or_later() {
    play_packets(&[
        stored(store(SET, "a")),
        done(Packet::new(FLUSH)),
        fails(on_k(GET), NOT_FOUND),
        stored(store(SET, "a")),
        silent(Packet::new(FLUSHQ).extras([0; 4])),
        fails(on_k(GET), NOT_FOUND),
        stored(store(SET, "a")),
        done(Packet::new(FLUSH).extras(1000_u32.to_be_bytes())),
        hit(on_k(GET), "a"),
    ]);
}

#[test]
fn a_key_may_hold_any_byte() {
    let key = b"a b\r\n\0\xff".repeat(36)[..250].to_vec();
    play_packets(&[
        stored(Packet::store(SET, &key, "a")),
        hit_with_key(Packet::new(GETK).key(&key), "a"),
    ]);
}

#[test]
fn a_too_large_set_deletes_the_old_value_and_a_replace_keeps_it() {
    let value = "x".repeat((1 << 20) + 1);
    play_packets(&[
        stored(store(SET, "a")),
        fails(store(REPLACE, &value), TOO_LARGE),
        hit(on_k(GET), "a"),
        fails(store(SETQ, &value), TOO_LARGE),
        fails(on_k(GET), NOT_FOUND),
    ]);
}

#[test]
fn an_unknown_opcode_is_refused_and_its_body_skipped() {
    play_packets(&[
        fails(on_k(0x7f).value("body"), UNKNOWN),
        fails(Packet::new(SASL_LIST), UNKNOWN),
        answered(Packet::new(VERSION), |reply| reply.value("1.6.45")),
    ]);
}

#[test]
fn a_malformed_request_is_refused_and_ends_the_connection() {
    let server = Server::with_shards(2, &[]);
    for request in [
        Packet::new(GET).key("L".repeat(251)),
        Packet::new(GET),
        on_k(GET).extras([0; 4]),
        on_k(GET).value("v"),
        on_k(SET).extras([0; 4]).value("v"),
        on_k(APPEND).extras([0; 8]).value("v"),
        on_k(INCR).extras([0; 8]),
        on_k(TOUCH),
        on_k(NOOP),
    ] {
        let mut client = server.connect();
        let (request, reply) = fails(request, INVALID);
        assert_eq!(Some(client.call(request)), reply);
        client.expect_closed();
    }
}

#[test]
fn quit_sends_the_pending_replies_first() {
    let set = stored(store(SET, "a"));
    play_packets_until_closed(&[set.clone(), done(Packet::new(QUIT))]);
    play_packets_until_closed(&[set, silent(Packet::new(QUITQ))]);
}

#[test]
fn every_change_returns_the_cas_that_the_next_must_match() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        assert_eq!(client.call(store(SET, "1").cas(1)).status, NOT_FOUND.0);
        let mut cas = client.call(store(SET, "1")).cas;
        for change in [
            store(SET, "2"),
            store(REPLACE, "3"),
            on_k(APPEND).value("4"),
            on_k(PREPEND).value("5"),
            count(INCR, 1, 0, 0),
            on_k(DELETE),
        ] {
            assert_eq!(client.call(on_k(GET)).cas, cas);
            assert_eq!(client.call(change.clone().cas(cas + 1)).status, EXISTS.0, "{change:?}");
            let reply = client.call(change.cas(cas));
            assert!(reply.status == 0 && reply.cas != cas, "{reply:?}");
            cas = reply.cas;
        }
    });
}

#[test]
fn stat_lists_a_group_and_ends_with_an_empty_packet() {
    let server = Server::with_shards(8, &[]);
    let mut client = server.connect();
    client.call(store(SET, "a"));
    for (group, name, value) in
        [("", "curr_items", "1"), ("settings", "num_threads", "8"), ("slabs", "active_slabs", "1")]
    {
        client.send(Packet::new(STAT).key(group).opaque(7).encode());
        let row = Packet::new(STAT).opaque(7);
        let rows: Vec<_> = (0..).map(|_| client.packet()).take_while(|got| *got != row).collect();
        assert!(rows.contains(&row.key(name).value(value)), "{rows:#?}");
    }
    assert_eq!(client.call(Packet::new(STAT).key("bogus")).status, NOT_FOUND.0);
    assert_eq!(client.call(Packet::new(STAT).key("reset")), Packet::new(STAT));
    assert_eq!(server.connect().stats().number("cmd_set"), 0);
}

#[test]
fn all_protocols_see_the_same_items() {
    on_each_shard_count(&[], |server| {
        let (mut binary, mut text) = (server.connect(), server.connect());
        let cas = binary.call(store(SET, "a").extras([0, 0, 0, 9, 0, 0, 4, 0])).cas;
        converse(
            &mut text,
            &[
                ("gets k|", &format!("VALUE k 9 1 {cas}|a|END|")),
                ("mg k t c|", &format!("HD t~1024 c{cas}|")),
                ("ms k 1 F7 E77|b|", "HD|"),
            ],
        );
        assert_eq!(
            binary.call(on_k(GET)),
            Packet::new(GET).cas(77).extras([0, 0, 0, 7]).value("b")
        );
    });
}

#[test]
fn the_first_byte_fixes_the_protocol() {
    let server = Server::start(&[]);
    let mut binary = server.connect();
    assert_eq!(binary.call(Packet::new(NOOP)), Packet::new(NOOP));
    binary.send("get a-key-as-long-as-a-header\r\n");
    binary.expect_closed();

    let mut text = server.connect();
    text.check("mn\r\n", "MN\r\n");
    text.send([&Packet::new(GET).encode()[..], b"\r\n"].concat());
    assert_eq!(show(&text.finish()), show(b"ERROR\r\n"));
}

//! Reads replies back into answers, and panics at any that the oldest open call cannot have.

use std::str::FromStr;

use memchr::memmem;

use crate::history::{Action, Answer, Call, Key, Mode, ShardFigures, Value};
use crate::wire::Dialect;

const DONE: Answer = Answer::Done { cas: None };

/// The answer to `call` and how much of `input` it takes, or `None` until more input has come.
pub fn read(dialect: Dialect, call: &Call, tag: usize, input: &[u8]) -> Option<(Answer, usize)> {
    let reply = match dialect {
        Dialect::Binary => binary(call, tag, input)?,
        Dialect::Meta if call.key.is_some() => meta(call, tag, input)?,
        _ => text(call, input)?,
    };
    Some(reply.unwrap_or_else(|| {
        let shown = input[..input.len().min(100)].escape_ascii();
        assert!(call.quiet, "{call:?} got the reply \"{shown}\"");
        (silence(dialect, call), 0)
    }))
}

/// What it means that a quiet call had no reply.
pub fn silence(dialect: Dialect, call: &Call) -> Answer {
    match call.action {
        Action::Get { .. } => Answer::Miss,
        _ if dialect == Dialect::Text => Answer::Unheard,
        _ => DONE,
    }
}

/// `None` if the reply at the front of the input is not this call's.
type Reply = Option<(Answer, usize)>;

fn first_line(input: &[u8]) -> Option<(&str, usize)> {
    let len = input.iter().position(|&byte| byte == b'\n')? + 1;
    let line = str::from_utf8(&input[..len]).ok().and_then(|line| line.strip_suffix("\r\n"));
    Some((line.expect("a reply starts with a line of text"), len))
}

fn block(input: &[u8], at: usize, len: usize) -> Option<(&[u8], usize)> {
    let data = input.get(at..at + len + 2)?.strip_suffix(b"\r\n");
    Some((data.expect("a value ends in CRLF"), at + len + 2))
}

/// The lines before the one that is `last`, and the length of them all.
fn lines_until<'a>(input: &'a [u8], last: &str) -> Option<(std::str::Lines<'a>, usize)> {
    let ending = format!("\n{last}\r\n");
    let at = memmem::find(input, ending.as_bytes())?;
    Some((str::from_utf8(&input[..=at]).expect("lines of text").lines(), at + ending.len()))
}

fn number<T: FromStr>(word: &str) -> T {
    word.parse().unwrap_or_else(|_| panic!("{word:?} is no number"))
}

fn text(call: &Call, input: &[u8]) -> Option<Reply> {
    let (line, len) = first_line(input)?;
    let words: Vec<_> = line.split(' ').collect();
    let answer = match (&call.action, &words[..], call.key) {
        (Action::Get { .. }, &["VALUE", name, flags, bytes, cas], Some(key))
            if Key::parse(name) == key =>
        {
            let (data, len) = block(input, len, number(bytes))?;
            let value = Value::parse(key, number(flags), data);
            return Some(Some((Answer::Hit { value, cas: number(cas), ttl_secs: None }, len)));
        }
        _ if call.quiet => return Some(None),
        (Action::Stats, ["STAT", ..], _) => {
            let (lines, len) = lines_until(input, "END")?;
            let rows = lines.map(|line| line["STAT ".len()..].split_once(' ').expect("a row"));
            return Some(Some((figures(rows), len)));
        }
        (Action::Dump, ["OK"], _) => {
            let (lines, len) = lines_until(input, "EN")?;
            let mut keys: Vec<_> = lines.skip(1).map(|line| Key::parse(&line[3..]).0).collect();
            keys.sort_unstable();
            assert!(keys.is_sorted_by(|a, b| a < b), "a dump lists a key twice");
            return Some(Some((Answer::Listed(keys), len)));
        }
        (Action::Put { .. } | Action::Login, ["STORED"], _)
        | (Action::Touch(_), ["TOUCHED"], _)
        | (Action::Delete, ["DELETED"], _)
        | (Action::Flush { .. } | Action::Resize { .. }, ["OK"], _)
        | (Action::Ping, ["MN"] | ["VERSION", _], _)
        | (Action::EndOfKeys, ["END"], _) => DONE,
        (Action::Oversize(_), ["SERVER_ERROR", "object", "too", ..], _)
        | (Action::Put { .. }, ["NOT_STORED" | "EXISTS"], _) => Answer::Refused,
        (_, ["SERVER_ERROR", "out", "of", "memory", ..], Some(_)) => Answer::OutOfMemory,
        (_, ["NOT_FOUND"], Some(_)) => Answer::Miss,
        (Action::Incr(_), [digits], _) => Answer::Counted(number(digits)),
        _ => return Some(None),
    };
    Some(Some((answer, len)))
}

fn meta(call: &Call, tag: usize, input: &[u8]) -> Option<Reply> {
    let (line, len) = first_line(input)?;
    // An error has no opaque token.
    if line.starts_with("SERVER_ERROR") {
        return text(call, input);
    }
    let words: Vec<_> = line.split(' ').collect();
    let flag = |letter| words[1..].iter().find_map(|word| word.strip_prefix(letter));
    if flag('O') != Some(&tag.to_string()) {
        return Some(None);
    }
    let (data, len) =
        if words[0] == "VA" { block(input, len, number(words[1]))? } else { (&[][..], len) };
    let answer = match (&call.action, words[0], flag('f').zip(flag('c'))) {
        (Action::Lease(_), "VA", _) if flag('W').is_some() && data.is_empty() => Answer::Won,
        (Action::Get { .. } | Action::Lease(_), "VA", Some((flags, cas))) => Answer::Hit {
            value: Value::parse(call.key?, number(flags), data),
            cas: number(cas),
            ttl_secs: flag('t').map(number),
        },
        (Action::Incr(_), "VA", _) => Answer::Counted(number(&String::from_utf8_lossy(data))),
        (_, "HD", _) => Answer::Done { cas: flag('c').map(number) },
        (_, "EN" | "NF", _) => Answer::Miss,
        (_, "NS" | "EX", _) => Answer::Refused,
        _ => panic!("{call:?} got the reply {line:?}"),
    };
    Some(Some((answer, len)))
}

struct Packet<'a> {
    status: u64,
    tag: usize,
    cas: u64,
    extras: &'a [u8],
    key: &'a [u8],
    value: &'a [u8],
    len: usize,
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn packet(input: &[u8]) -> Option<Packet<'_>> {
    let header = input.get(..24)?;
    assert_eq!(header[0], 0x81, "a reply starts with its magic byte");
    let len = 24 + big_endian(&header[8..12]) as usize;
    let (extras, rest) = input.get(24..len)?.split_at(header[4].into());
    let (key, value) = rest.split_at(big_endian(&header[2..4]) as usize);
    let [status, tag, cas] = [6..8, 12..16, 16..24].map(|field| big_endian(&header[field]));
    Some(Packet { status, tag: tag as usize, cas, extras, key, value, len })
}

fn binary(call: &Call, tag: usize, input: &[u8]) -> Option<Reply> {
    let first = packet(input)?;
    let answer = match (&call.action, first.status) {
        _ if first.tag != tag => return Some(None),
        (Action::Stats, 0) => return binary_figures(input).map(Some),
        (Action::Get { .. }, 0) => Answer::Hit {
            value: Value::parse(call.key?, big_endian(first.extras) as u32, first.value),
            cas: first.cas,
            ttl_secs: None,
        },
        (Action::Incr(_), 0) => Answer::Counted(big_endian(first.value)),
        (Action::Put { .. }, 0) => Answer::Done { cas: Some(first.cas) },
        (_, 0) => DONE,
        (Action::Put { mode: Mode::Replace, .. }, 1)
        | (Action::Put { .. }, 2 | 5)
        | (Action::Oversize(_), 3) => Answer::Refused,
        (_, 1) => Answer::Miss,
        (_, 0x82) => Answer::OutOfMemory,
        (_, status) => panic!("{call:?} got the status {status:#x}"),
    };
    Some(Some((answer, first.len)))
}

fn binary_figures(input: &[u8]) -> Option<(Answer, usize)> {
    let (mut rows, mut len) = (Vec::new(), 0);
    loop {
        let row = packet(&input[len..])?;
        len += row.len;
        if row.key.is_empty() {
            return Some((figures(rows.into_iter()), len));
        }
        rows.push([row.key, row.value].map(|word| str::from_utf8(word).expect("text")).into());
    }
}

fn figures<'a>(rows: impl Iterator<Item = (&'a str, &'a str)>) -> Answer {
    let mut shards = Vec::new();
    for (name, figure) in rows {
        let (shard, name) = name.split_once(':').expect("a shard's number");
        let shard: usize = number(shard);
        shards.resize(shards.len().max(shard + 1), ShardFigures::default());
        match name {
            "requests" => shards[shard].requests = number(figure),
            "evictions" => shards[shard].evictions = number(figure),
            "under_pressure" => shards[shard].under_pressure = figure == "1",
            _ => {}
        }
    }
    Answer::Figures(shards)
}

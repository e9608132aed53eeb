//! Commands as the bytes of each protocol.

use std::io::Write;
use std::ops::Range;

use crate::cluster::host::{PASSWORD, USER, login};
use crate::history::{Action, Answer, Call, Fate, Key, Mode, NEVER};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Text,
    Meta,
    Binary,
}

impl Dialect {
    pub const ALL: [Self; 3] = [Self::Text, Self::Meta, Self::Binary];
}

pub enum Command {
    Single {
        key: Option<Key>,
        action: Action,
        quiet: bool,
    },
    /// A multiget of different keys.
    Fetch {
        keys: Vec<Key>,
        touch: Option<u32>,
    },
}

/// One call of a command, and where the whole command lies in the stream.
pub struct Sent {
    pub key: Option<Key>,
    pub action: Action,
    pub quiet: bool,
    pub bytes: Range<usize>,
}

impl Sent {
    /// A call of which nothing has been written yet.
    pub fn into_call(self, connection: usize) -> Call {
        let (Self { key, action, quiet, .. }, start, end) = (self, NEVER, NEVER);
        let (answer, fate) = (Answer::Unheard, Fate::NeverRan);
        Call { connection, key, action, quiet, answer, fate, start, end }
    }
}

impl Command {
    pub fn general(action: Action, quiet: bool) -> Self {
        Self::Single { key: None, action, quiet }
    }

    /// Appends the command to `out`. Its calls carry the tags from `first_tag` on.
    pub fn write(self, dialect: Dialect, first_tag: usize, out: &mut Vec<u8>) -> Vec<Sent> {
        let calls: Vec<_> = match self {
            Self::Single { key: Some(key), action: Action::Get { touch }, .. }
                if dialect == Dialect::Text =>
            {
                return retrieval(&[key], touch, out);
            }
            Self::Fetch { keys, touch } if dialect == Dialect::Text => {
                return retrieval(&keys, touch, out);
            }
            Self::Single { key, action, quiet } => {
                let has_quiet_form =
                    dialect == Dialect::Text || !matches!(action, Action::Touch(_));
                vec![(key, action, quiet && has_quiet_form)]
            }
            Self::Fetch { keys, touch } => {
                let gets = keys.into_iter().map(|key| (Some(key), Action::Get { touch }, true));
                gets.chain([(None, Action::Ping, false)]).collect()
            }
        };
        let write = |(tag, (key, action, quiet)): (usize, (Option<Key>, Action, bool))| {
            let (start, name) = (out.len(), key.map(Key::name).unwrap_or_default());
            match dialect {
                Dialect::Binary => binary(&name, &action, quiet, tag as u32, out),
                Dialect::Meta if key.is_some() => meta(&name, &action, quiet, tag, out),
                Dialect::Meta if action == Action::Ping => out.extend(b"mn\r\n"),
                _ => text(&name, &action, quiet, out),
            }
            Sent { key, action, quiet, bytes: start..out.len() }
        };
        (first_tag..).zip(calls).map(write).collect()
    }
}

fn retrieval(keys: &[Key], touch: Option<u32>, out: &mut Vec<u8>) -> Vec<Sent> {
    let start = out.len();
    let verb = touch.map_or("gets".into(), |exptime| format!("gats {exptime}"));
    let names: Vec<_> = keys.iter().map(|key| key.name()).collect();
    write!(out, "{verb} {}\r\n", names.join(" ")).unwrap();
    let sent = |key: Option<Key>, action| Sent {
        key,
        action,
        quiet: key.is_some(),
        bytes: start..out.len(),
    };
    let gets = keys.iter().map(|&key| sent(Some(key), Action::Get { touch }));
    gets.chain([sent(None, Action::EndOfKeys)]).collect()
}

fn payload_len(action: &Action) -> usize {
    match action {
        Action::Put { value, .. } => value.len(),
        Action::Oversize(len) => *len,
        Action::Login => 2 + USER.len() + PASSWORD.len(),
        _ => 0,
    }
}

fn write_payload(action: &Action, out: &mut Vec<u8>) {
    match action {
        Action::Put { value, .. } => value.write(out),
        Action::Oversize(len) => out.extend_from_slice(&vec![b'\n'; *len]),
        Action::Login => write!(out, "\0{USER}\0{PASSWORD}").unwrap(),
        _ => {}
    }
}

fn line_and_data(line: &str, action: &Action, out: &mut Vec<u8>) {
    write!(out, "{line}\r\n").unwrap();
    if payload_len(action) > 0 {
        write_payload(action, out);
        out.extend_from_slice(b"\r\n");
    }
}

fn text(key: &str, action: &Action, quiet: bool, out: &mut Vec<u8>) {
    let len = payload_len(action);
    let line = match action {
        Action::Put { mode, value, exptime } => {
            let rest = format!("{key} {} {exptime} {len}", value.flags());
            match mode {
                Mode::Set => format!("set {rest}"),
                Mode::Add => format!("add {rest}"),
                Mode::Replace => format!("replace {rest}"),
                Mode::Append => format!("append {rest}"),
                Mode::Prepend => format!("prepend {rest}"),
                Mode::Swap { cas, .. } => format!("cas {rest} {cas}"),
            }
        }
        Action::Oversize(_) => format!("set {key} 0 0 {len}"),
        Action::Touch(exptime) => format!("touch {key} {exptime}"),
        Action::Delete => format!("delete {key}"),
        Action::Incr(delta) => format!("incr {key} {delta}"),
        Action::Flush { delay_secs } => format!("flush_all {delay_secs}"),
        Action::Dump => "lru_crawler mgdump all".into(),
        Action::Stats => "stats shards".into(),
        Action::Resize { mebibytes } => format!("cache_memlimit {mebibytes}"),
        Action::Login => return out.extend(login().bytes()),
        Action::Ping => "version".into(),
        Action::Quit => "quit".into(),
        Action::Lease(_) => unreachable!("only the meta protocol has leases"),
        Action::Get { .. } | Action::EndOfKeys => unreachable!("part of a retrieval"),
    };
    line_and_data(&(line + if quiet { " noreply" } else { "" }), action, out);
}

fn meta(key: &str, action: &Action, quiet: bool, tag: usize, out: &mut Vec<u8>) {
    let len = payload_len(action);
    let line = match action {
        Action::Get { touch: None } => format!("mg {key} v f c t"),
        Action::Get { touch: Some(exptime) } => format!("mg {key} v f c T{exptime}"),
        Action::Lease(exptime) => format!("mg {key} v f c N{exptime}"),
        Action::Touch(exptime) => format!("mg {key} T{exptime}"),
        Action::Put { mode, value, exptime } => {
            let mode = match mode {
                Mode::Set => "MS",
                Mode::Add => "ME",
                Mode::Replace => "MR",
                Mode::Append => "MA",
                Mode::Prepend => "MP",
                Mode::Swap { cas, .. } => &format!("C{cas}"),
            };
            format!("ms {key} {len} c F{} T{exptime} {mode}", value.flags())
        }
        Action::Oversize(_) => format!("ms {key} {len}"),
        Action::Delete => format!("md {key}"),
        Action::Incr(delta) => format!("ma {key} v D{delta}"),
        _ => unreachable!("{action:?} has no key"),
    };
    line_and_data(&format!("{line} O{tag}{}", if quiet { " q" } else { "" }), action, out);
}

fn binary(key: &str, action: &Action, quiet: bool, tag: u32, out: &mut Vec<u8>) {
    let (mut key, mut cas) = (key, 0);
    let (opcodes, extras): ([u8; 2], Vec<u32>) = match *action {
        Action::Get { touch: None } => ([0x00, 0x09], vec![]),
        Action::Get { touch: Some(exptime) } => ([0x1d, 0x1e], vec![exptime]),
        Action::Touch(exptime) => ([0x1c; 2], vec![exptime]),
        Action::Put { ref mode, ref value, exptime } => match mode {
            Mode::Set => ([0x01, 0x11], vec![value.flags(), exptime]),
            Mode::Add => ([0x02, 0x12], vec![value.flags(), exptime]),
            Mode::Replace => ([0x03, 0x13], vec![value.flags(), exptime]),
            Mode::Append => ([0x0e, 0x19], vec![]),
            Mode::Prepend => ([0x0f, 0x1a], vec![]),
            Mode::Swap { cas: token, .. } => {
                cas = *token;
                ([0x01, 0x11], vec![value.flags(), exptime])
            }
        },
        Action::Oversize(_) => ([0x01; 2], vec![0, 0]),
        Action::Delete => ([0x04, 0x14], vec![]),
        Action::Incr(delta) => ([0x05, 0x15], vec![0, delta as u32, 0, 0, u32::MAX]),
        Action::Flush { delay_secs } => ([0x08, 0x18], vec![delay_secs]),
        Action::Stats => {
            key = "shards";
            ([0x10; 2], vec![])
        }
        Action::Login => {
            key = "PLAIN";
            ([0x21; 2], vec![])
        }
        Action::Ping => ([0x0a; 2], vec![]),
        Action::Quit => ([0x17; 2], vec![]),
        _ => unreachable!("{action:?} has no opcode"),
    };
    let extras: Vec<u8> = extras.into_iter().flat_map(u32::to_be_bytes).collect();
    let body_len = extras.len() + key.len() + payload_len(action);
    out.extend([
        0x80,
        opcodes[usize::from(quiet)],
        0,
        key.len() as u8,
        extras.len() as u8,
        0,
        0,
        0,
    ]);
    out.extend([body_len as u32, tag].map(u32::to_be_bytes).as_flattened());
    out.extend(cas.to_be_bytes());
    out.extend(extras.iter().chain(key.as_bytes()));
    write_payload(action, out);
}

//! What watchers are told of a call: its lookup, what it stored and what it deleted.
//!
//! The entries are memcached's, but a store or a delete does not log the lookup inside it, and an
//! item that a miss creates is always logged, with the lifetime that it gets.

use crate::op::{Count, Get, ItemInfo, Missing, Op, Outcome, Put, PutMode, Time, Ttl};
use crate::protocol::watch::{LogEntry, StoreStatus};
use crate::protocol::{Call, Style};
use crate::store::class_of;

/// `old` is what the key held before a put, a count or a delete.
pub fn entries<'a>(
    call: &Call<'a>,
    old: Option<ItemInfo>,
    outcome: Outcome<()>,
    fd: i32,
    now: Time,
) -> [Option<LogEntry<'a>>; 2] {
    let key = call.key;
    let lookup = |item: Option<ItemInfo>| {
        Some(LogEntry::Get { key, found: item.map(|item| (item.class, item.len)), fd })
    };
    let store = |status, command, ttl: Ttl, flags, len: u32| {
        let class = if status == StoreStatus::TooLarge {
            0
        } else {
            class_of(key.len(), flags, len as usize)
        };
        let ttl_secs = ttl.deadline(now).secs_left(now).unwrap_or(0);
        Some(LogEntry::Store { key, status, command, ttl_secs, class, len, fd })
    };
    let stored = |command, ttl, flags, len| store(StoreStatus::Stored, command, ttl, flags, len);
    match (call.op, outcome) {
        (Op::Get(Get { vivify: Some(ttl), .. }), Outcome::Found(item, _)) if item.created => {
            [lookup(None), stored("add", ttl, 0, 0)]
        }
        (Op::Read { .. } | Op::Get(_) | Op::Inspect, Outcome::Found(item, _)) => {
            [lookup(Some(item)), None]
        }
        (Op::Read { .. } | Op::Get(_) | Op::Inspect, _) => [lookup(None), None],
        (
            Op::Count(Count { missing: Missing::Initial(_, ttl) | Missing::FromZero(ttl), .. }),
            Outcome::Counted { item, .. },
        ) if item.created => [lookup(None), stored("add", ttl, 0, item.len)],
        (Op::Count(_), _) => [lookup(old), None],
        (Op::Put(put @ Put { mode, .. }), Outcome::Stored { len, .. }) => {
            let (ttl, flags) = match (mode, old) {
                (PutMode::Concat { .. }, Some(old)) => (Ttl::Until(old.deadline), old.flags),
                (PutMode::Swap { cas, .. }, Some(old)) if cas != old.cas => {
                    (Ttl::Until(old.deadline), put.flags)
                }
                _ => (put.ttl, put.flags),
            };
            [stored(mode.verb(), ttl, flags, len), None]
        }
        (Op::Put(Put { mode, ttl, flags, .. }), _) => {
            [store(failure(outcome), mode.verb(), ttl, flags, call.value.len() as u32), None]
        }
        // Only a set takes the old value with it. `na` is memcached's word for an unknown command.
        (Op::Oversize { evict }, _) => {
            [store(failure(outcome), if evict { "set" } else { "na" }, Ttl::FOREVER, 0, 0), None]
        }
        (Op::Delete(delete), Outcome::Deleted) => {
            let ttl = delete.ttl.unwrap_or(Ttl::FOREVER);
            let command = if matches!(call.style, Style::Meta(_)) { "md" } else { "delete" };
            let taken = old.filter(|_| !delete.invalidate);
            [
                delete.empty.and_then(|flags| stored("set", ttl, flags, 0)),
                taken.map(|old| LogEntry::Deleted { key, command, class: old.class, len: old.len }),
            ]
        }
        (Op::Delete(_), _) => [None, None],
    }
}

fn failure(outcome: Outcome<()>) -> StoreStatus {
    match outcome {
        Outcome::Exists => StoreStatus::Exists,
        Outcome::Miss => StoreStatus::NotFound,
        Outcome::TooLarge => StoreStatus::TooLarge,
        Outcome::OutOfMemory => StoreStatus::NoMemory,
        _ => StoreStatus::NotStored,
    }
}

//! The rules of `op` once more, over a plain map with no limit on memory.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use super::Answer;
use crate::op::{
    Count, Deadline, Delete, Direction, End, Get, ItemInfo, Lease, Missing, Op, Outcome, Put,
    PutMode, Time, Ttl,
};

#[derive(Clone, Debug)]
pub struct ModelItem {
    pub value: Vec<u8>,
    pub info: ItemInfo,
    used: Time,
}

#[derive(Debug, Default)]
pub struct Model {
    pub entries: BTreeMap<Vec<u8>, ModelItem>,
    pub max_value_bytes: usize,
    pub pending_flush: Option<Time>,
    pub now: Time,
    /// The CAS to use where the store may choose.
    pub chosen_cas: u64,
    pub has_cas: bool,
}

/// Leaves out what only the store's layout decides.
pub fn plain(info: ItemInfo) -> ItemInfo {
    ItemInfo { class: 0, footprint_bytes: 0, ..info }
}

impl Model {
    pub fn advance(&mut self, now: Time) {
        self.now = now;
        let flushes = self.pending_flush.take_if(|at| *at <= now).is_some();
        self.entries.retain(|_, entry| !flushes && !entry.info.deadline.has_passed(now));
    }

    pub fn info(&self, entry: &ModelItem) -> ItemInfo {
        let idle_secs = (self.now.secs() - entry.used.secs()) as u32;
        ItemInfo { len: entry.value.len() as u32, idle_secs, ..entry.info }
    }

    pub fn run(&mut self, key: &[u8], op: Op, value: &[u8]) -> Answer {
        let mut slot = self.entries.remove(key);
        let answer = match op {
            Op::Read { leases } => self.get(&mut slot, Get { leases, ..Get::READ }),
            Op::Inspect => self.get(&mut slot, Get { with_value: false, bump: false, ..Get::READ }),
            Op::Get(get) => self.get(&mut slot, get),
            Op::Put(put) => self.put(&mut slot, put, value),
            Op::Delete(delete) => self.delete(&mut slot, delete),
            Op::Count(count) => self.count(&mut slot, count).unwrap_or_else(|refusal| refusal),
            Op::Oversize { evict } => {
                slot.take_if(|_| evict);
                Outcome::TooLarge
            }
        };
        if let Some(entry) = slot.filter(|entry| !entry.info.deadline.has_passed(self.now)) {
            self.entries.insert(key.to_vec(), entry);
        }
        answer
    }

    fn cas(&self, wish: Option<NonZeroU64>) -> u64 {
        if self.has_cas { wish.map_or(self.chosen_cas, u64::from) } else { 0 }
    }

    fn entry(&self, value: &[u8], flags: u32, ttl: Ttl, cas: Option<NonZeroU64>) -> ModelItem {
        let info = ItemInfo {
            len: 0,
            flags,
            cas: self.cas(cas),
            deadline: ttl.deadline(self.now),
            idle_secs: 0,
            fetched: false,
            stale: false,
            lease: Lease::Free,
            created: false,
            binary_key: false,
            class: 0,
            footprint_bytes: 0,
        };
        ModelItem { value: value.to_vec(), info, used: self.now }
    }

    fn get(&self, slot: &mut Option<ModelItem>, get: Get) -> Answer {
        let created = slot.is_none();
        if created {
            *slot = get.vivify.map(|ttl| self.entry(b"", 0, ttl, get.new_cas));
        }
        let Some(entry) = slot else { return Outcome::Miss };
        let mut seen = ItemInfo { created, ..self.info(entry) };
        if created {
            seen.deadline = Deadline::NEVER;
        } else if let Some(ttl) = get.touch {
            entry.info.deadline = ttl.deadline(self.now);
        }
        let deadline = if get.recache_after_touch { entry.info.deadline } else { seen.deadline };
        let is_due = match get.recache {
            Some(Ttl::Secs(secs)) => {
                deadline.secs_left(self.now).is_some_and(|left| left < secs.into())
            }
            Some(Ttl::Until(limit)) => deadline < limit,
            None => false,
        };
        if seen.lease == Lease::Free && (created || is_due || get.leases && seen.stale) {
            (seen.lease, entry.info.lease) = (Lease::Won, Lease::Taken);
        }
        if get.bump {
            (entry.info.fetched, entry.used) = (true, self.now);
        }
        let with_value = get.with_value && get.unless_cas != Some(seen.cas);
        Outcome::Found(seen, with_value.then(|| entry.value.clone()))
    }

    fn put(&self, slot: &mut Option<ModelItem>, put: Put, value: &[u8]) -> Answer {
        if value.len() > self.max_value_bytes {
            slot.take_if(|_| put.mode == PutMode::Set);
            return Outcome::TooLarge;
        }
        let mut new = self.entry(value, put.flags, put.ttl, put.new_cas);
        new.info.binary_key = put.binary_key;
        match (put.mode, slot.as_mut()) {
            (PutMode::Add, Some(old)) => {
                old.used = self.now;
                return Outcome::NotStored;
            }
            (PutMode::Replace | PutMode::Concat { vivify: false, .. }, None) => {
                return Outcome::NotStored;
            }
            (PutMode::Swap { .. }, None) => return Outcome::Miss,
            (PutMode::Swap { cas, allow_stale }, Some(old)) if cas == 0 || cas != old.info.cas => {
                if !(allow_stale && (1..old.info.cas).contains(&cas)) {
                    return Outcome::Exists;
                }
                let ItemInfo { deadline, lease, .. } = old.info;
                new.info = ItemInfo { stale: true, deadline, lease, ..new.info };
            }
            (PutMode::Concat { end, if_cas, .. }, Some(old)) => {
                if if_cas.is_some_and(|cas| cas.get() != old.info.cas) {
                    return Outcome::Exists;
                }
                new.value = match end {
                    End::Front => [value, &old.value].concat(),
                    End::Back => [&old.value, value].concat(),
                };
                if new.value.len() > self.max_value_bytes {
                    return Outcome::NotStored;
                }
                let ItemInfo { flags, deadline, .. } = old.info;
                new.info = ItemInfo { flags, deadline, binary_key: false, ..new.info };
            }
            _ => {}
        }
        let new = slot.insert(new);
        Outcome::Stored { cas: new.info.cas, len: new.value.len() as u32 }
    }

    fn delete(&self, slot: &mut Option<ModelItem>, delete: Delete) -> Answer {
        let Some(entry) = slot else { return Outcome::Miss };
        let old_cas = entry.info.cas;
        if delete.if_cas.is_some_and(|cas| cas != old_cas) {
            return Outcome::Exists;
        }
        if let Some(flags) = delete.empty {
            let cas = delete.new_cas.or(NonZeroU64::new(old_cas));
            *entry = self.entry(b"", flags, delete.ttl.unwrap_or(Ttl::FOREVER), cas);
        }
        if delete.invalidate {
            let deadline = delete.ttl.map_or(entry.info.deadline, |ttl| ttl.deadline(self.now));
            let cas = self.cas(delete.new_cas);
            entry.info = ItemInfo { stale: true, lease: Lease::Free, deadline, cas, ..entry.info };
        } else if delete.empty.is_none() {
            *slot = None;
        }
        Outcome::Deleted
    }

    fn count(&self, slot: &mut Option<ModelItem>, count: Count) -> Result<Answer, Answer> {
        let Some(entry) = slot else {
            let (number, ttl) = match count.missing {
                Missing::Miss => return Err(Outcome::Miss),
                Missing::Initial(initial, ttl) => (initial.into(), ttl),
                Missing::FromZero(ttl) => (step(b"0", count)?, ttl),
            };
            let new = slot.insert(self.entry(number.to_string().as_bytes(), 0, ttl, count.new_cas));
            let item = ItemInfo { created: true, deadline: Deadline::NEVER, ..self.info(new) };
            return Ok(Outcome::Counted { number, item });
        };
        if !entry.value.is_empty() && count.if_cas.is_some_and(|cas| cas.get() != entry.info.cas) {
            return Err(Outcome::Exists);
        }
        let (before, number) = (self.info(entry), step(&entry.value, count)?);
        entry.value = number.to_string().into_bytes();
        if entry.value.len() > before.len as usize {
            entry.info = self.entry(b"", before.flags, Ttl::Until(before.deadline), None).info;
        }
        entry.info.cas = self.cas(count.new_cas);
        let item = ItemInfo { fetched: before.fetched, ..self.info(entry) };
        entry.info.deadline = count.touch.map_or(before.deadline, |ttl| ttl.deadline(self.now));
        entry.used = self.now;
        Ok(Outcome::Counted { number, item })
    }
}

fn step(value: &[u8], count: Count) -> Result<i128, Answer> {
    let is_blank = |byte: &u8| b" \t\n\x0b\x0c\r".contains(byte);
    let word = value.split(is_blank).find(|word| !word.is_empty()).unwrap_or_default();
    let word = String::from_utf8_lossy(word.split(|&byte| byte == 0).next().unwrap_or_default());
    let number: i128 = word.parse().map_err(|_| Outcome::NotNumeric)?;
    let up = count.direction == Direction::Up;
    if count.signed {
        let old = i64::try_from(number).map_err(|_| Outcome::NotNumeric)?;
        let new = if up {
            old.checked_add_unsigned(count.delta)
        } else {
            old.checked_sub_unsigned(count.delta)
        };
        new.map(i128::from).ok_or(Outcome::Overflow)
    } else {
        let old = u64::try_from(number).map_err(|_| Outcome::NotNumeric)?;
        Ok(if up { old.wrapping_add(count.delta) } else { old.saturating_sub(count.delta) }.into())
    }
}

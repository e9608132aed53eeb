//! What one key may do: the rules of a cache, one call at a time.
//!
//! A call runs at an unknown moment between its start and its end, so a deadline is a span too.

use crate::history::{
    Action, Answer, Call, History, Key, Micros, Mode, NEVER, SECOND, Server, Value,
};
use crate::scenario::MAX_VALUE_BYTES;
use crate::workload::PAST;

/// How late an item may expire: if its TTL is an hour at most, and otherwise.
const FINE_ROUNDING: Micros = 100;
const COARSE_ROUNDING: Micros = SECOND / 8;
const HOUR: Micros = 3600 * SECOND;
const LONGEST_RELATIVE_SECS: u32 = 30 * 24 * 60 * 60;

/// Something that happens no sooner than `earliest`, and has happened by `latest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Due {
    earliest: Micros,
    latest: Micros,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Item {
    value: Value,
    exptime: u32,
    expiry: Due,
    written_after: Micros,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    item: Option<Item>,
    flush: Option<Due>,
}

impl State {
    pub fn value(&self) -> Option<&Value> {
        self.item.as_ref().map(|item| &item.value)
    }
}

pub struct Model<'a> {
    pub key: Key,
    pub history: &'a History,
    /// For each server, the calls that read the shards' figures.
    pub readings: &'a [Vec<&'a Call>],
    /// The calls that touch the key, each with its exptime.
    pub touches: Vec<(&'a Call, u32)>,
}

impl Model<'_> {
    /// The states in which `call` can leave the key, given the answer that it had.
    pub fn successors(&self, state: &State, call: &Call) -> Vec<State> {
        let mut after = Vec::new();
        let mut go_on_from = |state: State| {
            let refused = self.history.may_refuse.then(|| Self::refuse(state.clone(), call));
            after.extend(self.apply(state, call).into_iter().chain(refused.flatten()));
        };
        if state.flush.is_none_or(|flush| flush.latest > call.start) {
            let item = state.item.as_ref();
            let may_be_prolonged = || self.first_runs(call).any(|exptime| exptime != PAST);
            if item.is_none_or(|item| item.expiry.latest > call.start || may_be_prolonged()) {
                go_on_from(state.clone());
            }
            if item
                .is_some_and(|item| item.expiry.earliest <= call.end || self.may_evict(item, call))
            {
                go_on_from(State { item: None, flush: state.flush });
            }
        }
        if state.flush.is_some_and(|flush| flush.earliest <= call.end) {
            go_on_from(State::default());
        }
        after
    }

    /// The exptimes of other connections' touches that are under way beside `call`. A touch that runs
    /// again counts at its second run if the item has changed since its first, which `call` may see.
    fn first_runs(&self, call: &Call) -> impl Iterator<Item = u32> {
        let is_under_way = move |touch: &Call| {
            touch.connection != call.connection && touch.start < call.end && call.start < touch.end
        };
        self.touches.iter().filter(move |(touch, _)| is_under_way(touch)).map(|&(_, to)| to)
    }

    fn explains(&self, item: &Item, call: &Call) -> bool {
        let Answer::Hit { value, ttl_secs, .. } = &call.answer else {
            return call.answer == Answer::Unheard;
        };
        let mut exptimes = [item.exptime].into_iter().chain(self.first_runs(call));
        let ttls = |exptime: u32| if exptime == 0 { -1..=-1 } else { 0..=exptime.into() };
        *value == item.value
            && ttl_secs.is_none_or(|ttl| exptimes.any(|it| ttls(it).contains(&ttl)))
    }

    /// A write that finds no memory changes nothing, but a set leaves no stale value behind.
    fn refuse(state: State, call: &Call) -> Option<State> {
        match (&call.action, &call.answer) {
            (Action::Lease(_), Answer::Miss | Answer::Unheard) => {
                state.item.is_none().then_some(state)
            }
            (_, answer) if !matches!(answer, Answer::OutOfMemory | Answer::Unheard) => None,
            (Action::Put { mode: Mode::Set, .. }, _) => Some(State { item: None, ..state }),
            (Action::Put { .. } | Action::Incr(_) | Action::Lease(_), _) => Some(state),
            _ => None,
        }
    }

    /// Whether any server has owned up to losing items between the item's write and `call`.
    fn may_evict(&self, item: &Item, call: &Call) -> bool {
        let [first, last] = [item.written_after, call.end].map(|at| self.history.server_at(at));
        let mut loads = self.history.servers.iter().take(last + 1).skip(first + 1);
        loads.any(|server| {
            server.counts.no_memory + server.counts.no_flash > 0
                || server.outlived_source
                || server.has_lost_source
        }) || self.history.servers[first].has_lost_source
            && item.written_after <= self.history.servers[first].alone_at
            || (first..=last).any(|server| self.may_have_evicted(server, item, call))
    }

    /// Whether the count of evictions of the key's shard may have risen in that time.
    fn may_have_evicted(&self, server: usize, item: &Item, call: &Call) -> bool {
        let Server { owners, last_evictions, .. } = &self.history.servers[server];
        let evictions = |reading: &&Call| match &reading.answer {
            Answer::Figures(shards) => shards[owners[self.key.0]].evictions,
            _ => unreachable!("a reading has figures"),
        };
        let readings = self.readings[server].iter();
        let earlier = readings.clone().filter(|reading| reading.end <= item.written_after);
        let later = readings.filter(|reading| reading.start >= call.end).map(evictions);
        // Nothing is written after the last reading, so it also speaks for the gets around it.
        let last = last_evictions.get(owners[self.key.0]).copied();
        let last = last.or_else(|| self.readings[server].last().map(evictions));
        earlier.map(evictions).max().or(Some(0)) < later.chain(last).min()
    }

    fn apply(&self, mut state: State, call: &Call) -> Option<State> {
        let done = Answer::Done { cas: None };
        let expected = match (&call.action, &mut state.item) {
            (Action::Flush { delay_secs: 0 }, _) => return Some(State::default()),
            (Action::Flush { delay_secs }, _) => {
                let delay = u64::from(*delay_secs) * SECOND;
                let (earliest, latest) =
                    (call.start + delay, call.end + delay + self.history.transit);
                // A source may go before it has told its follower of a pending flush.
                let forgets =
                    |it: &Server| it.has_lost_source && (call.start..=latest).contains(&it.started);
                let latest = if self.history.servers.iter().any(forgets) { NEVER } else { latest };
                let flush = Some(Due { earliest, latest });
                return Some(State { flush, ..state });
            }
            (Action::Dump, item) => {
                let Answer::Listed(keys) = &call.answer else { return Some(state) };
                return (keys.binary_search(&self.key.0).is_ok() == item.is_some())
                    .then_some(state);
            }
            (Action::Put { mode, value, exptime }, item) => {
                self.put(item, mode, value, *exptime, call)
            }
            (Action::Oversize(_), item) => {
                *item = None;
                Answer::Refused
            }
            (&Action::Lease(exptime), item @ None) => {
                *item = Some(self.item(&Value::EMPTY, exptime, call));
                Answer::Won
            }
            (Action::Lease(_), Some(item)) => {
                return self.explains(item, call).then_some(state);
            }
            (_, None) => Answer::Miss,
            (Action::Get { touch }, Some(item)) => {
                if !self.explains(item, call) {
                    return None;
                }
                if let Some(exptime) = *touch {
                    (item.exptime, item.expiry) = (exptime, self.expiry(exptime, call));
                }
                return Some(state);
            }
            (Action::Touch(exptime), Some(item)) => {
                (item.exptime, item.expiry) = (*exptime, self.expiry(*exptime, call));
                done
            }
            (Action::Delete, item) => {
                *item = None;
                done
            }
            (Action::Incr(delta), Some(Item { value: Value::Number(number), .. })) => {
                *number += delta;
                Answer::Counted(*number)
            }
            _ => unreachable!("{call:?} does not concern this key"),
        };
        let agrees = match (&call.answer, &expected) {
            (Answer::Unheard, _) | (Answer::Done { .. }, Answer::Done { .. }) => true,
            (Answer::Done { .. }, Answer::Counted(_)) => call.quiet,
            (answer, expected) => answer == expected,
        };
        agrees.then_some(state)
    }

    fn put(
        &self,
        item: &mut Option<Item>,
        mode: &Mode,
        new: &Value,
        exptime: u32,
        call: &Call,
    ) -> Answer {
        match (mode, &mut *item) {
            (Mode::Add, Some(_)) | (Mode::Replace | Mode::Append | Mode::Prepend, None) => {
                return Answer::Refused;
            }
            (Mode::Swap { .. }, None) => return Answer::Miss,
            (Mode::Swap { of, .. }, Some(old)) if old.value != *of => return Answer::Refused,
            (Mode::Append | Mode::Prepend, Some(old)) => {
                let (Value::Parts { parts, .. }, Value::Parts { parts: more, .. }) =
                    (&mut old.value, new)
                else {
                    unreachable!("counters are not extended");
                };
                let len: u32 = parts.iter().chain(more).map(|part| part.len).sum();
                if len as usize > MAX_VALUE_BYTES {
                    return Answer::Refused;
                }
                parts.insert(if *mode == Mode::Append { parts.len() } else { 0 }, more[0]);
            }
            _ => *item = Some(self.item(new, exptime, call)),
        }
        Answer::Done { cas: None }
    }

    fn item(&self, value: &Value, exptime: u32, call: &Call) -> Item {
        let expiry = self.expiry(exptime, call);
        Item { value: value.clone(), exptime, expiry, written_after: call.start }
    }

    fn expiry(&self, exptime: u32, call: &Call) -> Due {
        let micros = u64::from(exptime) * SECOND;
        let (earliest, latest) = match exptime {
            0 => return Due { earliest: NEVER, latest: NEVER },
            1..=LONGEST_RELATIVE_SECS => (call.start + micros, call.end + micros),
            _ => {
                // A date is converted by the wall clock as it stood when the command arrived.
                let offsets = &self.history.wall_offsets;
                let first = offsets.partition_point(|&(from, _)| from < call.start) - 1;
                let end = offsets.partition_point(|&(from, _)| from <= call.end);
                let moments = offsets[first..end].iter().map(|&(_, by)| micros.saturating_sub(by));
                moments.fold((NEVER, 0), |(least, most), at| (least.min(at), most.max(at)))
            }
        };
        let rounding = if latest <= call.start + HOUR { FINE_ROUNDING } else { COARSE_ROUNDING };
        // A TTL in whole seconds leaves out the tick by which its deadline was rounded.
        let earliest = earliest.saturating_sub(self.history.transit.min(FINE_ROUNDING));
        Due { earliest, latest: latest + rounding + self.history.transit }
    }
}

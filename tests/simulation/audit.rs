//! Holds a finished history against the server's promises.

use foldhash::HashMap;

use crate::history::{Action, Answer, Call, Fate, History, Key, Mode, Server};
use crate::model::Model;
use crate::scenario::FIRST_FILLER;
use crate::{linearize, order};

pub fn check(history: &History) {
    let calls: Vec<_> = history.calls.iter().filter(|call| call.fate != Fate::NeverRan).collect();
    check_keys(history, &calls);
    check_order(&calls);
    check_cas_names_one_value(&calls);
    let mut highest_cas = 0;
    for (index, server) in history.servers.iter().enumerate() {
        let mut calls = calls.clone();
        calls.retain(|call| {
            (history.server_at(call.start)..=history.server_at(call.end)).contains(&index)
        });
        // Neither count is known for the calls that a follower has passed on, or a tool has made.
        if !server.has_bulk_copy {
            check_counts(history, server, &calls);
        }
        calls.retain(|call| has_one_server(history, call));
        calls.retain(|call| !server.broke_in_pass || call.start > server.alone_at);
        highest_cas = check_cas_rises(server, &calls, highest_cas);
    }
}

/// Otherwise it was open during a handover, and either server may have run it.
fn has_one_server(history: &History, call: &Call) -> bool {
    history.server_at(call.start) == history.server_at(call.end)
}

/// A flush or a dump counts as a call on every key, which makes it a barrier for its connection.
fn check_keys(history: &History, calls: &[&Call]) {
    let mut readings = vec![Vec::new(); history.servers.len()];
    for &call in calls
        .iter()
        .filter(|call| matches!(call.answer, Answer::Figures(_)) && has_one_server(history, call))
    {
        readings[history.server_at(call.start)].push(call);
    }
    let mut by_key = vec![Vec::new(); history.servers[0].owners.len()];
    for &call in calls {
        match (call.key, &call.action) {
            (Some(key), _) => by_key[key.0].push(call),
            (None, Action::Flush { .. } | Action::Dump) => {
                by_key.iter_mut().for_each(|calls| calls.push(call))
            }
            _ => {}
        }
    }
    for (key, calls) in by_key.iter_mut().enumerate().filter(|(_, calls)| !calls.is_empty()) {
        let touches = calls.iter().filter_map(|&call| match call.action {
            Action::Get { touch: Some(exptime) } | Action::Touch(exptime) => Some((call, exptime)),
            _ => None,
        });
        let model =
            Model { key: Key(key), history, readings: &readings, touches: touches.collect() };
        linearize::check(&model, calls);
    }
}

/// Only the keys that clients share can show the order.
fn check_order(calls: &[&Call]) {
    let mut calls = calls.to_vec();
    calls.retain(|call| call.key.is_some_and(|key| key.0 < FIRST_FILLER));
    order::check(&calls);
}

/// `stats` counts all that came before it and nothing that came after. So the last one shows that
/// every call ran exactly once.
fn check_counts(history: &History, server: &Server, calls: &[&Call]) {
    for (place, reading) in calls.iter().enumerate().filter(|(_, it)| has_one_server(history, it)) {
        let Answer::Figures(shards) = &reading.answer else { continue };
        let mut bounds = vec![(0, 0); shards.len()];
        for (index, call) in calls.iter().enumerate() {
            let Some(key) = call.key else { continue };
            let (is_before, may_be_before) = if call.connection == reading.connection {
                (index < place, index < place)
            } else {
                (call.end <= reading.start, call.start < reading.end)
            };
            let (least, most) = &mut bounds[server.owners[key.0]];
            *least +=
                u64::from(is_before && call.fate == Fate::Ran && has_one_server(history, call));
            // A read that ran ahead of its turn runs again after a handover, and counts again.
            let is_read =
                matches!(call.action, Action::Get { .. } | Action::Touch(_) | Action::Lease(_));
            let spans = |at: &&u64| is_read && (call.start..=call.end).contains(at);
            let reruns = history.failed_handovers.iter().filter(spans).count() as u64;
            *most += u64::from(may_be_before) * (1 + reruns);
        }
        for (shard, (figures, (least, most))) in shards.iter().zip(bounds).enumerate() {
            assert!(
                (least..=most).contains(&figures.requests),
                "shard {shard} should have run {least} to {most} calls by {reading:?}"
            );
        }
    }
}

fn check_cas_names_one_value(calls: &[&Call]) {
    let (mut values, mut tokens) = (HashMap::default(), HashMap::default());
    for call in calls {
        let (value, cas) = match (&call.action, &call.answer) {
            (Action::Put { mode: Mode::Append | Mode::Prepend, .. }, _) => continue,
            (Action::Put { value, .. }, Answer::Done { cas: Some(cas) }) => (value, *cas),
            _ if let Some(sighting) = call.sighting() => sighting,
            _ => continue,
        };
        assert_ne!(cas, 0, "{call:?}");
        assert_eq!(*values.entry(cas).or_insert(value), value, "a CAS is used twice: {call:?}");
        assert_eq!(*tokens.entry(value).or_insert(cas), cas, "a CAS has changed: {call:?}");
    }
}

/// Returns the highest CAS that this server or an earlier one chose, which was `before`.
fn check_cas_rises(server: &Server, calls: &[&Call], before: u64) -> u64 {
    let write = |call: &&Call| match (call.key?, &call.answer) {
        (key, &Answer::Done { cas: Some(cas) }) => {
            Some((server.owners[key.0], cas, call.start, call.end))
        }
        _ => None,
    };
    let mut writes: Vec<_> = calls.iter().filter_map(write).collect();
    writes.sort_unstable();
    for writes in writes.chunk_by(|a, b| a.0 == b.0) {
        let mut latest_start = 0;
        for &(shard, cas, start, end) in writes {
            assert!(end > latest_start, "shard {shard} chose a CAS below {cas} after it");
            assert!(cas > before, "shard {shard} chose the CAS {cas} after a restart at {before}");
            latest_start = latest_start.max(start);
        }
    }
    writes.iter().map(|&(_, cas, ..)| cas).fold(before, u64::max)
}

//! Checks that each connection's commands took effect in the order sent, across keys.
//!
//! It builds a graph of what must have come before what, in which a cycle is a broken promise:
//!
//! - A connection's calls are in order, except among consecutive reads. A touch is a read unless it
//!   ends its item, and winning a lease is a write.
//! - A call that had ended comes before one that started later.
//! - A write comes before the calls that saw its value.
//! - A key holds one item at a time. So if any of one item's life comes before any of another's,
//!   then all of it does. This rule is applied until it adds nothing.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::graph::Graph;
use crate::history::{Action, Answer, Call, Fate, Micros, Mode, Value};
use crate::workload::PAST;

/// A stretch in the order of one key's calls that no other call of that key can fall into.
struct Span {
    first: usize,
    last: usize,
    start: Micros,
    end: Micros,
}

/// A place in an item's life: its version, and whether the call only saw that and did not make it.
type Rank = (u64, bool);

/// `calls` all have keys, and stand as in the history. They are the graph's first nodes.
pub fn check(calls: &[&Call]) {
    let mut graph = Graph::new(calls.len());
    add_connections(calls, &mut graph);
    add_time(calls, &mut graph);
    let spans_by_key = add_items(calls, &mut graph);
    loop {
        let reach = graph.closure().unwrap_or_else(|cycle| {
            let cycle: Vec<_> = cycle.iter().filter_map(|&node| calls.get(node)).collect();
            panic!("commands took effect out of order; each must precede the next: {cycle:#?}")
        });
        let mut has_grown = false;
        for spans in spans_by_key.values() {
            for (a, b) in spans.iter().flat_map(|a| spans.iter().map(move |b| (a, b))) {
                let overlap = a.first != b.first && a.start < b.end && b.start < a.end;
                if overlap && reach.has(a.first, b.last) && !reach.has(a.last, b.first) {
                    graph.add_edge(a.last, b.first);
                    has_grown = true;
                }
            }
        }
        if !has_grown {
            return;
        }
    }
}

fn add_connections(calls: &[&Call], graph: &mut Graph) {
    // For each connection, its latest write and the reads since.
    let mut latest: HashMap<usize, (Option<usize>, Vec<usize>)> = HashMap::default();
    for (node, call) in calls.iter().enumerate() {
        let (write, reads) = latest.entry(call.connection).or_default();
        write.iter().for_each(|&write| graph.add_edge(write, node));
        if is_read(call) {
            reads.push(node);
        } else {
            reads.drain(..).for_each(|read| graph.add_edge(read, node));
            *write = Some(node);
        }
    }
}

fn is_read(call: &Call) -> bool {
    let has_found = matches!(call.answer, Answer::Hit { .. } | Answer::Done { .. });
    match call.action {
        Action::Get { touch: Some(PAST) } | Action::Touch(PAST) => !has_found,
        Action::Get { .. } | Action::Touch(_) => true,
        Action::Lease(_) => call.answer != Answer::Won,
        _ => false,
    }
}

/// A chain of moments saves an edge for every pair of calls.
fn add_time(calls: &[&Call], graph: &mut Graph) {
    let mut moments = BTreeMap::new();
    for (node, call) in calls.iter().enumerate() {
        let moment = *moments.entry(call.end).or_insert_with(|| graph.add_node());
        graph.add_edge(node, moment);
    }
    for (&earlier, &later) in moments.values().zip(moments.values().skip(1)) {
        graph.add_edge(earlier, later);
    }
    for (node, call) in calls.iter().enumerate() {
        if let Some((_, &moment)) = moments.range(..=call.start).next_back() {
            graph.add_edge(moment, node);
        }
    }
}

/// Orders the calls within each item's life, and returns each key's spans.
fn add_items(calls: &[&Call], graph: &mut Graph) -> BTreeMap<Option<usize>, Vec<Span>> {
    let (mut spans, mut placed) = (BTreeMap::<_, Vec<_>>::new(), HashSet::default());
    let mut add_span = |first: usize, last, end| {
        let Call { key, start, .. } = *calls[first];
        spans.entry(key.map(|key| key.0)).or_default().push(Span { first, last, start, end });
    };
    for (first, ranks) in lives(calls) {
        let last = graph.add_node();
        for (&node, rank) in &ranks {
            let later = ranks.iter().filter(|(_, other)| rank < other).map(|(&other, _)| other);
            later.chain([last]).for_each(|later| graph.add_edge(node, later));
        }
        add_span(first, last, ranks.keys().map(|&node| calls[node].end).fold(0, Micros::max));
        placed.extend(ranks.into_keys());
    }
    for (node, call) in calls.iter().enumerate() {
        if !placed.contains(&node) && leaves_no_older_item(call) {
            add_span(node, node, call.end);
        }
    }
    spans
}

/// For each write whose item somebody saw, the calls that are known to belong to its life.
fn lives(calls: &[&Call]) -> BTreeMap<usize, BTreeMap<usize, Rank>> {
    let writer_of = |(node, call): (usize, &&Call)| match &call.action {
        Action::Put { value, .. } => Some((value.writes()[0], node)),
        _ => None,
    };
    let writers: HashMap<u32, usize> = calls.iter().enumerate().filter_map(writer_of).collect();
    let mut lives: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for (node, call) in calls.iter().enumerate() {
        let (value, only_saw) = match &call.answer {
            Answer::Hit { value, .. } => (value, true),
            Answer::Counted(number) => (&Value::Number(*number), false),
            _ => continue,
        };
        let (extensions, first): (Vec<usize>, Vec<usize>) =
            value.writes().iter().map(|id| writers[id]).partition(|&node| extends(calls[node]));
        let version =
            if let Value::Number(number) = value { *number } else { extensions.len() as u64 };
        // An item that a lease created does not say which lease that was.
        let [first] = first[..] else { continue };
        let life = lives.entry(first).or_insert_with(|| [(first, (0, false))].into());
        life.insert(node, (version, only_saw));
        for extension in extensions {
            let rank = life.entry(extension).or_insert((version, false));
            rank.0 = rank.0.min(version);
        }
    }
    lives
}

fn extends(call: &Call) -> bool {
    matches!(call.action, Action::Put { mode: Mode::Append | Mode::Prepend, .. })
}

/// Whether it is certain that after this call the key held no item from before it.
fn leaves_no_older_item(call: &Call) -> bool {
    match (&call.action, &call.answer) {
        (_, Answer::Miss | Answer::Won) => true,
        (Action::Put { mode: Mode::Set, .. } | Action::Delete | Action::Oversize(_), _) => {
            call.fate == Fate::Ran
        }
        (Action::Put { .. }, Answer::Done { .. }) => !extends(call),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Key;

    fn call(connection: usize, key: usize, action: Action, answer: Answer) -> Call {
        let (key, fate) = (Some(Key(key)), Fate::Ran);
        Call { connection, key, action, quiet: false, answer, fate, start: 1, end: 2 }
    }

    fn set(connection: usize, key: usize, id: u64) -> Call {
        let action = Action::Put { mode: Mode::Set, value: Value::Number(id << 32), exptime: 0 };
        call(connection, key, action, Answer::Unheard)
    }

    fn get(connection: usize, key: usize, id: u64) -> Call {
        let answer = Answer::Hit { value: Value::Number(id << 32), cas: id, ttl_secs: None };
        call(connection, key, Action::Get { touch: None }, answer)
    }

    /// One client writes old data, new data and a flag. Another sees the flag, and then old data.
    fn stale_data_behind_a_flag(between_reads: Option<Call>) {
        let calls = [set(1, 0, 1), set(1, 0, 2), set(1, 1, 3), get(2, 1, 3)];
        let calls: Vec<_> = calls.into_iter().chain(between_reads).chain([get(2, 0, 1)]).collect();
        check(&calls.iter().collect::<Vec<_>>());
    }

    /// Two runs write two keys in opposite orders, and each key ends with the write that came first.
    #[test]
    #[should_panic(expected = "out of order")]
    fn runs_may_not_cross() {
        let later = |call| Call { start: 3, end: 4, ..call };
        let runs = [set(1, 0, 1), set(1, 1, 2), set(2, 1, 3), set(2, 0, 4)];
        let reads = [later(get(3, 0, 1)), later(get(3, 1, 3))];
        check(&runs.iter().chain(&reads).collect::<Vec<_>>());
    }

    #[test]
    fn consecutive_reads_may_overtake_each_other() {
        stale_data_behind_a_flag(None);
    }

    fn touch(exptime: u32) -> Option<Call> {
        Some(call(2, 2, Action::Touch(exptime), Answer::Done { cas: None }))
    }

    #[test]
    fn so_may_reads_around_a_touch() {
        stale_data_behind_a_flag(touch(100));
    }

    #[test]
    #[should_panic(expected = "out of order")]
    fn reads_around_a_touch_that_ends_its_item_may_not() {
        stale_data_behind_a_flag(touch(PAST));
    }

    #[test]
    #[should_panic(expected = "out of order")]
    fn reads_around_a_write_may_not() {
        stale_data_behind_a_flag(Some(set(2, 2, 4)));
    }
}

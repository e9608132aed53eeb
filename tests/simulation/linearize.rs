//! Searches for an order of one key's calls that the model allows, that keeps each connection's
//! order, and in which no call comes before one that had ended when it started.

use foldhash::{HashMap, HashSet};

use crate::history::{Action, Answer, Call, Fate, Mode, Value};
use crate::model::{Model, State};

const MOST_POSITIONS: usize = 3_000_000;

/// How many calls of each connection have been placed, and the state that they leave.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Position {
    placed: Vec<u16>,
    state: State,
}

struct Search<'a> {
    model: &'a Model<'a>,
    chains: Vec<&'a [&'a Call]>,
    /// The calls that saw each value, by chain and index.
    witnesses: HashMap<&'a Value, Vec<(usize, u16)>>,
}

/// Panics if there is no such order. `calls` stand as in the history.
pub fn check(model: &Model, calls: &mut [&Call]) {
    calls.sort_by_key(|call| call.connection);
    let search = Search::new(model, calls);
    let start = Position { placed: vec![0; search.chains.len()], state: State::default() };
    let (mut seen, mut farthest, mut stack) =
        (HashSet::default(), (0, start.clone()), vec![(0, start)]);
    while let Some((last_chain, position)) = stack.pop() {
        let depth: usize = position.placed.iter().copied().map(usize::from).sum();
        if depth == calls.len() {
            return;
        }
        let moves = search.moves(&position, last_chain);
        let is_fork = moves.len() > 1;
        if is_fork && !seen.insert(position.clone()) {
            continue;
        }
        assert!(seen.len() < MOST_POSITIONS, "the search for {:?} is too long to judge", model.key);
        stack.extend(moves.into_iter().rev());
        if depth > farthest.0 {
            farthest = (depth, position);
        }
    }
    search.fail(&farthest.1);
}

impl<'a> Search<'a> {
    fn new(model: &'a Model<'a>, calls: &'a [&'a Call]) -> Self {
        let chains: Vec<_> = calls.chunk_by(|a, b| a.connection == b.connection).collect();
        let mut witnesses: HashMap<_, Vec<_>> = HashMap::default();
        for (chain, calls) in chains.iter().enumerate() {
            for (index, call) in (0..).zip(*calls) {
                let seen = match (&call.action, &call.answer) {
                    (Action::Put { mode: Mode::Swap { of, .. }, .. }, Answer::Done { .. }) => {
                        Some(of)
                    }
                    _ => call.sighting().map(|(value, _)| value),
                };
                if let Some(value) = seen {
                    witnesses.entry(value).or_default().push((chain, index));
                }
            }
        }
        Self { model, chains, witnesses }
    }

    /// The calls that may come next, each with its chain.
    fn candidates(&self, position: &Position) -> Vec<(usize, &'a Call)> {
        let head = |chain: usize| {
            Some((chain, *self.chains[chain].get(usize::from(position.placed[chain]))?))
        };
        let mut heads: Vec<_> = (0..self.chains.len()).filter_map(head).collect();
        let first_end = heads.iter().map(|(_, call)| call.end).min();
        heads.retain(|(_, call)| Some(call.start) < first_end);
        heads
    }

    /// The positions one call further on, the likeliest first.
    fn moves(&self, position: &Position, last_chain: usize) -> Vec<(usize, Position)> {
        let mut candidates = self.candidates(position);
        candidates.sort_by_key(|&(chain, call)| (chain != last_chain, call.end));
        let mut moves = Vec::new();
        for (chain, call) in candidates {
            let mut states = self.model.successors(&position.state, call);
            let fits = states.iter().position(|state| only_looks(call) && *state == position.state);
            let mut placed = position.placed.clone();
            placed[chain] += 1;
            // Nothing is lost by placing at once a call that changes nothing and fits here.
            if let Some(same) = fits {
                return vec![(chain, Position { placed, state: states.swap_remove(same) })];
            }
            states.dedup();
            // A value never comes back, so all who saw it must be placed before it goes.
            let old = position.state.value();
            let witnesses = old.and_then(|value| self.witnesses.get(value));
            if witnesses.is_some_and(|all| all.iter().any(|&(chain, index)| placed[chain] <= index))
            {
                states.retain(|state| state.value() == old);
            }
            let next = std::iter::repeat_n(placed, states.len()).zip(states);
            moves.extend(next.map(|(placed, state)| (chain, Position { placed, state })));
            // If it never ran, then neither did what its connection sent behind it.
            if call.fate == Fate::MayHaveRun {
                let mut cut_short = position.clone();
                cut_short.placed[chain] = self.chains[chain].len() as u16;
                moves.push((chain, cut_short));
            }
        }
        moves
    }

    fn fail(&self, farthest: &Position) -> ! {
        let stuck = self.candidates(farthest);
        let from = stuck.iter().map(|(_, call)| call.start).min().unwrap_or(0);
        let mut calls: Vec<_> = self.chains.concat();
        calls.sort_by_key(|call| call.start);
        let at = calls.partition_point(|call| call.start < from);
        let around = &calls[at.saturating_sub(10)..calls.len().min(at + 20)];
        let (key, state) = (self.model.key, &farthest.state);
        panic!(
            "no order explains {key:?}: from {state:?}\nnone of {stuck:#?}\nleads on, among {around:#?}"
        );
    }
}

fn only_looks(call: &Call) -> bool {
    match (&call.action, &call.answer) {
        (Action::Get { touch: None } | Action::Dump, _) => true,
        (Action::Lease(_), Answer::Hit { .. }) => true,
        (Action::Oversize(_), _) => false,
        (_, answer) => matches!(answer, Answer::Miss | Answer::Refused),
    }
}

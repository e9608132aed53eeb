//! A connection's input that has not been parsed.
//!
//! Commands are parsed from the *front* buffer. What does not fit there forms a *backlog* of small
//! buffers, so a client may write far ahead of its reading without any large copy.

use std::collections::VecDeque;
use std::ops::Range;

use super::budget::Budget;
use crate::op::bulk;
use crate::shard::buffer::{Account, Buffer};

/// The front grows to this size at most, unless it is reserved for one value.
const FRONT_BYTES: usize = 128 << 10;
const BACKLOG_BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Inbox {
    /// Never empty. It is `None` only if the backlog is empty too, or while it is being parsed.
    front: Option<Buffer>,
    backlog: VecDeque<Buffer>,
    backlog_len: usize,
}

impl Inbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.front.is_none()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.front_len() + self.backlog_len
    }

    #[inline]
    pub fn front_len(&self) -> usize {
        self.front.as_ref().map_or(0, |front| front.pending().len())
    }

    /// The account and size of the reservation that an unfinished value has.
    pub fn reservation(&self) -> Option<(Account, usize)> {
        let front = self.front.as_ref().filter(|front| front.is_reserved());
        front.map(|front| (front.account(), front.size()))
    }

    pub fn unreserved_bytes(&self) -> usize {
        let buffers = self.front.iter().chain(&self.backlog);
        buffers.filter(|buffer| !buffer.is_reserved()).map(Buffer::size).sum()
    }

    /// Whether the front can come to `need` bytes, and is no larger than it may be without a
    /// reservation.
    #[inline]
    pub fn suits(&self, need: usize, share_bytes: usize) -> bool {
        self.front.as_ref().is_none_or(|front| {
            let can_hold = need <= front.pending().len() + front.free_bytes();
            can_hold && (front.is_reserved() || front.size() <= share_bytes)
        })
    }

    /// Appends input.
    #[inline]
    pub fn push(&mut self, bytes: &[u8], budget: &mut Budget) {
        let rest = match &mut self.front {
            _ if bytes.is_empty() => return,
            None => return self.front = Some(budget.copy_of(bytes)),
            Some(_) if !self.backlog.is_empty() => bytes,
            Some(front) if front.is_reserved() => fill(front, bytes),
            Some(front) if front.pending().len() + bytes.len() > FRONT_BYTES => bytes,
            Some(front) => return budget.append(front, bytes),
        };
        self.push_backlog(rest, budget);
    }

    /// Starts an empty inbox with `bytes`, in `buffer`.
    pub fn start(&mut self, mut buffer: Buffer, bytes: &[u8]) {
        assert!(self.is_empty() && fill(&mut buffer, bytes).is_empty(), "input keeps its order");
        self.front = Some(buffer);
    }

    /// Makes `buffer` the front.
    pub fn move_front(&mut self, buffer: Buffer, budget: &mut Budget) {
        match &mut self.front {
            Some(front) => budget.move_into(front, buffer),
            None => budget.put(buffer),
        }
    }

    /// Fills the front from the backlog.
    #[inline]
    pub fn gather(&mut self, budget: &mut Budget) {
        while let (Some(front), Some(next)) = (&mut self.front, self.backlog.front_mut()) {
            let moved = next.pending().len() - fill(front, next.pending()).len();
            next.advance(moved);
            self.backlog_len -= moved;
            let Some(spent) = self.backlog.pop_front_if(|next| next.pending().is_empty()) else {
                return;
            };
            budget.put(spent);
        }
    }

    /// Lends out the front for parsing. Give it back to [`Self::consume`] or [`Self::cut_out`].
    #[inline]
    pub fn take_front(&mut self) -> Option<Buffer> {
        self.front.take()
    }

    /// Takes back the front, of which `taken` bytes were parsed.
    #[inline]
    pub fn consume(&mut self, mut front: Buffer, taken: usize, budget: &mut Budget) {
        front.advance(taken);
        if front.pending().is_empty() {
            budget.put(front);
            return self.promote();
        }
        if taken > 0 && front.is_reserved() {
            // Waiting for a second reservation while holding one could deadlock.
            budget.unreserve(&mut front);
        }
        self.front = Some(front);
    }

    /// The same, and returns `value`, which lies in the parsed part, in a buffer of its own.
    /// Whichever is shorter is copied: the value, or what follows it.
    pub fn cut_out(
        &mut self,
        mut front: Buffer,
        taken: usize,
        value: Range<usize>,
        budget: &mut Budget,
    ) -> Buffer {
        let rest = &front.pending()[taken..];
        if value.len() <= rest.len() {
            let copy = budget.copy_of(&front.pending()[value]);
            self.consume(front, taken, budget);
            return copy;
        }
        match rest {
            [] => self.promote(),
            _ => self.front = Some(budget.copy_of(rest)),
        }
        front.advance(value.start);
        front.truncate(value.len());
        front
    }

    pub fn clear(&mut self, budget: &mut Budget) {
        let Self { front, backlog, .. } = std::mem::take(self);
        front.into_iter().chain(backlog).for_each(|buffer| budget.put(buffer));
    }

    #[inline]
    fn promote(&mut self) {
        self.front = self.backlog.pop_front();
        self.backlog_len -= self.front_len();
    }

    fn push_backlog(&mut self, bytes: &[u8], budget: &mut Budget) {
        self.backlog_len += bytes.len();
        let rest = self.backlog.back_mut().map_or(bytes, |last| fill(last, bytes));
        if !rest.is_empty() {
            // The first may be no more than the start of the command behind a large value.
            let least = if self.backlog.is_empty() { 0 } else { BACKLOG_BUFFER_BYTES };
            let mut buffer = budget.take(rest.len().max(least));
            fill(&mut buffer, rest);
            self.backlog.push_back(buffer);
        }
    }
}

/// Appends what fits, and returns the rest.
#[inline]
fn fill<'a>(buffer: &mut Buffer, bytes: &'a [u8]) -> &'a [u8] {
    let (fitting, rest) = bytes.split_at(bytes.len().min(buffer.free_bytes()));
    bulk::append(buffer.tail(), fitting);
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_comes_out_whole_and_in_order_however_it_is_pushed_and_taken() {
        let input: Vec<u8> = (0..3_000_000u32).map(|at| (at % 251) as u8).collect();
        let (mut inbox, mut budget) = (Inbox::default(), Budget::new(32 << 20));
        let (mut rng, mut rest, mut output) = (fastrand::Rng::with_seed(1), &input[..], Vec::new());
        while output.len() < input.len() {
            for _ in 0..rng.u8(..20) {
                let piece = rest.split_off(..rng.usize(..20_000).min(rest.len())).unwrap();
                inbox.push(piece, &mut budget);
            }
            assert_eq!(output.len() + inbox.len() + rest.len(), input.len());
            if rng.bool() {
                let larger = budget.reserve(Account::Main, inbox.front_len() + 100_000).unwrap();
                inbox.move_front(larger, &mut budget);
                inbox.gather(&mut budget);
            }
            let Some(front) = inbox.take_front() else { continue };
            let taken = rng.usize(..=front.pending().len());
            if rng.bool() {
                let value = inbox.cut_out(front, taken, 0..taken, &mut budget);
                output.extend_from_slice(value.pending());
                budget.put(value);
            } else {
                output.extend_from_slice(&front.pending()[..taken]);
                inbox.consume(front, taken, &mut budget);
            }
        }
        assert!(output == input && inbox.is_empty() && budget.held_bytes() == 0);
    }
}

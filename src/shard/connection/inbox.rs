//! A connection's input that has not been parsed.
//!
//! Commands are parsed from the *front* buffer, which is lent to their window while that travels.
//! What does not fit there forms a *backlog* of small buffers, so a client may write far ahead of
//! its reading without any large copy.

use std::collections::VecDeque;

use crate::shard::budget::{Account, Budget, Buffer};

/// The front grows to this size at most, unless it is reserved for one value.
const FRONT_BYTES: usize = 128 << 10;
const BACKLOG_BUFFER_BYTES: usize = 64 << 10;

/// A receive this long has filled the driver's buffer, so more is on its way.
const FULL_RECEIVE_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub struct Inbox {
    front: Front,
    backlog: VecDeque<Buffer>,
    backlog_len: u32,
}

// A tag of its own is quicker to read than one that is hidden in the buffer.
#[derive(Debug, Default)]
#[repr(u8)]
enum Front {
    /// There is no input. The backlog is empty too.
    #[default]
    Empty,
    /// The front is here, and holds at least one byte.
    Here(Buffer),
    Lent {
        /// The bytes in it that belong to no window yet.
        len: u32,
        size: u32,
        account: Account,
    },
}

impl Inbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        match self.front {
            Front::Empty => true,
            Front::Here(_) => false,
            Front::Lent { len, .. } => len | self.backlog_len == 0,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.front_len() + self.backlog_len as usize
    }

    #[inline]
    pub fn front_len(&self) -> usize {
        match &self.front {
            Front::Empty => 0,
            Front::Here(front) => front.pending_range().len(),
            Front::Lent { len, .. } => *len as usize,
        }
    }

    /// Its length, without a large value that has a reservation.
    pub fn len_beyond_reservation(&self) -> usize {
        if self.reservation().is_some() { self.backlog_len as usize } else { self.len() }
    }

    /// The account and size of the reservation that an unfinished value has.
    pub fn reservation(&self) -> Option<(Account, usize)> {
        Some(self.front_memory()).filter(|&(account, _)| account != Account::Unreserved)
    }

    pub fn unreserved_bytes(&self) -> usize {
        let front_bytes = if self.reservation().is_some() { 0 } else { self.front_memory().1 };
        front_bytes + self.backlog.iter().map(Buffer::size).sum::<usize>()
    }

    /// Whether the front has room for `need` bytes, and is either reserved or at most `share_bytes`
    /// long.
    #[inline]
    pub fn suits(&self, need: usize, share_bytes: usize) -> bool {
        let Front::Here(front) = &self.front else { return true };
        let can_hold = need <= front.pending().len() + front.free_bytes();
        can_hold && (front.is_reserved() || front.size() <= share_bytes)
    }

    /// Appends input.
    #[inline]
    pub fn push(&mut self, bytes: &[u8], budget: &mut Budget) {
        let rest = match &mut self.front {
            _ if bytes.is_empty() => return,
            Front::Empty => {
                let has_more = bytes.len() >= FULL_RECEIVE_BYTES && !budget.is_under_pressure();
                let mut front =
                    budget.take(bytes.len().max(has_more as usize * BACKLOG_BUFFER_BYTES));
                front.fill(bytes);
                return self.front = Front::Here(front);
            }
            Front::Lent { .. } => bytes,
            Front::Here(_) if !self.backlog.is_empty() => bytes,
            Front::Here(front) if front.is_reserved() => front.fill(bytes),
            Front::Here(front) if front.pending().len() + bytes.len() > FRONT_BYTES => bytes,
            Front::Here(front) => return budget.append(front, bytes),
        };
        self.push_backlog(rest, budget);
    }

    /// The front, if it is reserved for a command of `need` bytes, and no input lies behind it.
    pub fn reserved_front(&mut self, need: usize) -> Option<&mut Buffer> {
        let Front::Here(front) = &mut self.front else { return None };
        let has_space = need <= front.pending().len() + front.free_bytes();
        (front.is_reserved() && has_space && self.backlog.is_empty()).then_some(front)
    }

    /// Takes bytes into the front that have yet to be read from the socket.
    pub fn anticipate(&mut self, len: usize) {
        if let Front::Here(front) = &mut self.front {
            front.extend(len);
        }
    }

    /// Makes `buffer` the front.
    pub fn move_front(&mut self, buffer: Buffer, budget: &mut Budget) {
        match &mut self.front {
            Front::Here(front) => budget.move_into(front, buffer),
            _ => budget.put(buffer),
        }
    }

    /// Fills the front from the backlog.
    #[inline]
    pub fn gather(&mut self, budget: &mut Budget) {
        while let (Front::Here(front), Some(next)) = (&mut self.front, self.backlog.front_mut()) {
            let moved = next.pending().len() - front.fill(next.pending()).len();
            next.advance(moved);
            self.backlog_len -= moved as u32;
            let Some(spent) = self.backlog.pop_front_if(|next| next.pending().is_empty()) else {
                return;
            };
            budget.put(spent);
        }
    }

    /// Lends out the front, until [`Self::take_back`].
    #[inline]
    pub fn lend(&mut self) -> Option<Buffer> {
        let Front::Here(front) = &mut self.front else { return None };
        let front = std::mem::take(front);
        let (len, size) = (front.pending_range().len() as u32, front.size() as u32);
        self.front = Front::Lent { len, size, account: front.account() };
        Some(front)
    }

    /// Notes that a window has taken this much of the lent front.
    #[inline]
    pub fn note_taken(&mut self, taken: usize) {
        if let Front::Lent { len, .. } = &mut self.front {
            *len -= taken as u32;
        }
    }

    #[inline]
    pub fn take_back(&mut self, mut front: Buffer, budget: &mut Budget) {
        if front.pending_range().is_empty() {
            budget.put(front);
            self.front = self.backlog.pop_front().map_or(Front::Empty, Front::Here);
            return self.backlog_len -= self.front_len() as u32;
        }
        if front.is_reserved() && front.pending_range().start > 0 {
            // Waiting for a second reservation while holding one could deadlock.
            budget.unreserve(&mut front);
        }
        self.front = Front::Here(front);
    }

    /// A copy of all that is in it, while the front is not lent.
    pub fn to_vec(&self) -> Vec<u8> {
        let front = if let Front::Here(front) = &self.front { Some(front) } else { None };
        Vec::from_iter(front.into_iter().chain(&self.backlog).map(Buffer::pending)).concat()
    }

    pub fn clear(&mut self, budget: &mut Budget) {
        let Self { front, backlog, .. } = std::mem::take(self);
        if let Front::Here(front) = front {
            budget.put(front);
        }
        backlog.into_iter().for_each(|buffer| budget.put(buffer));
    }

    fn front_memory(&self) -> (Account, usize) {
        match &self.front {
            Front::Empty => (Account::Unreserved, 0),
            Front::Here(front) => (front.account(), front.size()),
            Front::Lent { account, size, .. } => (*account, *size as usize),
        }
    }

    fn push_backlog(&mut self, bytes: &[u8], budget: &mut Budget) {
        self.backlog_len += bytes.len() as u32;
        let rest = self.backlog.back_mut().map_or(bytes, |last| last.fill(bytes));
        if !rest.is_empty() {
            // The first backlog buffer is kept small: it often holds only the start of the command
            // that follows a large value.
            let is_short = self.backlog.is_empty() && rest.len() < FULL_RECEIVE_BYTES;
            let mut buffer = budget.take(rest.len().max(!is_short as usize * BACKLOG_BUFFER_BYTES));
            buffer.fill(rest);
            self.backlog.push_back(buffer);
        }
    }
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
            let Some(mut front) = inbox.lend() else { continue };
            let taken = rng.usize(..=front.pending().len());
            output.extend_from_slice(&front.pending()[..taken]);
            inbox.note_taken(taken);
            inbox.push(rest.split_off(..rng.usize(..100).min(rest.len())).unwrap(), &mut budget);
            assert_eq!(output.len() + inbox.len() + rest.len(), input.len());
            front.advance(taken);
            inbox.take_back(front, &mut budget);
        }
        assert!(output == input && inbox.is_empty() && budget.held_bytes() == 0);
    }
}

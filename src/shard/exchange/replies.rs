//! What became of a batch's calls, in their order.

use std::ops::Range;

use bytes::BytesMut;

/// Why a call is postponed: it has changed nothing, and its connection will send it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It stands behind a postponed call, or its run has done its share of work.
    Turn,
    /// Its value, of this length, did not fit.
    Room(u32),
    /// It would win a lease, which makes it a write, but it ran in parallel with other reads.
    Lease,
    /// The backend waits for something, and will tell the connection when to try again.
    Pending,
}

#[derive(Clone, Copy, Debug)]
struct Answer {
    /// Where its reply ends.
    end: u32,
    postponed: Option<Reason>,
}

#[derive(Debug, Default)]
pub struct Replies {
    answers: Vec<Answer>,
    bytes: BytesMut,
}

impl Replies {
    /// Where the reply to the next call goes.
    #[inline]
    pub fn tail(&mut self) -> &mut BytesMut {
        &mut self.bytes
    }

    /// Ends the reply to the next call.
    #[inline]
    pub fn finish(&mut self, postponed: Option<Reason>) {
        self.answers.push(Answer { end: self.bytes.len() as u32, postponed });
    }

    #[inline]
    pub fn postponed(&self, call: usize) -> Option<Reason> {
        self.answers[call].postponed
    }

    /// The index behind those of `calls` that are done. They must lie in one run.
    #[inline]
    pub fn done_until(&self, calls: Range<usize>) -> usize {
        let answers = &self.answers[calls.clone()];
        if answers.last().is_some_and(|last| last.postponed.is_none()) {
            return calls.end;
        }
        calls.start + answers.partition_point(|answer| answer.postponed.is_none())
    }

    #[inline]
    pub fn to(&self, calls: Range<usize>) -> &[u8] {
        &self.bytes[self.offset(calls.start)..self.offset(calls.end)]
    }

    pub(super) fn are_all_done(&self) -> bool {
        self.answers.iter().all(|answer| answer.postponed.is_none())
    }

    pub(super) fn is_silent(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Shows `send` the replies of each run, given by the index behind its last call, and removes
    /// as many bytes from their front as it returns.
    pub(super) fn drain<R>(
        &mut self,
        runs: impl Iterator<Item = (usize, R)>,
        mut send: impl FnMut(R, &[u8]) -> usize,
    ) {
        let (mut first, mut start, mut kept) = (0, 0, 0);
        for (behind, run) in runs {
            let answers = &mut self.answers[std::mem::replace(&mut first, behind)..behind];
            let end = answers.last().map_or(start, |last| last.end as usize);
            let sent = if start < end { send(run, &self.bytes[start..end]) } else { 0 };
            self.bytes.copy_within(start + sent..end, kept);
            for answer in answers {
                answer.end = (kept + (answer.end as usize).saturating_sub(start + sent)) as u32;
            }
            (kept, start) = (kept + end - start - sent, end);
        }
        self.bytes.truncate(kept);
    }

    pub(super) fn footprint_bytes(&self) -> usize {
        self.answers.capacity() * size_of::<Answer>() + self.bytes.capacity()
    }

    pub(super) fn clear(&mut self) {
        self.answers.clear();
        self.bytes.clear();
    }

    #[inline]
    fn offset(&self, call: usize) -> usize {
        call.checked_sub(1).map_or(0, |before| self.answers[before].end as usize)
    }
}

//! The head of the log: records gather in a buffer, which is sealed and written when it is full.
//!
//! Buffers are retired in order. So everything before [`Writes::buffered_from`] is on the disk, and
//! everything after it can be read here.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::buffer::{AlignedBuffer, BLOCK_BYTES, BufferPool};
use super::disk::{DiskRequest, Transfer};
use super::layout::{Layout, Span};

/// This many full buffers may wait for the disk.
const DEPTH: usize = 4;

/// Why there is no place for a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppendError {
    /// The buffers are full until a write ends.
    Busy,
    /// It would overwrite the oldest record.
    LogFull,
    /// Waiting will not help.
    Declined,
}

/// Rescued records get one buffer more, so that a stream of new ones cannot shut them out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordOrigin {
    Memory,
    Rescue,
}

#[derive(Debug)]
struct Sealed {
    span: Span,
    buffer: Arc<AlignedBuffer>,
    age_ticks: u32,
    succeeded: Option<bool>,
}

#[derive(Debug)]
pub struct Writes {
    head: u64,
    /// The buffer that is being filled, and its first position.
    open: Option<(u64, AlignedBuffer)>,
    sealed: VecDeque<Sealed>,
    /// How many of `sealed` have been handed out.
    submitted: usize,
    buffer_bytes: usize,
    pool: BufferPool,
}

impl Writes {
    pub fn new(layout: &Layout, head: u64) -> Self {
        let buffer_bytes = layout.write_bytes();
        let pool = BufferPool::new((DEPTH + 2) * buffer_bytes);
        Self { head, open: None, sealed: VecDeque::new(), submitted: 0, buffer_bytes, pool }
    }

    pub fn head(&self) -> u64 {
        self.head
    }

    pub fn buffered_from(&self) -> u64 {
        let open = self.open.as_ref().map_or(self.head, |&(start, _)| start);
        self.sealed.front().map_or(open, |sealed| sealed.span.position)
    }

    pub fn in_flight(&self) -> usize {
        self.sealed.len()
    }

    /// How long the oldest write has been waiting for the disk.
    pub fn age_ticks(&self) -> u32 {
        self.sealed.front().map_or(0, |sealed| sealed.age_ticks)
    }

    pub fn tick(&mut self) {
        self.sealed.iter_mut().for_each(|sealed| sealed.age_ticks += 1);
    }

    /// Two writes may always be under way, however large, so that the disk never waits for us.
    pub fn is_busy(&self, source: RecordOrigin) -> bool {
        let extra = usize::from(source == RecordOrigin::Rescue);
        let bytes: usize = self.sealed.iter().map(|sealed| sealed.buffer.len()).sum();
        self.sealed.len() >= 2 + extra && bytes >= (DEPTH + extra) * self.buffer_bytes
    }

    /// Adds a record of `len` bytes, whose last block must end by the position `bound`.
    pub fn append(
        &mut self,
        layout: &Layout,
        len: usize,
        (source, bound): (RecordOrigin, u64),
        fill: impl FnOnce(&mut [u8], u64),
    ) -> Result<Span, AppendError> {
        let left = self.open.as_ref().map(|(start, open)| start + open.len() as u64 - self.head);
        if left.is_none_or(|left| left < len as u64) {
            if self.is_busy(source) {
                return Err(AppendError::Busy);
            }
            self.seal();
            self.open(layout, len, bound)?;
        }
        let span = Span { position: self.head, len: len as u32 };
        if span.blocks().end() > bound {
            return Err(AppendError::LogFull);
        }
        // Two writes to one place could reach the disk in either order.
        if span.blocks().end() > self.buffered_from() + layout.log_bytes() {
            return Err(AppendError::Busy);
        }
        let (start, open) = self.open.as_mut().expect("a buffer that fits it is open");
        fill(&mut open[span.within(*start)], span.position);
        self.head = span.end();
        if len >= self.buffer_bytes {
            self.seal();
        }
        Ok(span)
    }

    fn open(&mut self, layout: &Layout, len: usize, bound: u64) -> Result<(), AppendError> {
        let extent_end = layout.extent_end(self.head);
        if self.head + len as u64 > extent_end {
            // A restart gives up any record that the head has passed, if only by skipping it.
            if extent_end > bound {
                return Err(AppendError::LogFull);
            }
            self.head = extent_end;
        }
        let wanted = len.next_multiple_of(BLOCK_BYTES).max(self.buffer_bytes) as u64;
        let bytes = wanted.min(layout.extent_end(self.head) - self.head);
        self.open = Some((self.head, self.pool.take(bytes as usize).ok_or(AppendError::Declined)?));
        Ok(())
    }

    fn seal(&mut self) {
        let Some((start, mut buffer)) = self.open.take() else { return };
        let used = (self.head - start) as usize;
        if used == 0 {
            return self.pool.give(buffer);
        }
        let span = Span { position: start, len: used as u32 }.blocks();
        buffer.truncate(span.len as usize);
        buffer[used..].fill(0);
        self.head = span.end();
        let buffer = Arc::new(buffer);
        self.sealed.push_back(Sealed { span, buffer, age_ticks: 0, succeeded: None });
    }

    /// A record that has not been retired yet.
    pub fn get(&self, span: Span) -> Option<&[u8]> {
        let sealed = self.sealed.iter().map(|sealed| (sealed.span.position, &*sealed.buffer));
        let open = self.open.iter().map(|(start, buffer)| (*start, buffer));
        let (start, buffer) = sealed.chain(open).rfind(|&(start, _)| start <= span.position)?;
        Some(&buffer[span.within(start)])
    }

    pub fn poll_request(&mut self, layout: &Layout) -> Option<DiskRequest> {
        let sealed = self.sealed.get(self.submitted)?;
        self.submitted += 1;
        Some(DiskRequest::new(layout, sealed.span, Transfer::Write(sealed.buffer.clone())))
    }

    /// Seals the open buffer, and repeats the writes that are under way.
    pub fn unfinished(&mut self, layout: &Layout) -> Vec<DiskRequest> {
        self.seal();
        self.submitted = 0;
        std::iter::from_fn(|| self.poll_request(layout)).collect()
    }

    pub fn complete(&mut self, span: Span, succeeded: bool) {
        if let Some(sealed) = self.sealed.iter_mut().find(|sealed| sealed.span == span) {
            sealed.succeeded = Some(succeeded);
        }
    }

    /// Frees the buffers whose turn has come, up to the first whose write failed. Returns the
    /// positions that were lost with it.
    pub fn retire(&mut self) -> Option<Range<u64>> {
        while let Some(done) = self.sealed.pop_front_if(|sealed| sealed.succeeded.is_some()) {
            self.submitted -= 1;
            self.pool.give(Arc::into_inner(done.buffer).expect("the request has come back"));
            if done.succeeded == Some(false) {
                return Some(done.span.position..done.span.end());
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::ShardId;

    #[test]
    fn the_head_does_not_skip_over_a_record_at_the_end_of_an_extent() {
        let layout = Layout::new(&[Layout::least_file_bytes(1)], ShardId(0), 1);
        let (end, block) = (2 * layout.log_bytes(), BLOCK_BYTES as u64);
        let mut writes = Writes::new(&layout, end - 2 * block);
        let appended =
            writes.append(&layout, 3 * BLOCK_BYTES, (RecordOrigin::Memory, end - block), |_, _| {});
        assert_eq!((appended, writes.head()), (Err(AppendError::LogFull), end - 2 * block));
    }
}

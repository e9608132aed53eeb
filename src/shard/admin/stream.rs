//! The lines that have been collected for a watcher, on their way out.

use std::collections::VecDeque;

use bytes::BytesMut;

use super::parts::WatchCounts;
use crate::op::Time;
use crate::protocol::watch;
use crate::shard::observe::Line;

const SLICE_BYTES: usize = 64 << 10;

/// What a round does on each shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Opening,
    /// There are too many watchers. All shards agree, since all see them come in the same order.
    Refused,
    Collecting,
    /// Its connection has been let go.
    Closing,
}

#[derive(Debug, Default)]
pub struct Stream {
    pub stage: Stage,
    lines: VecDeque<Line>,
    /// No shard holds a line from before this time. Later ones wait for another round, so that all
    /// go out in the order in which they happened.
    complete_until: Time,
    skipped: u64,
    sent: u64,
}

impl Stream {
    /// `take` adds one shard's lines, and returns how many it has lost.
    pub fn collect(&mut self, take: impl FnOnce(&mut VecDeque<Line>) -> u64) {
        self.skipped += take(&mut self.lines);
    }

    /// Ends a round that left home at this time.
    pub fn end_round(&mut self, left_at: Time) {
        self.lines.make_contiguous().sort_by_key(|line| line.clock.now);
        self.complete_until = left_at;
    }

    pub fn holds_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Appends the next slice of what may be sent, if there is any.
    pub fn write(&mut self, counts: &mut WatchCounts, out: &mut BytesMut) {
        while let Some(line) = self.lines.pop_front_if(|line| line.clock.now <= self.complete_until)
        {
            self.sent += 1;
            counts.sent_lines += 1;
            watch::write_stamp(line.clock.unix_micros, self.sent, out);
            out.extend_from_slice(&line.text);
            if out.len() >= SLICE_BYTES {
                return;
            }
        }
        if self.skipped > 0 {
            counts.skipped_lines += self.skipped;
            watch::write_skipped(std::mem::take(&mut self.skipped), out);
        }
    }
}

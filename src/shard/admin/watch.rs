//! `watch`: a stream that makes a round whenever a shard has lines for it.
//!
//! It goes round again only when the lines of the last round have been sent, so a slow watcher's
//! feeds fill up on the shards, and lose lines there.

use std::collections::VecDeque;

use super::task::{Conclusion, Controls, Home, Parts, Response, StreamStep, Task, Visit};
use crate::op::Time;
use crate::protocol::AdminError;
use crate::protocol::watch::{self, Filter, Topic};
use crate::shard::observe::{LogLine, Watcher};

const TOO_MANY: AdminError = AdminError::Fixed("WATCHER_TOO_MANY log watcher limit reached");

const SLICE_BYTES: usize = 64 << 10;

enum Stage {
    /// Opens a feed on each shard, for the keys with this prefix.
    Opening(Filter, Box<[u8]>),
    /// There are too many watchers. All shards agree on that, since they add them in the same
    /// order.
    Refused,
    Collecting,
    Closing,
}

pub struct Watch {
    watcher: Watcher,
    stage: Stage,
    lines: VecDeque<LogLine>,
    round_began: Time,
    /// No shard holds a line from before this time. Later ones wait for another round, so that all
    /// go out in the order in which they happened.
    complete_until: Time,
    skipped: u64,
    sent: u64,
}

impl Watch {
    pub fn new(watcher: Watcher, filter: Filter, prefix: Box<[u8]>) -> Self {
        Self {
            watcher,
            stage: Stage::Opening(filter, prefix),
            lines: VecDeque::new(),
            round_began: Time::START,
            complete_until: Time::START,
            skipped: 0,
            sent: 0,
        }
    }
}

impl Task for Watch {
    fn visit(&mut self, parts: &mut Parts, _: &mut Controls, _: &mut Response) -> Visit {
        match &self.stage {
            Stage::Opening(filter, prefix)
                if parts.backend.add_watcher(self.watcher, *filter, prefix) =>
            {
                tell_frontend(parts)
            }
            Stage::Opening(..) | Stage::Refused => self.stage = Stage::Refused,
            Stage::Collecting => {
                self.skipped +=
                    parts.backend.observers().feeds.collect(self.watcher, &mut self.lines)
            }
            Stage::Closing => {
                parts.backend.observers().remove_watcher(self.watcher);
                tell_frontend(parts);
            }
        }
        Visit::Complete
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        match std::mem::replace(&mut self.stage, Stage::Collecting) {
            Stage::Opening(..) => response.status("OK"),
            Stage::Refused => {
                response.error(&TOO_MANY);
                return Conclusion::Done;
            }
            Stage::Closing => return Conclusion::Close,
            Stage::Collecting => self.lines.make_contiguous().sort_by_key(|line| line.clock.now),
        }
        self.complete_until = self.round_began;
        Conclusion::Open
    }

    fn resume(
        &mut self,
        controls: &mut Controls,
        now: Time,
        response: &mut Response,
    ) -> StreamStep {
        let (counts, out) = (&mut controls.counts, &mut response.output);
        while out.len() < SLICE_BYTES
            && let Some(line) =
                self.lines.pop_front_if(|line| line.clock.now <= self.complete_until)
        {
            self.sent += 1;
            counts.watch_lines_sent += 1;
            watch::write_stamp(line.clock.unix_micros, self.sent, out);
            out.extend_from_slice(&line.text);
        }
        if out.len() < SLICE_BYTES && self.skipped > 0 {
            counts.watch_lines_skipped += self.skipped;
            watch::write_skipped(std::mem::take(&mut self.skipped), out);
        }
        self.round_began = now;
        if self.lines.is_empty() { StreamStep::AwaitNews } else { StreamStep::Round }
    }

    fn hang_up(&mut self) {
        self.stage = Stage::Closing;
    }
}

/// A frontend reports its connections only while somebody watches them.
fn tell_frontend(parts: &mut Parts) {
    parts
        .frontend
        .journal
        .report_connections(parts.backend.observers().watches(Topic::Connections));
}

//! The lines that one shard holds for each watcher, until the watcher's own shard collects them.
//!
//! A full feed drops lines and counts them, so no watcher can hold up a request. A feed notifies
//! its watcher when it gets its first line, so nobody polls.

use bytes::{Bytes, BytesMut};

use crate::op::{Clock, ShardId};
use crate::protocol::watch::{Filter, LogEntry, Topic, Topics};
use crate::shard::ids::ConnId;

const MOST_WATCHERS: usize = 20;

/// What all shards together hold for one watcher, and the least that each does.
const WATCHER_BYTES: usize = 1 << 20;
const LEAST_FEED_BYTES: usize = 16 << 10;

/// A watcher's connection, and the shard that has it.
pub type Watcher = (ShardId, ConnId);

/// An event in words, without its time stamp and number.
#[derive(Debug)]
pub struct LogLine {
    pub clock: Clock,
    pub text: Bytes,
}

#[derive(Debug)]
struct Feed {
    watcher: Watcher,
    filter: Filter,
    prefix: Box<[u8]>,
    text: BytesMut,
    /// When each line happened, and its length.
    lines: Vec<(Clock, usize)>,
    skipped: u64,
    /// Whether the watcher has been told that there is something to collect.
    has_called: bool,
}

impl Feed {
    fn has_news(&self) -> bool {
        !self.has_called && (!self.lines.is_empty() || self.skipped > 0)
    }
}

#[derive(Debug)]
pub struct Feeds {
    feeds: Vec<Feed>,
    limit_bytes: usize,
    rng: fastrand::Rng,
}

impl Feeds {
    pub(super) fn new(shard: ShardId, shards: u16) -> Self {
        let limit_bytes = (WATCHER_BYTES / usize::from(shards)).max(LEAST_FEED_BYTES);
        Self { feeds: Vec::new(), limit_bytes, rng: fastrand::Rng::with_seed(shard.0.into()) }
    }

    /// Says whether there was room for another watcher.
    pub(super) fn open(&mut self, watcher: Watcher, filter: Filter, prefix: &[u8]) -> bool {
        let has_room = self.feeds.len() < MOST_WATCHERS;
        self.feeds.extend(has_room.then(|| Feed {
            watcher,
            filter,
            prefix: prefix.into(),
            text: BytesMut::new(),
            lines: Vec::new(),
            skipped: 0,
            has_called: false,
        }));
        has_room
    }

    pub(super) fn close(&mut self, watcher: Watcher) {
        self.feeds.retain(|feed| feed.watcher != watcher);
    }

    pub fn watchers(&self) -> usize {
        self.feeds.len()
    }

    /// What any watcher wants.
    pub(super) fn topics(&self) -> Topics {
        self.feeds.iter().fold(Topics::NONE, |topics, feed| topics.with(feed.filter.topics))
    }

    /// Takes a watcher's lines, oldest first, and returns how many were lost behind them.
    pub fn collect(&mut self, watcher: Watcher, into: &mut impl Extend<LogLine>) -> u64 {
        let Some(feed) = self.feeds.iter_mut().find(|feed| feed.watcher == watcher) else {
            return 0;
        };
        let mut text = feed.text.split().freeze();
        into.extend(
            feed.lines.drain(..).map(|(clock, len)| LogLine { clock, text: text.split_to(len) }),
        );
        feed.has_called = false;
        std::mem::take(&mut feed.skipped)
    }

    pub fn publish(&mut self, entry: &LogEntry, clock: Clock) {
        for feed in self.feeds.iter_mut().filter(|feed| feed.filter.topics.contains(entry.topic()))
        {
            if entry.key().is_some_and(|key| !key.starts_with(&feed.prefix))
                || self.rng.u32(..feed.filter.one_in.get()) > 0
            {
                continue;
            }
            let before = feed.text.len();
            if before >= self.limit_bytes {
                feed.skipped += 1;
            } else {
                entry.write(clock.now, &mut feed.text);
                feed.lines.push((clock, feed.text.len() - before));
            }
        }
    }

    /// Counts events that were lost before any filter saw them.
    pub(super) fn skip(&mut self, topic: Topic, events: u64) {
        for feed in self.feeds.iter_mut().filter(|feed| feed.filter.topics.contains(topic)) {
            feed.skipped += events.div_ceil(feed.filter.one_in.get().into());
        }
    }

    #[inline]
    pub fn have_news(&self) -> bool {
        self.feeds.iter().any(Feed::has_news)
    }

    /// A watcher that must be told to collect.
    #[inline]
    pub fn poll_news(&mut self) -> Option<Watcher> {
        let feed = self.feeds.iter_mut().find(|feed| feed.has_news())?;
        feed.has_called = true;
        Some(feed.watcher)
    }
}

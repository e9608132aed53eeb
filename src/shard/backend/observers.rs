//! Everything that counts or samples the calls that a backend runs.

use super::hotkeys::HotKeys;
use super::prefixes::Prefixes;
use crate::op::{KeyHash, Time};
use crate::protocol::{Call, Style};
use crate::shard::settings::Settings;

pub struct Observers {
    pub hot_keys: HotKeys,
    pub prefixes: Prefixes,
    requests: u64,
    meta_requests: u64,
}

impl Observers {
    pub fn new(settings: &Settings) -> Self {
        let prefixes = Prefixes::new(settings.detail, settings.prefix_delimiter);
        Self { hot_keys: HotKeys::new(), prefixes, requests: 0, meta_requests: 0 }
    }

    #[inline]
    pub(super) fn begin_batch(&mut self, now: Time) {
        self.hot_keys.age(now);
    }

    /// Notes a call that has run, with the length of its reply.
    #[inline(always)]
    pub(super) fn observe(&mut self, hash: KeyHash, call: &Call, hit: bool, reply_bytes: usize) {
        self.requests += 1;
        self.meta_requests += u64::from(matches!(call.style, Style::Meta(_)));
        self.hot_keys.observe(hash, call.key, call.value.len() + reply_bytes);
        self.prefixes.observe(call.key, &call.op, hit);
    }

    pub fn requests(&self) -> u64 {
        self.requests
    }

    pub fn meta_requests(&self) -> u64 {
        self.meta_requests
    }

    pub fn reset(&mut self) {
        (self.requests, self.meta_requests) = (0, 0);
        self.prefixes.counts = Default::default();
    }
}

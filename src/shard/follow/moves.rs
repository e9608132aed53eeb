//! The commands that a shard has on its link in the Take phase, and the keys that they concern.
//!
//! To *move* an item is to read it at the source and delete it there. The two commands leave in one
//! batch, so the delete is ahead of any later read of that key.

use std::collections::VecDeque;

use bytes::BytesMut;
use foldhash::{HashMap, HashSet};

use super::link::Link;
use crate::op::KeyHash;
use crate::protocol::SourceReply;

/// At least this many of the keys that the source is known to lack are remembered. A key that has
/// been forgotten only costs another move.
const ABSENT_KEYS: usize = 4096;

/// A command on the link that awaits its reply.
pub enum Question {
    Read {
        key: BytesMut,
        hash: KeyHash,
    },
    Delete,
    Description,
    List,
    /// A command whose reply does not matter.
    Other,
}

#[derive(Default)]
pub struct Moves {
    questions: VecDeque<Question>,
    /// The keys whose reads are under way, and for each whether a client needs it.
    moving: HashMap<KeyHash, bool>,
    /// The deletes of this batch's moves, and their count. They go behind all its reads, which a
    /// source can then run in parallel.
    deletes: (BytesMut, usize),
    /// The keys that the source is known to lack, in two generations with the newer first.
    absent: [HashSet<KeyHash>; 2],
    /// The keys of `questions` are cut from this, which saves an allocation for each.
    key_space: BytesMut,
}

impl Moves {
    pub fn under_way(&self) -> usize {
        self.moving.len()
    }

    /// Returns whether the key is moving. `is_needed` notes that a client now waits for it, which
    /// lets its item evict another.
    pub fn join(&mut self, hash: KeyHash, is_needed: bool) -> bool {
        self.moving.get_mut(&hash).map(|needed| *needed |= is_needed).is_some()
    }

    pub fn is_needed(&self, hash: KeyHash) -> bool {
        self.moving.get(&hash) == Some(&true)
    }

    pub fn is_absent(&self, hash: KeyHash) -> bool {
        self.absent.iter().any(|keys| keys.contains(&hash))
    }

    pub fn start(&mut self, (key, hash): (&[u8], KeyHash), is_needed: bool, link: &mut Link) {
        link.kind().write_read(key, link.send(1));
        link.kind().write_delete(key, &mut self.deletes.0);
        self.deletes.1 += 1;
        self.moving.insert(hash, is_needed);
        if self.key_space.capacity() < key.len() {
            self.key_space.reserve(16 << 10);
        }
        self.key_space.extend_from_slice(key);
        self.questions.push_back(Question::Read { key: self.key_space.split(), hash });
    }

    pub fn finish(&mut self, hash: KeyHash) {
        self.moving.remove(&hash);
        self.note_absent(hash);
    }

    /// Deletes a key at the source without reading it.
    pub fn delete(&mut self, (key, hash): (&[u8], KeyHash), link: &mut Link) {
        link.kind().write_delete(key, link.send(1));
        self.questions.push_back(Question::Delete);
        self.note_absent(hash);
    }

    /// Notes a command that the caller has just written to the link.
    pub fn expect(&mut self, question: Question) {
        self.questions.push_back(question);
    }

    /// Appends the batch's deletes. Call this before the link's output is sent.
    pub fn end_batch(&mut self, link: &mut Link) {
        let count = std::mem::take(&mut self.deletes.1);
        link.send(count).extend_from_slice(&self.deletes.0);
        self.deletes.0.clear();
        self.questions.extend((0..count).map(|_| Question::Delete));
    }

    pub fn poll_reply(&mut self, link: &mut Link) -> Option<(Question, SourceReply)> {
        let reply = link.poll_reply()?;
        Some((self.questions.pop_front()?, reply))
    }

    fn note_absent(&mut self, hash: KeyHash) {
        if self.absent[0].len() == ABSENT_KEYS {
            self.absent.swap(0, 1);
            self.absent[0].clear();
        }
        self.absent[0].insert(hash);
    }
}

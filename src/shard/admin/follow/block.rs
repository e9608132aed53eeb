//! A block of records: put together from its pieces at home, and then shared out among the shards.

use std::collections::VecDeque;

use crate::op::{KeyHash, ShardId};
use crate::protocol::AdminError;
use crate::protocol::follow::{Follow, Record};
use crate::shard::admin::task::{Task, Visit};
use crate::shard::ids::ConnId;
use crate::store::Store;

pub const MALFORMED: &[u8] = b"CLIENT_ERROR bad block\r\n";
const DROPPED: AdminError = AdminError::Fixed("SERVER_ERROR too many blocks at once");

const MOST_UNFINISHED_BLOCKS: usize = 16;

/// A visit ends after this many records, so that it does not hold up the shard's clients.
const RECORDS_PER_VISIT: usize = 1024;

/// The blocks that one shard's connections have begun, oldest first.
#[derive(Default)]
pub struct Assembler(VecDeque<(ConnId, Follow, Vec<u8>)>);

impl Assembler {
    /// Returns the task of a command once that is whole.
    pub fn add(
        &mut self,
        caller @ (_, conn): (ShardId, ConnId),
        follow: Follow,
        bytes: &[u8],
    ) -> Result<Option<Box<dyn Task>>, AdminError> {
        let own = self.0.iter().position(|&(sender, ..)| sender == conn);
        let begun = own.and_then(|index| self.0.remove(index));
        let (command, mut block) = match follow {
            Follow::Piece { .. } => begun.map(|(_, head, block)| (head, block)).ok_or(DROPPED)?,
            _ => (follow, Vec::new()),
        };
        block.extend_from_slice(bytes);
        if block.len() == command.block_bytes() as usize {
            return Ok(super::task(command, block, caller));
        }
        if self.0.len() == MOST_UNFINISHED_BLOCKS {
            self.0.pop_front();
        }
        self.0.push_back((conn, command, block));
        Ok(None)
    }
}

#[derive(Debug)]
pub struct Block {
    bytes: Vec<u8>,
    home: ShardId,
    /// Each record's owner, hash and offset, by owner. The first visit, at home, makes this list.
    records: Option<Vec<(ShardId, KeyHash, u32)>>,
    is_malformed: bool,
    /// How many of the records have been taken.
    taken: usize,
}

/// What a shard did with a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Taken,
    /// The visit ends before it, and the next begins with it.
    Later,
}

impl Block {
    pub fn new(bytes: Vec<u8>, home: ShardId) -> Self {
        Self { bytes, home, records: None, is_malformed: false, taken: 0 }
    }

    pub fn is_indexed(&self) -> bool {
        self.records.is_some()
    }

    /// No record of such a block is used.
    pub fn is_malformed(&self) -> bool {
        self.is_malformed
    }

    /// The next shard that has anything to do with it.
    pub fn next_shard(&self) -> Option<ShardId> {
        let Some(records) = &self.records else { return Some(self.home) };
        records.get(self.taken).map(|&(owner, ..)| owner)
    }

    /// Shows `each` the next records whose keys belong to this store.
    pub fn visit(
        &mut self,
        store: &mut Store,
        mut each: impl FnMut(&mut Store, &Record, KeyHash) -> Progress,
    ) -> Visit {
        let Some(records) = &self.records else {
            let records = index(&self.bytes, store);
            self.is_malformed = records.is_none();
            self.records = Some(records.unwrap_or_default());
            return Visit::Again;
        };
        let shard = store.settings().shard;
        let own = records[self.taken..].iter().take_while(|&&(owner, ..)| owner == shard);
        own.clone().take(RECORDS_PER_VISIT).for_each(|&(_, hash, _)| store.prefetch_bucket(hash));
        for (count, &(_, hash, offset)) in own.enumerate() {
            let record = Record::read(&mut &self.bytes[offset as usize..]);
            if count == RECORDS_PER_VISIT
                || record.is_some_and(|record| each(store, &record, hash) == Progress::Later)
            {
                return Visit::Partial;
            }
            self.taken += 1;
        }
        Visit::Complete
    }
}

fn index(block: &[u8], store: &Store) -> Option<Vec<(ShardId, KeyHash, u32)>> {
    let (mut records, mut rest) = (Vec::new(), block);
    while !rest.is_empty() {
        let offset = (block.len() - rest.len()) as u32;
        let hash = store.hash(Record::read(&mut rest)?.key());
        records.push((hash.shard(store.settings().shards), hash, offset));
    }
    records.sort_by_key(|&(owner, ..)| owner);
    Some(records)
}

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
    /// Each record's hash and offset. The first shard makes this list.
    records: Option<Vec<(KeyHash, u32)>>,
    is_malformed: bool,
    /// The first record that the present shard has yet to look at.
    next: usize,
}

/// What a shard did with a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Taken,
    /// The visit ends before it, and the next begins with it.
    Later,
}

impl Block {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, records: None, is_malformed: false, next: 0 }
    }

    /// No record of such a block is used.
    pub fn is_malformed(&self) -> bool {
        self.is_malformed
    }

    /// Shows `each` the next records whose keys belong to this store.
    pub fn visit(
        &mut self,
        store: &mut Store,
        mut each: impl FnMut(&mut Store, &Record, KeyHash) -> Progress,
    ) -> Visit {
        let records = self.records.get_or_insert_with(|| {
            let records = index(&self.bytes, store);
            self.is_malformed = records.is_none();
            records.unwrap_or_default()
        });
        let (shard, shards) = (store.settings().shard, store.settings().shards);
        let own = records.iter().enumerate().skip(self.next);
        let own = own.filter(|(_, (hash, _))| hash.shard(shards) == shard);
        own.clone().take(RECORDS_PER_VISIT).for_each(|(_, &(hash, _))| store.prefetch_bucket(hash));
        for (count, (position, &(hash, offset))) in own.enumerate() {
            let Some(record) = Record::read(&mut &self.bytes[offset as usize..]) else { continue };
            if count == RECORDS_PER_VISIT || each(store, &record, hash) == Progress::Later {
                self.next = position;
                return Visit::Partial;
            }
        }
        self.next = 0;
        Visit::Complete
    }
}

fn index(block: &[u8], store: &Store) -> Option<Vec<(KeyHash, u32)>> {
    let (mut records, mut rest) = (Vec::new(), block);
    while !rest.is_empty() {
        let offset = (block.len() - rest.len()) as u32;
        records.push((store.hash(Record::read(&mut rest)?.key()), offset));
    }
    Some(records)
}

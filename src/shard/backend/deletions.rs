//! Deleting the items under a prefix, and telling watchers what a deletion took.

use crate::op::{Clock, Delete, Op, Request};
use crate::protocol::watch::LogEntry;
use crate::shard::observe::Observers;
use crate::store::{DumpCursor, Store};

/// A slice makes at most this many steps through a store, and ends once it has freed this much.
const SLICE_STEPS: usize = 16;
const SLICE_BYTES: usize = 4 << 20;

/// Does one slice. Returns how many items it deleted, and where to go on unless that was all.
pub fn delete_prefix(
    store: &mut Store,
    observers: &mut Observers,
    prefix: &[u8],
    from: DumpCursor,
    clock: Clock,
) -> (u64, Option<DumpCursor>) {
    let (mut doomed, mut bytes, mut next) = (Vec::new(), 0, Some(from));
    for _ in 0..SLICE_STEPS {
        let Some(cursor) = next.filter(|_| bytes < SLICE_BYTES) else { break };
        next = store.dump(cursor, clock.now, |key, item| {
            if key.starts_with(prefix) {
                bytes += item.len as usize;
                doomed.push((key.to_vec(), item));
            }
        });
    }
    for (key, item) in &doomed {
        let (hash, op) = (store.hash(key), &Op::Delete(Delete::default()));
        store.execute(Request { key, hash, op, value: &[] }, 0, clock.now);
        observers.feeds.publish(
            &LogEntry::Deleted { key, command: "delete_prefix", class: item.class, len: item.len },
            clock,
        );
    }
    (doomed.len() as u64, next)
}

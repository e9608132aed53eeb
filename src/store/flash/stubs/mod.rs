//! Items whose values are on flash.
//!
//! Such an item stays in the slab and the index as a *stub*: its header, key and flags, and in
//! place of the value the span of its record. So whatever needs no value treats it like any other.
//! The stubs make up the FLASH queue, in the order of their records, and the oldest is the log's
//! tail.

pub mod demote;
pub mod fetch;
pub mod rescue;

use super::{Counter, FlashReport, Span, Tier};
use crate::store::arena::item::Header;
use crate::store::arena::slab::Chunk;
use crate::store::eviction::lru::Segment;
use crate::store::items::Items;

/// An item that ends sooner than this is not worth a write.
const LEAST_SECS_LEFT: u64 = 5;

/// The record that a saved stub points at, if that can become the log's oldest.
pub fn saved_span(items: &Items, key: &[u8], value: &[u8]) -> Option<Span> {
    let tier = items.tier()?;
    Span::decode(value).filter(|&span| tier.can_adopt(span, key.len(), tail_span(items)))
}

pub fn report(items: &Items) -> Option<FlashReport> {
    Some(items.tier()?.report(items.lru().len(Segment::Flash), tail_span(items)))
}

/// Checks that the stubs are in the order of their records, and that the tier counts them right.
pub fn check(items: &Items) {
    let newer = |&chunk: &_| items.header(chunk).newer.some();
    let spans: Vec<_> = std::iter::successors(items.lru().oldest(Segment::Flash), newer)
        .map(|chunk| items.item(chunk).span().expect("FLASH holds only stubs"))
        .collect();
    assert!(spans.is_sorted_by(|older, newer| older.end() <= newer.position));
    let live_bytes: u64 = spans.iter().map(|span| u64::from(span.len)).sum();
    assert_eq!(live_bytes, items.tier().map_or(0, |tier| tier.live_bytes()));
}

/// Only a store with a tier has stubs, or makes any.
fn tier(items: &mut Items) -> &mut Tier {
    items.slab_and_tier().1
}

/// The oldest stub and its record.
fn tail(items: &Items) -> Option<(Chunk, Span)> {
    let chunk = items.lru().oldest(Segment::Flash)?;
    Some((chunk, items.item(chunk).span()?))
}

fn tail_span(items: &Items) -> Option<Span> {
    tail(items).map(|(_, span)| span)
}

fn is_worth_writing(items: &Items, header: &Header) -> bool {
    let secs_left = || items.epoch().deadline(header).secs_left(items.now());
    items.epoch().is_alive(header) && secs_left().is_none_or(|secs| secs >= LEAST_SECS_LEFT)
}

/// Removes a stub whose record is lost, or is about to be.
fn evict(items: &mut Items, chunk: Chunk, span: Span) {
    if items.epoch().is_alive(items.header(chunk)) {
        let counters = tier(items).counters();
        counters.count(Counter::ItemEvicted);
        counters.add(Counter::BytesEvicted, span.len.into());
    }
    items.evict(chunk);
}

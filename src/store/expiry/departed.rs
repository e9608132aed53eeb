//! A few of the keys whose dead items were removed before anybody asked for them.
//!
//! memcached leaves a dead item until a request meets it, and counts that in `get_expired` or
//! `get_flushed`. Here the sweep is usually first, so the latest that it took are remembered.

use super::epoch::Death;
use crate::op::KeyHash;

const PLACES: usize = 1024;

/// A place holds 0, or part of a hash whose lowest bit says that the item was flushed. There
/// are no places until an item has died.
#[derive(Debug, Default)]
pub struct Departed(Option<Box<[u32; PLACES]>>);

#[inline(always)]
fn place_and_mark(hash: KeyHash) -> (usize, u32) {
    (hash.store_bits() as usize % PLACES, ((hash.store_bits() >> 16) as u32 & !1).max(2))
}

impl Departed {
    #[inline]
    pub fn remember(&mut self, hash: KeyHash, death: Death) {
        let (place, mark) = place_and_mark(hash);
        self.0.get_or_insert_with(|| Box::new([0; PLACES]))[place] =
            mark | u32::from(death == Death::Flushed);
    }

    /// How the key's item died, which is then forgotten.
    #[inline(always)]
    pub fn recall(&mut self, hash: KeyHash) -> Option<Death> {
        let (places, (place, mark)) = (self.0.as_mut()?, place_and_mark(hash));
        (places[place] & !1 == mark).then(|| match std::mem::take(&mut places[place]) & 1 {
            0 => Death::Expired,
            _ => Death::Flushed,
        })
    }
}

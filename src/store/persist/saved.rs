//! An item outside any store: all that a restart keeps of it, in terms that no layout affects.

use crate::op::Time;
use crate::store::arena::item::{Field, Header};
use crate::store::eviction::lru::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavedItem<'a, V> {
    pub key: &'a [u8],
    /// For an item in [`SavedQueue::Flash`], what the flash tier needs to find the value.
    pub value: V,
    pub value_bytes: usize,
    pub flags: u32,
    pub cas: u64,
    pub expiry: Option<Time>,
    pub idle_secs: u32,
    pub queue: SavedQueue,
    pub marks: Marks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SavedQueue {
    Hot,
    Warm,
    Cold,
    Temp,
    Lock,
    Flash,
}

impl SavedQueue {
    pub(super) fn segment(self) -> Segment {
        match self {
            Self::Hot => Segment::Hot,
            Self::Warm => Segment::Warm,
            Self::Cold => Segment::Cold,
            Self::Temp => Segment::Temp,
            Self::Lock => Segment::Lock,
            Self::Flash => Segment::Flash,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub fetched: bool,
    pub stale: bool,
    pub leased: bool,
    pub binary_key: bool,
    pub was_warm: bool,
    /// The value is as its store had packed it. Only a file has such items.
    pub packed: bool,
    /// Recent uses, which count when the item reaches the old end of its queue.
    pub hits: u8,
}

impl Marks {
    #[inline]
    pub(super) fn of(header: &Header) -> Self {
        Self {
            fetched: header.is(Field::FETCHED),
            stale: header.is(Field::STALE),
            leased: header.is(Field::LEASED),
            binary_key: header.is(Field::BINARY_KEY),
            was_warm: header.is(Field::WAS_WARM),
            packed: header.is(Field::PACKED),
            hits: header.get(Field::HITS) as u8,
        }
    }

    /// All but `packed`, which depends on what the new store makes of the value.
    #[inline]
    pub(super) fn set_in(self, header: &mut Header) {
        header.set(Field::FETCHED, self.fetched);
        header.set(Field::STALE, self.stale);
        header.set(Field::LEASED, self.leased);
        header.set(Field::BINARY_KEY, self.binary_key);
        header.set(Field::WAS_WARM, self.was_warm);
        header.set(Field::HITS, Field::HITS.most().min(self.hits.into()));
    }
}

/// What a save or an upgrade passes on beside the items.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub last_cas: u64,
    pub pending_flush: Option<Time>,
    pub items: u64,
    pub has_dictionaries: bool,
}

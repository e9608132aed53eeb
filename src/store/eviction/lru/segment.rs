//! The names of the queues, and what an item's place in them passes on to its next value.

use crate::store::arena::item::{Field, Header, STUB_SEGMENT};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Hot,
    Warm,
    Cold,
    Temp,
    Flash = STUB_SEGMENT as isize,
    Retained,
    Spared,
    Lock,
}

impl Segment {
    pub const COUNT: usize = 8;
    pub const ALL: [Self; Self::COUNT] = {
        use Segment::*;
        [Hot, Warm, Cold, Temp, Flash, Retained, Spared, Lock]
    };

    /// A victim comes from the first of these that has an item.
    pub const EVICTION_ORDER: [Self; 6] =
        [Self::Cold, Self::Warm, Self::Hot, Self::Temp, Self::Spared, Self::Lock];

    #[inline(always)]
    pub fn of(header: &Header) -> Self {
        // Unlike a look into `ALL`, this compiles to nothing.
        match header.get(Field::SEGMENT) {
            0 => Self::Hot,
            1 => Self::Warm,
            2 => Self::Cold,
            3 => Self::Temp,
            STUB_SEGMENT => Self::Flash,
            5 => Self::Retained,
            6 => Self::Spared,
            _ => Self::Lock,
        }
    }

    /// Whether the queue's items are on their way out, unless they are used.
    #[inline(always)]
    pub fn is_cold(self) -> bool {
        matches!(self, Self::Cold | Self::Retained | Self::Spared)
    }
}

/// What decides the queues that a newly written value goes through.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    /// Clients may rely on the item's presence to exclude each other.
    pub is_lock: bool,
    /// The key has earned WARM already, and goes there from HOT even without a hit. Until then,
    /// [`Field::WAS_WARM`] records that.
    pub is_proven: bool,
}

impl Standing {
    /// What an item passes on to its key's next value. A lock stays one when it is renewed, but a
    /// lease ends with the value that it was taken for.
    #[inline(always)]
    pub fn of(header: &Header) -> Self {
        let segment = Segment::of(header);
        Self {
            is_lock: segment == Segment::Lock && !header.is(Field::LEASED),
            is_proven: header.is(Field::WAS_WARM) && !segment.is_cold() && !header.is_stub(),
        }
    }
}

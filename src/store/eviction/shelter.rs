//! The shelter: a twentieth of the memory, kept for the sizes that hold least.
//!
//! Items are counted in bands by size. A victim whose band holds little is spared, and waits in
//! that band's part of the SPARED queue. When the shelter is over its share, the band that holds
//! most gives up its oldest spared item. So a flood of one size cannot push out another.
//!
//! This file keeps the counts and decides. The items are linked in `lru.rs`.

/// The shelter's share of the limit.
const SHELTER_PERCENT: usize = 5;

/// The share stretches by this many items of the size in question, up to a quarter of the limit.
/// Otherwise a small shard could not shelter a large value at all.
const EXTRA_ITEMS: usize = 2;

/// A range of item sizes. There are four to each doubling, so none is wider than a slab class of
/// memcached. The last takes everything from 1.75 MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Band(u32);

impl Band {
    pub const COUNT: usize = u64::BITS as usize;

    #[inline(always)]
    pub fn of(footprint_bytes: usize) -> Self {
        let bytes = footprint_bytes.clamp(32, (2 << 20) - 1) as u32;
        let doublings = bytes.ilog2() - 5;
        Self(4 * doublings + (bytes >> (doublings + 3) & 3))
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize % Self::COUNT
    }
}

#[derive(Debug)]
pub struct Shelter {
    /// What each band holds in all queues, without stubs.
    held_bytes: [usize; Band::COUNT],
    /// What each band has in the shelter, and a bit for each band that has anything.
    spared_bytes: [usize; Band::COUNT],
    occupied: u64,
    total_bytes: usize,
    share_bytes: usize,
    most_extra_bytes: usize,
    /// While the shelter is full, a band that holds more than this is not spared. It is what the
    /// last band to give way held, so sparing a larger one would be undone at once.
    full_level_bytes: usize,
    /// Whether the shelter may have passed its share since [`Self::overflow`] last found room.
    may_overflow: bool,
    /// The band that [`Self::next_in_turn`] gave last.
    hand: u32,
}

impl Shelter {
    pub fn new() -> Self {
        Self {
            held_bytes: [0; Band::COUNT],
            spared_bytes: [0; Band::COUNT],
            occupied: 0,
            total_bytes: 0,
            share_bytes: 0,
            most_extra_bytes: 0,
            full_level_bytes: usize::MAX,
            may_overflow: false,
            hand: 0,
        }
    }

    pub fn set_limit(&mut self, limit_bytes: usize) {
        self.share_bytes = limit_bytes * SHELTER_PERCENT / 100;
        self.most_extra_bytes = limit_bytes / 4;
        self.may_overflow = true;
    }

    /// The count of what the band of an item of this size holds in all queues.
    #[inline(always)]
    pub fn held_bytes(&mut self, footprint_bytes: usize) -> &mut usize {
        &mut self.held_bytes[Band::of(footprint_bytes).index()]
    }

    pub fn enter(&mut self, footprint_bytes: usize) {
        let band = Band::of(footprint_bytes).index();
        self.spared_bytes[band] += footprint_bytes;
        self.total_bytes += footprint_bytes;
        self.occupied |= 1 << band;
        self.may_overflow = true;
    }

    pub fn leave(&mut self, footprint_bytes: usize) {
        let band = Band::of(footprint_bytes).index();
        self.spared_bytes[band] -= footprint_bytes;
        self.total_bytes -= footprint_bytes;
        self.occupied &= !(u64::from(self.spared_bytes[band] == 0) << band);
    }

    /// Whether a victim of this size is to be spared.
    #[inline(always)]
    pub fn spares(&self, footprint_bytes: usize) -> bool {
        let held_bytes = self.held_bytes[Band::of(footprint_bytes).index()];
        held_bytes <= self.stretched_share(footprint_bytes)
            && (held_bytes <= self.full_level_bytes
                || self.total_bytes < self.share_bytes - self.share_bytes / 16)
    }

    /// The band that has to give up an item, if the shelter is over its share. `oldest_bytes` gives
    /// the size of a band's oldest spared item.
    #[inline(always)]
    pub fn overflow(&mut self, oldest_bytes: impl Fn(Band) -> usize) -> Option<Band> {
        if !self.may_overflow || self.total_bytes <= self.share_bytes {
            return None;
        }
        let band = self.largest()?;
        self.may_overflow = self.total_bytes > self.stretched_share(oldest_bytes(band));
        self.may_overflow.then(|| self.full_level_bytes = self.held_bytes[band.index()])?;
        Some(band)
    }

    /// Of the bands with spared items, the one that holds most in all queues.
    pub fn largest(&self) -> Option<Band> {
        let rests =
            std::iter::successors(Some(self.occupied), |rest| Some(rest & rest.wrapping_sub(1)));
        let bands = rests.take_while(|&rest| rest != 0).map(|rest| Band(rest.trailing_zeros()));
        bands.max_by_key(|band| self.held_bytes[band.index()])
    }

    /// Goes round the bands with spared items, one for each call.
    #[inline]
    pub fn next_in_turn(&mut self) -> Band {
        let skipped = self.occupied.rotate_right(self.hand + 1).trailing_zeros();
        self.hand = (self.hand + 1 + skipped) % u64::BITS;
        Band(self.hand)
    }

    #[inline(always)]
    fn stretched_share(&self, footprint_bytes: usize) -> usize {
        self.share_bytes + (EXTRA_ITEMS * footprint_bytes).min(self.most_extra_bytes)
    }

    /// Panics unless the counts are those of `recount`.
    pub fn check(&self, recount: &Self) {
        let counts = |of: &Self| (of.held_bytes, of.spared_bytes, of.occupied, of.total_bytes);
        assert_eq!(counts(self), counts(recount));
    }
}

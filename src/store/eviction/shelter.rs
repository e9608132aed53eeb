//! The shelter: a twentieth of the memory, kept for the sizes that hold least.
//!
//! Items are counted in bands by size. A victim whose band holds little is spared, and waits in
//! that band's part of the SPARED queue. When the shelter is over its share, the band that holds
//! most gives up its oldest spared item. So a flood of one size cannot push out another.
//!
//! This file keeps the counts and decides. The items are linked in `lru/`.

/// The shelter's share of the limit.
const SHELTER_PERCENT: usize = 5;

/// The share stretches by this many items of the size in question, up to a quarter of the limit.
/// Otherwise a small shard could not shelter a large value at all.
const EXTRA_ITEMS: usize = 2;

/// The spared items are checked for age once in this many evictions, while none is found too old.
const EVICTIONS_PER_CHECK: u32 = 16;

/// A range of item sizes. There are four to each doubling, so none is wider than a slab class of
/// memcached. One takes everything from 1.5 MiB.
#[derive(Clone, Copy, Debug)]
pub struct Band(u32);

impl Band {
    pub const COUNT: usize = u64::BITS as usize;

    /// A float's exponent and its next two bits count quarters of a doubling. Items span under 16
    /// doublings, so the lowest six of those bits tell all bands apart.
    #[inline(always)]
    pub fn of(footprint_bytes: usize) -> Self {
        let bytes = footprint_bytes.min(3 << 19) as f32;
        Self(bytes.to_bits() >> (f32::MANTISSA_DIGITS - 3))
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
    /// The band that [`Self::check_age`] chose last, and the evictions until the next check.
    hand: u32,
    evictions_to_check: u32,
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
            evictions_to_check: 0,
        }
    }

    /// The share is a part of `room_bytes`, which may be more than the limit.
    pub fn set_limit(&mut self, limit_bytes: usize, room_bytes: usize) {
        self.share_bytes = room_bytes * SHELTER_PERCENT / 100;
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

    /// Whether a victim of this size can be evicted without a look at the shelter, as most can.
    #[inline(always)]
    pub fn lets_pass(&mut self, footprint_bytes: usize) -> bool {
        self.evictions_to_check = self.evictions_to_check.saturating_sub(1);
        self.evictions_to_check > 0
            && !self.may_overflow
            && self.spared_bytes[Band::of(footprint_bytes).index()] == 0
            && !self.spares(footprint_bytes)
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
        self.may_overflow &= self.total_bytes > self.share_bytes;
        let band = self.may_overflow.then(|| self.largest())??;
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

    /// When a check is due, asks `find_old` about the next band in turn that has spared items.
    #[inline]
    pub fn check_age<T>(&mut self, find_old: impl Fn(Band) -> Option<T>) -> Option<T> {
        if self.evictions_to_check > 0 {
            return None;
        }
        let skipped = self.occupied.rotate_right(self.hand + 1).trailing_zeros();
        self.hand = (self.hand + 1 + skipped) % u64::BITS;
        let found = find_old(Band(self.hand));
        self.evictions_to_check = if found.is_some() { 0 } else { EVICTIONS_PER_CHECK };
        found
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

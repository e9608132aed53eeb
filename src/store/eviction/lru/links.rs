//! The doubly linked lists behind the queues, and the counts of what is in them.

use super::{Ends, Lru, Segment};
use crate::store::arena::class::ShownClass;
use crate::store::arena::item::{Field, Header, Item};
use crate::store::arena::slab::{Chunk, Slab};
use crate::store::eviction::shelter::Band;
use crate::store::settings::Settings;

impl Ends {
    #[inline(always)]
    pub(super) fn oldest_but(self, slab: &Slab, exempt: Option<Chunk>) -> Option<Chunk> {
        let oldest = self.oldest.some()?;
        if Some(oldest) == exempt { slab.get::<Header>(oldest).newer.some() } else { Some(oldest) }
    }

    /// Points an item's newer neighbour at `older`, and its older neighbour at `newer`. Where a
    /// neighbour is missing, the list's end is set instead.
    #[inline(always)]
    fn point_neighbours(&mut self, slab: &mut Slab, of: &Header, older: Chunk, newer: Chunk) {
        match of.newer.some() {
            Some(neighbour) => slab.get_mut::<Header>(neighbour).older = older,
            None => self.newest = older,
        }
        match of.older.some() {
            Some(neighbour) => slab.get_mut::<Header>(neighbour).newer = newer,
            None => self.oldest = newer,
        }
    }
}

impl Lru {
    /// Adds an item behind all others of a queue, and moves none.
    #[inline]
    pub fn add_oldest(&mut self, slab: &mut Slab, chunk: Chunk, bytes: usize, segment: Segment) {
        if segment != Segment::Flash {
            *self.shelter.held_bytes(bytes) += bytes;
        }
        let newer = self.count_in(bytes, segment).oldest;
        let header: &mut Header = slab.get_mut(chunk);
        (header.newer, header.older) = (newer, Chunk::NONE);
        header.set(Field::SEGMENT, segment as u32);
        self.item_moved(slab, chunk);
    }

    /// Returns the list that the item is to join.
    #[inline(always)]
    fn count_in(&mut self, bytes: usize, segment: Segment) -> &mut Ends {
        self.census[ShownClass::of_item(bytes).index()][segment as usize] += 1;
        let queue = &mut self.queues[segment as usize];
        (queue.len, queue.bytes) = (queue.len + 1, queue.bytes + bytes);
        if segment == Segment::Spared {
            self.shelter.enter(bytes);
        }
        self.list(segment, bytes)
    }

    /// Adds an item that is in no queue as the newest of one, and moves none.
    #[inline(always)]
    pub fn push(&mut self, slab: &mut Slab, chunk: Chunk, bytes: usize, segment: Segment) {
        self.link(slab, chunk, bytes, segment);
        match segment {
            Segment::Flash => self.size_hot(),
            _ => *self.shelter.held_bytes(bytes) += bytes,
        }
    }

    #[inline(always)]
    pub(super) fn link(&mut self, slab: &mut Slab, chunk: Chunk, bytes: usize, segment: Segment) {
        let list = self.count_in(bytes, segment);
        let older = std::mem::replace(&mut list.newest, chunk);
        match older.some() {
            Some(older) => slab.get_mut::<Header>(older).newer = chunk,
            None => list.oldest = chunk,
        }
        let header: &mut Header = slab.get_mut(chunk);
        (header.newer, header.older) = (Chunk::NONE, older);
        header.set(Field::SEGMENT, segment as u32);
        if segment == Segment::Warm {
            header.set(Field::WAS_WARM, true);
        }
    }

    /// Takes an item out of the queues, and returns its footprint.
    #[inline(always)]
    pub fn remove(&mut self, slab: &mut Slab, chunk: Chunk) -> usize {
        let is_stub = slab.get::<Header>(chunk).is_stub();
        let bytes = self.unlink(slab, chunk);
        if is_stub {
            self.size_hot();
        } else {
            *self.shelter.held_bytes(bytes) -= bytes;
        }
        bytes
    }

    #[inline(always)]
    pub(super) fn unlink(&mut self, slab: &mut Slab, chunk: Chunk) -> usize {
        let item = Item::at(slab, chunk);
        let (header, bytes) = (*item.header, item.footprint_bytes());
        let segment = Segment::of(&header);
        self.census[ShownClass::of_item(bytes).index()][segment as usize] -= 1;
        let queue = &mut self.queues[segment as usize];
        (queue.len, queue.bytes) = (queue.len - 1, queue.bytes - bytes);
        let list = if segment == Segment::Spared {
            std::hint::cold_path();
            self.shelter.leave(bytes);
            self.list(segment, bytes)
        } else {
            &mut queue.ends
        };
        list.point_neighbours(slab, &header, header.older, header.newer);
        bytes
    }

    /// Updates the neighbours of an item that was copied to `new`.
    pub fn item_moved(&mut self, slab: &mut Slab, new: Chunk) {
        let item = Item::at(slab, new);
        let (header, bytes) = (*item.header, item.footprint_bytes());
        self.list(Segment::of(&header), bytes).point_neighbours(slab, &header, new, new);
    }

    /// The list for a queue's items of this size.
    #[inline(always)]
    fn list(&mut self, segment: Segment, bytes: usize) -> &mut Ends {
        match segment {
            Segment::Spared => &mut self.spared[Band::of(bytes).index()],
            _ => &mut self.queues[segment as usize].ends,
        }
    }

    /// For SPARED, the ends of the band that would give way first.
    #[inline(always)]
    pub(super) fn ends(&self, segment: Segment) -> Ends {
        if segment == Segment::Spared
            && let Some(band) = self.shelter.largest()
        {
            return self.spared[band.index()];
        }
        self.queue(segment).ends
    }

    /// Checks every link and count, and returns the items.
    pub fn check(&self, slab: &Slab) -> Vec<Chunk> {
        let (mut items, mut recount) = (Vec::new(), Self::new(&Settings::default()));
        let queues = Segment::ALL.map(|segment| (segment, self.queue(segment).ends));
        for (segment, ends) in queues.into_iter().chain(self.spared.map(|e| (Segment::Spared, e))) {
            let (mut older, mut next) = (Chunk::NONE, ends.oldest);
            while let Some(chunk) = next.some() {
                let item = Item::at(slab, chunk);
                let bytes = item.footprint_bytes();
                assert_eq!((Segment::of(item.header), item.header.older), (segment, older));
                *recount.shelter.held_bytes(bytes) += usize::from(!item.header.is_stub()) * bytes;
                recount.count_in(bytes, segment);
                items.push(chunk);
                (older, next) = (chunk, item.header.newer);
            }
            assert_eq!(ends.newest, older);
        }
        let counts = |lru: &Self| (lru.queues.map(|queue| (queue.len, queue.bytes)), lru.census);
        assert_eq!(counts(self), counts(&recount));
        self.shelter.check(&recount.shelter);
        items
    }
}

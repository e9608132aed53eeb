//! What the store counts: what happened since the last reset, and the sizes of the items it holds.

use crate::store::arena::class::ShownClass;
use crate::store::arena::item::{Field, Header};
use crate::store::eviction::lru::Segment;
use crate::store::expiry::epoch::Epoch;

/// The bounds, in seconds, under which victims are counted by how long they had been idle.
pub const AGE_BOUNDS: [u32; 10] = [1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 86_400, 7 * 86_400];

/// A count that involves no item.
#[derive(Clone, Copy, Debug)]
pub enum Stat {
    GetMiss,
    GetExpired,
    GetFlushed,
    TouchMiss,
    DeleteMiss,
    IncrMiss,
    DecrMiss,
    CasMiss,
    TooLarge,
    Stored,
    DirectSet,
    PageMoved,
    ItemMoved,
    LinkMoved,
    SweepRound,
    MaintenanceSlice,
    Postponed,
}

/// A count that is kept under an item's class.
#[derive(Clone, Copy, Debug)]
pub enum ClassStat {
    Put,
    TouchHit,
    DeleteHit,
    IncrHit,
    DecrHit,
    CasHit,
    CasMismatch,
    NoMemory,
    Evicted,
    EvictedWithTtl,
    EvictedUnfetched,
    /// It had hits left.
    EvictedActive,
    /// A write had to free memory itself.
    DirectReclaim,
    SweepChecked,
    Swept,
    Reclaimed,
    ExpiredUnfetched,
}

const STATS: usize = Stat::Postponed as usize + 1;
const CLASS_STATS: usize = ClassStat::ExpiredUnfetched as usize + 1;

#[derive(Clone, Debug, Default)]
pub struct StoreStats {
    totals: [u64; STATS],
    classes: [[u64; CLASS_STATS]; ShownClass::END],
    /// By class, and by the queue that the item was in.
    hits: [[u64; Segment::COUNT]; ShownClass::END],
    /// How long each class's latest victim had been idle.
    pub evicted_idle_secs: [u32; ShownClass::END],
    /// A histogram of the victims' idle times over [`AGE_BOUNDS`], and the sum of those times.
    pub evicted_by_age: [u64; AGE_BOUNDS.len()],
    pub evicted_age_sum: u64,
}

impl StoreStats {
    #[inline(always)]
    pub fn count(&mut self, stat: Stat) {
        self.totals[stat as usize] += 1;
    }

    #[inline(always)]
    pub fn add_in(&mut self, class: ShownClass, stat: ClassStat, count: usize) {
        self.classes[class.index()][stat as usize] += count as u64;
    }

    #[inline(always)]
    pub fn count_hit(&mut self, class: ShownClass, segment: Segment) {
        self.hits[class.index()][segment as usize] += 1;
    }

    #[inline(always)]
    pub fn count_eviction(&mut self, class: ShownClass, header: &Header, epoch: &Epoch) {
        self.add_in(class, ClassStat::Evicted, 1);
        for (stat, applies) in [
            (ClassStat::EvictedActive, header.is(Field::HITS)),
            (ClassStat::EvictedWithTtl, epoch.expires(header)),
            (ClassStat::EvictedUnfetched, !header.is(Field::FETCHED)),
        ] {
            if applies {
                self.add_in(class, stat, 1);
            }
        }
        let idle_secs = epoch.idle_secs(header);
        self.evicted_idle_secs[class.index()] = idle_secs;
        self.evicted_age_sum += u64::from(idle_secs);
        if let Some(at) = AGE_BOUNDS.iter().position(|&bound| idle_secs <= bound) {
            self.evicted_by_age[at] += 1;
        }
    }

    pub fn of(&self, stat: Stat) -> u64 {
        self.totals[stat as usize]
    }

    pub fn of_class(&self, id: usize, stat: ClassStat) -> u64 {
        self.classes[id][stat as usize]
    }

    /// A class's hits in each [`Segment`].
    pub fn hits_of_class(&self, id: usize) -> [u64; Segment::COUNT] {
        self.hits[id]
    }

    pub fn hits(&self) -> u64 {
        self.hits.as_flattened().iter().sum()
    }

    pub fn of_all(&self, stat: ClassStat) -> u64 {
        self.classes.iter().map(|class| class[stat as usize]).sum()
    }

    pub fn merge(&mut self, other: &Self) {
        add(&mut self.totals, &other.totals);
        add(&mut self.evicted_by_age, &other.evicted_by_age);
        self.evicted_age_sum += other.evicted_age_sum;
        add(self.classes.as_flattened_mut(), other.classes.as_flattened());
        add(self.hits.as_flattened_mut(), other.hits.as_flattened());
        for (mine, &theirs) in self.evicted_idle_secs.iter_mut().zip(&other.evicted_idle_secs) {
            *mine = theirs.max(*mine);
        }
    }
}

pub fn add(sums: &mut [u64], terms: &[u64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

/// Sizes are told apart in steps of 32 bytes up to 2 KiB, and of a 32nd of a doubling above.
const STEP_BYTES: usize = 32;
const STEPS_PER_DOUBLING: usize = 32;
const STEPS: usize = Sizes::step(u32::MAX as usize) + 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sizes {
    items_by_step: [u64; STEPS],
    pub bytes_by_class: [u64; ShownClass::END],
}

impl Default for Sizes {
    fn default() -> Self {
        Self { items_by_step: [0; STEPS], bytes_by_class: [0; ShownClass::END] }
    }
}

impl Sizes {
    #[inline(always)]
    const fn step(footprint_bytes: usize) -> usize {
        let fine = (footprint_bytes - 1) / STEP_BYTES;
        if fine < 2 * STEPS_PER_DOUBLING {
            return fine;
        }
        let doublings = (fine / STEPS_PER_DOUBLING).ilog2() as usize;
        doublings * STEPS_PER_DOUBLING + (fine >> doublings)
    }

    #[inline(always)]
    pub fn add(&mut self, footprint_bytes: usize) {
        self.items_by_step[Self::step(footprint_bytes)] += 1;
        self.bytes_by_class[ShownClass::of_item(footprint_bytes).index()] += footprint_bytes as u64;
    }

    #[inline(always)]
    pub fn remove(&mut self, footprint_bytes: usize) {
        self.items_by_step[Self::step(footprint_bytes)] -= 1;
        self.bytes_by_class[ShownClass::of_item(footprint_bytes).index()] -= footprint_bytes as u64;
    }

    pub fn merge(&mut self, other: &Self) {
        add(&mut self.items_by_step, &other.items_by_step);
        add(&mut self.bytes_by_class, &other.bytes_by_class);
    }

    /// The largest size of each step that has items, and how many it has.
    pub fn rows(&self) -> impl Iterator<Item = (usize, u64)> {
        let steps = self.items_by_step.iter().enumerate().filter(|&(_, &items)| items > 0);
        steps.map(|(step, &items)| {
            let doublings = (step / STEPS_PER_DOUBLING).saturating_sub(1);
            (((step - doublings * STEPS_PER_DOUBLING + 1) << doublings) * STEP_BYTES, items)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_listed_under_a_bound_just_above_it() {
        for (bytes, bound) in
            [(29, 32), (32, 32), (33, 64), (2048, 2048), (2049, 2112), (1 << 20, 1 << 20)]
        {
            let mut sizes = Sizes::default();
            sizes.add(bytes);
            assert_eq!(sizes.rows().collect::<Vec<_>>(), [(bound, 1)]);
        }
    }
}

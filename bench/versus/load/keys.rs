//! The load's keys, and how often each is drawn.
//!
//! A key is padding and then its [`Stamp`]. Its value starts and ends with the same stamp, so a
//! reply can be checked without remembering what was stored.

use fastrand::Rng;

pub const KEY_PADDING: u8 = b'k';
/// Key 0's stamp. Counting from here needs no leading zeros, which memtier_benchmark cannot write.
pub const FIRST_STAMP: u32 = 10_000_000;
pub const MAX_KEYS: i64 = 90_000_000;
pub const STAMP_BYTES: usize = 8;

/// The eight decimal digits that tell one key from another.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Stamp(pub [u8; STAMP_BYTES]);

impl Stamp {
    /// Divides all digits at once, in the lanes of one word: 4 + 4, then 2 + 2, then 1 + 1.
    pub fn of(key: u32) -> Self {
        let number = u64::from(FIRST_STAMP + key);
        let fours = (number / 10_000) | ((number % 10_000) << 32);
        let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
        let twos = hundreds | ((fours - hundreds * 100) << 16);
        let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
        let digits = tens | ((twos - tens * 10) << 8);
        Self((digits | 0x3030_3030_3030_3030).to_le_bytes())
    }

    pub fn at(bytes: &[u8], offset: usize) -> Option<Self> {
        bytes.get(offset..)?.first_chunk().copied().map(Self)
    }
}

pub enum Popularity {
    Uniform { keys: u32 },
    Zipf(Zipf),
}

impl Popularity {
    pub fn new(keys: u32, alpha: f64) -> Self {
        if alpha == 0.0 { Self::Uniform { keys } } else { Self::Zipf(Zipf::new(keys, alpha)) }
    }

    pub fn draw(&self, rng: &mut Rng) -> u32 {
        /// A prime above any key count, so that it permutes the keys. Without it the popular ones
        /// would be preloaded side by side, and share the server's cache lines and pages.
        const SCATTER: u64 = 2_654_435_761;
        match self {
            Self::Uniform { keys } => rng.u32(..*keys),
            Self::Zipf(zipf) => {
                (u64::from(zipf.rank(rng)) * SCATTER % u64::from(zipf.ranks)) as u32
            }
        }
    }
}

/// Zipf's law by rejection-inversion: exact for any exponent, and with no table to miss in.
///
/// Rank `k` owns the last `k^-alpha` of the area under `x^-alpha` up to `k + 0.5`. A point is drawn
/// from the whole area, and drawn again in the rare case that nobody owns it.
pub struct Zipf {
    ranks: u32,
    alpha: f64,
    lowest_area: f64,
    highest_area: f64,
    /// A point no further than this below its rank is surely owned by it.
    sure_distance: f64,
}

impl Zipf {
    pub fn new(ranks: u32, alpha: f64) -> Self {
        let blank = Self { ranks, alpha, lowest_area: 0.0, highest_area: 0.0, sure_distance: 0.0 };
        Self {
            lowest_area: blank.owned_from(1.0),
            highest_area: blank.area(f64::from(ranks) + 0.5),
            sure_distance: 2.0 - blank.point(blank.owned_from(2.0)),
            ..blank
        }
    }

    /// A rank from 1, the most popular, to `ranks`.
    pub fn rank(&self, rng: &mut Rng) -> u32 {
        loop {
            let area = self.lowest_area + rng.f64() * (self.highest_area - self.lowest_area);
            let point = self.point(area);
            let rank = ((point + 0.5) as u32).clamp(1, self.ranks);
            if f64::from(rank) - point <= self.sure_distance || area >= self.owned_from(rank.into())
            {
                return rank;
            }
        }
    }

    fn owned_from(&self, rank: f64) -> f64 {
        self.area(rank + 0.5) - rank.powf(-self.alpha)
    }

    /// The area under the curve from 1 to `point`.
    fn area(&self, point: f64) -> f64 {
        let power = 1.0 - self.alpha;
        if power == 0.0 { point.ln() } else { (point.powf(power) - 1.0) / power }
    }

    /// The inverse of [`Zipf::area`].
    fn point(&self, area: f64) -> f64 {
        let power = 1.0 - self.alpha;
        if power == 0.0 { area.exp() } else { (area * power + 1.0).powf(power.recip()) }
    }
}

//! The vocabulary: operations on one key, and their outcomes.
//!
//! All three protocols lower to [`Op`], so each rule about CAS, expiry or staleness is written
//! once, in the store that runs it.

pub(crate) mod bulk;
mod hash;
pub(crate) mod prefetch;
mod time;

use std::num::NonZeroU64;

pub use hash::{KeyHash, KeyHasher, ShardId};
pub use time::{Clock, Deadline, Time, Ttl};

pub const MAX_KEY_BYTES: usize = 250;

/// An operation with the key it acts on.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// From 1 to [`MAX_KEY_BYTES`] bytes of any value.
    pub key: &'a [u8],
    pub hash: KeyHash,
    pub op: &'a Op,
    /// What [`Op::Put`] stores; empty for the others.
    pub value: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// A plain `get` or `mg`: [`Get::READ`] with these `leases`, named apart because it is most of
    /// the traffic.
    Read {
        leases: bool,
    },
    Get(Get),
    Put(Put),
    Delete(Delete),
    Count(Count),
    /// Reports on an item, without its value and without counting as a use of it.
    Inspect,
    /// Stands in for a put whose value was past the size limit, and always ends in
    /// [`Outcome::TooLarge`]. With `evict` the old value goes, so that nobody reads it as current.
    Oversize {
        evict: bool,
    },
}

impl Op {
    pub const READ: Self = Self::Read { leases: false };

    /// Whether it changes no value and no lifetime. It may still win the lease of a stale item.
    #[inline]
    pub const fn is_read(&self) -> bool {
        matches!(
            self,
            Self::Read { .. }
                | Self::Inspect
                | Self::Get(Get { touch: None, vivify: None, recache: None, .. })
        )
    }

    #[inline]
    pub const fn returns_value(&self) -> bool {
        matches!(self, Self::Read { .. } | Self::Get(Get { with_value: true, .. }))
    }
}

/// Reads or touches an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Get {
    pub with_value: bool,
    /// Leaves the value out if the item's CAS is this one.
    pub unless_cas: Option<u64>,
    /// Counts as a use: sets the fetched bit and the access time, and counts for the LRU.
    pub bump: bool,
    /// A new lifetime for an item that was found.
    pub touch: Option<Ttl>,
    /// On a miss, stores an empty item with this lifetime and wins its lease.
    pub vivify: Option<Ttl>,
    /// The CAS of a vivified item, in place of the server's choice.
    pub new_cas: Option<NonZeroU64>,
    /// Wins the lease of a found item that expires sooner than this, unless it is taken.
    pub recache: Option<Ttl>,
    /// Whether `recache` looks at the lifetime that `touch` set, or at the one before.
    pub recache_after_touch: bool,
    /// Takes part in leases: wins the lease of a stale item, unless it is taken.
    pub leases: bool,
    /// It runs in parallel with other reads, so it is postponed where it would be a write: where it
    /// would create an item, win a lease or [end its item](Self::ends_item).
    pub defers_writes: bool,
    /// Adds to the hits or the misses, as a read that is run a second time must not.
    pub counted: bool,
}

impl Get {
    pub const READ: Self = Self {
        with_value: true,
        unless_cas: None,
        bump: true,
        touch: None,
        vivify: None,
        new_cas: None,
        recache: None,
        recache_after_touch: false,
        leases: false,
        defers_writes: false,
        counted: true,
    };

    /// Whether its touch cuts the life of an item with this deadline to less than a minute.
    ///
    /// A parallel read may have to run again, as late as its client takes the replies before it. It
    /// must not then miss because of its own first run.
    #[inline]
    pub fn ends_item(&self, deadline: Deadline, now: Time) -> bool {
        let soon = Ttl::Secs(60).deadline(now);
        self.touch.is_some_and(|ttl| ttl.deadline(now) < deadline.min(soon))
    }
}

/// Stores a value. The new item is neither stale, leased nor fetched, unless `allow_stale` applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Put {
    pub mode: PutMode,
    pub flags: u32,
    pub ttl: Ttl,
    /// The CAS of the new item, in place of the server's choice.
    pub new_cas: Option<NonZeroU64>,
    /// The key came in base64, and is shown that way from now on.
    pub binary_key: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PutMode {
    /// Stores in any case. If it cannot, the old value goes all the same.
    Set,
    /// [`Outcome::NotStored`] on a hit, which counts as a use of the item.
    Add,
    /// [`Outcome::NotStored`] on a miss.
    Replace,
    /// [`Outcome::Miss`] on a miss and [`Outcome::Exists`] unless the item's CAS is `cas`; 0
    /// matches nothing. With `allow_stale`, a lower `cas` other than 0 stores too, but the new
    /// item is stale and keeps the old one's deadline and lease.
    Swap { cas: u64, allow_stale: bool },
    /// Extends the value; the item keeps its own flags and deadline. [`Outcome::Exists`] if
    /// `if_cas` differs, and [`Outcome::NotStored`] if the result is too large. A miss is
    /// `NotStored` too, unless `vivify` makes it an add.
    Concat { end: End, if_cas: Option<NonZeroU64>, vivify: bool },
}

impl PutMode {
    /// The text command that stores in this mode.
    pub const fn verb(self) -> &'static str {
        match self {
            Self::Set => "set",
            Self::Add => "add",
            Self::Replace => "replace",
            Self::Swap { .. } => "cas",
            Self::Concat { end: End::Back, .. } => "append",
            Self::Concat { end: End::Front, .. } => "prepend",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

/// Removes an item, or with `empty` or `invalidate` leaves a marker in its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delete {
    /// [`Outcome::Exists`] unless the item's CAS is this one.
    pub if_cas: Option<u64>,
    /// Replaces the item by an empty one with these client flags and the lifetime `ttl` (forever
    /// if that is `None`). It keeps the old CAS, unless `new_cas` or `invalidate` changes it.
    pub empty: Option<u32>,
    /// Marks the item stale, frees its lease, gives it a new CAS and applies `ttl`.
    pub invalidate: bool,
    pub ttl: Option<Ttl>,
    pub new_cas: Option<NonZeroU64>,
}

/// Adds to or subtracts from a decimal value. The item keeps its flags and gets a new CAS.
///
/// A number may have white space and a sign in front, and anything behind further white space.
/// An empty value is [`Outcome::NotNumeric`] before `if_cas` is looked at; any other, after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub direction: Direction,
    pub delta: u64,
    /// Signed 64-bit values, and [`Outcome::Overflow`] past them. Otherwise values are unsigned,
    /// wrap going up and stop at 0 going down.
    pub signed: bool,
    pub missing: Missing,
    pub if_cas: Option<NonZeroU64>,
    pub new_cas: Option<NonZeroU64>,
    /// A new lifetime for an item that was found.
    pub touch: Option<Ttl>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
}

/// What [`Count`] does when the key is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Miss,
    /// Stores this number as it is, without the delta.
    Initial(u64, Ttl),
    /// Applies the delta to 0 and stores the result.
    FromZero(Ttl),
}

/// A stored value, which may lie in several pieces.
pub trait Value {
    /// Shows `each` the pieces in order.
    fn pieces<'v>(&'v self, each: impl FnMut(&'v [u8]));
}

impl Value for &[u8] {
    fn pieces<'v>(&'v self, mut each: impl FnMut(&'v [u8])) {
        each(self);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome<V> {
    /// From a read, a get or an inspection, with the value if it was asked for.
    Found(ItemInfo, Option<V>),
    /// `number` is what the item now holds.
    Counted {
        number: i128,
        item: ItemInfo,
    },
    /// `len` is the length of the whole value, after a concatenation too.
    Stored {
        cas: u64,
        len: u32,
    },
    Deleted,
    Miss,
    /// The CAS did not match.
    Exists,
    NotStored,
    NotNumeric,
    Overflow,
    TooLarge,
    OutOfMemory,
    /// Nothing a client could see has happened, and nothing was counted: run the request again.
    Postponed(Postponed),
}

impl<V> Outcome<V> {
    #[inline(always)]
    pub fn map_value<W>(self, map: impl FnOnce(V) -> W) -> Outcome<W> {
        match self {
            Self::Found(item, value) => Outcome::Found(item, value.map(map)),
            Self::Counted { number, item } => Outcome::Counted { number, item },
            Self::Stored { cas, len } => Outcome::Stored { cas, len },
            Self::Deleted => Outcome::Deleted,
            Self::Miss => Outcome::Miss,
            Self::Exists => Outcome::Exists,
            Self::NotStored => Outcome::NotStored,
            Self::NotNumeric => Outcome::NotNumeric,
            Self::Overflow => Outcome::Overflow,
            Self::TooLarge => Outcome::TooLarge,
            Self::OutOfMemory => Outcome::OutOfMemory,
            Self::Postponed(why) => Outcome::Postponed(why),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Postponed {
    /// The value, of this length, is more than the caller has space for.
    NeedsSpace(u32),
    /// It would be a write, and has [`Get::defers_writes`].
    Write,
    /// The store used up one step's work in making room, and goes on with it on the next try.
    Evicting,
    /// The store waits for something from outside: run the request again once that is done.
    Pending(Ticket),
}

/// Names what a postponed request waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u64);

impl Ticket {
    /// The tickets of runs of writes begin here. Those of disk reads stay below.
    pub const FIRST_RUN: Self = Self(1 << 62);
    /// The other shards' answer to a request for memory.
    pub const MEMORY: Self = Self(u64::MAX);
    /// A reader of a pinned value has finished or stalled.
    pub const PINS: Self = Self(u64::MAX - 1);
    /// A reply from the source that the shard follows.
    pub const SOURCE: Self = Self(u64::MAX - 2);
}

/// What is known of an item beside its key and value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ItemInfo {
    pub len: u32,
    pub flags: u32,
    /// As it is after the operation.
    pub cas: u64,
    /// As it was before the operation; [`Deadline::NEVER`] if that created the item.
    pub deadline: Deadline,
    /// Seconds between the previous use and this operation.
    pub idle_secs: u32,
    /// Whether it had been read before this operation.
    pub fetched: bool,
    pub stale: bool,
    pub lease: Lease,
    pub created: bool,
    pub binary_key: bool,
    /// The size class as clients see it, in `1..=63`.
    pub class: u8,
    /// Header, key and value together.
    pub footprint_bytes: u32,
}

/// The right to recompute an item, which only one client gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    Free,
    /// This operation won it.
    Won,
    /// An earlier operation won it.
    Taken,
}

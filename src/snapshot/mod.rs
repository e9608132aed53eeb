//! The saved-cache format: items to checksummed blocks, and back.
//!
//! ```text
//! 0        4096     8192
//! | header | header | block of shard 1 | block of shard 0 | block of shard 1 | ...
//! ```
//!
//! Each shard saves its items hottest first, so whatever cuts a save or a load short costs the
//! coldest. Every block stands alone, so damage costs only the blocks that it touches.
//! `docs/memory-file.md` describes the bytes. Every later release must read them.

mod block;
mod checksum;
mod counts;
mod gap;
mod header;
mod load;
mod quota;
pub mod record;
mod save;

pub use counts::LoadCounts;
pub use gap::Gap;
pub use header::{FileHeader, FileState, Moment, Unreadable};
pub use load::Loader;
pub use save::Saver;

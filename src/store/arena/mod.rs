//! The memory of one shard: pages from the kernel, the chunks that they are cut into, and the
//! layout of an item in them.

pub mod chain;
pub mod class;
pub mod item;
pub mod pages;
pub mod pins;
pub mod region;
pub mod slab;

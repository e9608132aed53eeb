//! Items whose values are on flash.
//!
//! Such an item stays in the slab and the index as a *stub*: its header, key and flags, and in
//! place of the value the span of its record. So whatever needs no value treats it like any other.
//! The stubs make up the FLASH queue, in the order of their records, and the oldest is the log's
//! tail.

pub mod demote;
pub mod fetch;
pub mod rescue;
mod stub;

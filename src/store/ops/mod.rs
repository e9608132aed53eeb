//! The rules of each operation: which request may change which item, and into what.

pub mod count;
pub mod get;
pub mod put;
pub mod write;

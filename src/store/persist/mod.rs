//! Outliving the process: items out of a store that ends, and into one that begins.

pub mod drain;
pub mod insert;
pub mod layout;
pub mod restore;
pub mod saved;
pub mod transfer;

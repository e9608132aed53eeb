//! Looking inside a store without changing its items.

pub mod audit;
pub mod dump;
pub mod miniature;
pub mod report;
pub mod sizing;
pub mod survey;

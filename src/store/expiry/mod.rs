//! Which items have expired or were flushed, and on which pages to look for them.

pub mod deadlines;
pub mod departed;
pub mod epoch;

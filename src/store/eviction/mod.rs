//! Which item leaves next: the queues, and the ghost list that they learn from.

pub mod balance;
pub mod ghosts;
pub mod log;
pub mod lru;

//! Which item leaves next: the queues, the shelter for rare sizes, and the ghost list.

pub mod balance;
pub mod ghosts;
pub mod log;
pub mod lru;
mod shelter;

//! `--handover SOCKET`: a new process takes the place of a running one, and no client notices.
//!
//! ```text
//! new                               old
//! Hello                    ───►
//!                          ◄───     Offer, listeners and files, Done        still serves
//! claims all that it needs
//! Links, Ready             ───►     detaches its clients                    clients wait
//!                          ◄───     Connections, Done
//! Taken                    ───►
//!                          ◄───     Commit
//! serves, and moves the items       ends once it has no items and carries no TLS connection
//! ```
//!
//! At most one of the two runs clients' commands. The new one does so only after `Commit`, and the
//! old one never again once it has read `Taken`. If anything fails before that, the old one takes
//! its clients back. docs/handover.md has the format.

mod carrier;
mod channel;
mod control;
mod door;
mod links;
mod message;
mod predecessor;
mod successor;

pub use self::control::Control;
pub use self::door::Door;
pub use self::message::fingerprint;
pub use self::predecessor::{Predecessor, Search};
pub use self::successor::{Holdings, ItemRoute, Succession, hand_over};

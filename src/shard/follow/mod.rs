//! Following: how a server takes over from another, its *source*, in a migration or an upgrade.
//!
//! One server answers for a key at any moment. Each shard has a *link* to the source, and goes
//! through these phases. `docs/following.md` has the whole design.
//!
//! | Phase | Who answers | What the shard does |
//! |---|---|---|
//! | Pass | The source | It sends every call down its link, and stores nothing |
//! | Take | This server | It moves an item from the source when a call needs it |
//! | Alone | This server | It has closed its link, for good |

mod arrival;
mod counters;
mod following;
mod link;
mod moves;
mod pass;
mod prefixes;
mod sockets;
mod take;
mod upgrade;

pub use self::following::Following;
pub use self::link::{Link, LinkId, LinkInput, LinkOutput};
pub use self::pass::{Errand, Passed};
pub use self::sockets::LinkSockets;
pub use self::take::Gate;
pub use self::upgrade::LIST_BYTES;

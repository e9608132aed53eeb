//! How calls travel from a connection to the shard that owns their keys, and replies back.

mod batch;
mod calls;
mod replies;
mod router;

pub use batch::{Batch, BatchId, Caller, Place, Run};
pub use calls::{Calls, Payload};
pub use replies::Reason;
pub use router::{Router, Traffic};

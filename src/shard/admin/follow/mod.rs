//! The `follow` commands. They are broadcasts and not calls, so a source never waits behind a call
//! that waits for it.

mod block;
mod fill;
mod orders;
mod source;

pub use self::block::Assembler;

use self::block::Block;
use self::fill::Fill;
use self::orders::Orders;
use self::source::{Description, Serve, Take};
use super::task::{Task, on_each_shard};
use crate::op::ShardId;
use crate::protocol::follow::{Ending, Follow};
use crate::shard::ids::ConnId;
use crate::shard::settings::Settings;

/// Each of these shows keys or takes items, and some can empty the server.
pub fn is_allowed(follow: Follow, settings: &Settings) -> bool {
    let empties = matches!(follow, Follow::Take | Follow::Attach { flush_at: 1.., .. });
    settings.allow_dumps && (settings.allow_flush || !empties)
}

/// A piece of a block is no task.
fn task(follow: Follow, block: Vec<u8>, caller: (ShardId, ConnId)) -> Option<Box<dyn Task>> {
    Some(match follow {
        Follow::Attach { session, cas_floor, flush_at } => {
            Box::new(Orders::new(session, caller, cas_floor, flush_at))
        }
        Follow::Fill { session, done, .. } => {
            Box::new(Fill::new(session, done, Block::new(block, caller.0)))
        }
        Follow::End { session } => on_each_shard("OK", move |parts, _| {
            parts.backend.following().0.end(session, Ending::Finished)
        }),
        Follow::Describe => Box::new(Description::default()),
        Follow::Serve { .. } => Box::new(Serve::new(Block::new(block, caller.0))),
        Follow::Take => Box::new(Take::new(caller)),
        Follow::Piece { .. } => return None,
    })
}

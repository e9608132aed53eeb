//! The `follow` commands. They are broadcasts and not calls, so a source never waits behind a call
//! that waits for it.

mod block;
mod fill;
mod orders;
mod source;

use bytes::BytesMut;

pub use self::block::Assembler;
pub use self::orders::Orders;

use self::block::Block;
use self::fill::Fill;
use self::source::{Description, Serve, Take};
use super::broadcast::Visit;
use crate::op::ShardId;
use crate::protocol::follow::{Ending, Follow};
use crate::shard::backend::Backend;
use crate::shard::ids::ConnId;
use crate::shard::settings::Settings;

#[derive(Debug)]
pub enum Job {
    Attach(Orders),
    Fill(Fill),
    End { session: u64 },
    Describe(Description),
    Serve(Serve),
    Take(Take),
}

/// Each of these shows keys or takes items, and some can empty the server.
pub fn is_allowed(follow: Follow, settings: &Settings) -> bool {
    let empties = matches!(follow, Follow::Take | Follow::Attach { flush_at: 1.., .. });
    settings.allow_dumps && (settings.allow_flush || !empties)
}

impl Job {
    /// A piece of a block is no job.
    fn new(follow: Follow, block: Vec<u8>, caller: (ShardId, ConnId)) -> Option<Self> {
        Some(match follow {
            Follow::Attach { session, cas_floor, flush_at } => {
                Self::Attach(Orders::new(session, caller, cas_floor, flush_at))
            }
            Follow::Fill { session, done, .. } => {
                Self::Fill(Fill::new(session, done, Block::new(block)))
            }
            Follow::End { session } => Self::End { session },
            Follow::Describe => Self::Describe(Description::default()),
            Follow::Serve { .. } => Self::Serve(Serve::new(Block::new(block))),
            Follow::Take => Self::Take(Take::new(caller)),
            Follow::Piece { .. } => return None,
        })
    }

    pub fn visit(&mut self, backend: &mut Backend, output: &mut BytesMut) -> Visit {
        match self {
            Self::Attach(orders) => orders.visit(backend),
            Self::Fill(fill) => fill.visit(backend),
            Self::End { session } => {
                backend.following().0.end(*session, Ending::Finished);
                Visit::Complete
            }
            Self::Describe(description) => description.visit(backend),
            Self::Serve(serve) => serve.visit(backend, output),
            Self::Take(take) => take.visit(backend, output),
        }
    }

    /// Writes the reply of a job that has seen all shards. [`Orders`] ends its rounds itself.
    pub fn conclude(&mut self, output: &mut BytesMut) {
        match self {
            Self::Attach(_) => {}
            Self::Fill(fill) => fill.conclude(output),
            Self::End { .. } => output.extend_from_slice(b"OK\r\n"),
            Self::Describe(description) => description.conclude(output),
            Self::Serve(serve) => serve.conclude(output),
            Self::Take(take) => take.conclude(output),
        }
    }
}

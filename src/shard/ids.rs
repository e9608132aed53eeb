//! The two names of a connection.

/// Names a connection within its shard, until it is released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ConnId(pub u32);

impl ConnId {
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// The driver's name for a connection's socket, which `stats conns` shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SocketId(pub i32);

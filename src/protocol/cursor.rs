//! Where a connection stands in its input. The reader of each protocol moves it on.

use super::role::Role;
use crate::op::Ttl;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub state: ParserState,
    /// Bytes to throw away first: the value behind a refused header.
    pub skip_bytes: u32,
    pub role: Role,
}

impl Cursor {
    #[inline]
    pub fn is_logged_in(&self) -> bool {
        self.role != Role::Anonymous
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParserState {
    /// No byte has arrived yet. The first decides between text and binary.
    Fresh,
    Line,
    Keys(Retrieval),
    /// Skipping the rest of a retrieval's line, after an error or a denial.
    RestOfLine,
    Packet,
}

/// What a retrieval does with each of its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retrieval {
    pub cas: bool,
    pub touch: Option<Ttl>,
}

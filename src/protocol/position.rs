//! Where a parser stands in its input, in terms that another process can go on from.

use super::context::Context;
use super::cursor::{ParserState, Retrieval};
use super::parser::Parser;
use crate::op::{Clock, Ttl};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub place: Place,
    /// Bytes to throw away first: the value behind a refused header.
    pub skip_bytes: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Place {
    /// No byte has settled the protocol yet.
    #[default]
    Start,
    Line,
    /// Among the keys of a `get` or `gets`, or with an `exptime` of a `gat` or `gats`.
    Keys {
        cas: bool,
        exptime: Option<i64>,
    },
    /// In a long line that turned out bad.
    RestOfLine,
    Packet,
}

impl Parser {
    pub fn position(&self, context: &Context) -> Position {
        let place = match self.cursor.state {
            ParserState::Fresh => Place::Start,
            ParserState::Line => Place::Line,
            ParserState::Keys(Retrieval { cas, touch }) => {
                Place::Keys { cas, exptime: touch.map(|ttl| exptime(ttl, context.clock)) }
            }
            ParserState::RestOfLine => Place::RestOfLine,
            ParserState::Packet => Place::Packet,
        };
        Position { place, skip_bytes: self.cursor.skip_bytes }
    }

    /// Moves a new parser to where another has left off.
    pub fn resume(&mut self, Position { place, skip_bytes }: Position, context: &Context) {
        self.cursor.skip_bytes = skip_bytes;
        self.cursor.state = match place {
            Place::Start => self.cursor.state,
            Place::Line => ParserState::Line,
            Place::Keys { cas, exptime } => ParserState::Keys(Retrieval {
                cas,
                touch: exptime.map(|exptime| context.ttl(exptime)),
            }),
            Place::RestOfLine => ParserState::RestOfLine,
            Place::Packet => ParserState::Packet,
        };
    }

    pub fn is_logged_in(&self) -> bool {
        self.cursor.is_logged_in()
    }
}

/// Turns a lifetime back into the exptime that the client wrote.
fn exptime(ttl: Ttl, clock: Clock) -> i64 {
    match ttl {
        Ttl::FOREVER => 0,
        Ttl::Secs(secs) => secs.into(),
        Ttl::Until(deadline) if deadline.time() <= clock.now => -1,
        Ttl::Until(deadline) => {
            let ahead_micros = deadline.time().since(clock.now).as_micros() as u64;
            (clock.unix_micros.saturating_add(ahead_micros + 500_000) / 1_000_000) as i64
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::Time;

    #[test]
    fn an_exptime_comes_back_as_it_was_written() {
        let clock = Clock { now: Time::from_micros(7_300_000), unix_micros: 1_800_000_000_400_000 };
        for written in [0, -1, 1, 2_592_000, 1_800_000_001, 1_900_000_000] {
            assert_eq!(exptime(Ttl::from_exptime(written, clock), clock), written);
        }
    }
}

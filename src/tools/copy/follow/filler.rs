//! One connection that sends records to the target, in blocks.

use std::io::Write;

use super::session::{Session, Stage};
use crate::client::Error;
use crate::protocol::follow::Record;
use crate::tools::copy::counts::Counts;
use crate::tools::copy::plain::too_large;
use crate::tools::copy::server::{Server, numbers};

/// A block ends with the record that reaches this length.
const BLOCK_BYTES: usize = 128 << 10;
const MOST_UNANSWERED_BLOCKS: usize = 2;

pub struct Filler<'a> {
    target: Server,
    session: &'a Session,
    block: Vec<u8>,
    unanswered: usize,
    line: Vec<u8>,
}

impl<'a> Filler<'a> {
    pub fn new(target: Server, session: &'a Session) -> Self {
        Self { target, session, block: Vec::new(), unanswered: 0, line: Vec::new() }
    }

    pub fn push(&mut self, record: &Record, counts: &mut Counts) -> Result<(), Error> {
        if self.block.len() >= BLOCK_BYTES {
            self.send(0, counts)?;
        }
        match record {
            Record::Item(item) if item.value_bytes > self.session.max_value_bytes => {
                counts.fail(1, || too_large(item.key));
                Record::Missing(item.key).write(&mut self.block);
            }
            record => record.write(&mut self.block),
        }
        Ok(())
    }

    /// Confirms the rounds up to `done`, and waits until all that was pushed has arrived.
    pub fn finish(&mut self, done: u64, counts: &mut Counts) -> Result<(), Error> {
        if done > 0 || !self.block.is_empty() {
            self.send(done, counts)?;
        }
        self.await_replies(0, counts)
    }

    pub fn end_session(&mut self) -> Result<(), Error> {
        self.target.ask(&format!("follow end {}", self.session.id)).map(drop)
    }

    fn send(&mut self, done: u64, counts: &mut Counts) -> Result<(), Error> {
        let (session, output) = (self.session.id, self.target.output());
        let _ = write!(output, "follow fill {session} {done} {}\r\n", self.block.len());
        output.append(&mut self.block);
        self.target.send()?;
        self.unanswered += 1;
        self.await_replies(MOST_UNANSWERED_BLOCKS, counts)
    }

    fn await_replies(&mut self, but: usize, counts: &mut Counts) -> Result<(), Error> {
        while self.unanswered > but {
            self.unanswered -= 1;
            let line = self.target.read_line(&mut self.line)?;
            if let Some([stored, superseded, no_room]) = numbers("FILLED", line) {
                counts.copied += stored;
                counts.present += superseded;
                counts.fail(no_room, || self.target.error("was full: raise its -m").to_string());
            } else if line == b"NOT_FOLLOWING" {
                // The stream of orders tells why.
                self.session.enter(Stage::Ending);
            } else {
                return Err(self.target.unexpected(line, "a reply to follow fill"));
            }
        }
        Ok(())
    }
}

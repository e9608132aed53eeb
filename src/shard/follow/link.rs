//! A shard's link: the one connection on which it sends commands to the source, and reads their
//! replies in order.
//!
//! The socket belongs to whichever core accepted it, so the bytes travel between that core and the
//! shard as messages. The shard asks for more input only when it has used up the last, which slows
//! a source that sends faster than items can be stored.

use std::time::Duration;

use bytes::BytesMut;

use crate::op::{ShardId, Time};
use crate::protocol::{SourceKind, SourceReply};

/// An idle link sends `mn` this often, so that it is not closed as idle and silence has a meaning.
const TICK: Duration = Duration::from_secs(1);

/// A source that sends nothing for this many ticks counts as gone. Ticks that this process has
/// missed, as when it was stopped, count as one.
const MOST_SILENT_TICKS: u32 = 30;

/// Values in flight are limited to about this many bytes, judged by the size of recent ones. Their
/// count stays within the two bounds.
const VALUE_BYTES_IN_FLIGHT: usize = 8 << 20;
const VALUES_IN_FLIGHT: (usize, usize) = (4, 512);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId {
    pub session: u64,
    pub shard: ShardId,
}

/// From the shard to the core that has the socket.
#[derive(Debug)]
pub struct LinkOutput {
    pub id: LinkId,
    pub bytes: BytesMut,
    pub wants_input: bool,
    pub closes: bool,
}

/// From the core that has the socket to the shard.
#[derive(Debug)]
pub struct LinkInput {
    pub id: LinkId,
    pub bytes: Vec<u8>,
    pub is_last: bool,
}

pub struct Link {
    id: LinkId,
    kind: SourceKind,
    /// The core that has the socket.
    home: ShardId,
    output: BytesMut,
    input: BytesMut,
    unanswered: usize,
    /// Whether input has been asked for and has yet to come, and whether it should be asked for.
    awaits_input: bool,
    wants_input: bool,
    awaits_heartbeat: bool,
    next_tick: Option<Time>,
    silent_ticks: u32,
    /// The size of the largest of the recent values.
    value_bytes: usize,
    has_hung_up: bool,
    /// Why no further reply will come.
    ending: Option<&'static str>,
}

impl Link {
    pub fn new(id: LinkId, kind: SourceKind, home: ShardId, now: Time) -> Self {
        Self {
            id,
            kind,
            home,
            output: BytesMut::new(),
            input: BytesMut::new(),
            unanswered: 0,
            awaits_input: true,
            wants_input: false,
            awaits_heartbeat: false,
            next_tick: Some(now + TICK),
            silent_ticks: 0,
            value_bytes: 256 << 10,
            has_hung_up: false,
            ending: None,
        }
    }

    pub fn id(&self) -> LinkId {
        self.id
    }

    pub fn kind(&self) -> SourceKind {
        self.kind
    }

    /// Counts `commands` more commands as unanswered, and returns the buffer to write them to.
    pub fn send(&mut self, commands: usize) -> &mut BytesMut {
        self.unanswered += commands;
        &mut self.output
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered
    }

    /// How many values may be in flight in all, and how many for one client.
    pub fn most_values(&self) -> (usize, usize) {
        let (least, most) = VALUES_IN_FLIGHT;
        let total = (VALUE_BYTES_IN_FLIGHT / self.value_bytes.max(1)).clamp(least, most);
        (total, total.div_ceil(8))
    }

    pub fn handle_input(&mut self, LinkInput { bytes, is_last, .. }: LinkInput) {
        self.input.extend_from_slice(&bytes);
        (self.awaits_input, self.silent_ticks) = (false, 0);
        self.has_hung_up |= is_last;
    }

    /// The reply to the oldest command that has had none.
    pub fn poll_reply(&mut self) -> Option<SourceReply> {
        while self.ending.is_none() {
            match SourceReply::read(&mut self.input) {
                // A heartbeat is sent only on an idle link, so its reply comes before all others.
                Ok(Some(reply)) if self.awaits_heartbeat && reply.status() == b"MN" => {
                    self.awaits_heartbeat = false
                }
                Ok(Some(reply)) if self.unanswered > 0 && !self.awaits_heartbeat => {
                    self.unanswered -= 1;
                    if let Some(value) = reply.value() {
                        self.value_bytes = value.len().max(self.value_bytes * 15 / 16);
                    }
                    return Some(reply);
                }
                Ok(None) if self.has_hung_up => self.close("the link to it was closed"),
                Ok(None) => {
                    self.wants_input = !self.awaits_input;
                    break;
                }
                Ok(Some(_)) | Err(_) => self.close("it sent something that is no reply"),
            }
        }
        None
    }

    pub fn close(&mut self, cause: &'static str) {
        self.ending.get_or_insert(cause);
    }

    /// Why the link has ended, if it has.
    pub fn ending(&self) -> Option<&'static str> {
        self.ending
    }

    /// Turns off the time-out, for a source on the same machine: the kernel closes the link if that
    /// process ends.
    pub fn wait_for_ever(&mut self) {
        self.next_tick = None;
    }

    pub fn handle_time(&mut self, now: Time) {
        let Some(next_tick) = self.next_tick.as_mut().filter(|at| **at <= now) else { return };
        *next_tick = now + TICK;
        if self.unanswered == 0 && !self.awaits_heartbeat {
            self.output.extend_from_slice(b"mn\r\n");
            self.awaits_heartbeat = true;
        }
        self.silent_ticks += u32::from(self.awaits_input);
        if self.silent_ticks > MOST_SILENT_TICKS {
            self.close("it has been silent for 30 s");
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.next_tick
    }

    /// The next message for the socket, with the core that has it.
    pub fn poll_output(&mut self) -> Option<(ShardId, LinkOutput)> {
        let (wants_input, closes) = (std::mem::take(&mut self.wants_input), self.ending.is_some());
        self.awaits_input |= wants_input;
        (wants_input || closes || !self.output.is_empty()).then(|| {
            (self.home, LinkOutput { id: self.id, bytes: self.output.split(), wants_input, closes })
        })
    }
}

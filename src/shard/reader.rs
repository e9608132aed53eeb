//! Parses a connection's input into a window, and routes each call as it is read.

use std::ops::{ControlFlow, Range};

use super::admin::Tour;
use super::batch::BatchId;
use super::window::{LEAST_WEIGHT, Window, returns_value, weight_of, without_value};
use super::{ConnId, Shard};
use crate::protocol::{Call, Command, Escaped, Step};

/// A longer value travels in a buffer of its own, and ends its window.
const LONGEST_INLINE_VALUE_BYTES: usize = 32 << 10;

/// So does a value longer than this that ends the inbox, which can then be that buffer.
const LONGEST_COPIED_VALUE_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Inbox,
    Borrowed,
}

/// How the reading of one window ended.
#[derive(Default)]
pub struct Read {
    pub taken: usize,
    /// The length that the rest of the input must reach, if that is why it ended.
    pub need: Option<usize>,
    /// A large value that is still in the input, and the batch whose last call lacks it.
    pub bulk: Option<(Range<usize>, BatchId)>,
}

impl Shard {
    /// Parses commands into `window` until it is full or one of them must stand last.
    pub(super) fn read_window(
        &mut self,
        id: ConnId,
        input: &[u8],
        source: Source,
        window: &mut Window,
    ) -> Read {
        let share_bytes = self.pressure.share_bytes();
        let conn = &mut self.conns[id];
        let hint_bytes = conn.reply_hint_bytes as usize;
        let read_weight = hint_bytes.clamp(LEAST_WEIGHT, share_bytes);
        let takes_shortcut = hint_bytes <= share_bytes
            && !conn.deaf
            && !tracing::event_enabled!(tracing::Level::TRACE);
        let (mut read, mut commands) = (Read::default(), 0);
        while window.weight + window.ready_weight < share_bytes && read.taken < share_bytes {
            let parser = &mut self.conns[id].parser;
            commands += usize::from(!parser.is_among_keys());
            let rest = &input[read.taken..];
            if commands > self.settings.commands_per_turn {
                break;
            } else if rest.is_empty() {
                return Read { need: Some(1), ..read };
            } else if takes_shortcut && let Some((len, call)) = parser.next_read(rest) {
                read.taken += len;
                let hash = self.router.hash(call.key);
                window.send(&mut self.router, hash, &call, read_weight, None);
            } else if self.read_command(id, input, source, window, &mut read).is_break() {
                break;
            }
        }
        read
    }

    /// Adds any one command to `window`, and says whether another may follow it.
    #[inline(never)]
    fn read_command(
        &mut self,
        id: ConnId,
        input: &[u8],
        source: Source,
        window: &mut Window,
        read: &mut Read,
    ) -> ControlFlow<()> {
        let conn = &mut self.conns[id];
        let mut step = conn.parser.next(&input[read.taken..], &mut self.context);
        let command = match &mut step {
            Step::Need(len) => {
                read.need = Some(*len);
                return ControlFlow::Break(());
            }
            Step::Took(len, command) => {
                read.taken += *len;
                command
            }
        };
        match command {
            Command::Call(call) => {
                tracing::trace!("<{} {} {:?}", conn.socket.0, Escaped::lightly(call.key), call.op);
                if conn.deaf {
                    call.op = without_value(call.op);
                }
                let ends_inbox = source == Source::Inbox && read.taken == input.len();
                let longest = if ends_inbox {
                    LONGEST_COPIED_VALUE_BYTES
                } else {
                    LONGEST_INLINE_VALUE_BYTES
                };
                let bulk = (call.value.len() > longest)
                    .then(|| range_in(input, std::mem::take(&mut call.value)));

                // A client that reads large values will likely read another, and room sent along
                // saves a second trip.
                let (hint_bytes, share_bytes) =
                    (conn.reply_hint_bytes as usize, self.pressure.share_bytes());
                let mut room = None;
                if hint_bytes > share_bytes
                    && window.slots.is_empty()
                    && returns_value(&call.op)
                    && self.pressure.waiters() == 0
                {
                    conn.pace.restart();
                    room = self.buffers.grant(hint_bytes + Call::REPLY_OVERHEAD_BYTES);
                }
                let (hash, weight) =
                    (self.router.hash(call.key), weight_of(&call.op, hint_bytes, share_bytes));
                let batch = window.send(&mut self.router, hash, call, weight, room);
                read.bulk = bulk.map(|value| (value, batch));
                return if read.bulk.is_some() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                };
            }
            Command::Nothing => return ControlFlow::Continue(()),
            Command::Reply(reply) => {
                window.add_replies(|out| reply.write(out));
                window.ready_weight += LEAST_WEIGHT;
                return ControlFlow::Continue(());
            }
            Command::Login(login) => {
                let accepted = self.host.verify(login.user, login.password);
                conn.parser.set_logged_in(accepted);
                self.counters.auth_cmds += 1;
                self.counters.auth_errors += u64::from(!accepted);
                window.add_replies(|out| login.verdict(accepted).write(out));
            }
            Command::Close(reply) => {
                conn.quitting = true;
                window.add_replies(|out| reply.write(out));
            }
            Command::Admin(admin, voice) => {
                tracing::trace!("<{} {admin:?}", conn.socket.0);
                conn.tour = Some(Tour::new(self.id, id, *admin, *voice));
            }
        }
        ControlFlow::Break(())
    }
}

/// Where `part` lies in `whole`.
fn range_in(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

//! Parses a connection's input into one step, and routes each call as it is read.

use std::ops::{ControlFlow, Range};

use super::connection::{Connection, Input};
use super::step::{LEAST_WEIGHT, Step, returns_value, weight_of, without_value};
use super::window::{Extent, Resources};
use crate::op::{Op, ShardId};
use crate::protocol::{self, Admin, Call, Command, Context, ReplyFormat, Role};
use crate::shard::buffer::Account;
use crate::shard::exchange::Payload;
use crate::shard::host::Process;

/// A longer value travels in a buffer of its own, and ends its window.
const LONGEST_INLINE_VALUE_BYTES: usize = 32 << 10;

/// So does a value longer than this that ends the inbox, which can then be that buffer.
const LONGEST_COPIED_VALUE_BYTES: usize = 4 << 10;

/// Why a step ended. All but the first end its window too.
#[derive(Debug)]
pub enum Stop {
    /// The next call must wait for this step. The window has used this much.
    NextStep(Extent),
    /// The window is full, or its last command must stand last.
    Full,
    /// The rest of the input must reach this length.
    Need(usize),
    /// The last call for this shard lacks its value, which lies here in the input.
    Value(ShardId, Range<usize>),
    Login {
        accepted: bool,
    },
    Denied,
    Admin(Admin, ReplyFormat, Box<[u8]>),
}

pub struct Reader<'a> {
    pub conn: &'a mut Connection,
    pub step: &'a mut Step,
    pub resources: &'a mut Resources,
    pub context: &'a mut Context,
    pub process: &'a dyn Process,
    /// Whether the input is the front of the inbox, and not the driver's to reuse.
    pub owns_input: bool,
    /// Whether a reservation may be taken on a guess.
    pub may_guess: bool,
}

impl Reader<'_> {
    /// Returns how much of the input it took.
    #[inline]
    pub fn read(mut self, input: &[u8]) -> (usize, Stop) {
        if self.conn.take_refusal() {
            return self.refuse_value(input);
        }
        let share_bytes = self.resources.budget.share_bytes();
        let Extent { mut commands, input_bytes, weight } = self.conn.window.extent();
        let most_input = share_bytes.saturating_sub(input_bytes as usize);
        let most_weight = share_bytes.saturating_sub(weight as usize);
        let hint_bytes = self.conn.window.reply_hint_bytes();
        let read_weight = hint_bytes.clamp(LEAST_WEIGHT, share_bytes);
        let takes_shortcut = hint_bytes <= share_bytes && !self.conn.is_write_closed();
        let mut taken = 0;
        while self.step.weight() < most_weight && taken < most_input {
            let (parser, rest) = (self.conn.parser, &input[taken..]);
            let counted = commands + u32::from(!parser.is_among_keys());
            let flow = if counted as usize > self.resources.commands_per_window {
                break;
            } else if rest.is_empty() {
                return (taken, Stop::Need(1));
            } else if takes_shortcut && let Some((len, call)) = self.conn.parser.next_read(rest) {
                let router = &mut self.resources.router;
                let hash = router.hash(call.key);
                if self.step.admits(router.owner(hash), true) {
                    self.step.send(router, hash, &call, read_weight, Payload::Inline);
                    (taken, commands) = (taken + len, counted);
                    continue;
                }
                ControlFlow::Break(None)
            } else {
                self.read_command(input, &mut taken)
            };
            match flow {
                ControlFlow::Continue(()) => commands = counted,
                ControlFlow::Break(Some(stop)) => return (taken, stop),
                ControlFlow::Break(None) => {
                    self.conn.parser = parser;
                    let input_bytes = input_bytes + taken as u32;
                    let weight = weight + self.step.weight() as u32;
                    return (taken, Stop::NextStep(Extent { commands, input_bytes, weight }));
                }
            }
        }
        (taken, Stop::Full)
    }

    /// Adds any one command to the step. It breaks with `None`, having taken nothing, if the
    /// command belongs in the next step.
    #[inline(never)]
    fn read_command(&mut self, input: &[u8], taken: &mut usize) -> ControlFlow<Option<Stop>> {
        let Self { conn, step, resources, context, .. } = self;
        let mut parsed = conn.parser.next(&input[*taken..], context);
        let (end, command) = match &mut parsed {
            protocol::Step::Need(len) => return ControlFlow::Break(Some(Stop::Need(*len))),
            protocol::Step::Took(len, command) => (*taken + *len, command),
        };
        let stop = match command {
            Command::Call(call) => {
                let Resources { router, budget, .. } = resources;
                let hash = router.hash(call.key);
                let owner = router.owner(hash);
                if !step.admits(owner, call.op.is_read()) {
                    return ControlFlow::Break(None);
                }
                if conn.is_write_closed() {
                    call.op = without_value(call.op);
                }
                let longest = match self.owns_input && end == input.len() {
                    true => LONGEST_COPIED_VALUE_BYTES,
                    false => LONGEST_INLINE_VALUE_BYTES,
                };
                let value = (call.value.len() > longest)
                    .then(|| range_in(input, std::mem::take(&mut call.value)));

                // A client that reads large values will likely read another, and room sent along
                // saves a second trip.
                let (hint_bytes, share_bytes) =
                    (conn.window.reply_hint_bytes(), budget.share_bytes());
                let room_bytes = hint_bytes + Call::REPLY_OVERHEAD_BYTES;
                let guesses = hint_bytes > share_bytes
                    && self.may_guess
                    && returns_value(&call.op)
                    && step.is_empty()
                    && !conn.window.has_output()
                    && budget.fits(Account::Main, room_bytes);
                let room = guesses.then(|| budget.reserve(Account::Main, room_bytes)).flatten();
                let weight = weight_of(&call.op, hint_bytes, share_bytes);
                step.send(router, hash, call, weight, room.map_or(Payload::Inline, Payload::Room));
                value.map(|value| Stop::Value(owner, value))
            }
            Command::Nothing => None,
            Command::Reply(reply) => {
                if let Some(error) = reply.error() {
                    tracing::debug!(peer = %conn.peer(), "refused a command: {error}");
                }
                step.reply(|out| reply.write(out));
                None
            }
            Command::Login(login) => {
                let accepted = self.process.verify(login.user, login.password);
                let role = accepted.then(|| self.process.role(login.user)).flatten();
                let accepted = role.is_some();
                conn.parser.set_role(role.unwrap_or(Role::Anonymous));
                conn.totals.user = accepted.then(|| login.user.into());
                if !accepted {
                    // The name is left out, since people type passwords into it.
                    tracing::warn!(peer = %conn.peer(), "a login failed");
                }
                step.reply(|out| login.verdict(accepted).write(out));
                Some(Stop::Login { accepted })
            }
            Command::Denied(reply) => {
                step.reply(|out| reply.write(out));
                Some(Stop::Denied)
            }
            Command::Close(reply) => {
                conn.end_input(Input::Quit);
                step.reply(|out| reply.write(out));
                Some(Stop::Full)
            }
            Command::Admin(admin, format, prefix) => {
                Some(Stop::Admin(*admin, *format, (*prefix).into()))
            }
        };
        *taken = end;
        stop.map_or(ControlFlow::Continue(()), |stop| ControlFlow::Break(Some(stop)))
    }

    /// Reads the header of a value for which there is no memory as if no value were allowed. The
    /// parser then throws the value away as it arrives.
    #[cold]
    fn refuse_value(mut self, input: &[u8]) -> (usize, Stop) {
        let limit = std::mem::take(&mut self.context.settings.max_value_bytes);
        let mut parser = self.conn.parser;
        let refused = match parser.next(input, self.context) {
            protocol::Step::Took(
                len,
                Command::Call(call @ Call { op: Op::Oversize { .. }, .. }),
            ) => {
                let router = &mut self.resources.router;
                let hash = router.hash(call.key);
                self.step.admits(router.owner(hash), false);
                self.step.send(router, hash, &call, LEAST_WEIGHT, Payload::Unavailable);
                self.conn.parser = parser;
                Some(len)
            }
            _ => None,
        };
        let mut taken = refused.unwrap_or(0);
        // A command that is bad in another way too gets that error, and its value goes as well.
        let stop = refused.is_none().then(|| self.read_command(input, &mut taken).break_value());
        self.context.settings.max_value_bytes = limit;
        (taken, stop.flatten().flatten().unwrap_or(Stop::Full))
    }
}

/// Where `part` lies in `whole`.
fn range_in(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

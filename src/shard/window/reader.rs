//! Parses the front of a connection's input into the calls of one window.

use std::ops::Range;

use super::calls::{Calls, Effect};
use crate::op::{KeyHasher, MAX_KEY_BYTES, Op, ShardId};
use crate::protocol::{Admin, Call, Command, Context, Login, Parser, ReplyFormat, Step};
use crate::shard::budget::Buffer;
use crate::shard::settings::Settings;

/// The least that a command weighs, which limits how many a window holds.
const LEAST_WEIGHT: usize = 256;

/// What the reader asks of the connection that it reads for.
pub trait Client {
    fn parser(&mut self) -> &mut Parser;

    /// Checks a login, and acts on the verdict.
    fn log_in(&mut self, login: &Login) -> bool;

    /// Notes a command that is answered with this error.
    fn note_error(&mut self, error: &'static str);

    /// Notes a command that its login may not run.
    fn note_denial(&mut self);
}

/// How much one window may take.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Of input, and of the replies that are expected.
    pub bytes: usize,
    /// The guess at the length of a reply with a value.
    pub reply_bytes: usize,
    /// The first command's value is to be thrown away, since there is no memory for it.
    pub refuses_value: bool,
}

/// Why a window ends where it does.
#[derive(Debug)]
pub enum End {
    /// The rest of the input must reach this length.
    Input(usize),
    /// It is full, or its last command must stand last.
    Full,
    Quit,
    Admin(Admin, ReplyFormat, Box<[u8]>),
}

/// What was read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub input_bytes: usize,
    pub reads: u32,
    pub writes: u32,
    /// The calls whose keys other shards own.
    pub foreign: u32,
    /// The calls whose replies may have a value.
    pub values: u32,
}

pub struct Reader {
    context: Context,
    hasher: KeyHasher,
    id: ShardId,
    shards: u16,
    most_commands: usize,
}

impl Reader {
    pub fn new(id: ShardId, settings: &Settings, hasher: KeyHasher) -> Self {
        Self {
            context: Context::new(settings.protocol, settings.require_login),
            hasher,
            id,
            shards: settings.store.shards,
            most_commands: settings.commands_per_turn,
        }
    }

    #[inline]
    pub fn context(&self) -> &Context {
        &self.context
    }

    #[inline]
    pub fn context_mut(&mut self) -> &mut Context {
        &mut self.context
    }

    /// Fills `calls`, which keep `input`.
    #[inline]
    pub(super) fn read(
        &mut self,
        mut input: Buffer,
        calls: &mut Calls,
        client: &mut impl Client,
        limits: Limits,
    ) -> (Extent, End) {
        let value_weight = limits.reply_bytes.clamp(LEAST_WEIGHT, limits.bytes);
        // A reservation is for one value. Its window must not hold it while waiting for another.
        let is_single = input.is_reserved() || limits.refuses_value;
        let most_commands = if is_single { 1 } else { self.most_commands };
        let Range { start, end: input_end } = input.pending_range();
        let (mut extent, mut at, mut commands, mut weight) = (Extent::default(), start, 0, 0);
        let end = loop {
            let (bytes, parser) = (&input.whole()[..input_end], client.parser());
            commands += usize::from(!parser.is_among_keys());
            if at == input_end {
                break End::Input(1);
            } else if commands > most_commands || weight.max(at - start) >= limits.bytes {
                break End::Full;
            } else if let Some((len, call)) = parser.next_read(&bytes[at..]) {
                self.push(calls, bytes, &call, &mut extent);
                (extent.reads, extent.values) = (extent.reads + 1, extent.values + 1);
                (at, weight) = (at + len, weight + value_weight);
            } else {
                let values = extent.values;
                let end = self.read_any(&mut input, &mut at, calls, client, limits, &mut extent);
                weight += if extent.values > values { value_weight } else { LEAST_WEIGHT };
                if let Some(end) = end {
                    break end;
                }
            }
        };
        calls.input = input;
        (Extent { input_bytes: at - start, ..extent }, end)
    }

    /// Reads a command of any kind, and says if the window ends there.
    #[inline(never)]
    fn read_any(
        &mut self,
        input: &mut Buffer,
        at: &mut usize,
        calls: &mut Calls,
        client: &mut impl Client,
        limits: Limits,
        extent: &mut Extent,
    ) -> Option<End> {
        let (bytes, start) = (&input.whole()[..input.pending_range().end], *at);
        let most_value_bytes = self.context.settings.max_value_bytes;
        if limits.refuses_value {
            // The parser then throws the value away as it arrives.
            self.context.settings.max_value_bytes = 0;
        }
        let mut decoded = None;
        let end = match client.parser().next(&bytes[start..], &mut self.context) {
            Step::Need(len) => Some(End::Input(len)),
            Step::Took(len, command) => {
                *at += len;
                match command {
                    Command::Call(call) => {
                        let hash = self.hasher.hash(call.key);
                        let owner = hash.shard(self.shards);
                        calls.push(bytes, &call, hash, owner);
                        extent.foreign += u32::from(owner != self.id);
                        extent.reads += u32::from(call.op.is_read());
                        extent.writes += u32::from(!call.op.is_read());
                        extent.values += u32::from(call.op.returns_value());
                        if limits.refuses_value && matches!(call.op, Op::Oversize { .. }) {
                            calls.entries[0].effect = Effect::Unbuffered;
                        }
                        if !bytes.as_ptr_range().contains(&call.key.as_ptr()) {
                            let (key, _) = decoded.insert(([0; MAX_KEY_BYTES], call.key.len()));
                            key[..call.key.len()].copy_from_slice(call.key);
                        }
                        None
                    }
                    Command::Nothing => None,
                    Command::Reply(reply) => {
                        reply.error().inspect(|error| client.note_error(error));
                        calls.push_reply(reply);
                        None
                    }
                    Command::Login(login) => {
                        calls.push_reply(login.verdict(client.log_in(&login)));
                        Some(End::Full)
                    }
                    Command::Denied(reply) => {
                        client.note_denial();
                        calls.push_reply(reply);
                        None
                    }
                    Command::Close(reply) => {
                        calls.push_reply(reply);
                        Some(End::Quit)
                    }
                    Command::Admin(admin, format, prefix) => {
                        Some(End::Admin(admin, format, prefix.into()))
                    }
                }
            }
        };
        if let Some((key, len)) = &decoded {
            calls.place_key(input.whole_mut(), start, &key[..*len]);
        }
        self.context.settings.max_value_bytes = most_value_bytes;
        end
    }

    #[inline(always)]
    fn push(&self, calls: &mut Calls, input: &[u8], call: &Call, extent: &mut Extent) {
        let hash = self.hasher.hash(call.key);
        let owner = hash.shard(self.shards);
        calls.push(input, call, hash, owner);
        extent.foreign += u32::from(owner != self.id);
    }
}

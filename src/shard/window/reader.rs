//! Parses the front of a connection's input into the calls of one window.

use std::ops::Range;

use super::calls::{Calls, Effect};
use super::replies::planned_bytes;
use crate::op::{KeyHash, KeyHasher, MAX_KEY_BYTES, Op, Put, PutMode, ShardId};
use crate::protocol::{
    Admin, Command, Context, Login, Parsed, Parser, PlainGet, ReplyFormat, Template,
};
use crate::shard::budget::Buffer;
use crate::shard::settings::Settings;

/// A window has a budget of reply bytes, and each command counts as at least this many.
const LEAST_WEIGHT: usize = 256;

/// What the reader asks of the connection that it reads for.
pub trait ReaderHost {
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
    pub input_bytes: usize,
    /// What the replies may be expected to come to.
    pub output_bytes: usize,
    /// The guess at the length of a reply with a value.
    pub reply_bytes: usize,
    /// The first command's value is to be thrown away, since there is no memory for it.
    pub refuses_value: bool,
    /// Gets that may change an item are expected to, and so run in order.
    pub expects_writes: bool,
}

/// Why a window ends where it does.
#[derive(Debug)]
pub enum WindowEnd {
    /// The rest of the input must reach this length.
    Input(usize),
    /// It is full, or its last command must stand last.
    Full,
    Quit,
    Admin(Admin, ReplyFormat, Box<[u8]>),
}

/// How much input a window has taken, and how many calls of each kind it holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub input_bytes: usize,
    pub reads: u32,
    /// The calls that can change an item, and those of them that are gets.
    pub writes: u32,
    pub gets_that_may_write: u32,
    /// The calls whose keys other shards own.
    pub foreign: u32,
    /// The calls whose replies may have a value.
    pub values: u32,
}

impl Extent {
    #[inline(always)]
    fn count(&mut self, op: &Op, calls: u32) {
        if op.is_read() {
            self.reads += calls;
        } else {
            self.writes += calls;
            self.gets_that_may_write += calls * u32::from(matches!(op, Op::Get(_)));
        }
        self.values += calls * u32::from(op.returns_value());
    }
}

pub struct Reader {
    context: Context,
    hasher: KeyHasher,
    id: ShardId,
    shards: u16,
    most_commands: usize,
    has_cas: bool,
}

impl Reader {
    pub fn new(id: ShardId, settings: &Settings, hasher: KeyHasher) -> Self {
        Self {
            context: Context::new(settings.protocol, settings.require_login),
            hasher,
            id,
            shards: settings.store.shards,
            most_commands: settings.commands_per_turn,
            has_cas: settings.store.cas,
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

    /// If `input` begins with a set that the client may run, its owner and the length of its value.
    pub fn peek_set(&mut self, input: &[u8], mut parser: Parser) -> Option<(ShardId, usize)> {
        let Parsed::Took(_, Command::Call(call)) = parser.next(input, &mut self.context) else {
            return None;
        };
        matches!(call.op, Op::Put(Put { mode: PutMode::Set, .. }))
            .then(|| (self.hasher.hash(call.key).shard(self.shards), call.value.len()))
    }

    /// Fills `calls`, which keep `input`.
    #[inline]
    pub(super) fn read(
        &mut self,
        mut input: Buffer,
        calls: &mut Calls,
        client: &mut impl ReaderHost,
        limits: Limits,
    ) -> (Extent, WindowEnd) {
        // A reservation is for one value. Its window must not hold it while waiting for another.
        let is_single = input.is_reserved() || limits.refuses_value;
        let Range { start, end: input_end } = input.pending_range();
        let mut progress = ReaderCursor {
            at: start,
            last_start: input_end.min(start + limits.input_bytes),
            commands_left: if is_single { 1 } else { self.most_commands },
            weight_left: limits.output_bytes as isize,
            value_weight: planned_bytes(limits.reply_bytes).clamp(LEAST_WEIGHT, limits.output_bytes)
                as isize,
            extent: Extent::default(),
        };
        let end = loop {
            if !limits.refuses_value {
                self.read_plain(&input.whole()[..input_end], calls, client.parser(), &mut progress);
            }
            if progress.at == input_end {
                break WindowEnd::Input(1);
            } else if !progress.has_space(client.parser()) {
                break WindowEnd::Full;
            }
            progress.commands_left -= usize::from(!client.parser().is_among_keys());
            if let Some(end) = self.read_any(&mut input, calls, client, limits, &mut progress) {
                break end;
            }
        };
        // Without a CAS, a touch that runs again could not tell that it has already run.
        (calls.input, calls.expects_writes) = (input, limits.expects_writes || !self.has_cas);
        (Extent { input_bytes: progress.at - start, ..progress.extent }, end)
    }

    /// Reads plain gets and sets, for as long as nothing else comes.
    #[inline(never)]
    fn read_plain(
        &self,
        input: &[u8],
        calls: &mut Calls,
        parser: &mut Parser,
        so_far: &mut ReaderCursor,
    ) {
        // A copy, which can stay in registers.
        let (mut progress, mut gets) = (*so_far, 0);
        while progress.has_bytes_left()
            && let Some((len, get)) = parser.next_key(&input[progress.at..])
        {
            self.take_get(input, (len, get), calls, &mut progress);
            gets += 1;
        }
        let plain = parser.between_commands();
        while let Some(plain) = plain
            && progress.has_bytes_left()
            && progress.commands_left > 0
        {
            let rest = &input[progress.at..];
            if let Some((len, get)) = plain.next_get(rest) {
                self.take_get(input, (len, get), calls, &mut progress);
                gets += 1;
            } else if let Some((len, set)) = plain.next_set(rest, &self.context) {
                let (hash, owner) = self.locate(set.key);
                calls.push(input, &set, hash, owner);
                progress.advance(len, LEAST_WEIGHT as isize, owner != self.id);
                progress.extent.writes += 1;
            } else {
                break;
            }
            progress.commands_left -= 1;
        }
        progress.extent.reads += gets;
        progress.extent.values += gets;
        *so_far = progress;
    }

    #[inline(always)]
    fn take_get(
        &self,
        input: &[u8],
        (len, get): (usize, PlainGet),
        calls: &mut Calls,
        progress: &mut ReaderCursor,
    ) {
        let (hash, owner) = self.locate(get.key);
        calls.push_get(input, get, hash, owner);
        progress.advance(len, progress.value_weight, owner != self.id);
    }

    /// Parses one command of any kind, and those behind it that differ only in their keys. Returns
    /// the reason if the window ends there.
    #[inline(never)]
    fn read_any(
        &mut self,
        input: &mut Buffer,
        calls: &mut Calls,
        client: &mut impl ReaderHost,
        limits: Limits,
        progress: &mut ReaderCursor,
    ) -> Option<WindowEnd> {
        progress.weight_left -= LEAST_WEIGHT as isize;
        let (bytes, start) = (&input.whole()[..input.pending_range().end], progress.at);
        let parser_before = *client.parser();
        let most_value_bytes = self.context.settings.max_value_bytes;
        if limits.refuses_value {
            // The parser then throws the value away as it arrives.
            self.context.settings.max_value_bytes = 0;
        }
        let mut decoded = None;
        let end = match client.parser().next(&bytes[start..], &mut self.context) {
            Parsed::Need(len) => Some(WindowEnd::Input(len)),
            Parsed::Took(len, command) => {
                progress.at += len;
                match command {
                    Command::Call(call) => {
                        let hash = self.hasher.hash(call.key);
                        let owner = hash.shard(self.shards);
                        calls.push(bytes, &call, hash, owner);
                        if limits.refuses_value && matches!(call.op, Op::Oversize { .. }) {
                            calls.entries[0].effect = Effect::Unbuffered;
                        }
                        if !bytes.as_ptr_range().contains(&call.key.as_ptr()) {
                            let (key, _) = decoded.insert(([0; MAX_KEY_BYTES], call.key.len()));
                            key[..call.key.len()].copy_from_slice(call.key);
                        }
                        let (op, parser) = (call.op, client.parser());
                        let template =
                            parser.template(parser_before, &bytes[start..][..len], &call);
                        let weight = progress.weight_of(&op);
                        progress.advance(0, weight - LEAST_WEIGHT as isize, owner != self.id);
                        let alike = template.map_or(0, |template| {
                            self.read_alike(bytes, (template, weight), calls, parser, progress)
                        });
                        progress.extent.count(&op, 1 + alike);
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
                        Some(WindowEnd::Full)
                    }
                    Command::Denied(reply) => {
                        client.note_denial();
                        calls.push_reply(reply);
                        None
                    }
                    Command::Close(reply) => {
                        calls.push_reply(reply);
                        Some(WindowEnd::Quit)
                    }
                    Command::Admin(admin, format, prefix) => {
                        Some(WindowEnd::Admin(admin, format, prefix.into()))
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

    /// Reads the commands that fit the template of the latest call, and counts them.
    #[inline(always)]
    fn read_alike(
        &self,
        input: &[u8],
        (template, weight): (Template, isize),
        calls: &mut Calls,
        parser: &Parser,
        progress: &mut ReaderCursor,
    ) -> u32 {
        let mut count = 0;
        while progress.has_space(parser)
            && let Some((len, key)) = template.next(&input[progress.at..])
        {
            let (hash, owner) = self.locate(key);
            calls.push_alike(input, key, hash, owner);
            progress.advance(len, weight, owner != self.id);
            progress.commands_left -= usize::from(!parser.is_among_keys());
            count += 1;
        }
        count
    }

    #[inline(always)]
    fn locate(&self, key: &[u8]) -> (KeyHash, ShardId) {
        let hash = self.hasher.hash(key);
        (hash, hash.shard(self.shards))
    }
}

/// How far the reading of one window has got.
#[derive(Clone, Copy)]
struct ReaderCursor {
    at: usize,
    /// No command begins here or later.
    last_start: usize,
    commands_left: usize,
    weight_left: isize,
    /// The weight of a call whose reply may have a value.
    value_weight: isize,
    extent: Extent,
}

impl ReaderCursor {
    #[inline(always)]
    fn advance(&mut self, len: usize, weight: isize, is_foreign: bool) {
        (self.at, self.weight_left) = (self.at + len, self.weight_left - weight);
        self.extent.foreign += u32::from(is_foreign);
    }

    #[inline(always)]
    fn weight_of(&self, op: &Op) -> isize {
        if op.returns_value() { self.value_weight } else { LEAST_WEIGHT as isize }
    }

    #[inline(always)]
    fn has_bytes_left(&self) -> bool {
        self.at < self.last_start && self.weight_left > 0
    }

    #[inline(always)]
    fn has_space(&self, parser: &Parser) -> bool {
        self.has_bytes_left() && (self.commands_left > 0 || parser.is_among_keys())
    }
}

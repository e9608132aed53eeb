//! Opens and closes a core's windows, and gives them their buffers from the budget.

use std::rc::Rc;

use super::journal::{AdminEvent, Journal};
use super::state::{Connection, Input};
use crate::op::{Clock, KeyHasher, ShardId};
use crate::protocol::{Call, Context, Login, Parser, Role};
use crate::shard::budget::{Budget, Buffer, LEAST_SHARE_BYTES, Pool};
use crate::shard::host::Host;
use crate::shard::ids::ConnId;
use crate::shard::settings::Settings;
use crate::shard::window::{LARGE_VALUE_BYTES, Limits, Reader, ReaderHost, Window, WindowEnd};

pub struct Windows {
    id: ShardId,
    host: Rc<dyn Host>,
    reader: Reader,
    spares: Pool<Window>,
}

impl Windows {
    pub fn new(id: ShardId, settings: &Settings, hasher: KeyHasher, host: Rc<dyn Host>) -> Self {
        Self { id, host, reader: Reader::new(id, settings, hasher), spares: Pool::default() }
    }

    /// The parser's context, which also holds the time of this turn.
    #[inline]
    pub fn context(&self) -> &Context {
        self.reader.context()
    }

    #[inline]
    pub fn set_clock(&mut self, clock: Clock) {
        self.reader.context_mut().clock = clock;
    }

    /// Parses the front of a connection's inbox. If there is no whole command, it says how long the
    /// input must get.
    #[inline]
    pub fn open(
        &mut self,
        (id, conn): (ConnId, &mut Connection),
        budget: &mut Budget,
        journal: &mut Journal,
    ) -> Result<Window, usize> {
        let input = conn.inbox.lend().ok_or(1usize)?;
        let mut window = self.spares.take().unwrap_or_default();
        let limits = Limits {
            input_bytes: budget.share_bytes(),
            output_bytes: reply_share_bytes(conn, budget),
            reply_bytes: conn.reply_hint_bytes as usize,
            refuses_value: conn.take_refusal(),
            expects_writes: conn.have_gets_written,
        };
        let client = &mut Reading { conn, journal, host: &*self.host };
        let (extent, end) = window.open(input, &mut self.reader, client, limits);
        budget.charge(window.footprint_bytes());
        conn.inbox.note_taken(extent.input_bytes);
        match end {
            WindowEnd::Input(need) if window.is_done() => {
                self.close(window, conn, budget);
                return Err(need);
            }
            WindowEnd::Input(_) => {}
            WindowEnd::Full => journal.counters.conn_yields += u64::from(!conn.inbox.is_empty()),
            WindowEnd::Quit => conn.end_input(Input::Quit),
            WindowEnd::Admin(admin, format, prefix) => {
                tracing::trace!(peer = %conn.peer(), "{}", admin.verb());
                conn.set_admin(Some(admin.into()));
                journal.tell(AdminEvent::Read(id, admin, format, prefix));
            }
        }
        let (requests, now) = (u64::from(extent.reads + extent.writes), self.context().clock.now);
        conn.note_window(requests, extent.input_bytes);
        journal.counters.received_calls += requests;
        journal.counters.forwarded_calls += u64::from(extent.foreign);
        let ready = conn.last_active();
        journal.latency.start_step(&mut conn.stopwatch, [extent.reads, extent.writes], ready, now);
        Ok(window)
    }

    pub fn id(&self) -> ShardId {
        self.id
    }

    /// If `front` holds all of a set of `need` bytes but the end of its value, the owner of its key.
    /// For the parser's sake, this puts a line's end in the free space where the command will end.
    pub fn owner_of_set(
        &mut self,
        front: &mut Buffer,
        need: usize,
        parser: Parser,
    ) -> Option<ShardId> {
        let arrived = front.pending_range();
        let command = &mut front.whole_mut()[arrived.start..][..need];
        command[need - 2..].copy_from_slice(b"\r\n");
        let (owner, value_bytes) = self.reader.peek_set(command, parser)?;
        (need - value_bytes <= arrived.len()).then_some(owner)
    }

    /// Gives a window its buffers. They are twice what is expected, so that it seldom has to come
    /// home for more.
    #[inline]
    pub fn fit_out(
        &self,
        window: &mut Window,
        (id, conn): (ConnId, &Connection),
        budget: &mut Budget,
    ) {
        let most_bytes =
            if budget.is_under_pressure() { 1 } else { 2 } * reply_share_bytes(conn, budget);
        let bytes = (2 * window.expected_bytes()).clamp(LEAST_SHARE_BYTES, most_bytes);
        let scratch = if window.may_split() { budget.take(bytes) } else { Buffer::default() };
        let output = budget.take(bytes.max(window.wanted_bytes() + Call::MOST_OVERHEAD_BYTES));
        window.depart(conn.caller(self.id, id), self.context().clock, output, scratch);
    }

    /// Gives a window's input back to its connection, and keeps the rest for reuse.
    #[inline(always)]
    pub fn close(&mut self, mut window: Window, conn: &mut Connection, budget: &mut Budget) {
        conn.have_gets_written = window.have_gets_written().unwrap_or(conn.have_gets_written);
        conn.note_window_closed();
        conn.inbox.take_back(window.close(), budget);
        budget.refund(window.footprint_bytes());
        self.spares.put(window);
    }

    /// Closes a connection's parked window, if it has one. The calls that have not run go back
    /// into its inbox.
    pub fn rewind(&mut self, conn: &mut Connection, budget: &mut Budget) {
        if let Some(mut window) = conn.parked.take() {
            conn.parser = window.rewind(self.reader.context_mut());
            self.close(window, conn, budget);
        }
    }

    pub fn has_spares(&self) -> bool {
        !self.spares.is_empty()
    }

    /// Frees the spares that were not needed since the last call.
    pub fn trim(&mut self) {
        self.spares.trim(drop);
    }
}

/// Each window costs a send and a round among the shards, so one with values of a few kilobytes gets
/// more space. Small values reach the limit on calls first, and large ones are not copied.
#[inline]
fn reply_share_bytes(conn: &Connection, budget: &Budget) -> usize {
    budget.reply_share_bytes(
        (1 << 10..=LARGE_VALUE_BYTES).contains(&(conn.reply_hint_bytes as usize)),
    )
}

/// A connection while its input is parsed.
struct Reading<'a> {
    conn: &'a mut Connection,
    journal: &'a mut Journal,
    host: &'a dyn Host,
}

impl ReaderHost for Reading<'_> {
    #[inline(always)]
    fn parser(&mut self) -> &mut Parser {
        &mut self.conn.parser
    }

    fn log_in(&mut self, login: &Login) -> bool {
        let is_known = self.host.verify(login.user, login.password);
        let role = is_known.then(|| self.host.role(login.user)).flatten();
        self.conn.parser.set_role(role.unwrap_or(Role::Anonymous));
        self.conn.totals.user = role.map(|_| login.user.into());
        self.journal.counters.auth_cmds += 1;
        if role.is_none() {
            self.journal.counters.auth_errors += 1;
            // The name is left out, since people type passwords into it.
            tracing::warn!(peer = %self.conn.peer(), "a login failed");
        }
        role.is_some()
    }

    fn note_error(&mut self, error: &'static str) {
        tracing::debug!(peer = %self.conn.peer(), "refused a command: {error}");
    }

    fn note_denial(&mut self) {
        self.journal.counters.auth_denied += 1;
        self.conn.totals.note_denial(self.conn.peer());
    }
}

//! The state of one connection. An idle one holds no memory but this.

use super::inbox::Inbox;
use super::pace::Pace;
use crate::op::{ShardId, Time};
use crate::protocol::{Admin, Context, Dialects, Group, Parser};
use crate::shard::budget::{Buffer, LEAST_SHARE_BYTES};
use crate::shard::host::Peer;
use crate::shard::ids::{ConnId, SocketId};
use crate::shard::observe::{Stopwatch, Totals};
use crate::shard::window::{Caller, Stream, Window};

/// A busy connection stops reading when this much of its input is waiting.
const READ_AHEAD_BYTES: usize = 64 << 10;
const LINK_READ_AHEAD_BYTES: usize = 256 << 10;

/// The limit instead for a client that writes all its commands before it reads any reply.
const BACKLOG_LIMIT_BYTES: usize = 16 << 20;

/// A client that has sent a large value will likely send another. For this many windows its reads
/// take little more than a command's line, so that the value can go straight into its buffer.
const WINDOWS_AFTER_LARGE_VALUE: u8 = 64;
const LINE_READ_BYTES: usize = 4 << 10;

/// How a connection came to the server.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    pub socket: SocketId,
    /// The protocols that its listener allows, if they differ from the server's setting.
    pub dialects: Option<Dialects>,
    /// It uses TLS, so only its own core's driver may write to the socket.
    pub encrypted: bool,
    /// It is from the process itself: it needs no login, and is not counted as a client.
    pub internal: bool,
}

/// How much a connection may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intake {
    Open,
    /// One read, of at most this many bytes.
    Metered(usize),
    Paused,
    /// None, for the moment that it takes a key's owner to read from the socket.
    ByOwner,
}

/// How a connection's socket is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reads {
    Full,
    /// A line's worth at a time, for this many more windows.
    Short {
        windows: u8,
    },
    /// The owner of its next set reads the end of that value, and until then nobody else reads.
    ByOwner {
        missing_bytes: u32,
    },
}

/// What a connection waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Input from the client, until the inbox holds `need` bytes.
    Reading { need: usize },
    /// Its turn on its core.
    Queued,
    /// A reservation for the value that it is about to send.
    Waiting,
    /// The shards that have its window or its admin command.
    Running,
    /// New lines for its stream, or the end of a handover's pause.
    Suspended,
    /// The client's reading of its output, whose buffer has this size.
    Sending { size: u32 },
    /// The driver's release of its socket.
    Closed,
}

/// What has become of the client's side of the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    Open,
    /// The client has closed it, but not all has been read.
    HungUp,
    /// All has been read. The commands in the inbox still run.
    Ended,
    /// No further command runs.
    Quit,
}

/// How long an admin command may take, which decides how a handover treats it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdminKind {
    Brief,
    /// It may take long, and changes nothing.
    Listing,
    /// `delete_prefix`, which goes through every item.
    Deletion,
}

impl From<Admin> for AdminKind {
    fn from(admin: Admin) -> Self {
        match admin {
            Admin::DeletePrefix => Self::Deletion,
            Admin::Dump { .. } | Admin::Watch(_) | Admin::Stats(Group::Prefixes) => Self::Listing,
            _ => Self::Brief,
        }
    }
}

pub struct Connection {
    pub parser: Parser,
    pub inbox: Inbox,
    /// A window that has come home with its output full, and will leave again.
    pub parked: Option<Window>,
    /// Replies that the driver has yet to take.
    pub output: Option<Buffer>,
    /// The guess at the length of its next replies with values.
    pub reply_hint_bytes: u32,
    /// Whether a get changed an item, in the latest window that had gets which may do so.
    pub have_gets_written: bool,
    pub pace: Pace,
    pub stopwatch: Stopwatch,
    pub totals: Totals,
    origin: Origin,
    peer: Peer,
    phase: Phase,
    input: Input,
    last_active: Time,
    reads: Reads,
    /// The client takes no more output, so none is made.
    write_closed: bool,
    /// Its admin command, which runs once all earlier replies have been sent.
    admin: Option<AdminKind>,
    /// The value that comes next is refused, since there was no memory for it.
    refuses_value: bool,
    /// It reads on past the read-ahead, because its client is not taking replies.
    takes_backlog: bool,
    /// It is a link to a source, and so reads even while it sends.
    is_link: bool,
    /// It is a source's end of a link.
    serves_follower: bool,
}

impl Connection {
    pub fn new(origin: Origin, peer: Peer, context: &Context) -> Self {
        let parser = match origin.dialects {
            _ if origin.internal => Parser::trusted(),
            Some(dialects) => Parser::speaking(dialects, context),
            None => Parser::new(context),
        };
        Self {
            parser,
            inbox: Inbox::default(),
            parked: None,
            output: None,
            reply_hint_bytes: 0,
            have_gets_written: false,
            pace: Pace::default(),
            stopwatch: Stopwatch::default(),
            totals: Totals::default(),
            origin,
            peer,
            phase: Phase::Reading { need: 1 },
            input: Input::Open,
            last_active: context.clock.now,
            reads: Reads::Full,
            write_closed: false,
            admin: None,
            refuses_value: false,
            takes_backlog: false,
            is_link: false,
            serves_follower: false,
        }
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The only place where a phase changes.
    #[inline]
    pub(super) fn enter(&mut self, next: Phase) {
        assert!(self.phase != Phase::Closed, "a closed connection stays closed");
        self.pace.restart();
        self.takes_backlog = false;
        self.phase = next;
    }

    #[inline]
    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn peer(&self) -> Peer {
        self.peer
    }

    pub fn set_peer(&mut self, peer: Peer) {
        self.peer = peer;
    }

    pub fn last_active(&self) -> Time {
        self.last_active
    }

    /// Notes that bytes came from the client or went to it.
    #[inline]
    pub fn note_traffic(&mut self, bytes: usize, now: Time) {
        self.pace.add(bytes);
        self.last_active = now;
    }

    #[inline]
    pub fn input(&self) -> Input {
        self.input
    }

    /// Input only ever moves towards its end.
    pub fn end_input(&mut self, how_far: Input) {
        self.input = self.input.max(how_far);
    }

    #[inline]
    pub fn is_write_closed(&self) -> bool {
        self.write_closed
    }

    /// Whether the client is still there, both to send and to read.
    pub fn is_open(&self) -> bool {
        self.input == Input::Open && !self.write_closed
    }

    pub fn close_write(&mut self) {
        self.write_closed = true;
    }

    #[inline]
    pub fn has_admin(&self) -> bool {
        self.admin.is_some()
    }

    pub fn admin(&self) -> Option<AdminKind> {
        self.admin
    }

    pub fn set_admin(&mut self, admin: Option<AdminKind>) {
        self.admin = admin;
    }

    #[inline]
    pub fn is_link(&self) -> bool {
        self.is_link
    }

    pub fn set_link(&mut self) {
        self.is_link = true;
    }

    pub fn set_serves_follower(&mut self) {
        self.serves_follower = true;
    }

    /// Whether it may be dropped for being slow or idle. To drop either end of a link would lose
    /// items.
    pub fn may_be_dropped(&self) -> bool {
        !(self.is_link || self.serves_follower || self.origin.internal)
    }

    #[inline]
    pub fn reads(&self) -> Reads {
        self.reads
    }

    pub fn set_reads(&mut self, reads: Reads) {
        self.reads = reads;
    }

    pub fn note_large_value(&mut self) {
        if !self.origin.encrypted {
            self.reads = Reads::Short { windows: WINDOWS_AFTER_LARGE_VALUE };
        }
    }

    #[inline]
    pub fn note_window(&mut self, requests: u64, input_bytes: usize) {
        self.totals.requests += requests;
        // A large value that arrived all at once has been copied from buffer to buffer.
        if input_bytes > READ_AHEAD_BYTES && requests == 1 && self.reads == Reads::Full {
            self.note_large_value();
        }
    }

    #[inline]
    pub fn note_window_closed(&mut self) {
        match &mut self.reads {
            Reads::Full => {}
            Reads::Short { windows: 0 } => self.reads = Reads::Full,
            Reads::Short { windows } => *windows -= 1,
            Reads::ByOwner { .. } => self.note_large_value(),
        }
    }

    pub fn refuse_next_value(&mut self) {
        self.refuses_value = true;
    }

    #[inline]
    pub fn take_refusal(&mut self) -> bool {
        std::mem::take(&mut self.refuses_value)
    }

    /// The large value that it has partly sent, if its window is parked.
    pub fn stream(&self) -> Option<Stream> {
        self.parked.as_ref()?.stream()
    }

    /// The setting ends when the current output has been sent.
    pub fn set_takes_backlog(&mut self, takes_backlog: bool) {
        self.takes_backlog = takes_backlog;
    }

    #[inline]
    pub fn is_past_read_ahead(&self) -> bool {
        // The first test is implied by the second, but is cheaper and nearly always decides.
        self.inbox.len() >= READ_AHEAD_BYTES
            && self.inbox.len_beyond_reservation() >= READ_AHEAD_BYTES
    }

    pub fn is_backlog_full(&self) -> bool {
        self.inbox.len() >= BACKLOG_LIMIT_BYTES
    }

    /// Whether it has nothing to do, beyond its window, until the client sends more.
    #[inline]
    pub fn is_caught_up(&self) -> bool {
        self.inbox.is_empty() && !self.has_admin() && self.input < Input::Ended
    }

    #[inline]
    pub fn caller(&self, home: ShardId, conn: ConnId) -> Caller {
        let (Origin { socket, encrypted, .. }, is_deaf) = (self.origin, self.write_closed);
        let (may_send, is_caught_up) = (!encrypted && !is_deaf, self.is_caught_up());
        Caller { home, conn, socket, may_send, is_caught_up, is_deaf }
    }

    #[inline(always)]
    pub fn intake(&self, under_pressure: bool) -> Intake {
        let open = match self.reads {
            Reads::Full => Intake::Open,
            Reads::Short { .. } => Intake::Metered(LINE_READ_BYTES),
            Reads::ByOwner { .. } => return Intake::ByOwner,
        };
        match self.phase {
            _ if self.input >= Input::Ended => Intake::Paused,
            Phase::Reading { need } if under_pressure => {
                let missing = need.max(LEAST_SHARE_BYTES).saturating_sub(self.inbox.len());
                Intake::Metered(missing.max(LEAST_SHARE_BYTES / 8))
            }
            Phase::Reading { .. } => open,
            Phase::Waiting | Phase::Closed => Intake::Paused,
            _ if self.is_link && self.inbox.len() < LINK_READ_AHEAD_BYTES => Intake::Open,
            _ if self.takes_backlog && !self.is_backlog_full() => Intake::Open,
            _ if under_pressure || self.is_past_read_ahead() => Intake::Paused,
            _ => open,
        }
    }
}

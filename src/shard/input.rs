//! Where a connection's bytes are kept until they make whole commands.

use super::batch::BatchId;
use super::conn::Phase;
use super::reader::Source;
use super::window::Window;
use super::{Buffer, ConnId, Intake, Shard};
use crate::protocol::LONGEST_BUFFERED_LINE_BYTES;

/// A busy connection stops reading when this much of its input is waiting.
const READ_AHEAD_BYTES: usize = 64 << 10;

/// Room behind a large value for the start of the next command, which one read may bring with it.
const TRAILING_BYTES: usize = 16 << 10;

impl Shard {
    /// Takes bytes from a client. They are accepted whatever [`Self::intake`] says, since a read
    /// cannot be stopped at once.
    pub fn receive(&mut self, id: ConnId, bytes: &[u8]) {
        let now = self.now();
        let conn = &mut self.conns[id];
        conn.pace.add(bytes.len());
        conn.last_active = now;
        self.counters.bytes_read += if conn.internal { 0 } else { bytes.len() as u64 };
        match conn.phase {
            _ if conn.quitting || conn.input_ended => {}
            Phase::Closed => {}
            Phase::Reading { .. } if conn.inbox.is_none() && self.router.has_room() => {
                // The usual case: whole commands, parsed where the kernel put them.
                let mut window = self.windows.take().unwrap_or_default();
                let read = self.read_window(id, bytes, Source::Borrowed, &mut window);
                if let Some((value, batch)) = read.bulk {
                    let bulk = self.buffers.copy_of(&bytes[value]);
                    self.attach(batch, bulk);
                }
                let rest = &bytes[read.taken..];
                // A value that has begun gets its whole room now, or it would be moved there next.
                let whole = read.need.filter(|&need| need <= self.pressure.share_bytes());
                if let Some(need) = whole.filter(|_| !rest.is_empty()) {
                    self.conns[id].inbox = Some(self.buffers.loose(need));
                }
                self.stash(id, rest);
                self.launch(id, window, read.need);
            }
            Phase::Reading { need } if conn.inbox_len() + bytes.len() >= need => {
                self.stash(id, bytes);
                self.proceed(id);
            }
            _ => {
                self.stash(id, bytes);
                self.conns.note_input(id);
            }
        }
    }

    /// Notes that no more input will come. The commands that are complete still run.
    pub fn end_input(&mut self, id: ConnId) {
        self.conns[id].input_ended = true;
        self.conns.note_input(id);
        if matches!(self.conns[id].phase, Phase::Reading { .. }) {
            self.close(id);
        }
    }

    pub fn intake(&self, id: ConnId) -> Intake {
        let conn = &self.conns[id];
        match conn.phase {
            _ if conn.input_ended || conn.quitting => Intake::Paused,
            Phase::Reading { need } if self.pressure.is_tight() => {
                Intake::Metered(need.max(LONGEST_BUFFERED_LINE_BYTES) - conn.inbox_len())
            }
            Phase::Reading { .. } => Intake::Open,
            Phase::Waiting | Phase::Closed => Intake::Paused,
            _ if self.pressure.is_tight() || conn.inbox_len() >= READ_AHEAD_BYTES => Intake::Paused,
            _ => Intake::Open,
        }
    }

    pub(super) fn read_inbox(&mut self, id: ConnId) {
        let Some(mut inbox) = self.conns[id].inbox.take() else { return self.await_input(id, 1) };
        let mut window = self.windows.take().unwrap_or_default();
        let read = self.read_window(id, inbox.pending(), Source::Inbox, &mut window);
        let rest = read.taken..inbox.pending().len();
        match read.bulk {
            // Whichever is shorter is copied: the value, or what follows it.
            Some((value, batch)) if value.len() > rest.len() => {
                self.stash(id, &inbox.pending()[rest]);
                inbox.advance(value.start);
                inbox.truncate(value.len());
                self.attach(batch, inbox);
            }
            bulk => {
                if let Some((value, batch)) = bulk {
                    let bulk = self.buffers.copy_of(&inbox.pending()[value]);
                    self.attach(batch, bulk);
                }
                inbox.advance(read.taken);
                // Waiting for a second grant while holding one could deadlock.
                self.buffers.end_grant(&mut inbox);
                if rest.is_empty() {
                    self.buffers.put(inbox)
                } else {
                    self.conns[id].inbox = Some(inbox)
                }
            }
        }
        self.launch(id, window, read.need);
    }

    /// Sets a window going, or if it is empty, waits for what the parser needs.
    fn launch(&mut self, id: ConnId, window: Box<Window>, need: Option<usize>) {
        if !window.slots.is_empty() {
            return self.dispatch(id, window);
        }
        self.windows.put(window);
        match need {
            Some(need) => self.await_input(id, need),
            None => self.proceed_next_turn(id),
        }
    }

    /// Waits until the inbox holds `need` bytes. A large value gets its whole room first, or many
    /// half-read ones could fill the budget with none able to finish.
    fn await_input(&mut self, id: ConnId, need: usize) {
        if self.conns[id].input_ended {
            return self.close(id);
        }
        if let Some(mut inbox) = self.conns[id].inbox.take() {
            let share_bytes = self.pressure.share_bytes();
            if need > share_bytes {
                let Some(room) = self.grant_or_wait(id, need + TRAILING_BYTES) else {
                    self.conns[id].inbox = Some(inbox);
                    return;
                };
                self.buffers.move_into(&mut inbox, room);
            } else if !(need..=share_bytes).contains(&inbox.size()) {
                let fitting = self.buffers.loose(need);
                self.buffers.move_into(&mut inbox, fitting);
            }
            self.conns[id].inbox = Some(inbox);
        }
        self.conns.enter(id, Phase::Reading { need });
    }

    fn stash(&mut self, id: ConnId, bytes: &[u8]) {
        if !bytes.is_empty() {
            let inbox = self.conns[id].inbox.get_or_insert_with(|| self.buffers.loose(bytes.len()));
            self.buffers.append(inbox, bytes);
        }
    }

    fn attach(&mut self, batch: BatchId, value: Buffer) {
        self.router.open_calls(batch).attach(value);
    }
}

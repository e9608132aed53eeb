//! Sockets on an io_uring, for the load generator and the floor: multishot receives into provided
//! buffers, registered descriptors, and one `io_uring_enter` a turn.
//!
//! Invariant: memory lent to the kernel is neither moved nor touched until its completion is
//! reaped, and everything is cancelled before that memory is freed.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;
use std::{io, mem, slice};

use io_uring::types::{BufRingEntry, CancelBuilder, Fixed, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};

use crate::Result;

const SUBMISSION_ENTRIES: u32 = 1024;
const BUFFER_GROUP: u16 = 0;
const BUFFER_BUDGET_BYTES: usize = 8 << 20;
/// The largest page size that Linux uses, because the kernel wants the buffer ring page-aligned.
const PAGE_BYTES: usize = 64 << 10;
/// A send up to this size fits any socket buffer, so it completes as it is submitted.
const INLINE_SEND_BYTES: usize = 8 << 10;
/// Set in a send's user data. The other bits, and all of a receive's, name the link.
const SEND: u64 = 1 << 32;

/// A socket's place in its ring. A new ring hands them out from 0 upwards.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct LinkId(u32);

impl LinkId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub enum Event<'a> {
    /// Whatever is appended to `output` is sent by the next [`Ring::wait`].
    Received {
        link: LinkId,
        bytes: &'a [u8],
        output: &'a mut Vec<u8>,
    },
    Closed(LinkId),
}

#[derive(Default)]
struct Link {
    queued: Vec<u8>,
    /// Lent to the kernel for as long as it is not empty.
    sending: Vec<u8>,
    sent_bytes: usize,
    closed: bool,
}

pub struct Ring {
    uring: IoUring,
    buffers: Buffers,
    links: Vec<Link>,
    vacant: Vec<LinkId>,
    /// Links that may have queued output.
    dirty: Vec<LinkId>,
    completions: Vec<cqueue::Entry>,
}

impl Ring {
    /// A ring for up to `capacity` sockets at a time, usable only on the calling thread.
    pub fn new(capacity: u32) -> Result<Self> {
        let mut uring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize((4 * capacity).max(4 * SUBMISSION_ENTRIES))
            .setup_clamp()
            .build(SUBMISSION_ENTRIES)
            .map_err(|error| {
                format!("no io_uring ({error}): use Linux 6.1 or later and allow it")
            })?;
        uring.submitter().register_files_sparse(capacity)?;
        let buffers = Buffers::new(capacity.next_power_of_two().clamp(128, 8192) as u16);
        // SAFETY: the entries are page-aligned and `count` long, and `Ring` frees them only after
        // it has cancelled every receive and closed the ring.
        unsafe {
            let (entries, count) = (buffers.memory as u64, buffers.count);
            uring.submitter().register_buf_ring_with_flags(entries, count, BUFFER_GROUP, 0)?;
        }
        let completions = Vec::with_capacity(uring.completion().capacity());
        Ok(Self {
            uring,
            buffers,
            links: (0..capacity).map(|_| Link::default()).collect(),
            vacant: (0..capacity).rev().map(LinkId).collect(),
            dirty: Vec::with_capacity(capacity as usize),
            completions,
        })
    }

    /// Takes over a connected socket and starts to receive from it.
    pub fn add(&mut self, socket: impl Into<OwnedFd>) -> Result<LinkId> {
        let id = self.vacant.pop().ok_or("more connections than the ring was made for")?;
        self.uring.submitter().register_files_update(id.0, &[socket.into().as_raw_fd()])?;
        self.receive(id)?;
        Ok(id)
    }

    /// Whatever is appended here is sent by the next [`Ring::wait`].
    pub fn output(&mut self, id: LinkId) -> &mut Vec<u8> {
        self.dirty.push(id);
        &mut self.links[id.index()].queued
    }

    /// Sends all output, and sleeps until there is something to reap or `timeout` has passed.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        // Waiting past the sends' own completions saves a second system call each turn.
        let mut wanted = 1;
        for at in 0..self.dirty.len() {
            let id = self.dirty[at];
            let link = &mut self.links[id.index()];
            if link.sending.is_empty() && !link.queued.is_empty() {
                mem::swap(&mut link.sending, &mut link.queued);
                wanted += usize::from(link.sending.len() <= INLINE_SEND_BYTES);
                self.send(id)?;
            }
        }
        self.dirty.clear();
        let entered = match timeout.map(Timespec::from) {
            Some(limit) => {
                self.uring.submitter().submit_with_args(wanted, &SubmitArgs::new().timespec(&limit))
            }
            None => self.uring.submit_and_wait(wanted),
        };
        match entered {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR)) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// Hands `handle` what the last [`Ring::wait`] brought.
    pub fn reap(&mut self, mut handle: impl FnMut(Event<'_>) -> Result<()>) -> Result<()> {
        self.completions.clear();
        self.completions.extend(self.uring.completion());
        for at in 0..self.completions.len() {
            let done = &self.completions[at];
            let (id, result, flags) =
                (LinkId(done.user_data() as u32), done.result(), done.flags());
            if done.user_data() & SEND != 0 {
                self.sent(id, result)?;
                continue;
            }
            if let Some(buffer) = cqueue::buffer_select(flags) {
                // SAFETY: the kernel has given this buffer back, and is not offered it again until
                // the slice is gone.
                let bytes = unsafe { self.buffers.filled(buffer, result.max(0) as usize) };
                let output = &mut self.links[id.index()].queued;
                handle(Event::Received { link: id, bytes, output })?;
                self.buffers.offer(buffer);
                self.dirty.push(id);
            }
            if cqueue::more(flags) {
                continue;
            }
            if result > 0 || result == -libc::ENOBUFS {
                self.receive(id)?;
            } else {
                self.links[id.index()].closed = true;
                self.release_if_done(id)?;
                handle(Event::Closed(id))?;
            }
        }
        Ok(())
    }

    fn sent(&mut self, id: LinkId, result: i32) -> io::Result<()> {
        let link = &mut self.links[id.index()];
        // A failed send is dropped: the link's receive reports the broken connection.
        link.sent_bytes = usize::try_from(result).map_or(usize::MAX, |n| link.sent_bytes + n);
        if link.sent_bytes < link.sending.len() {
            return self.send(id);
        }
        link.sending.clear();
        link.sent_bytes = 0;
        if !link.queued.is_empty() {
            self.dirty.push(id);
        }
        self.release_if_done(id)
    }

    fn release_if_done(&mut self, id: LinkId) -> io::Result<()> {
        let link = &mut self.links[id.index()];
        if link.closed && link.sending.is_empty() {
            *link = Link::default();
            self.uring.submitter().register_files_update(id.0, &[-1])?;
            self.vacant.push(id);
        }
        Ok(())
    }

    fn receive(&mut self, id: LinkId) -> io::Result<()> {
        self.push(&opcode::RecvMulti::new(Fixed(id.0), BUFFER_GROUP).build().user_data(id.0.into()))
    }

    fn send(&mut self, id: LinkId) -> io::Result<()> {
        let link = &self.links[id.index()];
        let rest = &link.sending[link.sent_bytes..];
        let length = u32::try_from(rest.len()).unwrap_or(u32::MAX);
        let send = opcode::Send::new(Fixed(id.0), rest.as_ptr(), length).flags(libc::MSG_NOSIGNAL);
        self.push(&send.build().user_data(SEND | u64::from(id.0)))
    }

    fn push(&mut self, entry: &squeue::Entry) -> io::Result<()> {
        // SAFETY: an entry points only at a link's `sending`, which stays as it is until the
        // completion is reaped, or at the provided buffers.
        while unsafe { self.uring.submission().push(entry) }.is_err() {
            self.uring.submit()?;
        }
        Ok(())
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // This fails only when there is nothing to cancel.
        let _ = self.uring.submitter().register_sync_cancel(None, CancelBuilder::any());
    }
}

/// One allocation: the provided-buffer ring's entries, and then the buffers.
struct Buffers {
    memory: *mut u8,
    layout: Layout,
    count: u16,
    buffer_bytes: usize,
    tail: u16,
}

impl Buffers {
    /// `count` buffers, a power of two, all on offer.
    fn new(count: u16) -> Self {
        // The extra cache line keeps the buffers' first bytes out of each other's cache sets.
        let buffer_bytes = BUFFER_BUDGET_BYTES / usize::from(count) + 64;
        let bytes = usize::from(count) * (size_of::<BufRingEntry>() + buffer_bytes);
        let layout = Layout::from_size_align(bytes, PAGE_BYTES).expect("a few megabytes");
        // SAFETY: the layout is not empty.
        let memory = unsafe { alloc::alloc_zeroed(layout) };
        if memory.is_null() {
            alloc::handle_alloc_error(layout);
        }
        let mut buffers = Self { memory, layout, count, buffer_bytes, tail: 0 };
        (0..count).for_each(|buffer| buffers.offer(buffer));
        buffers
    }

    fn start(&self, buffer: u16) -> *mut u8 {
        assert!(buffer < self.count);
        let entries_bytes = usize::from(self.count) * size_of::<BufRingEntry>();
        self.memory.wrapping_add(entries_bytes + usize::from(buffer) * self.buffer_bytes)
    }

    /// # Safety
    ///
    /// The buffer must not be on offer to the kernel while the slice lives.
    unsafe fn filled(&self, buffer: u16, bytes: usize) -> &[u8] {
        assert!(bytes <= self.buffer_bytes);
        // SAFETY: the range lies in our zero-initialised allocation, and nobody writes to it.
        unsafe { slice::from_raw_parts(self.start(buffer), bytes) }
    }

    fn offer(&mut self, buffer: u16) {
        let entries = self.memory.cast::<BufRingEntry>();
        let slot = usize::from(self.tail & (self.count - 1));
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the slot is in bounds, and free because there are as many slots as buffers and
        // this buffer is in none. It is filled in before the tail that covers it is published.
        unsafe {
            let entry = &mut *entries.add(slot);
            entry.set_addr(self.start(buffer) as u64);
            entry.set_len(self.buffer_bytes as u32);
            entry.set_bid(buffer);
            BufRingEntry::publish_tail(entries, self.tail);
        }
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: `new` allocated this with the same layout, and the ring is closed by now.
        unsafe { alloc::dealloc(self.memory, self.layout) }
    }
}

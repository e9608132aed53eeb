//! Carries lines to standard error on a thread of its own, so that only that thread can be kept
//! waiting by whoever reads them.
//!
//! Each thread that logs has a bounded single-producer queue. A line that does not fit is dropped
//! and counted. One thread's lines keep their order.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};
use std::time::Duration;

use rtrb::{Consumer, Producer, RingBuffer};

const QUEUE_BYTES: usize = 128 << 10;

/// How long a process that is about to end waits for a reader to take its last lines.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

static WRITER: OnceLock<LogWriter> = OnceLock::new();
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static QUEUE: RefCell<Option<Producer<u8>>> = const { RefCell::new(None) };
}

struct LogWriter {
    thread: Thread,
    requests: Sender<LogRequest>,
}

enum LogRequest {
    Attach(Consumer<u8>),
    /// The writer drops this sender once all that is queued has been written.
    Flush(Sender<()>),
}

/// Until this is called, each line is written by the thread that logs it.
pub fn start_writer() -> io::Result<()> {
    let (requests, inbox) = mpsc::channel();
    let thread = thread::Builder::new().name("log".into()).spawn(move || write_queues(&inbox))?;
    WRITER.get_or_init(|| LogWriter { thread: thread.thread().clone(), requests });
    Ok(())
}

/// Queues whole lines. It never waits once the writer has been started.
pub fn push(lines: &[u8]) {
    let Some(writer) = WRITER.get() else { return write(lines) };
    QUEUE.with_borrow_mut(|queue| {
        let queue = queue.get_or_insert_with(|| {
            let (producer, consumer) = RingBuffer::new(QUEUE_BYTES);
            let _ = writer.requests.send(LogRequest::Attach(consumer));
            producer
        });
        if queue.push_entire_slice(lines).is_err() {
            count_dropped(lines);
        }
    });
    writer.thread.unpark();
}

/// Waits a short while for the queued lines to be written, so a serving core must not call it.
pub fn flush() {
    let Some(writer) = WRITER.get() else { return };
    let (done, flushed) = mpsc::channel();
    let _ = writer.requests.send(LogRequest::Flush(done));
    writer.thread.unpark();
    let _ = flushed.recv_timeout(FLUSH_LIMIT);
}

pub fn dropped_lines() -> u64 {
    DROPPED_LINES.load(Ordering::Relaxed)
}

fn write_queues(inbox: &Receiver<LogRequest>) {
    let (mut queues, mut lines, mut reported) = (Vec::new(), Vec::new(), 0);
    loop {
        let mut flushes = Vec::new();
        for request in inbox.try_iter() {
            match request {
                LogRequest::Attach(queue) => queues.push(queue),
                LogRequest::Flush(done) => flushes.push(done),
            }
        }
        queues.retain_mut(|queue| {
            let abandoned = queue.is_abandoned();
            // Lines are pushed whole, so what has arrived by now ends with one.
            let arrived = queue.slots() as u64;
            lines.clear();
            let _ = Read::take(queue, arrived).read_to_end(&mut lines);
            write(&lines);
            !abandoned
        });
        let dropped = dropped_lines();
        if dropped > reported {
            let notice = format!(
                "utsuwa: warning: dropped {} lines of this log, which was read too slowly\n",
                dropped - reported
            );
            if io::stderr().write_all(notice.as_bytes()).is_ok() {
                reported = dropped;
            }
        }
        drop(flushes);
        thread::park();
    }
}

/// A log that cannot be written is no reason to stop serving.
fn write(lines: &[u8]) {
    if io::stderr().write_all(lines).is_err() {
        count_dropped(lines);
    }
}

fn count_dropped(lines: &[u8]) {
    DROPPED_LINES.fetch_add(memchr::memchr_iter(b'\n', lines).count() as u64, Ordering::Relaxed);
}

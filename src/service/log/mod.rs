//! `tracing` events as lines on standard error, at a level that can change while serving.
//!
//! A disabled event costs one load of `tracing`'s static maximum level. There are no spans, so there
//! is no registry to keep, and no timestamps, which the journal and container runtimes add.
//!
//! Logging takes no lock and never waits. An event with a `peer` field is one that clients can
//! cause at will, so unless it needs `-v` to be seen, its rate is limited.

mod queue;
mod rate;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

pub use self::queue::{dropped_lines, flush as flush_log, start_writer};
use self::rate::RateLimit;

static VERBOSITY: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// A limit for each call site, so that a flood of one message hides no other.
    static RATE_LIMITS: RefCell<HashMap<Identifier, RateLimit>> = RefCell::default();
}

pub fn start_logging() {
    // A program that embeds the server may have a subscriber already, and keeps it.
    let _ = tracing::subscriber::set_global_default(Lines);
}

pub fn verbosity() -> u32 {
    VERBOSITY.load(Ordering::Relaxed)
}

/// Only one thread may call this at a time, or `tracing` could cache a level that is no longer set.
pub fn set_verbosity(level: u32) {
    VERBOSITY.store(level, Ordering::Relaxed);
    tracing::callsite::rebuild_interest_cache();
}

/// A panic would end one core and leave its keys unanswered for ever, so it ends the process.
pub fn abort_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        tracing::error!("aborting, as thread {} {panic}", thread.name().unwrap_or("?"));
        let backtrace = std::backtrace::Backtrace::capture();
        if backtrace.status() == std::backtrace::BacktraceStatus::Captured {
            queue::push(backtrace.to_string().as_bytes());
        }
        flush_log();
        std::process::abort();
    }));
}

fn max_level() -> LevelFilter {
    match verbosity() {
        0 => LevelFilter::INFO,
        1 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    }
}

/// If an event is to be logged, how many of its kind were suppressed before it.
fn admit(event: &Metadata<'_>) -> Option<u64> {
    if *event.level() > Level::INFO || event.fields().field("peer").is_none() {
        return Some(0);
    }
    RATE_LIMITS
        .with_borrow_mut(|limits| limits.entry(event.callsite()).or_default().admit(Instant::now()))
}

struct Lines;

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
            && *metadata.level() <= max_level()
            && metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(max_level())
    }

    fn event(&self, event: &Event<'_>) {
        let Some(suppressed) = admit(event.metadata()) else { return };
        let mut line = EscapedLine(String::from(match *event.metadata().level() {
            Level::ERROR => "utsuwa: error:",
            Level::WARN => "utsuwa: warning:",
            _ => "utsuwa:",
        }));
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        if suppressed > 0 {
            let _ = write!(line, " ({suppressed} more like this were not logged)");
        }
        line.0.push('\n');
        queue::push(line.0.as_bytes());
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

/// Text in which control characters are escaped, so that nothing logged can forge a second line.
struct EscapedLine(String);

impl fmt::Write for EscapedLine {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if character.is_control() {
                self.0.extend(character.escape_default());
            } else {
                self.0.push(character);
            }
        }
        Ok(())
    }
}

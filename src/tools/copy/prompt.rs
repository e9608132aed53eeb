//! What the tool tells the operator, and how the operator tells it to take over now.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use signal_hook::consts::{SIGHUP, SIGUSR1};

/// How often a line tells of the progress.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(5);

/// The work goes on if nobody reads the output any more.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// Enter at a terminal, or SIGUSR1.
pub struct TakeOverPrompt {
    was_signalled: Arc<AtomicBool>,
}

impl TakeOverPrompt {
    pub fn new() -> io::Result<Self> {
        let was_signalled = Arc::default();
        signal_hook::flag::register(SIGUSR1, Arc::clone(&was_signalled))?;
        // TO's clients depend on the tool. So it outlives its terminal, and is not stopped for
        // reading that from the background.
        signal_hook::flag::register(SIGHUP, Arc::default())?;
        SigSet::from(Signal::SIGTTIN).thread_block()?;
        // What was typed or pasted before the question is no answer to it.
        while read_terminal_line() {}
        Ok(Self { was_signalled })
    }

    pub fn is_answered(&self) -> bool {
        self.was_signalled.load(Ordering::Relaxed) || read_terminal_line()
    }
}

/// Takes a line if one is waiting.
fn read_terminal_line() -> bool {
    let stdin = io::stdin();
    stdin.is_terminal()
        && poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
        && nix::unistd::read(&stdin, &mut [0; 4096]).is_ok_and(|len| len > 0)
}

//! Tells the log and systemd that a long piece of work still advances.

use std::fmt;
use std::time::{Duration, Instant};

use super::supervisor;

/// Reports on one piece of work, at most once in `INTERVAL`. Short work logs nothing.
pub struct Progress {
    last_line: Instant,
}

impl Progress {
    pub const INTERVAL: Duration = Duration::from_secs(2);

    pub fn new() -> Self {
        Self { last_line: Instant::now() }
    }

    /// Call this whenever the work has advanced. Only then is systemd's time-out extended.
    pub fn tick(&mut self, line: fmt::Arguments<'_>) {
        if self.last_line.elapsed() >= Self::INTERVAL {
            self.last_line = Instant::now();
            tracing::info!("{line}");
            supervisor::extend_timeout(&line.to_string());
        }
    }
}

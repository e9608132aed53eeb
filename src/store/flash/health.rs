//! Whether the disk is still worth using.
//!
//! Each failure adds to a score and each success takes one off, so scattered damage costs only the
//! items that it hits. A tier that has been turned off stays off until the server restarts.

use std::fmt::Display;

const OFF_SCORE: u32 = 1024;

#[derive(Clone, Copy, Debug)]
pub enum Failure {
    /// 128 in a row turn the tier off, as does more than one read in nine for long enough.
    Read = 8,
    /// 8 in a row turn the tier off.
    Write = 128,
    Hang = OFF_SCORE as isize,
}

#[derive(Debug, Default)]
pub struct Health {
    score: u32,
}

impl Health {
    pub fn is_off(&self) -> bool {
        self.score >= OFF_SCORE
    }

    pub fn note_success(&mut self) {
        if !self.is_off() {
            self.score = self.score.saturating_sub(1);
        }
    }

    pub fn note_failure(&mut self, failure: Failure, cause: impl Display) {
        if self.is_off() {
            return;
        }
        self.score += failure as u32;
        if self.is_off() {
            tracing::error!(
                "a shard turned its flash tier off after repeated errors (the last: {cause}), and \
                 now serves from memory alone: check the disk and ext_path, then restart"
            );
        }
    }
}

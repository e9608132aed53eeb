//! Why the process cannot start, or cannot reload.

use std::fmt::Display;

use crate::runtime::StartError;

/// The exit status after an [`Error`]. It is from sysexits.h, as memcached uses it.
pub const SYSTEM_ERROR: u8 = 71;

/// One line that names a cause and its cure. Nobody handles these; an operator reads them.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(super) fn new(cause: impl Display, cure: impl Display) -> Self {
        Self(format!("{cause}: {cure}"))
    }
}

impl From<StartError> for Error {
    fn from(error: StartError) -> Self {
        Self(error.to_string())
    }
}

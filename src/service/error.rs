//! Why the process cannot start, or cannot reload.

pub use crate::client::Error;
use crate::runtime::StartError;

/// The exit status after an [`Error`]. It is from sysexits.h, as memcached uses it.
pub const SYSTEM_ERROR: u8 = 71;

impl From<StartError> for Error {
    fn from(error: StartError) -> Self {
        Self(error.to_string())
    }
}

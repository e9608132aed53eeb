//! What a parser needs to know beside its input.

use super::settings::Settings;
use crate::op::{Clock, MAX_KEY_BYTES, Ttl};

/// What all the parsers of a core share.
#[derive(Debug)]
pub struct Context {
    pub settings: Settings,
    pub clock: Clock,
    /// Whether the server has passwords.
    pub(super) logins: bool,
    /// Holds a key that came in base64, until the next command is read.
    pub(super) decoded_key: [u8; MAX_KEY_BYTES],
}

impl Context {
    pub fn new(settings: Settings, logins: bool) -> Self {
        Self { settings, clock: Clock::default(), logins, decoded_key: [0; MAX_KEY_BYTES] }
    }

    pub(super) fn ttl(&self, exptime: i64) -> Ttl {
        Ttl::from_exptime(exptime, self.clock)
    }
}

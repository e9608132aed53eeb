//! Lets a session resume on any core, without the locks of rustls's own ticketer and cache.

use std::fmt;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::error::Unspecified;
use rustls::server::{ProducesTickets, StoresServerSessions};

/// OpenSSL's default.
const TICKET_LIFETIME: Duration = Duration::from_secs(2 * 60 * 60);
const CACHED_SESSIONS: usize = 4096;

/// Seals a session, and the time, under a random key that lasts until the next reload.
#[derive(Debug)]
pub struct Ticketer {
    key: RandomizedNonceKey,
    created: Instant,
}

impl Ticketer {
    pub fn new() -> Result<Self, Unspecified> {
        let mut key = [0; 32];
        aws_lc_rs::rand::fill(&mut key)?;
        let key = RandomizedNonceKey::new(&AES_256_GCM_SIV, &key)?;
        Ok(Self { key, created: Instant::now() })
    }

    fn seal(&self, session: &[u8], now_secs: u64) -> Option<Vec<u8>> {
        let mut ticket = [&now_secs.to_be_bytes(), session].concat();
        let nonce = self.key.seal_in_place_append_tag(Aad::empty(), &mut ticket).ok()?;
        ticket.extend(nonce.as_ref());
        Some(ticket)
    }

    fn open(&self, ticket: &[u8], now_secs: u64) -> Option<Vec<u8>> {
        let (sealed, nonce) = ticket.split_last_chunk::<NONCE_LEN>()?;
        let mut sealed = sealed.to_vec();
        let plain = self.key.open_in_place(Nonce::from(nonce), Aad::empty(), &mut sealed).ok()?;
        let (issued_secs, session) = plain.split_first_chunk()?;
        let age_secs = now_secs.saturating_sub(u64::from_be_bytes(*issued_secs));
        (age_secs <= TICKET_LIFETIME.as_secs()).then(|| session.to_vec())
    }
}

impl ProducesTickets for Ticketer {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        TICKET_LIFETIME.as_secs() as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.seal(session, self.created.elapsed().as_secs())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.open(ticket, self.created.elapsed().as_secs())
    }
}

/// Sessions by id, for TLS 1.2 clients that take no tickets. An id has one slot, and a newer
/// session takes it over.
pub struct SessionCache(Box<[ArcSwapOption<Cached>]>);

struct Cached {
    id: Vec<u8>,
    session: Vec<u8>,
}

impl SessionCache {
    pub fn new() -> Self {
        Self((0..CACHED_SESSIONS).map(|_| ArcSwapOption::empty()).collect())
    }

    /// The ids that are stored are the server's own random bytes, and need no hashing.
    fn slot(&self, id: &[u8]) -> &ArcSwapOption<Cached> {
        let number = id.first_chunk().copied().map_or(0, u16::from_be_bytes);
        &self.0[usize::from(number) % CACHED_SESSIONS]
    }
}

impl StoresServerSessions for SessionCache {
    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        self.slot(&id).store(Some(Cached { id, session }.into()));
        true
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        let cached = self.slot(id).load();
        cached.as_ref().filter(|cached| cached.id == id).map(|cached| cached.session.clone())
    }

    /// Only TLS 1.3 takes sessions out, and its sessions are in tickets.
    fn take(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn can_cache(&self) -> bool {
        true
    }
}

/// Shows no session, since each holds its keys.
impl fmt::Debug for SessionCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionCache").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_opens_only_unchanged_in_time_and_under_its_own_key() {
        let (ticketer, lifetime) = (Ticketer::new().unwrap(), TICKET_LIFETIME.as_secs());
        let ticket = ticketer.seal(b"session", 5).unwrap();
        assert_eq!(ticketer.open(&ticket, 5 + lifetime).unwrap(), b"session");
        assert_eq!(ticketer.open(&ticket, 6 + lifetime), None);
        assert_eq!(Ticketer::new().unwrap().open(&ticket, 5), None);
        for at in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed[at] ^= 1;
            assert_eq!((ticketer.open(&changed, 5), ticketer.open(&ticket[..at], 5)), (None, None));
        }
    }
}

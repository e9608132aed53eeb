//! Lets a session resume on any core, without the locks of rustls's own ticketer and cache.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::error::Unspecified;
use rustls::server::{ProducesTickets, StoresServerSessions};

/// A key seals tickets for one period, and opens them in the next one too.
const KEY_PERIOD: Duration = Duration::from_secs(60 * 60);
const CACHED_SESSIONS: usize = 4096;

/// Seals sessions under random keys that it replaces as they age, so that a stolen key opens only
/// recent traffic. The first handshake of a period makes the change.
#[derive(Debug)]
pub struct Ticketer {
    keys: ArcSwap<Keys>,
    created: Instant,
}

#[derive(Debug)]
struct Keys {
    period: u64,
    current: Arc<RandomizedNonceKey>,
    previous: Option<Arc<RandomizedNonceKey>>,
}

impl Ticketer {
    pub fn new() -> Result<Self, Unspecified> {
        let keys = Keys { period: 0, current: random_key()?, previous: None };
        Ok(Self { keys: ArcSwap::from_pointee(keys), created: Instant::now() })
    }

    fn period(&self) -> u64 {
        self.created.elapsed().as_secs() / KEY_PERIOD.as_secs()
    }

    /// Of cores that rotate at once, one wins and all use its key.
    fn keys(&self, period: u64) -> Option<Arc<Keys>> {
        let old = self.keys.load_full();
        if old.period >= period {
            return Some(old);
        }
        let previous = (old.period + 1 == period).then(|| old.current.clone());
        self.keys.compare_and_swap(
            &old,
            Arc::new(Keys { period, current: random_key().ok()?, previous }),
        );
        Some(self.keys.load_full())
    }

    fn seal(&self, session: &[u8], period: u64) -> Option<Vec<u8>> {
        let mut ticket = session.to_vec();
        let nonce =
            self.keys(period)?.current.seal_in_place_append_tag(Aad::empty(), &mut ticket).ok()?;
        ticket.extend(nonce.as_ref());
        Some(ticket)
    }

    fn open(&self, ticket: &[u8], period: u64) -> Option<Vec<u8>> {
        let (keys, (sealed, nonce)) = (self.keys(period)?, ticket.split_last_chunk::<NONCE_LEN>()?);
        std::iter::once(&keys.current).chain(&keys.previous).find_map(|key| {
            let mut sealed = sealed.to_vec();
            Some(key.open_in_place(Nonce::from(nonce), Aad::empty(), &mut sealed).ok()?.to_vec())
        })
    }
}

fn random_key() -> Result<Arc<RandomizedNonceKey>, Unspecified> {
    let mut key = [0; 32];
    aws_lc_rs::rand::fill(&mut key)?;
    RandomizedNonceKey::new(&AES_256_GCM_SIV, &key).map(Arc::new)
}

impl ProducesTickets for Ticketer {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        2 * KEY_PERIOD.as_secs() as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.seal(session, self.period())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.open(ticket, self.period())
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
    fn a_key_opens_tickets_until_the_end_of_the_next_period_and_is_then_erased() {
        for asked_in_between in [true, false] {
            let ticketer = Ticketer::new().unwrap();
            let ticket = ticketer.seal(b"session", 0).unwrap();
            let key = Arc::downgrade(&ticketer.keys.load().current);
            if asked_in_between {
                assert_eq!(ticketer.open(&ticket, 1).unwrap(), b"session");
            }
            assert_eq!(ticketer.open(&ticket, 2), None);
            assert!(key.upgrade().is_none());
        }
    }

    #[test]
    fn a_ticket_opens_only_unchanged_and_under_its_own_key() {
        let ticketer = Ticketer::new().unwrap();
        let ticket = ticketer.seal(b"session", 5).unwrap();
        assert_eq!(ticketer.open(&ticket, 5).unwrap(), b"session");
        assert_eq!(Ticketer::new().unwrap().open(&ticket, 5), None);
        for at in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed[at] ^= 1;
            assert_eq!((ticketer.open(&changed, 5), ticketer.open(&ticket[..at], 5)), (None, None));
        }
    }
}

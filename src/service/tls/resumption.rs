//! Lets a session resume on any core, without the locks of rustls's own ticketer and cache.
//!
//! rustls does not look at a client's certificate again when it resumes, and each resumption earns
//! a new ticket. So a session is handed back only while its certificate still passes the verifier.
//! Otherwise a full handshake follows, in which the client can show a renewed one.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::error::Unspecified;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ProducesTickets, StoresServerSessions};

/// A key seals tickets for one period, and opens them in the next one too.
const KEY_PERIOD: Duration = Duration::from_secs(60 * 60);
const CACHED_SESSIONS: usize = 4096;

pub type Verifier = Arc<dyn ClientCertVerifier>;

fn may_resume(session: &[u8], verifier: &Verifier) -> bool {
    client_chain(session).is_some_and(|chain| match chain.split_first() {
        Some((own, rest)) => verifier.verify_client_cert(own, rest, UnixTime::now()).is_ok(),
        None => !verifier.client_auth_mandatory(),
    })
}

/// The certificates that the client of a session showed.
///
/// rustls has no call for this, so it follows the encoding of its `ServerSessionValue`. Should that
/// change, the tests of resumption fail.
fn client_chain(mut session: &[u8]) -> Option<Vec<CertificateDer<'_>>> {
    /// Takes a field that begins with its length, in `width` bytes.
    fn field<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
        let len =
            bytes.split_off(..width)?.iter().fold(0, |len, &byte| len << 8 | usize::from(byte));
        bytes.split_off(..len)
    }
    if *session.split_off_first()? == 1 {
        let _server_name = field(&mut session, 1)?;
    }
    let _version_and_suite = session.split_off(..4)?;
    let _secret = field(&mut session, 1)?;
    let mut encoded = match session.split_off(..2)? {
        [_is_secret_extended, 0] => &[],
        _ => field(&mut session, 3)?,
    };
    let mut chain = Vec::new();
    while !encoded.is_empty() {
        chain.push(field(&mut encoded, 3)?.into());
    }
    Some(chain)
}

/// Seals sessions under random keys that it replaces as they age, so that a stolen key opens only
/// recent traffic. The first handshake of a period makes the change.
#[derive(Debug)]
pub struct Ticketer {
    keys: ArcSwap<TicketKeys>,
    created: Instant,
    verifier: Verifier,
}

#[derive(Debug)]
struct TicketKeys {
    period: u64,
    current: Arc<RandomizedNonceKey>,
    previous: Option<Arc<RandomizedNonceKey>>,
}

impl Ticketer {
    pub fn new(verifier: Verifier) -> Result<Self, Unspecified> {
        let keys = TicketKeys { period: 0, current: random_key()?, previous: None };
        Ok(Self { keys: ArcSwap::from_pointee(keys), created: Instant::now(), verifier })
    }

    fn period(&self) -> u64 {
        self.created.elapsed().as_secs() / KEY_PERIOD.as_secs()
    }

    /// The keys of a period. If several cores replace them at once, all use those that were stored
    /// first.
    fn keys(&self, period: u64) -> Option<Arc<TicketKeys>> {
        let old = self.keys.load_full();
        if old.period >= period {
            return Some(old);
        }
        let previous = (old.period + 1 == period).then(|| old.current.clone());
        self.keys.compare_and_swap(
            &old,
            Arc::new(TicketKeys { period, current: random_key().ok()?, previous }),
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
        self.open(ticket, self.period()).filter(|session| may_resume(session, &self.verifier))
    }
}

/// Sessions by id, for TLS 1.2 clients that take no tickets. An id has one slot, and a newer
/// session takes it over.
pub struct SessionCache {
    slots: Box<[ArcSwapOption<Cached>]>,
    verifier: Verifier,
}

struct Cached {
    id: Vec<u8>,
    session: Vec<u8>,
}

impl SessionCache {
    pub fn new(verifier: Verifier) -> Self {
        Self { slots: (0..CACHED_SESSIONS).map(|_| ArcSwapOption::empty()).collect(), verifier }
    }

    /// The ids that are stored are the server's own random bytes, and need no hashing.
    fn slot(&self, id: &[u8]) -> &ArcSwapOption<Cached> {
        let number = id.first_chunk().copied().map_or(0, u16::from_be_bytes);
        &self.slots[usize::from(number) % CACHED_SESSIONS]
    }
}

impl StoresServerSessions for SessionCache {
    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        self.slot(&id).store(Some(Cached { id, session }.into()));
        true
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        let cached = self.slot(id).load();
        let session = &cached.as_ref().filter(|cached| cached.id == id)?.session;
        may_resume(session, &self.verifier).then(|| session.clone())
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

    fn new_ticketer() -> Ticketer {
        Ticketer::new(Arc::new(rustls::server::NoClientAuth)).unwrap()
    }

    #[test]
    fn a_key_opens_tickets_until_the_end_of_the_next_period_and_is_then_erased() {
        for asked_in_between in [true, false] {
            let ticketer = new_ticketer();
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
        let ticketer = new_ticketer();
        let ticket = ticketer.seal(b"session", 5).unwrap();
        assert_eq!(ticketer.open(&ticket, 5).unwrap(), b"session");
        assert_eq!(new_ticketer().open(&ticket, 5), None);
        for at in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed[at] ^= 1;
            assert_eq!((ticketer.open(&changed, 5), ticketer.open(&ticket[..at], 5)), (None, None));
        }
    }
}

//! `ssl_ciphers`: a list in the syntax of `openssl ciphers`, applied to the suites that rustls has.
//!
//! It selects what OpenSSL would, with three differences. Letter case does not matter. A word that
//! means nothing is an error, since it may be a misspelt exclusion. And TLS 1.3 suites, which
//! OpenSSL leaves alone, can be chosen or excluded by their full names. The order in the list never
//! matters, since the client's order decides, as it does on memcached.

use std::fmt;
use std::str::FromStr;

use rustls::CipherSuite::{self, *};

/// The suites, with OpenSSL's names. Bit `n` of a set of suites stands for the `n`th.
const SUITES: [(&str, CipherSuite); 9] = [
    ("TLS_AES_256_GCM_SHA384", TLS13_AES_256_GCM_SHA384),
    ("TLS_AES_128_GCM_SHA256", TLS13_AES_128_GCM_SHA256),
    ("TLS_CHACHA20_POLY1305_SHA256", TLS13_CHACHA20_POLY1305_SHA256),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-ECDSA-AES128-GCM-SHA256", TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ("ECDHE-RSA-AES256-GCM-SHA384", TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-RSA-AES128-GCM-SHA256", TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-RSA-CHACHA20-POLY1305", TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];
const TLS13: u16 = 0b000_000_111;
const TLS12: u16 = 0b111_111_000;

/// OpenSSL's keywords for classes of suites, present and past, with the suites here in each class.
const CLASSES: [(&str, u16); 8] = [
    ("ALL DEFAULT HIGH TLSv1.2 ECDH ECDHE EECDH kECDHE kEECDH", TLS12),
    ("aECDSA ECDSA", 0b000_111_000),
    ("aRSA", 0b111_000_000),
    ("AES AESGCM FIPS", 0b011_011_000),
    ("AES256", 0b001_001_000),
    ("AES128", 0b010_010_000),
    ("CHACHA20", 0b100_100_000),
    // SHA256 and SHA384 mean a MAC, which AEAD suites lack, and RSA means the key exchange.
    (
        "COMPLEMENTOFALL COMPLEMENTOFDEFAULT MEDIUM LOW EXP EXPORT EXPORT40 EXPORT56 NULL eNULL \
         aNULL RSA kRSA DH DHE EDH kDH kDHE kEDH kDHr kDHd aDH kECDH kECDHr kECDHe aECDH DSS aDSS \
         PSK kPSK aPSK kRSAPSK kDHEPSK kECDHEPSK RSAPSK DHEPSK ECDHEPSK SRP kSRP aSRP KRB5 kKRB5 \
         aKRB5 FZA kGOST kGOST18 aGOST aGOST01 aGOST12 GOST12 GOST89 GOST89MAC GOST94 DES 3DES RC2 \
         RC4 IDEA SEED AESCCM AESCCM8 CBC ARIA ARIA128 ARIA256 ARIAGCM CAMELLIA CAMELLIA128 \
         CAMELLIA256 MD5 SHA SHA1 SHA256 SHA384 SSLv2 SSLv3 TLSv1 TLSv1.0 TLSv1.1 TLSv1.3",
        0,
    ),
];

/// The last parts of OpenSSL's suite names. They tell a suite that rustls lacks from a misspelt
/// word.
const LAST_PARTS: &str = "SHA SHA256 SHA384 MD5 POLY1305 OLD CCM CCM8 8 GOST89 GOST94 SM3";

/// These sort the list, or set a level of security that every suite here meets.
const DIRECTIVES: &str = "@STRENGTH @SECLEVEL=0 @SECLEVEL=1 @SECLEVEL=2 @SECLEVEL=3";

/// The suites that may be served. By default that is all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CipherList {
    suites: u16,
    /// The list selects TLS 1.3 suites by name, and so may mean to leave TLS 1.2 none.
    names_tls13: bool,
}

impl CipherList {
    pub fn allows(self, suite: CipherSuite) -> bool {
        self.suites & matching(|_, known| known == suite) != 0
    }

    pub fn names_tls13(self) -> bool {
        self.names_tls13
    }
}

impl Default for CipherList {
    fn default() -> Self {
        Self { suites: TLS12 | TLS13, names_tls13: false }
    }
}

impl FromStr for CipherList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut selected, mut removed, mut banned) = (0, 0, 0);
        // A directive needs no separator before it.
        for word in text.replace('@', ":@").split([':', ';', ' ']) {
            if word.is_empty() || is_among(word, DIRECTIVES) {
                continue;
            }
            let parts = word.strip_prefix(['!', '-', '+']).unwrap_or(word).split('+');
            let suites = parts.map(named).try_fold(u16::MAX, |all, part| Some(all & part?));
            let suites = suites.ok_or_else(|| {
                format!(
                    "'{word}' is not understood: use the suites and keywords of `openssl ciphers`"
                )
            })?;
            match word.as_bytes()[0] {
                b'!' => banned |= suites,
                b'-' => (selected, removed) = (selected & !suites, removed | suites),
                // This only moves suites to the end of the list.
                b'+' => {}
                _ => selected |= suites,
            }
        }
        let names_tls13 = selected & TLS13 != 0;
        let unnamed = if names_tls13 { 0 } else { TLS13 & !removed };
        Ok(Self { suites: (selected | unnamed) & !banned, names_tls13 })
    }
}

impl fmt::Display for CipherList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let allowed = SUITES.iter().filter(|(_, suite)| self.allows(*suite));
        f.write_str(&Vec::from_iter(allowed.map(|(name, _)| *name)).join(":"))
    }
}

/// The suites that a keyword or a suite's name stands for, or `None` if it is neither.
fn named(word: &str) -> Option<u16> {
    if let Some((_, suites)) = CLASSES.iter().find(|(keywords, _)| is_among(word, keywords)) {
        return Some(*suites);
    }
    let (_, last_part) = word.rsplit_once(['-', '_'])?;
    let is_word = |name: &str| name.eq_ignore_ascii_case(word);
    let suites = matching(|name, suite| is_word(name) || suite.as_str().is_some_and(is_word));
    is_among(last_part, LAST_PARTS).then_some(suites)
}

fn matching(matches: impl Fn(&str, CipherSuite) -> bool) -> u16 {
    SUITES.iter().zip(0..).map(|(&(name, suite), bit)| u16::from(matches(name, suite)) << bit).sum()
}

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

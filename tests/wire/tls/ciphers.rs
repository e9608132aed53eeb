//! `ssl_ciphers`, against what `openssl ciphers` selects.

use std::collections::BTreeSet;
use std::process::Command;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::{ClientConfig, RootCertStore};
use utsuwa::service::CipherList;

use super::{Authority, Secured};
use crate::common::{self, Server};

/// Lists as hardening guides, distributions and the defaults of other servers have them.
const COMMON_LISTS: &[&str] = &[
    "HIGH:!aNULL",
    "HIGH:!aNULL:!MD5",
    "HIGH:MEDIUM:+3DES:!aNULL",
    "DEFAULT@SECLEVEL=2",
    "DEFAULT:!EXPORT:!LOW:!aNULL:!eNULL:!SSLv2",
    "ALL:!ADH:!EXPORT56:RC4+RSA:+HIGH:+MEDIUM:+LOW:+SSLv2:+EXP",
    "ALL:!COMPLEMENTOFDEFAULT:!eNULL:@STRENGTH",
    "EECDH+AESGCM:EDH+AESGCM:AES256+EECDH:AES256+EDH",
    "EECDH+ECDSA+AESGCM EECDH+aRSA+SHA384 EECDH+aRSA+RC4 !aNULL !3DES !PSK !SRP !DSS",
    "ECDH+AESGCM:DH+AESGCM:ECDH+AES256:RSA+AESGCM:!aNULL:!MD5:!DSS:!AESCCM",
    "ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES128-GCM-SHA256:ECDHE-RSA-CHACHA20-POLY1305:\
     DHE-RSA-AES128-GCM-SHA256:ECDHE-RSA-AES256-SHA:DES-CBC3-SHA:AES128-CCM8",
    "kEDH+AESGCM:AES:CAMELLIA:!aECDH:!EDH-DSS-DES-CBC3-SHA:!KRB5-DES-CBC3-SHA",
    "TLS13-AES-256-GCM-SHA384:TLS13-AES-128-CCM-8-SHA256:EECDH+CHACHA20",
    "TLSv1.2+FIPS:kRSA+FIPS:!eNULL:!aNULL",
    "@SECLEVEL=2:ECDH+AESGCM:ECDH+CHACHA20:ECDH+AES:DHE+AES:!aNULL:!eNULL:!aDSS:!SHA1:!AESCCM",
    "HIGH:!SHA1:!SHA256:!SHA384:!CBC:!RSA:!TLSv1:!TLSv1.1:!SSLv3",
    "HIGH:!AES128:!CHACHA20",
    "HIGH:-AES:AES256:+aRSA",
    "!AES256:HIGH;AES256",
    "HIGH:!ECDHE-RSA-AES128-GCM-SHA256",
    "AES256-SHA:RC4-MD5",
];

const KEYWORDS: &str = "ALL HIGH MEDIUM FIPS TLSv1.2 SSLv3 COMPLEMENTOFDEFAULT ECDH ECDHE EECDH \
    kECDHE kEECDH kECDH AECDH DH DHE RSA kRSA aRSA ECDSA aECDSA AES AES128 AES256 AESGCM AESCCM \
    CHACHA20 CBC SHA SHA256 SHA384 PSK kECDHEPSK";

fn names(list: &str) -> BTreeSet<String> {
    list.trim().split(':').map(str::to_owned).collect()
}

#[test]
fn a_list_selects_what_openssl_selects() {
    let ours = names(&CipherList::default().to_string());
    assert_eq!(ours.len(), aws_lc_rs::default_provider().cipher_suites.len());
    // The last suite keeps OpenSSL from calling a list empty.
    let by_keyword = KEYWORDS.split(' ').flat_map(|it| [it.to_owned(), format!("ALL:-{it}")]);
    for list in COMMON_LISTS.iter().map(|list| list.to_string()).chain(by_keyword) {
        let mut openssl = Command::new("openssl");
        let theirs = openssl.args(["ciphers", &format!("{list}:AES128-SHA")]).output().unwrap();
        let theirs = names(str::from_utf8(&theirs.stdout).unwrap());
        for list in [list.to_lowercase(), list] {
            let selected = names(&list.parse::<CipherList>().expect(&list).to_string());
            assert_eq!(selected, &theirs & &ours, "{list}");
        }
    }
}

#[test]
fn a_list_with_a_word_that_means_nothing_is_refused() {
    for word in ["!CHACHA", "ECDHE-RSA-AES128-GCM", "\"HIGH", "AES+", "@SECLEVEL=4", "SUITEB192"] {
        let error = format!("HIGH:{word}").parse::<CipherList>().unwrap_err();
        assert!(error.contains(word), "{error}");
    }
}

/// The suites with which a client that offers only that one is served, without their common parts.
fn served(secured: &Secured) -> String {
    let all = aws_lc_rs::default_provider();
    let served = all.cipher_suites.iter().filter(|&&suite| {
        let provider = CryptoProvider { cipher_suites: vec![suite], ..all.clone() };
        let mut roots = RootCertStore::empty();
        roots.add(secured.authority.0.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(provider.into());
        let builder = builder.with_protocol_versions(&[suite.version()]).unwrap();
        secured.serves(builder.with_root_certificates(roots).with_no_client_auth())
    });
    let names = Vec::from_iter(served.map(|suite| format!("{suite:?}"))).join(" ");
    ["_ECDHE_ECDSA_WITH", "_GCM", "_POLY1305", "_SHA256", "_SHA384"]
        .iter()
        .fold(names, |names, common| names.replace(common, ""))
}

#[test]
fn only_the_selected_suites_are_served() {
    let tls13 = "TLS13_AES_256 TLS13_AES_128 TLS13_CHACHA20";
    for (list, expected) in [
        ("HIGH:!aNULL", format!("{tls13} TLS_AES_256 TLS_AES_128 TLS_CHACHA20")),
        ("ECDHE-ECDSA-AES256-GCM-SHA384", format!("{tls13} TLS_AES_256")),
        ("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", format!("{tls13} TLS_AES_128")),
        ("AES256-SHA,ssl_min_version=3", tls13.into()),
        ("TLS_AES_256_GCM_SHA384", "TLS13_AES_256".into()),
        ("AES128:!TLS_CHACHA20_POLY1305_SHA256", "TLS13_AES_256 TLS13_AES_128 TLS_AES_128".into()),
    ] {
        let secured = Secured::start(2, &["-o", &format!("ssl_ciphers={list}")]);
        assert_eq!(served(&secured), expected, "{list}");
    }
}

#[test]
fn a_list_that_leaves_no_suite_for_the_key_stops_start_up() {
    let dir = tempfile::tempdir().unwrap();
    Authority::new("first").install(&dir);
    for list in ["AES256-SHA", "HIGH:!ECDHE", "aRSA", "!aNULL", ""] {
        let mut command = common::command();
        let options = format!("ssl_chain_cert=cert.pem,ssl_key=key.pem,ssl_ciphers={list}");
        command.current_dir(&dir).args(["-Z", "-o", &options]);
        let mut server = Server::spawn(command);
        assert!(!server.wait().success() && server.stderr().contains("leaves no suite"), "{list}");
    }
}

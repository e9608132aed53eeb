//! Certificates as people make them by hand, with the `openssl` command as the client.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P521_SHA512};
use rustls::version::TLS13;

use super::{Authority, Secured};
use crate::common::{self, Server};

const V1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wire/tls/fixtures/v1.pem");
const V1_AUTHORITY: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wire/tls/fixtures/authority.pem");

fn serves_openssl(server: &Server, flags: &[&str]) -> bool {
    let mut client = Command::new("openssl")
        .args(["s_client", "-quiet", "-connect", &server.addr().to_string()])
        .args(flags)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .expect("openssl is installed");
    // A client that was refused may be gone already.
    let _ = client.stdin.take().unwrap().write_all(b"mn\r\nquit\r\n");
    client.wait_with_output().unwrap().stdout == b"MN\r\n"
}

#[test]
fn a_server_certificate_of_x509_v1_serves() {
    let server = Server::with_shards(2, &["-Z", "-o", &format!("ssl_chain_cert={V1}")]);
    for version in ["-tls1_2", "-tls1_3"] {
        let flags = [version, "-verify_return_error", "-CAfile", V1_AUTHORITY];
        assert!(serves_openssl(&server, &flags), "{version}");
    }
}

#[test]
fn a_p521_key_serves_from_a_der_file() {
    let (dir, key) = (tempfile::tempdir().unwrap(), KeyPair::generate_for(&PKCS_ECDSA_P521_SHA512));
    let (key, folder) = (key.unwrap(), dir.path().display());
    let certificate = CertificateParams::default().self_signed(&key).unwrap();
    fs::write(dir.path().join("cert"), certificate.pem()).unwrap();
    fs::write(dir.path().join("key"), key.serialize_der()).unwrap();
    let options = format!("ssl_chain_cert={folder}/cert,ssl_key={folder}/key,ssl_keyformat=2");
    let server = Server::with_shards(2, &["-Z", "-o", &options]);
    assert!(serves_openssl(&server, &["-tls1_2"]) && serves_openssl(&server, &["-tls1_3"]));
}

#[test]
fn a_refused_client_is_logged_with_its_cure() {
    let secured = Secured::start(2, &["-o", "ssl_ca_cert=DIR/ca.pem,ssl_verify_mode=2"]);
    let (authority, own) = (&secured.authority.0, secured.dir.path().join("own.pem"));
    fs::write(&own, authority.pem() + &authority.key().serialize_pem()).unwrap();
    for (flags, cure) in [
        (&["-cert", V1][..], "X.509 v1: issue it again with an extension"),
        (&["-cert", own.to_str().unwrap()], "basicConstraints=CA:FALSE"),
        (&[], "showed no certificate"),
        (&["-servername", "cache:11211"], "set the client's TLS server name to the host alone"),
    ] {
        assert!(!serves_openssl(&secured.server, flags));
        secured.server.wait_for_log(cure);
    }
}

#[test]
fn an_expired_certificate_serves_with_a_warning() {
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    params.not_after = rcgen::date_time_ymd(2001, 2, 3);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, params.self_signed(&key).unwrap().pem() + &key.serialize_pem()).unwrap();
    let options = format!("ssl_chain_cert={}", file.path().display());
    let server = Server::with_shards(1, &["-Z", "-o", &options]);
    server.wait_for_log("warning: the certificate expired at 2001-02-03T00:00:00Z");
    assert!(serves_openssl(&server, &[]));
}

/// The certificate in `pem` as a `TRUSTED CERTIFICATE` block, with these options of `openssl x509`.
fn with_trust(pem: &str, options: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, pem).unwrap();
    let mut openssl = Command::new("openssl");
    openssl.args(["x509", "-trustout", "-in"]).arg(file.path()).args(options.split_whitespace());
    let block = String::from_utf8(openssl.output().unwrap().stdout).unwrap();
    assert!(block.contains("BEGIN TRUSTED CERTIFICATE"), "{options}");
    block
}

#[test]
fn a_trusted_certificate_block_counts_for_the_purposes_that_it_names() {
    let secured = Secured::start(2, &["-o", "ssl_ca_cert=DIR/ca.pem,ssl_verify_mode=1"]);
    let (mut admin, other) = (secured.connect(), Authority::new("other"));
    let [chain, authorities] = ["cert.pem", "ca.pem"].map(|name| secured.dir.path().join(name));
    fs::write(&chain, with_trust(&fs::read_to_string(&chain).unwrap(), "-setalias own")).unwrap();
    for (options, signs_clients, signs_servers) in [
        ("", true, true),
        ("-setalias ours", true, true),
        ("-addtrust anyExtendedKeyUsage", true, true),
        ("-addtrust clientAuth -addreject serverAuth -setalias ours", true, false),
        ("-addtrust serverAuth", false, true),
        ("-addreject clientAuth", false, true),
        ("-addtrust clientAuth -addreject anyExtendedKeyUsage", false, false),
    ] {
        let block = with_trust(&secured.authority.0.pem(), options);
        fs::write(&authorities, other.0.pem() + &block).unwrap();
        assert_eq!(admin.ask("refresh_certs"), "OK");
        let client = secured.authority.client(&TLS13, Some(&secured.authority));
        assert_eq!(secured.serves(client), signs_clients, "{options}");

        let mut ping = common::command();
        ping.args(["ping", &format!("localhost:{}", secured.server.port()), "--tls-ca"]);
        let pinged = ping.arg(&authorities).output().unwrap().status.success();
        assert_eq!(pinged, signs_servers, "{options}");
    }
}

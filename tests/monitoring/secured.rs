//! Watching a server that wants a password, TLS or a client certificate.

use std::fs;
use std::process::Stdio;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;

use crate::common::{self, Server, eventually};
use crate::terminal::Top;
use crate::{refusal, snapshot};

fn write(directory: &TempDir, name: &str, text: impl AsRef<[u8]>) -> String {
    let path = directory.path().join(name);
    fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}

/// The files of a new authority, and of a certificate for `localhost` that it signed, with its key.
fn certificates(directory: &TempDir) -> [String; 3] {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    let certificate = params.signed_by(&key, &authority).unwrap();
    [("ca", authority.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())]
        .map(|(name, pem)| write(directory, name, pem))
}

#[test]
fn the_password_comes_from_the_environment_or_a_file() {
    let directory = TempDir::new().unwrap();
    let passwords = write(&directory, "passwords", "bob:other\nann:secret\n");
    let saved_on_windows = write(&directory, "password", "\u{feff}secret\r\n");
    let wrong = write(&directory, "wrong", "guess\n");
    let server = Server::with_shards(2, &["-Y", &passwords]);
    let addr = server.addr().to_string();

    Top::start(&[&addr, "--user", "ann"], Some("secret")).wait_for("Shards 2");
    for file in [&passwords, &saved_on_windows] {
        Top::start(&[&addr, "--user", "ann", "--password-file", file], None).wait_for("Shards 2");
    }
    assert!(refusal(&[&addr]).contains("wants a login: pass --user"));
    assert!(refusal(&[&addr, "--user", "ann"]).contains("needs a password"));
    let message = refusal(&[&addr, "--user", "ann", "--password-file", &wrong]);
    assert!(message.contains("refused the login") && !message.contains("guess"), "{message}");
}

#[test]
fn a_monitor_login_has_every_tool_and_an_ordinary_one_is_told_what_it_lacks() {
    let directory = TempDir::new().unwrap();
    let passwords = write(&directory, "passwords", "ops:a\neye:b\napp:c\n");
    let roles = ["--admin-users", "ops", "--monitor-users", "eye"];
    let server = Server::with_shards(2, &[&["-Y", &passwords][..], &roles].concat());
    let addr = server.addr().to_string();
    let login = |user| [&*addr, "--password-file", &passwords, "--user", user];
    let tool = |name, user| {
        let mut command = common::command();
        command.arg(name).args(login(user)).stdout(Stdio::piped());
        command
    };
    let mut app = server.connect();
    app.set("login", "app c");
    app.set("user:1", "value");

    let json = snapshot(&login("eye"));
    assert_eq!((&json["prefixes"][0]["prefix"], &json["notices"][0]), (&"user".into(), &().into()));
    assert!(json["users"].as_array().unwrap().iter().any(|row| row["user"] == "app"), "{json}");
    assert!(["eye", "app"].iter().all(|user| tool("ping", user).status().unwrap().success()));
    let watch = tool("watch", "eye").args(["-k", "fetchers", "-n", "1"]).spawn().unwrap();
    eventually("it watches", || app.stats().number("log_watchers") == 1);
    app.get("user:1");
    assert!(watch.wait_with_output().unwrap().status.success());
    assert_eq!(app.stats().number("auth_denied"), 0);

    let top = Top::start(&login("app"), None);
    for text in ["use one of --monitor-users", "Not for this login", "Shards 2", "Requests 0/s"] {
        top.wait_for(text);
    }
    assert_eq!(app.stats().number("auth_denied"), 1, "top asks only once");
    let refused = tool("watch", "app").output().unwrap();
    let message = String::from_utf8(refused.stderr).unwrap();
    assert!(!refused.status.success() && message.contains("--monitor-users"), "{message}");
}

#[test]
fn a_password_is_not_sent_to_a_server_that_would_store_it() {
    let server = Server::with_shards(1, &[]);
    Top::start(&[&server.addr().to_string(), "--user", "ann"], Some("secret")).wait_for("Shards 1");
    assert_eq!(server.connect().stats().number("cmd_set"), 0);
}

#[test]
fn tls_checks_the_server_and_presents_a_client_certificate() {
    let (directory, elsewhere) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let [ca, cert, key] = certificates(&directory);
    let [other_ca, ..] = certificates(&elsewhere);
    let options = format!("ssl_chain_cert={cert},ssl_key={key},ssl_ca_cert={ca},ssl_verify_mode=2");
    let server = Server::with_shards(2, &["-Z", "-o", &options]);
    let (by_name, by_number) = (format!("localhost:{}", server.port()), server.addr().to_string());

    let tls = ["--tls-ca", &ca, "--tls-cert", &cert, "--tls-key", &key];
    for target in [&[&*by_name][..], &[&by_number, "--tls-name", "localhost"]] {
        Top::start(&[target, &tls].concat(), None).wait_for("Shards 2");
    }
    for (args, cure) in [
        (&[&*by_name][..], "pass --tls-ca"),
        (&[&by_name, "--tls-ca", &ca], "--tls-cert"),
        (&[&by_name, "--tls-ca", &other_ca], "check --tls-ca"),
        (&[&by_number, "--tls-ca", &ca], "--tls-name"),
        (&[&by_name, "--tls-ca", &key], "no whole certificate"),
        (&[&by_name, "--tls-ca", &ca, "--tls-cert", &cert], "no private key"),
    ] {
        let message = refusal(args);
        assert!(message.contains(cure), "{args:?}: {message}");
    }
}

//! Migrations with TLS, logins and flash.

use std::fs;
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;

use rustls::crypto::aws_lc_rs;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use super::{Old, Tool, kinds};
use crate::common::{Client, Server};
use crate::copy::{assert_ends, copy};
use crate::{fill, present};

/// A folder for files that flags name. In those, `@` stands for it.
struct Folder(TempDir);

impl Folder {
    /// It lies beside the build, since flash cannot be on a tmpfs.
    fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn with<T>(&self, flags: &str, run: impl FnOnce(&[&str]) -> T) -> T {
        let flags = flags.replace('@', self.0.path().to_str().unwrap());
        run(&Vec::from_iter(flags.split_whitespace()))
    }
}

#[test]
fn links_have_tls_and_a_login_on_both_sides() {
    let (folder, pair) =
        (Folder::new(), rcgen::generate_simple_self_signed(["cache".into()]).unwrap());
    folder.write("cert", &pair.cert.pem());
    folder.write("key", &pair.signing_key.serialize_pem());
    folder.write("ann", "ann:old\n");
    folder.write("bob", "bob:new\n");
    let mut roots = RootCertStore::empty();
    roots.add(pair.cert.der().clone()).unwrap();
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config = Arc::new(builder.with_root_certificates(roots).with_no_client_auth());
    let connect = |server: &Server, login| {
        let tls = ClientConnection::new(Arc::clone(&config), "cache".try_into().unwrap()).unwrap();
        let socket = TcpStream::connect(server.addr()).unwrap();
        let mut client = Client::layered(socket, |socket| StreamOwned::new(tls, socket));
        client.set("auth", login);
        client
    };
    for (old, shards) in kinds() {
        let flags = "-m 256 -Z -o ssl_chain_cert=@/cert,ssl_key=@/key -Y @/";
        let from = folder.with(&format!("{flags}ann"), |flags| old.start(flags));
        let to = folder.with(&format!("{flags}bob"), |flags| Server::with_shards(shards, flags));
        fill(&mut connect(&from, "ann old"), 0..40, 900_000);
        let flags = "--from-tls-ca @/cert --from-tls-name cache --from-user ann --from-password-file @/ann \
                     --to-tls-ca @/cert --to-tls-name cache --to-user bob --to-password-file @/bob";
        let mut tool = folder.with(flags, |flags| Tool::start(&from, &to, flags));
        // Large values go both ways at once, so each direction of a link fills up.
        thread::scope(|scope| {
            for first in [0, 10, 20, 30] {
                let [mut reader, mut writer] = [(); 2].map(|()| connect(&to, "bob new"));
                scope.spawn(move || fill(&mut writer, first + 40..first + 50, 900_000));
                scope.spawn(move || {
                    assert_eq!(present(&mut reader, first..first + 10, 900_000).len(), 10)
                });
            }
        });
        tool.take_over();
        assert_ends(tool.wait(), 0, "80 copied");
        assert_eq!(present(&mut connect(&to, "bob new"), 0..80, 900_000).len(), 80);
    }
}

#[test]
fn a_user_who_is_no_admin_is_refused_at_the_start() {
    let folder = Folder::new();
    folder.write("users", "ann:secret\nroot:secret\n");
    let guarded =
        folder.with("-Y @/users --admin-users root", |flags| Server::with_shards(2, flags));
    let open = Server::with_shards(2, &[]);
    for (from, to, side) in [(&guarded, &open, "from"), (&open, &guarded, "to")] {
        let flags = format!("--follow --{side}-user ann --{side}-password-file @/users");
        assert_ends(folder.with(&flags, |flags| copy(from, to, flags)), 1, "log in as an admin");
    }
}

#[test]
fn values_move_from_flash_to_flash() {
    for (old, shards) in kinds() {
        let folder = Folder::new();
        let flags = match old {
            Old::Memcached => "-m 32 -o ext_path=@/old:512m,ext_item_age=0,ext_recache_rate=0",
            Old::Utsuwa(_) => "-m 32 -o ext_path=@/old:512m",
        };
        let from = folder.with(flags, |flags| old.start(flags));
        let to = folder.with("-m 32 -o ext_path=@/new:512m", |it| Server::with_shards(shards, it));
        let mut source = from.connect();
        for first in (0..2000).step_by(50) {
            fill(&mut source, first..first + 50, 30_000);
            // memcached evicts if it is filled faster than it writes.
            thread::sleep(std::time::Duration::from_millis(40));
        }
        let stats = source.stats();
        assert!(stats.number("extstore_objects_used") > 500);
        let mut tool = Tool::start(&from, &to, &[]);
        tool.take_over();
        assert_ends(tool.wait(), 0, "0 failed");
        let moved = present(&mut to.connect(), 0..2000, 30_000).len() as u64;
        assert_eq!(moved, stats.number("curr_items"), "from {old:?}");
    }
}

//! What a full server keeps through a flood of writes, on few shards and on many, and with flash.

use tempfile::TempDir;

use crate::common::binary::{self, Packet};
use crate::common::{Client, Server};

const MIB: usize = 1 << 20;

/// Runs `test` with a client of each kind of server, and the bytes of that server's memory.
fn on_every_server(test: impl Fn(&mut Client, usize)) {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let flash = format!("ext_path={}/flash:16m", folder.path().display());
    for (shards, mebibytes, flags) in [(2, 16, &[][..]), (2, 16, &["-o", &flash]), (16, 64, &[])] {
        let memory = mebibytes.to_string();
        let server = Server::with_shards(shards, &[&["-m", &memory], flags].concat());
        test(&mut server.connect(), mebibytes * MIB);
    }
}

fn write(client: &mut Client, family: &str, count: usize, len: usize) {
    let value = "x".repeat(len);
    for id in 0..count {
        client.send(format!("set {family}{id:06} 0 1800 {len} noreply\r\n{value}\r\n"));
    }
    assert_eq!(client.ask("mn"), "MN");
}

/// Counts the keys that are there, without using them.
fn held(client: &mut Client, family: &str, count: usize) -> usize {
    (0..count).filter(|id| client.ask(&format!("mg {family}{id:06} u")) == "HD").count()
}

#[test]
fn small_items_outlive_a_flood_of_large_ones_and_large_ones_a_flood_of_small_ones() {
    for (rare, common) in [(500, 500_000), (20_000, 4000)] {
        on_every_server(|client, memory| {
            let count = memory / 100 / rare;
            write(client, "r", count, rare);
            write(client, "f", 3 * memory / common, common);
            assert!(client.stats().number("evictions") > 0);
            assert_eq!(held(client, "r", count), count);
        });
    }
}

#[test]
fn locks_of_every_protocol_outlive_a_flood_of_their_own_size() {
    on_every_server(|client, memory| {
        let (value, mut second) = ("x".repeat(4000), client_beside(client));
        let add = Packet::new(binary::ADD).extras(300_u64.to_be_bytes()).key("binary");
        assert_eq!(second.call(add.clone().value(&value)).status, 0);
        client.check(format!("add text 0 300 4000\r\n{value}\r\n"), "STORED\r\n");
        client.check(format!("ms meta 4000 ME T300\r\n{value}\r\n"), "HD\r\n");
        // As Symfony does, which takes a lock and then renews it with `cas`.
        client.check(format!("ms renewed 4000 ME T300 E7\r\n{value}\r\n"), "HD\r\n");
        client.check(format!("cas renewed 0 300 4000 7\r\n{value}\r\n"), "STORED\r\n");
        client.check("mg lease:1 N300\r\nma count: N300\r\n", "HD W\r\nHD\r\n");

        // Empty values are the size of the lease and the counter.
        write(client, "e", memory / 500, 0);
        write(client, "f", 3 * memory / 4000, 4000);
        assert_eq!(held(client, "e", 10) + held(client, "f", 10), 0);
        assert_ne!(second.call(add.value(&value)).status, 0);
        for key in ["text", "meta", "renewed", "count:"] {
            client.check(format!("add {key} 0 300 1\r\nx\r\n"), "NOT_STORED\r\n");
        }
        client.check("mg lease:1 N300\r\n", "HD Z\r\n");
    });
}

/// A connection speaks either text or the binary protocol, so the other needs its own.
fn client_beside(client: &Client) -> Client {
    Client::connect(client.socket().peer_addr().unwrap().as_socket().unwrap())
}

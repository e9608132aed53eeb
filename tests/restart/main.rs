//! A cache that outlives its process: through a file with `-e`, and by `utsuwa copy`.

#[path = "../common/mod.rs"]
mod common;

mod claims;
mod compression;
mod copy;
mod damage;
mod flash;
mod forge;
mod format;
mod handover;
mod keeping;
mod migrate;
mod mishaps;
mod rig;

use std::ops::Range;

use common::Client;

/// A value that tells whose it is.
fn value(id: usize, len: usize) -> Vec<u8> {
    format!("{id:07}.").bytes().cycle().take(len).collect()
}

fn fill(client: &mut Client, ids: Range<usize>, len: usize) {
    for id in ids {
        client.send(
            [format!("ms key:{id} {len} q\r\n").as_bytes(), &value(id, len), b"\r\n"].concat(),
        );
    }
    client.check("mn\r\n", "MN\r\n");
}

/// Those of `ids` that the server has, without using them. A wrong value fails the test.
fn present(client: &mut Client, ids: Range<usize>, len: usize) -> Vec<usize> {
    let mut found = Vec::new();
    for batch in Vec::from_iter(ids).chunks(200) {
        client.send(batch.iter().map(|id| format!("mg key:{id} v u\r\n")).collect::<String>());
        for &id in batch {
            let line = client.line();
            if line != "EN" {
                assert_eq!(line, format!("VA {len}"));
                client.expect([&value(id, len)[..], b"\r\n"].concat());
                found.push(id);
            }
        }
    }
    found
}

/// An item's TTL, as `mg` reports it.
#[track_caller]
fn ttl(client: &mut Client, key: &str) -> i64 {
    client.ask(&format!("mg {key} t u")).strip_prefix("HD t").unwrap().parse().unwrap()
}

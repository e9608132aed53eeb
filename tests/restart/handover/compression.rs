//! Handovers between servers with and without `--compress`.

use super::Site;
use crate::common::records::Kind;
use crate::compression::{fill, present, teach};

#[test]
fn a_full_compressed_cache_fits_the_new_server_and_values_pass_to_one_without_the_flag() {
    const KEYS: usize = 40_000;
    let site = Site::new();
    let server = site.start("--compress -t 2 -m 8");
    let client = &mut site.connect();
    // Most items need a dictionary that is no longer the current one.
    teach(client, Kind::Order, 0..1000);
    fill(client, Kind::Order, 0..KEYS);
    let dictionaries = client.stats().number("compress_dictionaries");
    crate::common::eventually("the server has learned again", || {
        fill(client, Kind::Page, KEYS..KEYS + 2000);
        client.stats().number("compress_dictionaries") > dictionaries
    });
    fill(client, Kind::Page, KEYS..KEYS + 2000);
    let count = |client: &mut _| {
        present(client, Kind::Order, 0..KEYS) + present(client, Kind::Page, KEYS..KEYS + 2000)
    };
    let held = count(client);
    assert!(client.stats().number("evictions") > 0);

    let server = site.replace(server, "--compress -t 2 -m 8");
    let kept = count(client);
    // The part-empty pages of two such small servers cost some items. Unpacked, a third would fit.
    assert!(kept >= held * 8 / 10, "{kept} of {held}");
    let server = site.replace(server, "-t 16 -m 64");
    assert_eq!((count(client), client.stats().get("compress_items")), (kept, None));
    let _server = site.replace(server, "--compress -t 2 -m 64");
    assert_eq!(count(client), kept);
}

//! Whatever is wrong with the file, the server says so, starts, and serves nothing wrong.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;

use nix::sys::resource::{Resource, setrlimit};
use utsuwa::snapshot::{FileHeader, FileState};

use crate::common::{self, Client, Server};
use crate::rig::{Rig, stop};
use crate::{fill, present};

const ITEMS: usize = 4000;
const LEN: usize = 1000;

/// Starts a server, and returns how many items it has, which must agree with its `stats`.
#[track_caller]
fn survivors(rig: &Rig, flags: &str, status: &str, words: &str) -> usize {
    let server = rig.start(flags);
    server.wait_for_log(words);
    let mut client = server.connect();
    let (found, stats) = (present(&mut client, 0..ITEMS, LEN).len(), client.stats());
    assert_eq!(
        (stats.text("restore_status"), stats.number("restored_items")),
        (status, found as u64)
    );
    if status == "loaded" {
        assert_eq!(stats.number("restore_lost"), (ITEMS - found) as u64);
    }
    found
}

#[test]
fn damage_costs_only_the_blocks_that_it_touches() {
    // The first header, a block's label, and a payload. A block holds about 125 of these items.
    let rig = Rig::saved(ITEMS, LEN);
    for offset in [3, 8192 + 5, 2_000_001] {
        let mut byte = [0];
        rig.file().read_exact_at(&mut byte, offset).unwrap();
        rig.file().write_all_at(&[!byte[0]], offset).unwrap();
    }
    let found = survivors(&rig, "-t 3", "loaded", "were lost, as the file is damaged");
    assert!((ITEMS - 260..ITEMS).contains(&found), "{found}");
}

#[test]
fn a_cut_file_or_an_unfinished_save_or_load_gives_what_is_left() {
    for (state, words) in [
        (FileState::Saved, "the file is damaged"),
        (FileState::Saving, "the save was cut short"),
        (FileState::Loading, "an earlier load was cut short"),
    ] {
        let rig = Rig::saved(ITEMS, LEN);
        FileHeader { state, ..rig.header() }.write(&rig.file()).unwrap();
        rig.file().set_len(2_000_001).unwrap();
        assert!((1700..2000).contains(&survivors(&rig, "-t 2", "loaded", words)));
    }
}

#[test]
#[allow(unsafe_code)]
fn a_full_disk_keeps_what_there_was_room_for() {
    let rig = Rig::new();
    let mut command = common::command();
    command.args(["-l", "127.0.0.1", "-t", "2", "-e"]).arg(rig.path());
    // SAFETY: the child makes one system call, which allocates nothing and takes no lock.
    unsafe { command.pre_exec(|| Ok(setrlimit(Resource::RLIMIT_FSIZE, 1 << 20, 1 << 20)?)) };
    let mut server = Server::spawn(command);
    let addr = server.addr();
    server.wait_until_serving(|| TcpStream::connect(addr).ok().map(Client::over));
    fill(&mut server.connect(), 0..ITEMS, LEN);
    assert!(stop(server).contains("saved only the hottest"));
    assert!((800..1000).contains(&survivors(&rig, "-t 2", "loaded", "the save was cut short")));
}

#[test]
fn a_crash_after_a_load_brings_no_old_value_back() {
    let rig = Rig::saved(ITEMS, LEN);
    assert_eq!(survivors(&rig, "-t 2", "loaded", "restored"), ITEMS);
    assert_eq!(rig.file().metadata().unwrap().len(), FileHeader::BYTES);
    assert_eq!(survivors(&rig, "-t 2", "not_saved", "the last server ended without saving"), 0);
}

#[test]
fn an_old_file_is_passed_over_for_good() {
    for (age_secs, flags, status) in [
        (290 - common::PATIENCE.as_secs(), "", "loaded"),
        (301, "", "too_old"),
        (3000, "--memory-file-max-age 1H", "loaded"),
        (20, "--memory-file-max-age 10", "too_old"),
    ] {
        // As if the machine had been booted since.
        let rig = Rig::saved(ITEMS, LEN);
        let mut header = rig.header();
        header.stopped.boot_id ^= 1;
        header.stopped.unix_micros -= age_secs * 1_000_000;
        header.write(&rig.file()).unwrap();
        let words = if status == "loaded" { "restored" } else { "past --memory-file-max-age" };
        survivors(&rig, flags, status, words);
        assert_eq!(rig.header().state, FileState::Serving);
    }
}

#[test]
fn within_one_boot_the_wall_clock_does_not_matter() {
    let rig = Rig::saved(ITEMS, LEN);
    let mut header = rig.header();
    header.stopped.unix_micros = 0;
    header.write(&rig.file()).unwrap();
    assert_eq!(survivors(&rig, "", "loaded", "restored"), ITEMS);
}

#[test]
fn a_newer_releases_file_is_emptied_so_that_it_cannot_come_back_stale() {
    let rig = Rig::saved(ITEMS, LEN);
    for version_offset in [16, 4096 + 16] {
        rig.file().write_all_at(&[200], version_offset).unwrap();
    }
    assert_eq!(survivors(&rig, "", "too_new", "a newer release wrote it, in format 200"), 0);
    assert_eq!(rig.header().state, FileState::Serving);
}

#[test]
fn an_empty_file_is_taken_and_closed_to_others() {
    let rig = Rig::new();
    fs::write(rig.path(), "").unwrap();
    fs::set_permissions(rig.path(), Permissions::from_mode(0o666)).unwrap();
    assert!(stop(rig.start("")).contains("saved 0 items"));
    assert_eq!(rig.file().metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_file_that_went_while_serving_is_made_again_beside_any_that_took_its_place() {
    let rig = Rig::saved(ITEMS, LEN);
    let server = rig.start("");
    fs::remove_file(rig.path()).unwrap();
    stop(server);
    let server = rig.start("");
    assert_eq!(server.connect().stats().number("restored_items"), ITEMS as u64);
    fs::write(rig.path(), "my notes\n").unwrap();
    assert!(stop(server).contains("cache.utsuwa: saved 4000 items"));
    assert_eq!(fs::read(rig.path()).unwrap(), b"my notes\n");
}

#[test]
fn a_path_that_cannot_be_written_is_found_at_start_up() {
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path().join("missing/cache"), folder.path().into()] {
        let server = Server::start(&["-e", path.to_str().unwrap()]);
        server.wait_for_log("nothing will be saved");
        server.connect().set("key", "value");
        stop(server);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_start_that_takes_long_says_why_and_asks_systemd_for_time() {
    // The test stands in for a server that is slow to let go of its file.
    let rig = Rig::saved(ITEMS, LEN);
    let held = rig.file();
    held.lock().unwrap();
    let (server, systemd) = start_under_systemd(&rig);

    let mut message = [0; 500];
    let len = systemd.recv(&mut message).unwrap();
    assert!(message[..len].starts_with(b"EXTEND_TIMEOUT_USEC=30000000\nSTATUS=waiting for"));
    drop(held);
    server.wait_for_log("waiting for the last server to save");
    server.wait_for_log("restored 4000 items");
}

#[test]
fn a_long_scan_asks_systemd_for_time() {
    // Every page of a hole is looked at, since a block might begin there.
    let rig = Rig::saved(ITEMS, LEN);
    rig.file().set_len(1 << 40).unwrap();
    let (_server, systemd) = start_under_systemd(&rig);
    let mut message = [0; 500];
    let len = systemd.recv(&mut message).unwrap();
    assert!(message[..len].starts_with(b"EXTEND_TIMEOUT_USEC=30000000\nSTATUS=scanning"));
}

/// Does not wait for the server, and returns the socket that it notifies.
fn start_under_systemd(rig: &Rig) -> (Server, UnixDatagram) {
    let systemd = UnixDatagram::bind(rig.beside("notify")).unwrap();
    systemd.set_read_timeout(Some(common::PATIENCE)).unwrap();
    let mut command = common::command();
    command.args(["-l", "127.0.0.1", "-e"]).arg(rig.path());
    command.env("NOTIFY_SOCKET", rig.beside("notify"));
    (Server::spawn(command), systemd)
}

#[test]
fn a_second_server_on_the_path_serves_and_leaves_the_file_to_the_first() {
    let rig = Rig::saved(ITEMS, LEN);
    let first = rig.start("");
    let second = rig.start("");
    second.wait_for_log("another server is using it");
    assert!(present(&mut second.connect(), 0..ITEMS, LEN).is_empty());
    stop(first);
    stop(second);
    assert_eq!(survivors(&rig, "", "loaded", "restored"), ITEMS);
}

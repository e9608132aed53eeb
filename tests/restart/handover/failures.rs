//! A handover that fails costs nothing, and one that is cut short costs only items.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::geteuid;

use super::Site;
use crate::common::{Port, Server, say_not_run};
use crate::{fill, present};

const HELLO: &[u8] = b"\x15\0\0\0\x01utsuwa handover\n\x01\0\0\0";
const READY: &[u8] = b"\x01\0\0\0\x08";
const OFFER: u8 = 7;
const STREAM: u8 = 9;

/// Reads messages up to the first of this kind. Their descriptors are dropped.
fn skip_to(door: &mut UnixStream, kind: u8) {
    loop {
        let mut len = [0; 4];
        door.read_exact(&mut len).unwrap();
        let mut body = vec![0; u32::from_le_bytes(len) as usize];
        door.read_exact(&mut body).unwrap();
        if body[0] == kind {
            return;
        }
    }
}

/// Stands in for a successor that has had its offer.
fn knock(site: &Site) -> UnixStream {
    let mut door = UnixStream::connect(site.rig.beside("door")).unwrap();
    door.write_all(HELLO).unwrap();
    skip_to(&mut door, OFFER);
    door
}

#[test]
fn the_old_server_goes_on_whenever_the_new_one_gives_up() {
    let site = Site::new();
    let old = site.start("-t 2 -e @/cache -o ext_path=@/flash:16m");
    let mut client = site.connect();
    fill(&mut client, 0..100, 100);
    client.send("set half 0 0 2\r\nx");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for flags in [
        "-Y @/absent".to_owned(),
        format!("--metrics-listen {}", taken.local_addr().unwrap()),
        "-e @/cache -o ext_path=@/flash:32m,ext_path=@/huge:100t".to_owned(),
    ] {
        assert_eq!(site.spawn(&flags).wait().code(), Some(71), "{flags}");
    }
    UnixStream::connect(site.rig.beside("door")).unwrap().write_all(b"\x03\0\0\0get").unwrap();
    old.wait_for_log("a message is malformed");
    // This one leaves only after the clients have been detached.
    let mut door = knock(&site);
    door.write_all(READY).unwrap();
    skip_to(&mut door, STREAM);
    old.wait_for_log(&format!("since process {} did not take over", std::process::id()));

    client.check("y\r\n", "STORED\r\n");
    assert_eq!(site.connect().stats().number("pid"), u64::from(old.pid()));
    let _new = site.replace(old, "");
    assert_eq!(present(&mut client, 0..100, 100).len(), 100);
}

#[test]
fn a_second_successor_waits_for_its_turn() {
    let site = Site::new();
    let mut old = site.start("");
    let first = knock(&site);
    let second = site.spawn("");
    second.wait_for_log("since another server is taking over");
    drop(first);
    assert!(old.wait().success());
    second.wait_for_log("took over");
}

#[test]
fn a_server_that_ends_before_it_has_handed_over_leaves_the_new_one_to_start_by_itself() {
    let site = Site::new();
    let mut old = site.start("");
    site.connect().set("k", "old");
    // The new one waits for this lock after it has had its offer.
    let flash = fs::File::create(site.rig.beside("flash")).unwrap();
    flash.lock().unwrap();
    let new = site.spawn("-t 1 -o ext_path=@/flash:16m");
    crate::common::eventually("the new server has had its offer", || {
        let mut files = fs::read_dir(format!("/proc/{}/fd", new.pid())).unwrap().flatten();
        files.any(|fd| fs::read_link(fd.path()).is_ok_and(|to| to == site.rig.beside("flash")))
    });
    old.signal(Signal::SIGKILL);
    old.wait();
    drop(flash);
    new.wait_for_log(" listening on ");
    assert_eq!(site.connect().get("k"), None);
}

#[test]
fn a_kill_while_the_items_move_brings_no_old_value_back() {
    for kills_old in [true, false] {
        let (site, flags) = (Site::new(), "-t 2 -m 128 -e @/cache");
        let mut old = site.start(flags);
        let mut client = site.connect();
        fill(&mut client, 0..20_000, 2000);
        let mut new = site.start(flags);
        old.signal(Signal::SIGSTOP);
        client.send((0..100).map(|id| format!("ms key:{id} 1 q T-1\r\nx\r\n")).collect::<String>());
        client.check("mn\r\n", "MN\r\n");

        let _server = if kills_old {
            old.signal(Signal::SIGKILL);
            new
        } else {
            new.signal(Signal::SIGKILL);
            new.wait();
            old.signal(Signal::SIGCONT);
            old.wait();
            site.start(flags)
        };
        assert!(present(&mut site.connect(), 0..1000, 2000).iter().all(|&id| id >= 100));
    }
}

#[test]
fn only_the_same_user_or_root_may_take_over() {
    if !geteuid().is_root() {
        return say_not_run("only root can become another user");
    }
    let site = Site::new();
    fs::set_permissions(site.rig.folder(), Permissions::from_mode(0o777)).unwrap();
    let old = site.start("-u nobody");
    let door = site.rig.beside("door");
    assert_eq!(fs::metadata(&door).unwrap().permissions().mode() & 0o777, 0o600);
    fs::set_permissions(&door, Permissions::from_mode(0o666)).unwrap();

    // The binary is run through a descriptor, since that user may not reach its folder.
    let script =
        r#"exec 9<"$0" setpriv --reuid=54321 --regid=54321 --clear-groups /proc/self/fd/9 "$@""#;
    let (mut stranger, server) = (Command::new("sh"), site.command(""));
    stranger.args(["-c", script]).arg(server.get_program()).args(server.get_args());
    let mut stranger = Server::spawn_on(Port::reserve(), stranger);
    assert_eq!(stranger.wait().code(), Some(71));
    assert!(stranger.stderr().contains("only its own user or root"));
    old.wait_for_log("uid 54321 may not take over");
    site.replace(old, "-u nobody");
}

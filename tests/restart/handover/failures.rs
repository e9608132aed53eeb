//! A handover that fails costs nothing, and one that is cut short costs only items.

use std::fs::{self, Permissions};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::geteuid;

use super::{DONE, READY, Site, skip_to};
use crate::common::{Port, Server, say_not_run};
use crate::{fill, present};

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
    let mut door = site.knock();
    door.write_all(READY).unwrap();
    skip_to(&mut door, DONE);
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
    let first = site.knock();
    let second = site.spawn("");
    crate::common::eventually("the second waits at the door", || {
        let sockets = fs::read_to_string("/proc/net/unix").unwrap();
        sockets.matches(site.rig.beside("door").to_str().unwrap()).count() == 3
    });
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
        old.signal(if kills_old { Signal::SIGKILL } else { Signal::SIGCONT });
        client.check("mn\r\n", "MN\r\n");

        let _server = if kills_old {
            new
        } else {
            new.signal(Signal::SIGKILL);
            new.wait();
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
    let old = site.start("");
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
    old.wait_for_log("only its own user or root may take over, not uid 54321");

    // Root does not trust whichever user has the socket.
    let old = site.replace(old, "-u nobody");
    let mut root = site.spawn("");
    assert_eq!(root.wait().code(), Some(71));
    assert!(root.stderr().contains("it runs as uid 65534, and this one as 0"));
    site.replace(old, "-u nobody");
}

#[test]
fn a_server_on_other_addresses_does_not_take_over() {
    let site = Site::new();
    let old = site.start("");
    let mut other = site.spawn("-s @/socket");
    assert_eq!(other.wait().code(), Some(71));
    assert!(other.stderr().contains("listens on none of this one's addresses"));
    assert!(!site.rig.beside("socket").exists());
    assert_eq!(site.connect().stats().number("pid"), u64::from(old.pid()));
}

#[test]
fn the_first_process_of_a_container_does_not_hand_over() {
    if !geteuid().is_root() {
        return say_not_run("only root can make a namespace for pids");
    }
    let site = Site::new();
    let (mut contained, server) = (Command::new("unshare"), site.command(""));
    contained.args(["--pid", "--kill-child"]).arg(server.get_program()).args(server.get_args());
    let old = Server::spawn_on(Port::reserve(), contained);
    old.wait_for_log(" listening on ");
    let mut new = site.spawn("");
    assert_eq!(new.wait().code(), Some(71));
    assert!(new.stderr().contains("its container would end"));
    assert_eq!(site.connect().stats().number("pid"), 1);
}

#[test]
fn another_version_of_the_handover_is_refused_on_either_side() {
    const REFUSAL: u8 = 2;
    let site = Site::new();
    let old = site.start("");
    let mut door = UnixStream::connect(site.rig.beside("door")).unwrap();
    door.write_all(b"\x15\0\0\0\x01utsuwa handover\n\x01\0\0\0").unwrap();
    let refusal = skip_to(&mut door, REFUSAL);
    assert_eq!(refusal, b"\x02\0\x2a\0\0\0it speaks version 2 of the handover, not 1");
    crate::rig::stop(old);

    // A server of version 1 answers any Hello with its listeners.
    let door = UnixListener::bind(site.rig.beside("door")).unwrap();
    let mut new = site.spawn("");
    let (mut answer, _) = door.accept().unwrap();
    answer.write_all(b"\x01\0\0\0\x03").unwrap();
    assert_eq!(new.wait().code(), Some(71));
    assert!(new.stderr().contains("does not speak version 2"));
}

#[test]
fn if_changed_leaves_a_server_with_the_same_binary_and_settings_alone() {
    let site = Site::new();
    let old = site.start("-m 32");
    for flags in ["-m 32 --if-changed", "-m 32 --if-changed -d"] {
        assert!(site.spawn(flags).wait().success());
    }
    assert_eq!(site.connect().stats().number("pid"), u64::from(old.pid()));
    assert!(!old.stderr().contains("did not take over"));
    let mut old = site.replace(old, "-m 48 --if-changed");

    let copy = site.rig.beside("utsuwa");
    let same = site.command("-m 48 --if-changed");
    // A copy made by this process could still be open in a child that another test has forked.
    assert!(Command::new("cp").arg(same.get_program()).arg(&copy).status().unwrap().success());
    let mut upgraded = Command::new(copy);
    upgraded.args(same.get_args());
    let _new = Server::spawn_on(Port::reserve(), upgraded);
    assert!(old.wait().success());
}

//! A start changes nothing until it is sure to serve, and takes no file that is another's.

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::Signal;
use nix::unistd::geteuid;

use crate::common::{self, Client, Port, Server, eventually, say_not_run};
use crate::rig::{Rig, stop};
use crate::{fill, present};

const ITEMS: usize = 800;
const LEN: usize = 20_000;

/// Flags under which most of the items lie on flash.
fn with_flash(rig: &Rig) -> String {
    format!("-m 8 -t 2 -o ext_path={}:48m", rig.beside("flash").display())
}

/// Runs a server that must not start, and returns its one line.
#[track_caller]
fn refusal(flags: &str) -> String {
    let mut command = common::command();
    command.args(["-l", "127.0.0.1"]).args(flags.split_whitespace());
    let mut server = Server::spawn(command);
    assert_eq!((server.wait().code(), server.stderr().lines().count()), (Some(71), 1), "{flags}");
    server.stderr()
}

/// The lock that memcached takes on its extstore file.
fn lock_as_memcached(file: &File) -> nix::Result<i32> {
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    fcntl(
        file,
        FcntlArg::F_SETLK(&libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 }),
    )
}

#[test]
fn memcached_and_utsuwa_each_refuse_the_others_flash_file() {
    let rig = Rig::new();
    fs::write(rig.beside("flash"), "theirs").unwrap();
    let open = || File::options().write(true).open(rig.beside("flash")).unwrap();
    let theirs = open();
    lock_as_memcached(&theirs).unwrap();
    assert!(refusal(&with_flash(&rig)).contains("is in use"));
    assert_eq!(fs::read(rig.beside("flash")).unwrap(), b"theirs");

    drop(theirs);
    let _server = rig.start(&with_flash(&rig));
    assert_eq!(lock_as_memcached(&open()), Err(Errno::EAGAIN));
}

#[test]
fn a_refused_start_leaves_every_file_as_it_was() {
    let rig = Rig::new();
    let server = rig.start(&with_flash(&rig));
    fill(&mut server.connect(), 0..ITEMS, LEN);
    let kept = present(&mut server.connect(), 0..ITEMS, LEN);
    assert!(server.connect().stats().number("extstore_objects_used") > 0);
    stop(server);

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let [flash, new, huge] = ["flash", "new", "huge"].map(|name| rig.beside(name));
    let [flash, new, huge] = [flash.display(), new.display(), huge.display()];
    for flags in [
        format!("-o ext_path={flash}:48m,ext_path={huge}:100t"),
        format!("-o ext_path={flash}:64m,ext_path={new}:8m,ext_path={huge}:100t"),
        format!("-o ext_path={flash}:16m,ext_path={new}:8m,ext_path={huge}/none:8m"),
        format!("-o ext_path={flash}:48m --metrics-listen {}", taken.local_addr().unwrap()),
    ] {
        refusal(&format!("-t 2 -e {} {flags}", rig.path().display()));
        assert_eq!(fs::read_dir(rig.folder()).unwrap().count(), 2, "{flags}");
    }
    // This one fails only when its stores reserve their addresses.
    let mut command = Command::new("prlimit");
    command.args(["--as=4000000000", env!("CARGO_BIN_EXE_utsuwa"), "-e"]).arg(rig.path());
    command.args(with_flash(&rig).split(' ')).args(["-m", "60g"]);
    let mut server = Server::spawn(command);
    assert!(!server.wait().success() && server.stderr().contains("cannot reserve"));

    let server = rig.start(&with_flash(&rig));
    assert_eq!(present(&mut server.connect(), 0..ITEMS, LEN), kept);
}

#[test]
fn a_successor_waits_for_the_save_and_gets_the_flash_file_and_the_ports() {
    let (rig, metrics) = (Rig::new(), Port::reserve());
    let flags = format!("{} --metrics-listen {}", with_flash(&rig), metrics.addr());
    let mut old = rig.start(&flags);
    fill(&mut old.connect(), 0..ITEMS, LEN);
    let kept = present(&mut old.connect(), 0..ITEMS, LEN);
    // A client that takes no replies makes the stop last, and the pause stands in for a large cache.
    let mut stalled = old.connect();
    stalled.send("get key:799\r\n".repeat(2000));
    stalled.line();
    old.signal(Signal::SIGTERM);
    eventually("the ports are free", || TcpListener::bind(metrics.addr()).is_ok());
    old.signal(Signal::SIGSTOP);

    let mut command = common::command();
    command.args(["-l", &old.addr().to_string(), "-e"]).arg(rig.path()).args(flags.split(' '));
    let new = Server::spawn(command);
    new.wait_for_log("waiting for the last server to save");
    old.signal(Signal::SIGCONT);
    assert!(old.wait().success());
    assert_eq!(present(&mut Client::connect(old.addr()), 0..ITEMS, LEN), kept);
}

/// A file system on a loop device, which the kernel frees when it is unmounted.
struct Mount(PathBuf);

impl Mount {
    fn xfs(folder: &Path, bytes: u64) -> Option<Self> {
        let (image, point) = (folder.join("image"), folder.join("xfs"));
        File::create(&image).unwrap().set_len(bytes).unwrap();
        fs::create_dir(&point).unwrap();
        let works = |command: &mut Command| command.output().is_ok_and(|out| out.status.success());
        (works(Command::new("mkfs.xfs").arg(&image))
            && works(Command::new("mount").args(["-o", "loop"]).arg(&image).arg(&point)))
        .then(|| Self(point))
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().unwrap();
    }
}

#[test]
fn a_flash_file_over_half_of_an_xfs_volume_is_not_allocated_twice() {
    let rig = Rig::new();
    let Some(volume) = Mount::xfs(rig.folder(), 400 << 20) else {
        return say_not_run("XFS cannot be made and mounted on a loop device");
    };
    let path = volume.0.join("flash");
    let start = |mib: u64| {
        stop(rig.start(&format!("-t 1 -o ext_path={}:{mib}m", path.display())));
        let file = fs::metadata(&path).unwrap();
        assert!(file.len() == mib << 20 && file.blocks() * 512 >= mib << 20, "{file:?}");
    };
    [220, 220, 240, 200].into_iter().for_each(start);
    // As memcached leaves its file: large, and with holes.
    let file = File::options().write(true).open(&path).unwrap();
    file.write_all_at(b"!", 230 << 20).unwrap();
    start(240);
}

#[test]
fn the_cache_is_saved_beside_a_foreign_file_and_outlives_its_removal() {
    // The second is how memcached's own file begins.
    for content in [&b"my notes\n"[..], &[0; 100_000]] {
        let rig = Rig::new();
        fs::write(rig.path(), content).unwrap();
        let server = rig.start("");
        server.wait_for_log("cache.utsuwa, since");
        assert_eq!(server.connect().stats().number("memory_file_usable"), 1);
        fill(&mut server.connect(), 0..10, 10);
        stop(server);
        assert!(stop(rig.start("")).contains("restored 10 items"));
        assert!(fs::read(rig.path()).unwrap() == content);
        fs::remove_file(rig.path()).unwrap();
        assert!(stop(rig.start("")).contains("restored 10 items"));
    }
}

#[test]
fn another_users_file_is_loaded_only_from_a_folder_that_is_closed_to_others() {
    if !geteuid().is_root() {
        return say_not_run("only root can give a file away");
    }
    // A Kubernetes volume under an fsGroup, and /tmp.
    for (folder_mode, restored) in [(0o2775, 10), (0o1777, 0)] {
        let rig = Rig::saved(10, 10);
        let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap();
        for (path, mode) in [(rig.folder(), folder_mode), (&rig.path(), 0o660)] {
            chown(path, Some(1234), Some(nobody.gid.as_raw())).unwrap();
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
        let before = fs::read(rig.path()).unwrap();
        for _ in 0..2 {
            let log = stop(rig.start("-u nobody"));
            assert!(log.contains(&format!("saved {restored} items")), "{log}");
        }
        assert_eq!(fs::read(rig.path()).unwrap() == before, restored == 0);
    }
}

#[test]
fn no_value_goes_into_a_file_that_another_user_has_left_open() {
    if !geteuid().is_root() {
        return say_not_run("only root can give a file away");
    }
    // Its owner could have planted the first. The server cannot change the mode of the second.
    for (folder_mode, user) in [(0o1777, "root"), (0o755, "nobody")] {
        let rig = Rig::saved(10, 10);
        fs::write(rig.beside("flash"), "").unwrap();
        for path in [rig.path(), rig.beside("flash")] {
            chown(&path, Some(1234), None).unwrap();
            fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
        }
        fs::set_permissions(rig.folder(), Permissions::from_mode(folder_mode)).unwrap();
        let before = fs::read(rig.path()).unwrap();
        assert!(refusal(&format!("-u {user} {}", with_flash(&rig))).contains("another user"));
        stop(rig.start(&format!("-u {user}")));
        assert!(fs::read(rig.path()).unwrap() == before);
    }
}

//! The flash tier through the real binary, on a real file system. `UTSUWA_IO=epoll` runs these on
//! the other driver.

mod common;

use std::fs::{self, File, Permissions};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use memchr::memmem;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::common::binary::{self, Packet};
use crate::common::{Client, Server};

/// A folder beside the build, since the system's temporary one may be a tmpfs.
struct Disk(TempDir);

impl Disk {
    fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `@` in the flags stands for the folder.
    fn flags(&self, flags: &str) -> Vec<String> {
        let folder = self.0.path().to_str().unwrap();
        flags.split_whitespace().map(|flag| flag.replace('@', folder)).collect()
    }

    #[track_caller]
    fn start(&self, flags: &str) -> Server {
        Server::start(&self.flags(flags).iter().map(String::as_str).collect::<Vec<_>>())
    }

    #[track_caller]
    fn refusal(&self, flags: &str) -> String {
        let mut command = common::command();
        command.args(self.flags(flags));
        let mut server = Server::spawn(command);
        assert!(!server.wait().success());
        server.stderr()
    }
}

fn value(id: usize, len: usize) -> Vec<u8> {
    let mut bytes = format!("{id:07} ").repeat(len.div_ceil(8)).into_bytes();
    bytes.truncate(len);
    bytes
}

/// One write at a time, so that a slow disk holds this client back and loses nothing.
fn fill(client: &mut Client, ids: Range<usize>, len: usize) {
    ids.for_each(|id| client.set(&format!("k{id}"), value(id, len)));
}

/// Asks for a hundred keys in each get, and checks every value.
fn hits(client: &mut Client, ids: Range<usize>, len: usize) -> usize {
    let mut hits = 0;
    for ids in Vec::from_iter(ids).chunks(100) {
        client
            .send(format!("get{}\r\n", String::from_iter(ids.iter().map(|id| format!(" k{id}")))));
        while let Some(rest) = client.line().strip_prefix("VALUE k") {
            let id = rest.split(' ').next().unwrap().parse().unwrap();
            client.expect([&value(id, len)[..], b"\r\n"].concat());
            hits += 1;
        }
    }
    hits
}

/// A disk that other work has stalled may cost items. The server must then own up to them.
#[track_caller]
fn assert_all_kept(client: &mut Client, ids: Range<usize>, len: usize) {
    let (hits, stats) = (hits(client, ids.clone(), len), client.stats());
    let excused = stats.number("extstore_skipped_busy") + stats.number("extstore_io_timeouts");
    assert!(hits + excused as usize >= ids.len(), "{hits} of {ids:?}");
    assert!(stats.number("get_extstore") > 0);
}

fn stop(mut server: Server) {
    server.signal(Signal::SIGTERM);
    assert!(server.wait().success());
}

#[test]
fn several_times_the_memory_is_kept_on_either_driver_and_at_any_shard_count() {
    for (flags, count) in [
        ("-m 8 -t 2 -o ext_path=@/a:24m,ext_path=@/b:40m", 1500),
        ("-m 8 -t 2 --io epoll -o ext_path=@/a:64m", 1500),
        ("-m 64 -t 16 --lend -o ext_path=@/a:256m", 5000),
    ] {
        let disk = Disk::new();
        let server = disk.start(flags);
        let client = &mut server.connect();
        fill(client, 0..count, 20_000);
        assert_all_kept(client, 0..count, 20_000);
        let used: u64 = client.stats().number("extstore_bytes_used");
        assert!((1..used).contains(&client.stats_of("extstore").number("1:bytes")));
    }
}

#[test]
fn lokis_line_starts_and_one_get_may_ask_for_more_than_the_memory() {
    let disk = Disk::new();
    let server = disk.start(
        "-m 24 -t 2 -I 5m --extended=modern,track_sizes,ext_path=@/file:256M,ext_wbuf_size=16",
    );
    server.wait_for_log("-o ext_wbuf_size");
    server.wait_for_log("starts empty");
    assert_eq!(fs::metadata(disk.path("file")).unwrap().permissions().mode() & 0o777, 0o600);
    let client = &mut server.connect();
    fill(client, 0..20, 4_000_000);
    assert_all_kept(client, 0..20, 4_000_000);
}

#[test]
fn commands_of_every_protocol_change_a_value_on_flash() {
    let disk = Disk::new();
    let server = disk.start("-m 4 -t 1 -o ext_path=@/file:32m");
    let (client, number) = (&mut server.connect(), format!("{:<1000}", 41));
    ["append", "incr", "ms", "ma", "binary"].iter().for_each(|key| client.set(key, &number));
    fill(client, 0..6000, 1000);
    client.check("mg append s\r\ntouch incr 100\r\n", "HD s1000\r\nTOUCHED\r\n");
    assert_eq!(client.stats().number("get_extstore"), 0);
    client.check(
        "append append 0 0 1\r\n!\r\nincr incr 1\r\nms ms 1 MP\r\n!\r\nma ma v MD\r\n",
        "STORED\r\n42\r\nHD\r\nVA 2\r\n40\r\n",
    );
    assert_eq!(client.get("append"), Some(format!("{number}!").into()));
    assert_eq!(client.get("ms"), Some(format!("!{number}").into()));
    let binary = &mut server.connect();
    assert_eq!(binary.call(Packet::new(binary::APPEND).key("binary").value("?")).status, 0);
    assert_eq!(client.get("binary"), Some(format!("{number}?").into()));
    assert_eq!(client.stats().number("recache_from_extstore"), 5);
}

#[test]
fn a_damaged_file_gives_misses_and_a_cut_one_turns_the_tier_off() {
    let disk = Disk::new();
    let server = disk.start("-m 4 -t 1 -o ext_path=@/file:32m");
    let client = &mut server.connect();
    fill(client, 0..4000, 4000);
    let file = File::options().write(true).open(disk.path("file")).unwrap();
    (1..20).for_each(|step| file.write_all_at(b"!", step * 100_003).unwrap());
    assert!((3000..4000).contains(&hits(client, 0..4000, 4000)));
    assert!(client.stats().number("badcrc_from_extstore") > 0);

    file.set_len(0).unwrap();
    assert_eq!(hits(client, 0..2000, 4000), 0);
    server.wait_for_log("turned its flash tier off");
    assert_eq!(client.stats().number("extstore_shards_off"), 1);
    assert_eq!(hits(client, 3900..4000, 4000), 100);
}

#[test]
fn a_large_value_that_turns_out_to_be_lost_gives_its_reader_the_lease() {
    let disk = Disk::new();
    let server = disk.start("-m 4 -t 1 -o ext_path=@/file:32m");
    let client = &mut server.connect();
    fill(client, 0..200, 100_000);
    File::options().write(true).open(disk.path("file")).unwrap().set_len(0).unwrap();
    for id in 0..100 {
        client.check(format!("mg k{id} v N30\r\n"), "VA 0 W\r\n\r\n");
    }
}

#[test]
fn a_file_that_cannot_be_had_stops_start_up_with_the_cause() {
    let disk = Disk::new();
    let server = disk.start("-m 4 -t 1 -o ext_path=@/file:32m");
    fill(&mut server.connect(), 0..400, 20_000);
    for (option, cause) in [
        ("@/file:8m", "is in use"),
        ("@/huge:200t", "its disk has room for"),
        ("@/none/file:8m", "No such file"),
        ("@:8m", "not a regular file"),
    ] {
        let line = disk.refusal(&format!("-t 1 -o ext_path={option}"));
        assert!(line.contains(cause), "{line}");
    }
    assert_all_kept(&mut server.connect(), 0..400, 20_000);
}

#[test]
fn items_on_flash_survive_restarts_with_the_same_shards_and_file() {
    let (disk, flags) = (Disk::new(), "-m 8 -t 2 -e @/saved -o ext_path=@/file:96m");
    let mut kept = 0;
    for round in 0..3 {
        let server = disk.start(flags);
        let client = &mut server.connect();
        assert_eq!(hits(client, 0..round * 800, 20_000), kept);
        fill(client, round * 800..(round + 1) * 800, 20_000);
        assert_all_kept(client, 0..(round + 1) * 800, 20_000);
        kept = client.stats().number("curr_items") as usize;
        stop(server);
    }
}

#[test]
fn the_tier_starts_empty_after_any_change_and_after_another_server_has_used_the_file() {
    let same = "-m 8 -t 2 -e @/saved -o ext_path=@/file:48m";
    for (between, after) in [
        (None, "-m 12 -t 3 -e @/saved -o ext_path=@/file:48m"),
        (None, "-m 8 -t 2 -e @/saved -o ext_path=@/file:40m"),
        (None, "-m 8 -t 2 -e @/saved"),
        (Some("-m 8 -t 2 -o ext_path=@/file:48m"), same),
    ] {
        let disk = Disk::new();
        let server = disk.start(same);
        fill(&mut server.connect(), 0..800, 20_000);
        let on_flash = server.connect().stats().number("extstore_objects_used");
        stop(server);
        between.into_iter().for_each(|flags| stop(disk.start(flags)));
        let server = disk.start(after);
        let client = &mut server.connect();
        assert_eq!(client.stats().number("restore_no_flash"), on_flash, "{after}");
        assert_eq!(hits(client, 0..800, 20_000) as u64, client.stats().number("restored_items"));
    }
}

#[test]
fn a_start_that_restores_nothing_on_flash_leaves_no_old_value_and_closes_the_files_to_others() {
    let same = "-m 8 -t 2 -e @/saved -o ext_path=@/a:8m,ext_path=@/b:8m";
    // A tmpfs cannot zero a range, and has direct I/O only from Linux 6.6 on.
    let tmpfs = TempDir::new_in("/dev/shm").ok().map(Disk).filter(|disk| {
        let mut direct = File::options();
        direct.write(true).create(true).custom_flags(libc::O_DIRECT).open(disk.path("a")).is_ok()
    });
    if tmpfs.is_none() {
        common::say_not_run("/dev/shm has no direct I/O, so only the build's disk is tried");
    }
    for disk in tmpfs.into_iter().chain([Disk::new()]) {
        for (signal, after) in [
            (Signal::SIGKILL, same),
            (Signal::SIGTERM, "-m 8 -t 2 -o ext_path=@/a:8m,ext_path=@/b:8m"),
            (Signal::SIGTERM, "-m 8 -t 1 -e @/saved -o ext_path=@/a:8m,ext_path=@/b:12m"),
        ] {
            let has_values =
                |name| memmem::find(&fs::read(disk.path(name)).unwrap(), b" 00000").is_some();
            let mut server = disk.start(same);
            fill(&mut server.connect(), 0..800, 20_000);
            server.signal(signal);
            server.wait();
            assert!(has_values("a") && has_values("b"));
            let names = ["a", "b", "saved"].into_iter().filter(|name| after.contains(name));
            for name in names.clone() {
                fs::set_permissions(disk.path(name), Permissions::from_mode(0o666)).unwrap();
            }
            let _server = disk.start(after);
            for name in names {
                let file = fs::metadata(disk.path(name)).unwrap();
                assert_eq!((has_values(name), file.mode() & 0o777), (false, 0o600), "{after}");
                assert!(name == "saved" || file.blocks() * 512 >= file.len());
            }
        }
    }
}

#[test]
fn without_a_count_of_threads_a_restart_keeps_the_shards_that_the_flash_file_has() {
    let (disk, flags) = (Disk::new(), "-m 12 -o ext_path=@/file:48m");
    let one_cpu = format!("--cpus {}", core_affinity::get_core_ids().unwrap()[0].id);
    let server = disk.start(&format!("{flags} -e @/saved -t 3"));
    fill(&mut server.connect(), 0..1000, 20_000);
    let kept = server.connect().stats().number("curr_items");
    stop(server);

    let server = disk.start(&format!("{flags} -e @/saved {one_cpu}"));
    server.wait_for_log("keeping -t 3");
    assert_eq!(hits(&mut server.connect(), 0..1000, 20_000) as u64, kept);
    assert!(server.connect().stats().number("get_extstore") > 0);
    stop(server);

    // Here the items on flash are lost whatever the count is.
    for change in ["", "-e @/saved -m 8", "-e @/saved -o ext_path=@/second:8m"] {
        stop(disk.start(&format!("{flags} -t 3")));
        let server = disk.start(&format!("{flags} {one_cpu} {change}"));
        assert_eq!(server.connect().stats().number("threads"), 1, "{change}");
    }
}

#[test]
fn a_restart_with_less_memory_keeps_the_stubs_and_loses_only_values_that_cannot_fit() {
    let disk = Disk::new();
    let server = disk.start("-m 16 -t 2 -e @/saved -o ext_path=@/flash:100m");
    let mut client = server.connect();
    fill(&mut client, 0..1000, 40_000);
    for id in 1000..1350 {
        fill(&mut client, id..id + 1, 40_000);
        (0..2).for_each(|_| _ = hits(&mut client, id..id + 1, 40_000));
    }
    let on_flash = client.stats().number("extstore_objects_used");
    stop(server);

    let server = disk.start("-m 8 -t 2 -e @/saved -o ext_path=@/flash:100m");
    let stats = server.connect().stats();
    assert_eq!(stats.number("extstore_objects_used"), on_flash);
    assert!(on_flash > 500 && stats.number("bytes") > 7 << 20);
}

#[test]
fn start_up_says_which_values_are_too_large_for_the_file() {
    let disk = Disk::new();
    for (file_mib, warns) in [(8, true), (17, false)] {
        let mut server = disk.start(&format!("-m 32 -t 2 -I 4m -o ext_path=@/flash:{file_mib}m"));
        server.signal(Signal::SIGTERM);
        assert!(server.wait().success());
        let log = server.stderr();
        let said = ["values above 2045 KiB", "17M or more"].map(|words| log.contains(words));
        assert_eq!(said, [warns; 2], "{log}");
    }
}

/// Each client asks for `keys` of the first 400 values, all of which are on flash.
fn crowd(server: &Server, clients: usize, keys: usize) -> Vec<(Client, Vec<usize>)> {
    let mut crowd: Vec<_> = (0..clients).map(|_| (server.connect(), Vec::new())).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for (client, ids) in &mut crowd {
        *ids = rng.choose_multiple(0..400, keys);
        let keys = String::from_iter(ids.iter().map(|id| format!(" k{id}")));
        client.send(format!("get{keys}\r\n"));
    }
    crowd
}

#[test]
fn a_crowd_gets_its_values_beside_clients_that_left_and_reads_are_not_wasted() {
    for shards in [2, 16] {
        let disk = Disk::new();
        let server = disk.start(&format!("-m 64 -t {shards} -o ext_path=@/flash:256m"));
        let mut client = server.connect();
        fill(&mut client, 0..1700, 60_000);
        drop(crowd(&server, 100, 16));
        std::thread::scope(|scope| {
            for (mut client, ids) in crowd(&server, 200, 4) {
                scope.spawn(move || {
                    while let Some(rest) = client.line().strip_prefix("VALUE k") {
                        let id = rest.split(' ').next().unwrap().parse().unwrap();
                        assert!(ids.contains(&id));
                        client.expect([&value(id, 60_000)[..], b"\r\n"].concat());
                    }
                });
            }
        });
        assert_all_kept(&mut client, 0..400, 60_000);
        let stats = client.stats();
        assert!(stats.number("get_extstore") > 800);
        // A read is dropped if its client gets no CPU for a second, as may happen on a busy host.
        assert!(stats.number("get_aborted_extstore") < 8, "{shards} shards");
    }
}

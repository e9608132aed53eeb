//! What a started server logs, which limits and CPUs it takes, and how it stops.

use std::fs;

use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};

use crate::common::Server;
use crate::{EPOLL_NOTICE, STARTED, started, status_field, thread_fields, through_shell, utsuwa};

#[test]
fn a_plain_start_logs_one_line_with_addresses_shards_cores_and_memory() {
    let server = started(utsuwa(&["-u", "root", "-m 16", "-t 2", "-c 100"]));
    let log = server.stderr();
    assert_eq!(log.lines().count(), 1 + usize::from(log.contains(EPOLL_NOTICE)), "{log}");
    for word in [&server.addr().to_string(), "2 shards", "pinned to core", "16 MiB"] {
        assert!(log.contains(word), "{log}");
    }
}

#[test]
fn the_start_up_line_names_the_driver_and_lending() {
    for (flags, lending) in [(&["--io=auto", "--lend"][..], "on"), (&["--io=epoll"], "off")] {
        let mut command = utsuwa(flags);
        command.env_remove("UTSUWA_LEND");
        let server = started(command);
        let driver = server.connect().stats_of("settings").text("io_driver").to_owned();
        assert!(server.stderr().contains(&format!("; {driver}, lending {lending};")));
    }
}

#[test]
fn more_memory_or_shards_than_the_host_has_get_a_warning() {
    let allowed = status_field("thread-self", "Cpus_allowed_list");
    let first = allowed.split([',', '-']).next().unwrap();
    let ram_mib = nix::sys::sysinfo::sysinfo().unwrap().ram_total() >> 20;
    let server = started(utsuwa(&["-t2", "--cpus", first, "-m", &(ram_mib + 1).to_string()]));
    for words in ["shards share 1 CPU", "MiB of overhead do not fit the"] {
        assert!(server.stderr().contains(words), "{words}");
    }
    let stats = server.connect().stats();
    assert_eq!(["wake_ups_dominate", "cpu_waits_dominate"].map(|row| stats.number(row)), [0, 0]);
}

#[test]
fn a_helm_charts_start_up_line_works() {
    let server = Server::start(&["-m 8192", "-I 5m", "--extended=modern,track_sizes", "-U", "0"]);
    let settings = server.connect().stats_of("settings");
    assert_eq!((settings.number("maxbytes"), settings.number("item_size_max")), (8 << 30, 5 << 20));
    server.wait_for_log("-o modern, -o track_sizes");
}

#[test]
fn a_compose_files_command_may_begin_with_memcached() {
    let server = started(utsuwa(&["memcached", "-m", "32"]));
    assert_eq!(server.connect().stats().number("limit_maxbytes"), 32 << 20);
}

#[test]
fn the_manual_page_goes_beyond_the_flags() {
    let page = String::from_utf8(utsuwa(&["manual"]).output().unwrap().stdout).unwrap();
    for section in ["OPTIONS", "ENVIRONMENT", "FILES", "SIGNALS", "EXAMPLES"] {
        assert!(page.contains(&format!("\n.SH {section}\n")), "{section}");
    }
}

#[test]
fn too_little_memory_starts_fewer_shards_and_says_so() {
    let mut command = utsuwa(&["-t", "4"]);
    command.env("UTSUWA_MEMORY_LIMIT", "2");
    let server = started(command);
    assert!(server.stderr().contains("starting 1 of 4 shards"));
    assert_eq!(server.connect().stats().number("threads"), 1);
}

#[test]
fn shards_are_pinned_unless_told_not_to_be() {
    let allowed = status_field("thread-self", "Cpus_allowed_list");
    let last = allowed.rsplit([',', '-']).next().unwrap().to_owned();
    let pinned = started(utsuwa(&["--cpus", &last, "-t", "3"]));
    let masks = thread_fields(pinned.pid(), "Cpus_allowed_list");
    assert!(masks.iter().filter(|&mask| *mask == last).count() >= 3, "{masks:?}");

    let free = started(utsuwa(&["--no-pin"]));
    assert!(thread_fields(free.pid(), "Cpus_allowed_list").iter().all(|mask| *mask == allowed));
}

#[test]
fn low_soft_limits_are_raised() {
    let script = "ulimit -S -l 64; ulimit -S -n 16; exec";
    let server = started(through_shell(script, &utsuwa(&["-t", "2", "--io=auto"])));
    // Epoll would serve under that memlock limit too, so look at the limits themselves.
    let limits = fs::read_to_string(format!("/proc/{}/limits", server.pid())).unwrap();
    for name in ["Max locked memory", "Max open files"] {
        let line = limits.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        let [soft, hard, _] = Vec::from_iter(line.split_whitespace())[..] else { panic!("{line}") };
        assert_eq!(soft, hard, "{name}");
    }
    let falls_back = |server: &Server| server.stderr().contains(EPOLL_NOTICE);
    assert_eq!(falls_back(&server), falls_back(&started(utsuwa(&["-t", "2", "--io=auto"]))));
    let mut clients: Vec<_> = (0..32).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| client.set("k", "v"));
}

#[test]
fn only_root_changes_user() {
    let server = started(utsuwa(&["-u", "nobody", "-t", "1"]));
    let expected = if geteuid().is_root() {
        User::from_name("nobody").unwrap().unwrap().uid
    } else {
        geteuid()
    };
    for ids in thread_fields(server.pid(), "Uid") {
        assert_eq!(ids, vec![expected.to_string(); 4].join("\t"));
    }
    server.connect().set("k", "v");

    let unchanged = started(utsuwa(&[]));
    assert_eq!(unchanged.stderr().contains("warning: running as root"), geteuid().is_root());
}

#[test]
fn locked_memory_is_locked_as_it_is_used_or_else_a_warning_says_why_not() {
    let server = started(utsuwa(&["-k", "-m", "4g", "-t", "1"]));
    server.connect().set("k", "v");
    let kib = |field| status_field(server.pid(), field).trim_end_matches(" kB").parse::<u64>();
    assert_eq!(kib("VmLck") == Ok(0), server.stderr().contains("-k cannot lock memory"));
    assert!(kib("VmRSS").unwrap() < 1 << 20);
}

#[test]
fn certificates_work_as_editors_save_them() {
    let identity = rcgen::generate_simple_self_signed([]).unwrap();
    let both = identity.cert.pem() + "\n" + &identity.signing_key.serialize_pem();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("\u{feff}{}", both.replace('\n', "\r\n"))).unwrap();
    let server =
        started(utsuwa(&["-Z", "-o", &format!("ssl_chain_cert={}", file.path().display())]));
    assert!(server.stderr().contains(&format!("{} (TLS)", server.addr())));
}

#[test]
fn each_stop_signal_ends_in_status_0_and_sighup_ends_nothing() {
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGUSR1] {
        let mut server = started(utsuwa(&[]));
        let mut client = server.connect();
        server.signal(Signal::SIGHUP);
        client.set("k", "v");
        server.signal(signal);
        assert_eq!(server.wait().code(), Some(0), "{signal}");
    }
}

#[test]
fn help_and_version_print_and_start_nothing() {
    for (flag, text) in [("-h", "--memory-limit"), ("-V", env!("CARGO_PKG_VERSION")), ("-i", "MIT")]
    {
        let output = utsuwa(&[flag]).output().unwrap();
        assert!(
            output.status.success() && !String::from_utf8_lossy(&output.stderr).contains(STARTED)
        );
        assert!(String::from_utf8_lossy(&output.stdout).contains(text), "{flag}");
    }
}

//! `/metrics` and `/healthz`: on the real binary, and on cores that a test plays, which can stall.

mod common;

use std::collections::BTreeMap;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::thread;

use common::{Client, Port, Server, eventually};

struct Response {
    status: u16,
    head: String,
    body: String,
}

fn request(addr: SocketAddr, method_and_path: &str) -> Response {
    let mut client = Client::connect(addr);
    client.send(format!("{method_and_path} HTTP/1.1\r\nHost: cache\r\n\r\n"));
    let text = String::from_utf8(client.rest()).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").expect("a whole response");
    Response { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

/// The server with its endpoint.
struct Watched {
    server: Server,
    endpoint: Port,
}

impl Watched {
    fn start(shards: usize, flags: &[&str]) -> Self {
        let endpoint = Port::reserve();
        let listen = ["--metrics-listen", &endpoint.addr().to_string()];
        let watched =
            Self { server: Server::with_shards(shards, &[&listen, flags].concat()), endpoint };
        watched.expect_healthy();
        watched
    }

    /// A loaded machine may keep a healthy shard from answering in time.
    fn expect_healthy(&self) {
        eventually("it is healthy", || self.request("GET /healthz").body == "ok\n");
    }

    fn request(&self, method_and_path: &str) -> Response {
        request(self.endpoint.addr(), method_and_path)
    }

    fn scrape(&self) -> Page {
        let mut page = String::new();
        eventually("a scrape succeeds", || {
            page = self.request("GET /metrics").body;
            page.contains("\nmemcached_up 1\n")
        });
        let series = page.lines().filter(|line| !line.starts_with('#'));
        let series = series.map(|line| line.rsplit_once(' ').unwrap());
        Page(series.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect())
    }

    fn count_in_proc(&self, directory: &str) -> usize {
        fs::read_dir(format!("/proc/{}/{directory}", self.server.pid())).unwrap().count()
    }
}

struct Page(BTreeMap<String, f64>);

impl Page {
    fn family(&self, name: &str) -> Vec<f64> {
        let series = self.0.iter().filter(|(series, _)| series.split('{').next() == Some(name));
        series.map(|(_, value)| *value).collect()
    }

    fn sum(&self, name: &str) -> f64 {
        let values = self.family(name);
        assert!(!values.is_empty(), "no {name} in {:#?}", self.0);
        values.iter().sum()
    }
}

/// The endpoint alone, and the cores' end of its connection.
fn endpoint_without_cores() -> (SocketAddr, Client) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    let (near, far) = UnixStream::pair().unwrap();
    utsuwa::service::metrics::spawn(listener, near).unwrap();
    (addr, Client::over(far))
}

#[test]
fn commands_are_counted_under_the_exporters_names() {
    let watched = Watched::start(4, &["-m", "32", "-c", "77"]);
    let mut client = watched.server.connect();
    for key in ["a", "b", "c"] {
        client.set(key, "1");
    }
    client.check("get a b nothing\r\n", "VALUE a 0 1\r\n1\r\nVALUE b 0 1\r\n1\r\nEND\r\n");
    client.check("cas a 0 0 1 0\r\nx\r\n", "EXISTS\r\n");
    client.check("delete c\r\nincr c 1\r\n", "DELETED\r\nNOT_FOUND\r\n");

    let page = watched.scrape();
    for (series, value) in [
        (r#"memcached_commands_total{command="set",status="hit"}"#, 3),
        (r#"memcached_commands_total{command="get",status="hit"}"#, 2),
        (r#"memcached_commands_total{command="get",status="miss"}"#, 1),
        (r#"memcached_commands_total{command="cas",status="badval"}"#, 1),
        (r#"memcached_commands_total{command="delete",status="hit"}"#, 1),
        (r#"memcached_commands_total{command="incr",status="miss"}"#, 1),
        (r#"memcached_version{version="1.6.45"}"#, 1),
        (concat!("utsuwa_build_info{version=\"", env!("CARGO_PKG_VERSION"), "\"}"), 1),
        ("memcached_current_items", 2),
        ("memcached_limit_bytes", 32 << 20),
        ("memcached_max_connections", 77),
        (r#"utsuwa_sizing_misses{percent="100"}"#, 1),
        (r#"utsuwa_request_duration_seconds_count{kind="read"}"#, 3),
        ("utsuwa_eviction_age_seconds_count", 0),
    ] {
        assert_eq!(page.0.get(series), Some(&f64::from(value)), "{series}");
    }
    assert_eq!(page.sum("memcached_slab_lru_hits_total"), 2.0);
    assert!((1e6..1e9).contains(&page.sum("memcached_process_resident_memory_bytes")));
}

#[test]
fn every_metric_has_a_field_in_the_servers_stats() {
    use utsuwa::service::metrics::catalogue::{
        COMPRESSION, FOLLOWING, GENERAL, ITEMS, SETTINGS, SHARDS, SIZING, SLAB_TOTALS, SLABS,
    };

    let watched = Watched::start(2, &["--compress"]);
    watched.server.connect().set("key", "value");
    let page = watched.scrape();
    for (family, field) in
        [GENERAL, COMPRESSION, FOLLOWING, SETTINGS, SLAB_TOTALS, SLABS, ITEMS, SHARDS, SIZING]
            .into_iter()
            .flatten()
    {
        assert!(!page.family(family.name).is_empty(), "no {field} for {}", family.name);
    }
}

#[test]
fn tls_has_metrics_where_it_is_spoken() {
    let identity = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wire/tls/fixtures/v1.pem");
    let secured = Watched::start(1, &["-Z", "-o", &format!("ssl_chain_cert={identity}")]).scrape();
    let plain = Watched::start(1, &[]).scrape();
    for (family, field) in utsuwa::service::metrics::catalogue::TLS {
        let series = [&secured, &plain].map(|page| page.family(family.name).len());
        assert_eq!(series, [1, 0], "{field}");
    }
}

#[test]
fn no_part_of_a_key_is_in_any_metric_unless_it_is_named() {
    let named: [&[&str]; 2] = [&[], &["--metrics-prefixes", "session,:1:cart"]];
    for (shards, flags) in [(2, named[0]), (16, named[1])] {
        let watched = Watched::start(shards, &[&["-D:"], flags].concat());
        let mut client = watched.server.connect();
        for n in 0..20 {
            // Few and large, so that each is a large prefix, a hot key and a slow request.
            for key in
                ["SECRET#", "SECRET#:cart", "session:SECRET#:a", ":1:SECRET#:a", ":1:cart:SECRET#"]
            {
                let key = key.replace('#', &n.to_string());
                client.set(&key, [b'x'; 20_000]);
                assert!(client.get(&key).is_some());
            }
        }
        let page = watched.scrape();
        assert_eq!(page.0.keys().find(|series| series.contains("SECRET")), None);
        assert_eq!(page.family("utsuwa_prefix_bytes").len(), flags.len());
    }
}

#[test]
fn the_named_prefixes_are_shown_once_each_at_any_level_and_escaped() {
    let named = ":1:report, :1:a\"b\\%é,WANCache:wiki:page:,WANCache,WANCache:,absent,%none";
    let watched = Watched::start(2, &["--metrics-prefixes", named]);
    let mut client = watched.server.connect();
    let starts =
        [":1:report:", ":1:a\"b\\%é:", "WANCache:wiki:page:", "WANCache:wiki:user:", "plain"];
    let keys = (0..200).flat_map(|n| starts.map(|start| format!("{start}{n}")));
    keys.for_each(|key| client.set(&key, [b'x'; 1000]));
    let page = watched.scrape();
    for (name, items) in [
        (":1:report", 200.0),
        (r#":1:a\"b\\%25%C3%A9"#, 200.0),
        ("WANCache:wiki:page", 200.0),
        ("WANCache", 400.0),
    ] {
        let estimate = page.0.get(&format!("utsuwa_prefix_items{{prefix=\"{name}\"}}"));
        assert!(
            estimate.is_some_and(|it| (it / items - 1.0).abs() < 0.25),
            "{name}: {:#?}",
            page.0
        );
    }
    for (family, field) in utsuwa::service::metrics::catalogue::PREFIXES {
        assert_eq!(page.family(family.name).len(), 4, "{field}");
    }
}

#[test]
fn prefixes_that_cannot_be_exported_stop_the_start() {
    let (many, long) = ("a,".repeat(33), "a".repeat(4097));
    for (flags, cause) in [
        (&["a"][..], "add --metrics-listen"),
        (&["a", "--metrics-listen", "9150", "-X"], "-X forbids"),
        (&[&many, "--metrics-listen", "9150"], "up to 32"),
        (&[&long, "--metrics-listen", "9150"], "4,096 bytes"),
    ] {
        let output = common::command().arg("--metrics-prefixes").args(flags).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn refused_commands_and_failed_reloads_are_counted() {
    let passwords = tempfile::NamedTempFile::new().unwrap();
    fs::write(&passwords, "ops:a\napp:b\n").unwrap();
    let flags = ["-Y", passwords.path().to_str().unwrap(), "--admin-users", "ops"];
    let watched = Watched::start(2, &flags);
    let mut client = watched.server.connect();
    client.set("login", "app b");
    assert!(client.ask("flush_all").starts_with("CLIENT_ERROR"));
    assert_eq!(watched.scrape().sum("utsuwa_auth_denied_total"), 1.0);

    let names = ["utsuwa_reload_failures_total", "utsuwa_last_reload_failed"];
    for (text, expected) in [("no colon\n", [1.0, 1.0]), ("ops:a\n", [1.0, 0.0])] {
        fs::write(&passwords, text).unwrap();
        watched.server.signal(nix::sys::signal::Signal::SIGHUP);
        eventually("the reload shows", || names.map(|name| watched.scrape().sum(name)) == expected);
    }
}

#[test]
fn without_the_flag_the_endpoint_has_no_thread() {
    let server = Server::with_shards(1, &[]);
    let has_endpoint = |server: &Server| {
        let mut threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten();
        threads.any(|thread| {
            fs::read(thread.path().join("comm")).is_ok_and(|name| name.starts_with(b"metrics"))
        })
    };
    assert!(has_endpoint(&Watched::start(1, &[]).server));
    assert!(!has_endpoint(&server));
}

#[test]
fn the_shards_add_up_to_the_totals() {
    for shards in [1, 8] {
        let watched = Watched::start(shards, &[]);
        let mut client = watched.server.connect();
        (0..200).for_each(|n| client.set(&format!("private{n}"), "value"));

        let page = watched.scrape();
        assert_eq!(page.family("utsuwa_shard_requests_total").len(), shards);
        assert_eq!(page.sum("utsuwa_shard_requests_total"), 200.0);
        assert_eq!(page.sum("utsuwa_shard_received_total"), 200.0);
        assert_eq!(page.sum("utsuwa_forwarded_requests_total") > 0.0, shards > 1);
        for (parts, total) in [
            ("utsuwa_shard_forwarded_total", "utsuwa_forwarded_requests_total"),
            ("utsuwa_shard_items", "memcached_current_items"),
            ("utsuwa_shard_used_bytes", "memcached_current_bytes"),
            ("utsuwa_shard_limit_bytes", "memcached_limit_bytes"),
            ("memcached_slab_current_items", "memcached_current_items"),
        ] {
            assert_eq!(page.sum(parts), page.sum(total), "{parts}");
        }
        assert!(!page.0.keys().any(|series| series.contains("private")), "a key was exported");
    }
}

#[test]
fn the_endpoint_works_behind_a_password_and_at_the_connection_limit() {
    let passwords = tempfile::NamedTempFile::new().unwrap();
    fs::write(&passwords, "ann:secret\n").unwrap();
    let watched = Watched::start(2, &["-Y", passwords.path().to_str().unwrap(), "-X", "-c", "1"]);
    let mut clients = Vec::new();
    eventually("a client is rejected", || {
        clients.push(watched.server.connect());
        watched.scrape().sum("memcached_connections_rejected_total") > 0.0
    });
    watched.expect_healthy();
}

#[test]
fn the_endpoint_works_when_clients_may_speak_only_binary() {
    assert_eq!(Watched::start(2, &["-B", "binary"]).scrape().sum("memcached_current_items"), 0.0);
}

#[test]
fn only_the_two_routes_are_served() {
    let watched = Watched::start(1, &[]);
    for (method_and_path, status, header, has_body) in [
        ("GET /metrics?x=1", 200, "content-type: text/plain; version=0.0.4", true),
        ("HEAD /metrics", 200, "content-type: text/plain; version=0.0.4", false),
        ("GET /", 404, "content-type: text/plain", true),
        ("GET /metrics/more", 404, "content-type: text/plain", true),
        ("POST /metrics", 405, "allow: GET, HEAD", true),
        ("not HTTP at all", 400, "content-length: 0", false),
    ] {
        let response = watched.request(method_and_path);
        assert_eq!((response.status, !response.body.is_empty()), (status, has_body));
        assert!(response.head.contains(header), "{method_and_path}: {}", response.head);
    }
}

#[test]
fn idle_clients_neither_pile_up_nor_block_a_health_check() {
    let watched = Watched::start(1, &[]);
    let (threads, descriptors) = (watched.count_in_proc("task"), watched.count_in_proc("fd"));
    let mut idlers: Vec<_> = (0..100).map(|_| Client::connect(watched.endpoint.addr())).collect();
    idlers[99].send("GET /healthz HTT");

    watched.expect_healthy();
    assert!(watched.count_in_proc("task") <= threads + 1);
    assert!(watched.count_in_proc("fd") <= descriptors + 32);
    idlers[0].expect_closed();
}

#[test]
fn a_request_that_never_ends_is_dropped() {
    let (addr, _cores) = endpoint_without_cores();
    let mut client = Client::connect(addr);
    client.send("GET /healthz HTTP/1.1\r\n");
    client.expect_closed();
}

#[test]
fn an_oversized_request_is_refused() {
    let (addr, _cores) = endpoint_without_cores();
    let mut client = Client::connect(addr);
    client.send(format!("GET /healthz HTTP/1.1\r\nCookie: {}", "x".repeat(17 << 10)));
    client.expect("HTTP/1.1 431 ");
}

#[test]
fn a_late_reply_does_not_vouch_for_a_later_health_check() {
    let (addr, mut cores) = endpoint_without_cores();
    assert_eq!(request(addr, "GET /healthz").status, 503);
    cores.expect("stats\r\n");
    cores.send("STAT pid 1\r\nEND\r\n");
    assert_eq!(request(addr, "GET /healthz").status, 503);

    thread::spawn(move || {
        while cores.try_expect(b"stats\r\n").is_ok() {
            cores.send("STAT pid 1\r\nEND\r\n");
        }
    });
    eventually("it is healthy again", || request(addr, "GET /healthz").status == 200);
}

#[test]
fn prefixes_that_come_late_do_not_make_the_server_look_down() {
    let (addr, mut cores) = endpoint_without_cores();
    let scrape = thread::spawn(move || request(addr, "GET /metrics").body);
    while cores.line() != "stats prefixes" {
        cores.send("STAT metrics_prefixes a\r\nSTAT curr_items 7\r\nEND\r\n");
    }
    let text = scrape.join().unwrap();
    assert!(text.contains("\nmemcached_up 1\n") && text.contains("current_items 7\n"), "{text}");
}

#[test]
fn without_cores_a_scrape_says_only_that_they_are_down() {
    let (addr, cores) = endpoint_without_cores();
    drop(cores);
    let response = request(addr, "GET /metrics");
    let series: Vec<_> = response.body.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!((response.status, series), (200, vec!["memcached_up 0"]));
    assert_eq!(request(addr, "GET /healthz").status, 503);
}

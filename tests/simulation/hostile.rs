//! The kinds of input behind memcached's CVEs: lengths that lie, tokens that are missing, counts
//! that overflow and keys at their longest.

use utsuwa::protocol::Dialects;
use utsuwa::shard::Settings;
use utsuwa::store;

use crate::cluster::{Cluster, Link, figure};
use crate::script;

const CANARY: &str = "VALUE canary 0 5\r\nalive\r\nEND\r\n";

/// Two shards, and a bystander whose item and connection must survive.
struct Server {
    cluster: Cluster,
    bystander: Link,
}

impl Server {
    fn start() -> Self {
        let store = store::Settings { shards: 2, limit_bytes: 4 << 20, ..Default::default() };
        let cluster = Cluster::calm(&Settings { store, ..Default::default() });
        let bystander = cluster.connect();
        assert_eq!(cluster.ask(bystander, b"set canary 0 0 5\r\nalive\r\n"), b"STORED\r\n");
        Self { cluster, bystander }
    }

    /// Sends `requests` on a connection of their own, which stays open.
    fn ask(&self, requests: impl AsRef<[u8]>) -> String {
        let link = self.cluster.connect();
        String::from_utf8_lossy(&self.cluster.ask(link, requests.as_ref())).into()
    }

    fn finish(self) {
        assert_eq!(self.cluster.ask(self.bystander, b"get canary\r\n"), CANARY.as_bytes());
        self.cluster.finish();
    }
}

fn header(opcode: u8, key_len: u16, extras_len: u8, body_len: u32) -> Vec<u8> {
    let (key_len, body_len) = (key_len.to_be_bytes(), body_len.to_be_bytes());
    [&[0x80, opcode][..], &key_len, &[extras_len, 0, 0, 0], &body_len, &[0; 12]].concat()
}

#[test]
fn an_extreme_length_is_refused_at_once_and_nothing_is_reserved_for_it() {
    let server = Server::start();
    let too_large = ["1048577", "2147483645"].map(|len| (len, "SERVER_ERROR object too large"));
    let absurd = ["-1", "-2", "2147483646", "4294967295", "4294967297", "18446744073709551617"];
    for (len, refusal) in too_large.into_iter().chain(absurd.map(|len| (len, "CLIENT_ERROR"))) {
        for line in ["set k 0 0 #", "append k 0 0 #", "cas k 0 0 # 1", "ms k #", "ms k # MP"] {
            let reply = server.ask(line.replace('#', len) + "\r\n");
            assert!(reply.starts_with(refusal), "{line} with {len}: {reply}");
        }
    }
    assert_eq!(figure(&server.ask("stats utsuwa\r\n"), "buffer_bytes"), 0);
    server.finish();
}

#[test]
fn a_packet_whose_lengths_disagree_gets_an_error_whatever_its_opcode() {
    let server = Server::start();
    let lengths = [(1, 0, 0), (0, 8, 7), (250, 8, 257), (251, 0, 251), (65_535, 255, 65_790)];
    for opcode in (0..=0x25).chain([0xff]) {
        for (key, extras, body) in lengths.into_iter().chain([(1, 8, 1 << 31), (1, 8, u32::MAX)]) {
            let link = server.cluster.connect();
            let reply = server.cluster.ask(link, &header(opcode, key, extras, body));
            assert!(matches!(reply[..], [0x81, _, _, _, _, _, 0, 0x04 | 0x81, ..]), "{reply:x?}");
            assert!(server.cluster.socket(link).is_released());
        }
    }
    server.finish();
}

#[test]
fn a_command_with_any_of_its_tokens_dropped_is_answered() {
    let commands = [
        "cas k 0 0 1 1",
        "gats 1 k",
        "incr k 1",
        "touch k 1",
        "ms aw== 1 b T1 MA",
        "mg k v N1 O1",
        "ma k N0 J1 D1",
        "md k I T1",
        "stats cachedump 1 1",
        "stats detail dump",
        "lru_crawler metadump 1",
        "slabs automove 1",
        "cache_memlimit 8",
        "verbosity 0",
    ];
    let server = Server::start();
    for command in commands {
        for kept in 0..1_u32 << command.split(' ').count() {
            let words = command.split(' ').enumerate().filter(|(at, _)| kept >> at & 1 == 1);
            let line = words.map(|(_, word)| word).collect::<Vec<_>>().join(" ");
            let reply = server.ask(format!("{line}\r\n1\r\nmn\r\n"));
            assert!(reply.ends_with("\r\nMN\r\n"), "{line}: {reply}");
        }
    }
    server.finish();
}

#[test]
fn one_key_can_be_asked_for_more_than_65535_times_at_once() {
    const TIMES: usize = 66_000;
    let server = Server::start();
    server.ask("set k 0 0 1\r\nv\r\n");
    let reply = server.ask(format!("get{}\r\n", " k".repeat(TIMES)));
    assert!(reply == "VALUE k 0 1\r\nv\r\n".repeat(TIMES) + "END\r\n");
    assert!(server.ask("mg k v\r\n".repeat(TIMES)) == "VA 1\r\nv\r\n".repeat(TIMES));
    let get = [header(0x0d, 1, 0, 1), b"k".into()].concat();
    assert!(server.ask(get.repeat(TIMES)) == server.ask(&get).repeat(TIMES));
    assert_eq!(server.ask("delete k\r\nget k\r\n"), "DELETED\r\nEND\r\n");
    server.finish();
}

#[test]
fn the_longest_key_of_line_breaks_is_listed_whole_and_escaped() {
    let server = Server::start();
    server.ask("stats detail on\r\n");
    let key = [&[b'\n'; 248][..], b":k"].concat();
    server.ask([&header(0x01, 250, 8, 258)[..], &[0; 8], &key].concat());
    server.ask([header(0x00, 250, 0, 250), key].concat().repeat(3000));
    let class_dumps: String = (1..64).map(|id| format!("stats cachedump {id} 0\r\n")).collect();
    let listings = ["lru_crawler metadump all\r\n", "stats detail dump\r\n", "stats hotkeys\r\n"];
    for command in listings.into_iter().chain([&*class_dumps]) {
        let reply = server.ask(command);
        assert!(reply.contains(&"%0A".repeat(248)) && !reply.contains("\n\n"), "{command}{reply}");
    }
    server.finish();
}

#[test]
fn a_client_that_stalls_amid_large_values_leaves_nothing_behind_under_any_switch() {
    let script = b"set k 0 0 66000\r\n~v\r\n~f~sget k k\r\n~r~cappend k 0 0 66000\r\n~v~t";
    for bit in 0..8 {
        script::play(Dialects::Any, &[&script[..], &[b'\n' ^ 1 << bit, 0x80]].concat());
    }
}

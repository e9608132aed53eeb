//! Plays arbitrary bytes to a small cluster. This is the body of every fuzz target.
//!
//! The last two bytes choose the settings and the size of reads. The rest is what a client sends,
//! but for a few directives that reach states which a short input could not:
//!
//! | Directive | Effect |
//! |---|---|
//! | `~c` | Goes on with the other of two connections |
//! | `~t` | Lets 1.1 s pass |
//! | `~r` | Sends the bytes since the last directive 40 times more |
//! | `~k`, `~p`, `~v` | Sends 248, 8,200 or 66,000 letters |
//! | `~f` | Fills the memory from a third connection |
//! | `~s` | Stops reading replies |

use std::time::Duration;

use utsuwa::protocol::{self, CounterRules, Dialects};
use utsuwa::shard::Settings;
use utsuwa::store;

use crate::cluster::chance::Chance;
use crate::cluster::{Cluster, Socket};

const MAX_VALUE_BYTES: usize = 70_000;
const MOST_DIRECTIVES: usize = 12;
const LETTERS: &[u8] = &[b'x'; 66_000];

/// Cuts short transfers to one size. Long ones would take too many turns.
struct Drip(usize);

impl Chance for Drip {
    fn shorten(&mut self, len: usize) -> usize {
        if len < 512 { len.min(self.0) } else { len }
    }

    fn direct_bytes(&mut self) -> usize {
        self.0.min(10_000)
    }
}

/// Panics unless every connection ends, nothing stays held and the stores' accounts add up.
pub fn play(dialects: Dialects, input: &[u8]) {
    let [script @ .., switches, drip] = input else { return };
    let drip = Drip(if *drip < 0x80 { usize::MAX } else { usize::from(drip - 0x7f) });
    let cluster = Cluster::new(&settings(dialects, *switches), 1, 1, drip);
    let mut links = [cluster.connect(), cluster.connect()];
    let mut rest = script;
    for _ in 0..MOST_DIRECTIVES {
        let is_directive = |pair: &[u8]| pair[0] == b'~' && b"ctrkpvfs".contains(&pair[1]);
        let Some(at) = rest.windows(2).position(is_directive) else { break };
        let (piece, directive, link) = (&rest[..at], rest[at + 1], links[0]);
        rest = &rest[at + 2..];
        cluster.client(link, |socket| {
            socket.write(piece);
            match directive {
                b'r' => socket.write(&piece[piece.len().saturating_sub(256)..].repeat(40)),
                b'k' => socket.write(&LETTERS[..248]),
                b'p' => socket.write(&LETTERS[..8200]),
                b'v' => socket.write(LETTERS),
                b's' => socket.capacity_bytes = 0,
                _ => {}
            }
        });
        cluster.settle();
        match directive {
            b'c' => links.reverse(),
            b'f' => fill(&cluster, dialects),
            b't' => (0..11).for_each(|_| {
                cluster.pass(Duration::from_millis(100));
                cluster.settle();
            }),
            _ => {}
        }
    }
    cluster.client(links[0], |socket| socket.write(rest));
    cluster.client(links[0], Socket::hang_up);
    cluster.settle();
    if dialects == Dialects::Binary {
        let sockets = links.iter().map(|&link| cluster.socket(link));
        sockets
            .filter(|socket| socket.capacity_bytes > 0)
            .for_each(|socket| check_packets(&socket));
    }
    cluster.finish();
}

fn settings(dialects: Dialects, switches: u8) -> Settings {
    // A line feed, with which a plain seed ends, chooses the defaults.
    let is_on = |bit: u8| (switches ^ b'\n') >> bit & 1 == 1;
    let counters = match (is_on(0), is_on(1)) {
        (false, _) => CounterRules::Memcached,
        (true, false) => CounterRules::Create,
        (true, true) => CounterRules::Signed,
    };
    let max_value_bytes = MAX_VALUE_BYTES;
    Settings {
        store: store::Settings {
            shards: if is_on(2) { 2 } else { 1 },
            limit_bytes: store::Settings::min_limit_bytes(max_value_bytes),
            max_value_bytes,
            evict: !is_on(3),
            cas: !is_on(4),
            ..Default::default()
        },
        protocol: protocol::Settings { dialects, max_value_bytes, counters, counter_ttl_secs: 1 },
        commands_per_turn: if is_on(5) { 2 } else { 256 },
        buffer_budget_bytes: if is_on(6) { 16 << 10 } else { 4 << 20 },
        idle_timeout: is_on(5).then_some(Duration::from_secs(2)),
        require_login: is_on(7),
        allow_shutdown: is_on(1),
        ..Default::default()
    }
}

fn fill(cluster: &Cluster, dialects: Dialects) {
    let link = cluster.connect();
    for key in 0..12_u8 {
        let (key, value) = (b'A' + key, &LETTERS[..60_000 - 3000 * usize::from(key)]);
        let request = if dialects == Dialects::Binary {
            let body_len = (9 + value.len() as u32).to_be_bytes();
            [&[0x80, 0x11, 0, 1, 8, 0, 0, 0][..], &body_len, &[0; 20], &[key], value].concat()
        } else {
            let line = format!("ms {} {} q\r\n", char::from(key), value.len());
            [line.as_bytes(), value, b"\r\n"].concat()
        };
        cluster.ask(link, &request);
    }
}

/// Whatever a binary client sends, what it reads is a row of packets.
fn check_packets(socket: &Socket) {
    let mut replies = &socket.replies[..];
    while let Some((header, rest)) = replies.split_first_chunk::<24>() {
        let body_len = u32::from_be_bytes([header[8], header[9], header[10], header[11]]) as usize;
        let key_len = usize::from(u16::from_be_bytes([header[2], header[3]]));
        assert!(header[0] == 0x81 && key_len + usize::from(header[4]) <= body_len, "{header:x?}");
        replies = rest.get(body_len..).expect("a whole body");
    }
    assert!(replies.is_empty(), "a header is cut short");
}

//! Properties that hold for any input. The exact replies are pinned by the black-box tests.

use fastrand::Rng;

use super::*;
use crate::op::{Deadline, ItemInfo, Lease, MAX_KEY_BYTES, Op, Outcome};

const MAX_VALUE_BYTES: usize = 3000;

const LINES: &[&str] = &[
    "get {k}",
    "gets {k} {k}  {k} ",
    "gat {n} {k} {k}",
    "gats {n} {k}",
    "get{keys}",
    "gat {n}{keys}",
    "set {k} {n} {n} {len}{v}",
    "set {k} 007 0 {len} noreply{v}",
    "add {k} 0 0 {len} noreply{v}",
    "cas {k} 0 0 {len} {n}{v}",
    "append {k} 0 0 {n}{v}",
    "delete {k}",
    "incr {k} {n}",
    "decr {k} {n} noreply",
    "touch {k} {n}",
    "mg {k} v",
    "mg {k} f v q",
    "mg {k} c f h k l q s t v",
    "mg {k} f k",
    "mg {k} v f v",
    "mg {k} v k c f s t l h O{n}",
    "mg {k} b k q T{n} t N{n} R{n} C{n}",
    "ms {k} {len} c s k T{n} F{n}{v}",
    "ms {k} {len} MA N{n} E{n} b{v}",
    "md {k} I x T{n}",
    "ma {k} N{n} J{n} D{n} MD v t",
    "me {k} b",
    "mn",
    "stats",
    "stats cachedump {n} {n}",
    "lru_crawler metadump {n},{n}",
    "flush_all {n}",
    "version",
    "",
    "{k}",
];

fn key(rng: &mut Rng) -> String {
    let len = if rng.u8(..200) == 0 { rng.usize(248..254) } else { 4 * rng.usize(1..6) };
    (0..len).map(|_| rng.alphanumeric()).collect()
}

fn text_request(rng: &mut Rng) -> Vec<u8> {
    let len = if rng.u8(..8) == 0 { MAX_VALUE_BYTES + rng.usize(..2) } else { rng.usize(..20) };
    let mut line = LINES[rng.usize(..LINES.len())].replace("{len}", &len.to_string());
    line = line.replace("{keys}", &" {k}".repeat(rng.usize(..900)));
    line = line.replace("{v}", &format!("\r\n{}", &"a b\r\n".repeat(len)[..len]));
    let numbers = ["0", "1", "7", "-1", "63", "2592001", "4294967296", "18446744073709551615", "x"];
    let mut filled = String::new();
    for part in line.split_inclusive('}') {
        filled +=
            &part.replace("{k}", &key(rng)).replace("{n}", numbers[rng.usize(..numbers.len())]);
    }
    (filled + if rng.u8(..8) == 0 { "\n" } else { "\r\n" }).into_bytes()
}

fn binary_request(rng: &mut Rng) -> Vec<u8> {
    let shapes = [
        (0x00, 0, 0),
        (0x0d, 0, 0),
        (0x01, 8, 9),
        (0x12, 8, 3001),
        (0x0e, 0, 1),
        (0x05, 20, 0),
        (0x23, 4, 0),
        (0x04, 0, 0),
        (0x10, 0, 0),
        (0x21, 0, 9),
        (0x7f, 3, 40),
    ];
    let ((opcode, extras, value), key) = (shapes[rng.usize(..shapes.len())], key(rng));
    let mut packet = vec![0x80, opcode, 0, key.len() as u8, extras, 0, 0, 0];
    packet.extend((u32::from(extras) + key.len() as u32 + value).to_be_bytes());
    packet.extend((0..12 + extras).map(|_| rng.u8(..2)));
    packet.extend(key.bytes().chain((0..value).map(|_| rng.u8(..3))));
    packet
}

fn stream(rng: &mut Rng) -> Vec<u8> {
    let request = if rng.u8(..3) == 0 { binary_request } else { text_request };
    let mut stream: Vec<u8> = (0..20).flat_map(|_| request(rng)).collect();
    for _ in 0..rng.usize(..4) {
        let at = rng.usize(..stream.len());
        stream[at] = [b' ', b'\n', b'\r', rng.u8(..)][rng.usize(..4)];
    }
    stream
}

/// Parses `stream` as it arrives in pieces of the given sizes.
fn parse(
    stream: &[u8],
    logins: bool,
    mut piece: impl FnMut() -> usize,
    mut each: impl FnMut(&Command),
) {
    let mut context =
        Context::new(Settings { max_value_bytes: MAX_VALUE_BYTES, ..Settings::default() }, logins);
    let mut parser = Parser::new(&context);
    let (mut taken, mut arrived) = (0, 0);
    loop {
        let (mut shortcut, input) = (parser, &stream[taken..arrived]);
        let plain = shortcut.between_commands();
        let get = shortcut.next_key(input).or_else(|| plain?.next_get(input));
        let get = get.map(|(len, PlainGet { key, style, flags_len })| {
            let flags_at = key.as_ptr_range().end.addr() - input.as_ptr().addr();
            let op = Op::Read { leases: matches!(style, Style::Meta(_)) };
            (
                len,
                Call { flags: &input[flags_at..][..flags_len.into()], ..Call::new(key, op, style) },
            )
        });
        let short = get.or_else(|| plain?.next_set(input, &context));
        let step = parser.next(input, &mut context);
        if let Some((len, call)) = short {
            assert_eq!((&step, parser), (&Parsed::Took(len, Command::Call(call)), shortcut));
        }
        match step {
            Parsed::Need(len) => {
                assert!(
                    len > arrived - taken && len <= LONGEST_BUFFERED_LINE_BYTES,
                    "asked for {len}"
                );
                if taken + len > stream.len() {
                    return;
                }
                while arrived < taken + len {
                    arrived = stream.len().min(arrived + piece());
                }
            }
            Parsed::Took(len, command) => {
                assert!(len > 0);
                taken += len;
                each(&command);
                if matches!(command, Command::Close(_)) {
                    return;
                }
            }
        }
    }
}

#[test]
fn any_splitting_gives_the_same_commands() {
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let (stream, logins) = (stream(&mut rng), seed % 8 == 0);
        let commands = |piece: &mut dyn FnMut() -> usize| {
            let mut commands = Vec::new();
            parse(&stream, logins, piece, |command| commands.push(format!("{command:?}")));
            commands.retain(|command| command != "Nothing");
            commands
        };
        let whole = commands(&mut || stream.len());
        assert_eq!(whole, commands(&mut || rng.usize(1..600)), "seed {seed}");
        if seed % 16 < 2 {
            assert_eq!(whole, commands(&mut || 1), "seed {seed}");
        }
    }
}

#[test]
fn a_command_that_fits_a_template_means_the_same_with_its_own_key() {
    let (mut rng, mut fits) = (Rng::with_seed(1), 0);
    let long_keys = [MAX_KEY_BYTES, MAX_KEY_BYTES + 1].map(|len| "k".repeat(len));
    let keys =
        ["a", "Yg==", "noreply", "", " b", "b c", "b\r", "b\nc", &long_keys[0], &long_keys[1]];
    for _ in 0..20_000 {
        let line = LINES[rng.usize(..LINES.len())].replace("{keys}", &" {k}".repeat(4));
        let line = line.replace("{n}", "7").replace("{len}", "1").replace("{v}", "\r\nv");
        let lines = (line + ["\r\n", "\n", " \r\n"][rng.usize(..3)]).repeat(3);
        let fill = |part: &str| part.replace("{k}", keys[rng.usize(..keys.len())]);
        let stream = String::from_iter(lines.split_inclusive('}').map(fill)).into_bytes();
        let mut context = Context::new(Settings::default(), false);
        let (mut parser, mut input, mut previous) = (Parser::trusted(), &stream[..], None);
        while let before = parser
            && let Parsed::Took(len, command) = parser.next(input, &mut context)
        {
            let call = if let Command::Call(call) = command { Some(call) } else { None };
            let meaning = call.map(|call| (call.op, call.style, call.flags.to_vec()));
            if let Some((template, meant)) = previous.take()
                && let Some(fit) = Template::next(template, input)
            {
                let parsed = (call.map(|call| (len, call.key)), &meaning, parser);
                assert_eq!(parsed, (Some(fit), &meant, before), "{}", stream.escape_ascii());
                fits += 1;
            }
            let template = call.and_then(|call| parser.template(before, &input[..len], &call));
            (previous, input) = (template.map(|template| (template, meaning)), &input[len..]);
        }
    }
    assert!(fits > 1000, "{fits}");
}

#[test]
fn nothing_reaches_the_store_or_the_admin_before_a_login() {
    for seed in 0..200 {
        let stream = stream(&mut Rng::with_seed(seed));
        parse(
            &stream,
            true,
            || stream.len(),
            |command| {
                assert!(
                    !matches!(command, Command::Call(_) | Command::Admin(..)),
                    "seed {seed}: {command:?}"
                );
            },
        );
    }
}

#[test]
fn keys_are_within_their_limit_and_replies_within_their_overhead() {
    let item = ItemInfo {
        len: 1,
        flags: u32::MAX,
        cas: u64::MAX,
        deadline: Deadline::FARTHEST,
        idle_secs: u32::MAX,
        fetched: true,
        stale: true,
        lease: Lease::Taken,
        created: false,
        binary_key: true,
        class: 63,
        footprint_bytes: u32::MAX,
    };
    let longest =
        format!("mg {} v k c f s t l h O{}\r\n", "k".repeat(MAX_KEY_BYTES), "o".repeat(31));
    let streams =
        (0..100).map(|seed| stream(&mut Rng::with_seed(seed))).chain([longest.into_bytes()]);
    let mut calls = 0;
    for stream in streams {
        parse(
            &stream,
            false,
            || stream.len(),
            |command| {
                let mut reply = bytes::BytesMut::new();
                let Command::Call(call) = command else {
                    if let Command::Reply(known) | Command::Close(known) = command {
                        known.write(&mut reply);
                    }
                    return assert!(reply.len() <= Reply::LONGEST_BYTES);
                };
                assert!((1..=MAX_KEY_BYTES).contains(&call.key.len()));
                for outcome in [
                    Outcome::Found(item, Some(&b"v"[..])),
                    Outcome::Found(item, None),
                    Outcome::Counted { number: u64::MAX.into(), item },
                    Outcome::Stored { cas: u64::MAX, len: u32::MAX },
                    Outcome::Miss,
                    Outcome::Exists,
                    Outcome::NotNumeric,
                    Outcome::Overflow,
                    Outcome::OutOfMemory,
                ] {
                    reply.clear();
                    call.answer(&outcome, crate::op::Clock::default(), &mut reply);
                    assert!(reply.len() <= call.style.overhead_bytes(call.key.len()), "{reply:?}");
                }
                calls += 1;
            },
        );
    }
    assert!(calls > 1000);
}

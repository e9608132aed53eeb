//! The `follow` commands, with the test as the source.

use utsuwa::protocol::follow::{Expiry, Item, Record};

use crate::common::{Client, Server};

struct Source {
    orders: Client,
    answers: Client,
}

impl Source {
    fn attach(server: &Server) -> Self {
        let mut orders = server.connect();
        assert_eq!(orders.ask("follow attach 1 7 1000 0"), "OK");
        Self { orders, answers: server.connect() }
    }

    /// The next orders, or the line that ends them.
    fn orders(&mut self) -> Vec<u8> {
        loop {
            let line = self.orders.line();
            let Some(rest) = line.strip_prefix("ORDERS ") else { return line.into() };
            let orders = self.orders.read(rest.split_once(' ').unwrap().1.parse().unwrap());
            if !orders.is_empty() {
                return orders;
            }
        }
    }

    fn fill(&mut self, session: u64, key: &str, value: &[u8]) -> String {
        let (key, value_bytes, expiry) = (key.as_bytes(), value.len() as u32, Expiry::Never);
        let item =
            Item { key, value, value_bytes, flags: 0, cas: 5, expiry, marks: 0, queue: 0, hits: 0 };
        let mut block = Vec::new();
        Record::Item(item).write(&mut block);
        self.answers.send(format!("follow fill {session} 0 {}\r\n", block.len()));
        self.answers.send(block);
        self.answers.line()
    }
}

#[test]
fn an_item_is_void_if_its_key_was_written_after_it_was_read() {
    let server = Server::with_shards(2, &[]);
    let (mut source, mut reader, mut writer) =
        (Source::attach(&server), server.connect(), server.connect());
    reader.send("get k\r\n");
    assert_eq!(source.orders(), b"F\x01k");
    writer.check("set k 0 -1 1\r\nx\r\n", "STORED\r\n");
    reader.expect("END\r\n");
    assert_eq!(source.orders(), b"D\x01k");
    assert_eq!(source.fill(7, "k", b"old"), "FILLED 0 1 0");
    assert_eq!(source.fill(8, "other", b"old"), "NOT_FOLLOWING");
    assert_eq!(source.fill(7, "other", b"old"), "FILLED 1 0 0");
    assert_eq!((reader.get("k"), reader.get("other")), (None, Some(b"old".into())));
}

#[test]
fn a_block_gets_through_while_calls_that_wait_for_it_hold_the_whole_budget() {
    let server = Server::with_shards(1, &[]);
    let (mut source, value) = (Source::attach(&server), vec![b'x'; 1_000_000]);
    let request = [b"add k 0 0 1000000\r\n", &value[..], b"\r\n"].concat();
    std::thread::scope(|scope| {
        for mut client in Vec::from_iter((0..48).map(|_| server.connect())) {
            let request = &request;
            scope.spawn(move || {
                client.send(request);
                assert!(client.line().ends_with("STORED"));
            });
        }
        assert_eq!(source.orders(), b"F\x01k");
        assert_eq!(source.fill(7, "large", &value), "FILLED 1 0 0");
    });
    assert_eq!(server.connect().get("large"), Some(value));
}

#[test]
fn writes_that_the_source_does_not_confirm_end_following_instead_of_piling_up() {
    let server = Server::with_shards(64, &["-m", "256"]);
    let (mut source, mut client) = (Source::attach(&server), server.connect());
    client.check("ms k 1 q\r\nx\r\n".repeat(3000) + "mn\r\n", "MN\r\n");
    let orders = Vec::from_iter(std::iter::repeat_with(|| source.orders()).take_while(|orders| {
        assert!(orders.starts_with(b"D") || orders == b"END behind");
        orders.starts_with(b"D")
    }));
    assert_eq!(orders.concat(), b"D\x01k".repeat(2048));
}

#[test]
fn bad_commands_and_blocks_are_refused_and_harm_nothing() {
    let server = Server::with_shards(2, &["-F"]);
    let (_source, mut client) = (Source::attach(&server), server.connect());
    let huge = format!("follow fill 7 0 2000000\r\n{}", "x".repeat(2_000_000));
    for (request, reply) in [
        ("follow attach 2 1 1 0\r\n", "CLIENT_ERROR follow speaks version 1"),
        ("follow attach 1 1 1 0\r\n", "SERVER_ERROR already following a source"),
        ("follow attach 1 1 18446744073709551615 0\r\n", "CLIENT_ERROR bad command line format"),
        ("follow fill 7\r\n", "CLIENT_ERROR bad command line format"),
        ("follow fill 7 0 5\r\nI\x01kxx", "CLIENT_ERROR bad block"),
        ("follow serve 3\r\n?\x01k", "CLIENT_ERROR bad block"),
        (&huge, "CLIENT_ERROR block too large"),
        ("follow take\r\n", "CLIENT_ERROR follow not allowed"),
        ("follow end 8\r\n", "OK"),
    ] {
        client.check(request, format!("{reply}\r\n"));
    }
    assert_eq!(client.stats().number("following"), 1);
}

//! The tools' blocking client: whole exchanges for `stats` and `watch`, and the lines and bytes from
//! which `copy` builds its pipelines.
//!
//! In an exchange, a reply is only ever returned for the request that caused it. After a time-out
//! the next call first waits out the late reply, so a connection that cannot be reopened stays usable
//! and never has more than one request in flight.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::mem;

use super::Stats;

/// Room for a 250-byte key with every byte percent-encoded, or for a path among the settings.
const MAX_LINE_BYTES: usize = 8 << 10;

/// Room for `stats conns` from some 60,000 connections.
const MAX_REPLY_BYTES: usize = 16 << 20;

const BUFFER_BYTES: usize = 64 << 10;

pub struct Client<S> {
    stream: BufReader<S>,
    /// What the stream has not yet taken of the request in flight.
    unsent: Vec<u8>,
    /// What has arrived of the current line.
    line: Vec<u8>,
    /// How much of the reply has been read, while a request is in flight.
    reply_bytes: Option<usize>,
}

impl<S: Read + Write> Client<S> {
    /// Time-outs are the stream's own: set them before handing it over.
    pub fn new(stream: S) -> Self {
        Self {
            stream: BufReader::with_capacity(BUFFER_BYTES, stream),
            unsent: Vec::new(),
            line: Vec::new(),
            reply_bytes: None,
        }
    }

    pub fn stream(&self) -> &S {
        self.stream.get_ref()
    }

    /// The stream, and what has arrived on it but was not read.
    pub fn into_parts(self) -> (S, Vec<u8>) {
        let unread = self.stream.buffer().to_vec();
        (self.stream.into_inner(), unread)
    }

    /// Runs `stats GROUP`, where the empty group is the general one.
    ///
    /// An error line from the server is [`ErrorKind::Unsupported`], with that line as its message.
    /// A reply that is too long or of another protocol is [`ErrorKind::InvalidData`].
    pub fn stats(&mut self, group: &str) -> io::Result<Stats> {
        self.ask(format!("stats {group}").trim_end())
    }

    /// The rows of `stats` together with those of `stats utsuwa`, which memcached does not have.
    pub fn all_stats(&mut self) -> io::Result<Stats> {
        let mut stats = self.stats("")?;
        stats.append(self.optional_stats("utsuwa")?.unwrap_or_default());
        Ok(stats)
    }

    /// Gives `None` if the server lacks the group or refuses to show it.
    pub fn optional_stats(&mut self, group: &str) -> io::Result<Option<Stats>> {
        match self.stats(group) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Runs any command whose reply is rows of `stats`, or `OK`.
    pub(crate) fn ask(&mut self, command: &str) -> io::Result<Stats> {
        self.exchange(format!("{command}\r\n").into_bytes())
    }

    /// Logs in by memcached's text handshake. That has the form of a `set`, which a server without
    /// passwords would store: call this only once the server has asked for a login.
    pub fn log_in(&mut self, user: &str, password: &str) -> io::Result<()> {
        let login = format!("{user} {password}");
        self.exchange(format!("set auth 0 0 {}\r\n{login}\r\n", login.len()).into_bytes()).map(drop)
    }

    /// Runs `watch ARGUMENTS`. From then on the connection yields only [`Self::next_event`].
    pub fn watch(&mut self, arguments: &str) -> io::Result<()> {
        self.exchange(format!("watch {arguments}\r\n").into_bytes()).map(drop)
    }

    /// The next line of a watch. After a time-out it may be called again.
    pub fn next_event(&mut self) -> io::Result<String> {
        self.reply_bytes = None;
        self.read_line()
    }

    /// Whether more has arrived than was read.
    pub fn has_input(&self) -> bool {
        !self.stream.buffer().is_empty()
    }

    fn exchange(&mut self, request: Vec<u8>) -> io::Result<Stats> {
        if self.reply_bytes.is_some()
            && let Err(error) = self.finish()
            && self.reply_bytes.is_some()
        {
            return Err(error);
        }
        self.unsent = request;
        self.reply_bytes = Some(0);
        self.finish()
    }

    /// Carries the request in flight on from wherever it stopped.
    fn finish(&mut self) -> io::Result<Stats> {
        self.send()?;
        let mut stats = Stats::default();
        loop {
            let line = self.read_line()?;
            let (word, rest) = line.split_once(' ').unwrap_or((&line, ""));
            let outcome = match word {
                "STAT" => {
                    let (name, value) = rest.split_once(' ').unwrap_or((rest, ""));
                    stats.insert(name, value);
                    continue;
                }
                "END" | "STORED" | "OK" => Ok(stats),
                "ERROR" | "CLIENT_ERROR" | "SERVER_ERROR" | "WATCHER_TOO_MANY" => {
                    Err(io::Error::new(ErrorKind::Unsupported, line))
                }
                _ => return Err(invalid(format!("the reply \"{line:.40}\" is not memcached's"))),
            };
            self.reply_bytes = None;
            return outcome;
        }
    }

    /// Commands for [`Self::send`], whose replies the caller reads itself.
    pub(crate) fn output(&mut self) -> &mut Vec<u8> {
        &mut self.unsent
    }

    pub(crate) fn send(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            match self.stream.get_mut().write(&self.unsent) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(sent_bytes) => drop(self.unsent.drain(..sent_bytes)),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.stream.get_mut().flush()
    }

    /// Appends the next `len` bytes to `bytes`.
    pub(crate) fn read_bytes(&mut self, len: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
        let read_bytes = self.stream.by_ref().take(len).read_to_end(bytes)?;
        if read_bytes as u64 == len { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    /// Replaces `line` by the next line, with its end.
    pub(crate) fn read_raw_line(&mut self, line: &mut Vec<u8>) -> io::Result<()> {
        let space_bytes = MAX_LINE_BYTES - self.line.len();
        self.stream.by_ref().take(space_bytes as u64).read_until(b'\n', &mut self.line)?;
        if !self.line.ends_with(b"\n") {
            return Err(match self.line.len() {
                MAX_LINE_BYTES => invalid(format!("a reply line is over {MAX_LINE_BYTES} bytes")),
                _ => io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection"),
            });
        }
        line.clear();
        mem::swap(line, &mut self.line);
        Ok(())
    }

    /// Control characters are replaced, because the text may end up on a terminal.
    fn read_line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.read_raw_line(&mut line)?;
        let reply_bytes = self.reply_bytes.get_or_insert(0);
        *reply_bytes += line.len();
        if *reply_bytes > MAX_REPLY_BYTES {
            return Err(invalid(format!("the reply is over {MAX_REPLY_BYTES} bytes")));
        }
        Ok(String::from_utf8_lossy(line.trim_ascii_end()).replace(char::is_control, "?"))
    }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    /// Neither end blocks, so a read that would have to wait stands for a time-out.
    fn pair() -> (Client<UnixStream>, UnixStream) {
        let (near, far) = UnixStream::pair().unwrap();
        near.set_nonblocking(true).unwrap();
        far.set_nonblocking(true).unwrap();
        (Client::new(near), far)
    }

    fn received(server: &mut UnixStream) -> String {
        let mut bytes = Vec::new();
        assert_eq!(server.read_to_end(&mut bytes).unwrap_err().kind(), ErrorKind::WouldBlock);
        String::from_utf8(bytes).unwrap()
    }

    /// A server that repeats one text for ever.
    struct Babbler(&'static [u8]);

    impl Read for Babbler {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            { self.0 }.read(buffer)
        }
    }

    impl Write for Babbler {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_late_reply_cut_at_any_byte_is_never_taken_for_the_next() {
        for late in ["STAT n 1\r\nSTAT old 1\r\nEND\r\n", "SERVER_ERROR out of memory\r\n"] {
            for cut in 0..late.len() {
                let (mut client, mut server) = pair();
                server.write_all(&late.as_bytes()[..cut]).unwrap();
                for _ in 0..3 {
                    assert_eq!(client.stats("").unwrap_err().kind(), ErrorKind::WouldBlock);
                }
                assert_eq!(received(&mut server), "stats\r\n");

                write!(server, "{}STAT n 2\r\nEND\r\n", &late[cut..]).unwrap();
                assert_eq!(client.stats("shards").unwrap(), Stats::of("n=2"));
                assert_eq!(received(&mut server), "stats shards\r\n");
            }
        }
    }

    #[test]
    fn a_refusal_carries_the_servers_line_and_leaves_the_connection_usable() {
        let (mut client, mut server) = pair();
        server.write_all(b"CLIENT_ERROR no\x1b[2J\r\nSTAT n 1\r\nEND\r\n").unwrap();
        let refusal = client.stats("hotkeys").unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        assert_eq!(refusal.to_string(), "CLIENT_ERROR no?[2J");
        assert_eq!(client.stats("").unwrap(), Stats::of("n=1"));
    }

    #[test]
    fn endless_and_foreign_replies_are_refused() {
        for text in [&b"x"[..], b"STAT name 1234567890123456789\r\n", b"HTTP/1.1 400 Bad\r\n"] {
            let mut client = Client::new(Babbler(text));
            for _ in 0..2 {
                assert_eq!(client.stats("").unwrap_err().kind(), ErrorKind::InvalidData);
            }
        }
    }

    #[test]
    fn a_reply_cut_short_by_a_close_is_an_error() {
        let (mut client, mut server) = pair();
        server.write_all(b"STAT n 1\r\nEND").unwrap();
        server.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(client.stats("").unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }
}

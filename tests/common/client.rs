//! A blocking client that deals in exact bytes. It knows no more of the protocol than tests repeat.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::ops::Deref;

use socket2::Socket;

use super::PATIENCE;

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub struct Client {
    stream: BufReader<Box<dyn Stream>>,
    socket: Socket,
}

impl Client {
    #[track_caller]
    pub fn connect(addr: SocketAddr) -> Self {
        Self::over(TcpStream::connect(addr).expect("the server accepts connections"))
    }

    /// A client on a connected TCP or Unix socket.
    pub fn over(socket: impl Into<Socket>) -> Self {
        Self::layered(socket, |socket| socket)
    }

    /// A client that speaks through whatever `layer` puts on the socket, such as TLS.
    pub fn layered<S>(socket: impl Into<Socket>, layer: impl FnOnce(Socket) -> S) -> Self
    where
        S: Read + Write + Send + 'static,
    {
        let socket = socket.into();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        if !socket.local_addr().unwrap().is_unix() {
            socket.set_tcp_nodelay(true).unwrap();
        }
        Self { stream: BufReader::new(Box::new(layer(socket.try_clone().unwrap()))), socket }
    }

    /// The socket beneath, for options, or to write from another thread.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let stream = self.stream.get_mut();
        stream.write_all(bytes.as_ref()).and_then(|()| stream.flush())
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_send(bytes).expect("the server takes the request");
    }

    #[track_caller]
    pub fn read(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len);
        let outcome = self.stream.by_ref().take(len as u64).read_to_end(&mut bytes);
        assert!(bytes.len() == len, "wanted {len} bytes, got {}: {outcome:?}", show(&bytes));
        bytes
    }

    /// Reads exactly `reply`, and fails at the first byte that differs.
    #[track_caller]
    pub fn expect(&mut self, reply: impl AsRef<[u8]>) {
        if let Err(difference) = self.try_expect(reply.as_ref()) {
            panic!("{difference}");
        }
    }

    pub fn try_expect(&mut self, reply: &[u8]) -> Result<(), String> {
        let mut matched = 0;
        while matched < reply.len() {
            // Enough of what matched to see the line in which the difference lies.
            let from = matched.saturating_sub(80);
            let differs = |rest: &[u8], then: &str| {
                let got = show(&[&reply[from..matched], rest].concat());
                format!("from byte {from}\nwanted {}\n   got {got}{then}", show(&reply[from..]))
            };
            let got = match self.stream.fill_buf() {
                Ok([]) => return Err(differs(b"", ", then a close")),
                Ok(got) => got,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(differs(b"", &format!(", then {error}"))),
            };
            let same = got.iter().zip(&reply[matched..]).take_while(|(a, b)| a == b).count();
            if same == 0 {
                return Err(differs(got, ""));
            }
            self.stream.consume(same);
            matched += same;
        }
        Ok(())
    }

    /// Sends `request` and reads exactly `reply`.
    #[track_caller]
    pub fn check(&mut self, request: impl AsRef<[u8]>, reply: impl AsRef<[u8]>) {
        self.send(&request);
        if let Err(difference) = self.try_expect(reply.as_ref()) {
            panic!("after {}\n{difference}", show(request.as_ref()));
        }
    }

    /// One line, without its ending.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut bytes = Vec::new();
        let outcome = self.stream.read_until(b'\n', &mut bytes);
        assert!(bytes.ends_with(b"\n"), "wanted a line, got {}: {outcome:?}", show(&bytes));
        String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).to_owned()
    }

    /// The decimal number that comes next, if one does.
    pub fn number(&mut self) -> Option<u64> {
        let mut digits = String::new();
        while let Ok([digit @ b'0'..=b'9', ..]) = self.stream.fill_buf() {
            digits.push(char::from(*digit));
            self.stream.consume(1);
        }
        digits.parse().ok()
    }

    /// Sends one command, to which the line ending is added, and reads one line.
    #[track_caller]
    pub fn ask(&mut self, command: &str) -> String {
        self.send(format!("{command}\r\n"));
        self.line()
    }

    /// The lines before the line `last`.
    #[track_caller]
    pub fn lines_until(&mut self, last: &str) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            let line = self.line();
            if line == last {
                return lines;
            }
            let kind = line.split([' ', ':']).next().unwrap_or_default();
            assert!(!kind.ends_with("ERROR"), "wanted lines up to {last}, got {line}");
            lines.push(line);
        }
    }

    #[track_caller]
    pub fn set(&mut self, key: &str, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        let header = format!("set {key} 0 0 {}\r\n", value.len());
        self.check([header.as_bytes(), value, b"\r\n"].concat(), "STORED\r\n");
    }

    #[track_caller]
    pub fn get(&mut self, key: &str) -> Option<Vec<u8>> {
        let header = self.ask(&format!("get {key}"));
        if header == "END" {
            return None;
        }
        assert!(header.starts_with(&format!("VALUE {key} ")), "get {key} gave {header}");
        let value = self.read(header.rsplit(' ').next().unwrap().parse().unwrap());
        self.expect("\r\nEND\r\n");
        Some(value)
    }

    /// The rows of `stats` and, unless the server is memcached, those of `stats utsuwa`.
    #[track_caller]
    pub fn stats(&mut self) -> Stats {
        let mut stats = self.stats_of("");
        if stats.contains_key("utsuwa_version") {
            stats.0.extend(self.stats_of("utsuwa").0);
        }
        stats
    }

    /// The reply to `stats GROUP`.
    #[track_caller]
    pub fn stats_of(&mut self, group: &str) -> Stats {
        self.send(format!("stats {group}\r\n"));
        let mut fields = BTreeMap::new();
        for line in self.lines_until("END") {
            let field = line.strip_prefix("STAT ").and_then(|rest| rest.split_once(' '));
            let Some((name, value)) = field else { panic!("not a statistic: {line}") };
            assert!(fields.insert(name.into(), value.into()).is_none(), "{name} came twice");
        }
        Stats(fields)
    }

    /// All that arrives until the server closes or resets the connection.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.stream.read_to_end(&mut bytes) {
            let timed_out = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut);
            assert!(!timed_out, "the connection stayed open after {}", show(&bytes));
        }
        bytes
    }

    /// The server closes the connection without another byte.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        let rest = self.rest();
        assert!(rest.is_empty(), "wanted a close, got {}", show(&rest));
    }

    /// Closes the sending half, and returns all that still arrives.
    #[track_caller]
    pub fn finish(&mut self) -> Vec<u8> {
        // This fails only if the server has already reset the connection.
        let _ = self.socket.shutdown(Shutdown::Write);
        self.rest()
    }
}

/// Statistics by name.
#[derive(Debug)]
pub struct Stats(pub BTreeMap<String, String>);

impl Stats {
    #[track_caller]
    pub fn text(&self, name: &str) -> &str {
        let Some(value) = self.0.get(name) else { panic!("no {name} in {self:?}") };
        value
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        let Ok(number) = self.text(name).parse() else { panic!("{name} is no number: {self:?}") };
        number
    }
}

impl Deref for Stats {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Bytes for a failure message: escaped, and cut if long.
pub fn show(bytes: &[u8]) -> String {
    const MOST: usize = 400;
    match bytes.split_at_checked(MOST) {
        Some((head, _)) => format!("\"{}\"… ({} bytes)", head.escape_ascii(), bytes.len()),
        None => format!("\"{}\"", bytes.escape_ascii()),
    }
}

//! A small blocking client, for everything but the measured load.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::{Error, Result};

pub const OUT_OF_MEMORY: &str = "SERVER_ERROR out of memory";
const PATIENCE: Duration = Duration::from_secs(30);

pub fn dial(address: SocketAddr) -> Result<TcpStream> {
    let socket = TcpStream::connect_timeout(&address, PATIENCE)
        .map_err(|error| format!("cannot connect to {address}: {error}"))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}

/// Makes closing the socket abrupt: a reset, with unsent bytes dropped.
pub fn reset_on_close(socket: &TcpStream) -> io::Result<()> {
    socket2::SockRef::from(socket).set_linger(Some(Duration::ZERO))
}

pub fn write_get(requests: &mut Vec<u8>, keys: &[String]) {
    requests.extend_from_slice(format!("get {}\r\n", keys.join(" ")).as_bytes());
}

/// `option` is `noreply` or empty.
pub fn write_set(requests: &mut Vec<u8>, key: &str, ttl_secs: u32, option: &str, value: &[u8]) {
    let line = format!("set {key} 0 {ttl_secs} {} {option}", value.len());
    write_block(requests, line.trim_end(), value);
}

/// A command line and its data block.
pub fn write_block(requests: &mut Vec<u8>, line: &str, value: &[u8]) {
    for part in [line.as_bytes(), b"\r\n", value, b"\r\n"] {
        requests.extend_from_slice(part);
    }
}

pub struct Client {
    stream: BufReader<TcpStream>,
    line: Vec<u8>,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        Ok(Self { stream: BufReader::new(dial(address)?), line: Vec::new() })
    }

    pub fn socket(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.get_mut().write_all(bytes).map_err(lost)
    }

    /// The next line, without its CRLF.
    pub fn line(&mut self) -> Result<&str> {
        self.line.clear();
        if self.stream.read_until(b'\n', &mut self.line).map_err(lost)? == 0 {
            return Err(lost(io::ErrorKind::UnexpectedEof.into()));
        }
        let line = self.line.strip_suffix(b"\r\n").and_then(|line| str::from_utf8(line).ok());
        line.ok_or_else(|| unexpected(&self.line))
    }

    pub fn bytes(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.stream.read_exact(&mut bytes).map_err(lost)?;
        Ok(bytes)
    }

    /// A data block of `count` bytes, without its CRLF.
    pub fn block(&mut self, count: usize) -> Result<Vec<u8>> {
        let block = self.bytes(count)?;
        match self.line()? {
            "" => Ok(block),
            excess => Err(unexpected(excess.as_bytes())),
        }
    }

    /// A text multiget of distinct keys: a value or a miss for each.
    pub fn get(&mut self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut request = Vec::new();
        write_get(&mut request, keys);
        self.send(&request)?;
        self.values(keys)
    }

    /// The reply to a text multiget of `keys`, which must come in their order.
    pub fn values(&mut self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = Vec::with_capacity(keys.len());
        loop {
            let line = self.line()?;
            let unanswered = &keys[values.len()..];
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["END"] => break,
                ["VALUE", key, "0", length]
                    if let Some(misses) = unanswered.iter().position(|asked| asked == key) =>
                {
                    let length = length.parse()?;
                    values.resize(values.len() + misses, None);
                    values.push(Some(self.block(length)?));
                }
                _ => return Err(unexpected(line.as_bytes())),
            }
        }
        values.resize(keys.len(), None);
        Ok(values)
    }

    /// Reads the replies to `sets` text sets, and counts those refused for lack of memory.
    pub fn refusals(&mut self, sets: usize) -> Result<usize> {
        (0..sets).try_fold(0, |refused, _| match self.line()? {
            "STORED" => Ok(refused),
            line if line.starts_with(OUT_OF_MEMORY) => Ok(refused + 1),
            line => Err(unexpected(line.as_bytes())),
        })
    }

    pub fn version(&mut self) -> Result<String> {
        self.send(b"version\r\n")?;
        let line = self.line()?;
        line.strip_prefix("VERSION ").map(str::to_owned).ok_or_else(|| unexpected(line.as_bytes()))
    }

    /// One whole-number field of `stats`.
    pub fn stat(&mut self, name: &str) -> Result<u64> {
        self.send(b"stats\r\n")?;
        let mut stats = HashMap::new();
        while let Some(stat) = self.line()?.strip_prefix("STAT ") {
            stats
                .extend(stat.split_once(' ').map(|(name, value)| (name.to_owned(), value.parse())));
        }
        Ok(stats.remove(name).ok_or_else(|| format!("the server's stats have no {name}"))??)
    }
}

#[cold]
pub fn unexpected(reply: &[u8]) -> Error {
    format!("wrong reply: \"{}\"", reply[..reply.len().min(120)].escape_ascii()).into()
}

fn lost(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => format!("the server did nothing for {PATIENCE:?}").into(),
        _ => format!("lost the server: {error}").into(),
    }
}

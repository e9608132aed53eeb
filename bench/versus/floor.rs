//! The floor: a responder with no store, which shows what the kernel's network path costs alone.
//!
//! It speaks just enough of the text protocol for the loads. Every set is `STORED` and forgotten,
//! and every get hits with a canned value that bears the key's stamp, so the load does the same
//! checking as against a real server.

use std::io::Write;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::num::NonZeroU32;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::{mem, process, thread};

use crate::Result;
use crate::client::unexpected;
use crate::load::keys::STAMP_BYTES;
use crate::ring::{Event, Ring};

const MAX_LINE_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[arg(short, long, default_value = "127.0.0.1")]
    listen: IpAddr,
    #[arg(short, long)]
    port: u16,
    #[arg(short, long, default_value = "1")]
    threads: NonZeroU32,
    /// Most connections that a thread serves at a time
    #[arg(short, long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..=60_000))]
    connections: u32,
    /// Size of every value returned
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(16..=1 << 20))]
    value_bytes: u32,
}

/// Deals connections out to pinned threads in turn, until killed.
pub fn run(args: &Args) -> Result<()> {
    let listener = TcpListener::bind((args.listen, args.port))?;
    let cores = core_affinity::get_core_ids().ok_or("cannot read the CPU affinity")?;
    let mut threads = Vec::new();
    for &core in cores.iter().cycle().take(args.threads.get() as usize) {
        let ((sender, sockets), (button, bell)) = (mpsc::channel(), UnixStream::pair()?);
        let (connections, value_bytes) = (args.connections, args.value_bytes as usize);
        thread::spawn(move || {
            core_affinity::set_for_current(core);
            if let Err(error) = serve(&sockets, bell, connections, value_bytes) {
                eprintln!("floor: {error}");
                process::exit(1);
            }
        });
        threads.push((sender, button));
    }
    for (socket, (sender, button)) in listener.incoming().zip(threads.iter().cycle()) {
        let socket = socket?;
        socket.set_nodelay(true)?;
        sender.send(socket)?;
        { button }.write_all(&[0])?;
    }
    Ok(())
}

/// Serves `sockets`, each of which is announced by a byte on `bell`, until `bell` is closed.
pub fn serve(
    sockets: &Receiver<TcpStream>,
    bell: UnixStream,
    connections: u32,
    value_bytes: usize,
) -> Result<()> {
    let mut ring = Ring::new(connections + 1)?;
    let bell = ring.add(bell)?;
    let hit = Hit::new(value_bytes);
    let mut responders: Vec<Responder> = (0..=connections).map(|_| Responder::default()).collect();
    let mut open = true;
    while open {
        let mut rung = false;
        ring.wait(None)?;
        ring.reap(|event| {
            match event {
                Event::Received { link, .. } if link == bell => rung = true,
                Event::Closed(link) if link == bell => open = false,
                Event::Received { link, bytes, output } => {
                    responders[link.index()].receive(bytes, &hit, output)?;
                }
                Event::Closed(link) => responders[link.index()] = Responder::default(),
            }
            Ok(())
        })?;
        if rung {
            sockets.try_iter().try_for_each(|socket| ring.add(socket).map(drop))?;
        }
    }
    Ok(())
}

/// The part of every hit that follows its key.
pub struct Hit {
    bytes: Vec<u8>,
    value_bytes: usize,
}

impl Hit {
    pub fn new(value_bytes: usize) -> Self {
        let bytes = format!(" 0 {value_bytes}\r\n{}\r\n", "v".repeat(value_bytes)).into_bytes();
        Self { bytes, value_bytes }
    }

    fn write(&self, key: &[u8], output: &mut Vec<u8>) {
        output.extend_from_slice(b"VALUE ");
        output.extend_from_slice(key);
        output.extend_from_slice(&self.bytes);
        if let Some(stamp) = key.last_chunk::<STAMP_BYTES>() {
            let end = output.len() - 2;
            output[end - self.value_bytes..][..STAMP_BYTES].copy_from_slice(stamp);
            output[end - STAMP_BYTES..end].copy_from_slice(stamp);
        }
    }
}

#[derive(Default)]
pub struct Responder {
    /// What is still to come of a set's data block.
    skip_bytes: usize,
    /// The start of a line that was cut short.
    carried: Vec<u8>,
}

impl Responder {
    pub fn receive(&mut self, bytes: &[u8], hit: &Hit, output: &mut Vec<u8>) -> Result<()> {
        let mut joined = mem::take(&mut self.carried);
        if joined.is_empty() {
            joined.extend_from_slice(self.answer(bytes, hit, output)?);
        } else {
            joined.extend_from_slice(bytes);
            let answered = joined.len() - self.answer(&joined, hit, output)?.len();
            joined.drain(..answered);
        }
        self.carried = joined;
        if self.carried.len() > MAX_LINE_BYTES { Err(unexpected(&self.carried)) } else { Ok(()) }
    }

    /// Returns the unfinished last line.
    fn answer<'a>(
        &mut self,
        mut bytes: &'a [u8],
        hit: &Hit,
        output: &mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        loop {
            if self.skip_bytes > 0 {
                let skipped = self.skip_bytes.min(bytes.len());
                self.skip_bytes -= skipped;
                bytes = &bytes[skipped..];
                if self.skip_bytes == 0 {
                    output.extend_from_slice(b"STORED\r\n");
                }
            }
            let Some(end) = memchr::memchr(b'\n', bytes) else { return Ok(bytes) };
            let line = bytes[..end].trim_ascii_end();
            bytes = &bytes[end + 1..];
            if let Some(keys) = line.strip_prefix(b"get ") {
                let mut start = 0;
                for end in memchr::memchr_iter(b' ', keys).chain([keys.len()]) {
                    hit.write(&keys[start..end], output);
                    start = end + 1;
                }
                output.extend_from_slice(b"END\r\n");
            } else if line.starts_with(b"set ") {
                let length = line.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
                self.skip_bytes = str::from_utf8(length)?.parse::<u32>()? as usize + 2;
            } else if line == b"version" {
                output.extend_from_slice(b"VERSION floor\r\n");
            } else {
                output.extend_from_slice(b"ERROR\r\n");
            }
        }
    }
}

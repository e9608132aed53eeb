//! `--handover`: a new process takes the place of a running one, and no client notices.

mod clients;
mod compression;
mod failures;
mod tls;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use crate::common::{self, Client, Port, Server};
use crate::rig::Rig;

const HELLO: &[u8] = b"\x15\0\0\0\x01utsuwa handover\n\x02\0\0\0";
const READY: &[u8] = b"\x01\0\0\0\x08";
const DONE: u8 = 10;

/// Reads messages up to the first of this kind, and returns that. Their descriptors are dropped.
fn skip_to(door: &mut UnixStream, kind: u8) -> Vec<u8> {
    loop {
        let mut len = [0; 4];
        door.read_exact(&mut len).unwrap();
        let mut body = vec![0; u32::from_le_bytes(len) as usize];
        door.read_exact(&mut body).unwrap();
        if body[0] == kind {
            return body;
        }
    }
}

/// An address and a socket that one server after another has.
struct Site {
    rig: Rig,
    port: Port,
}

impl Site {
    fn new() -> Self {
        Self { rig: Rig::new(), port: Port::reserve() }
    }

    /// `@` in the flags stands for the site's folder.
    fn command(&self, flags: &str) -> Command {
        let mut command = common::command();
        command.args(["-l", "127.0.0.1", "-p", &self.port.number().to_string()]);
        let flags = format!("--handover @/door {flags}");
        command.args(flags.replace('@', self.rig.folder().to_str().unwrap()).split_whitespace());
        command
    }

    fn spawn(&self, flags: &str) -> Server {
        Server::spawn_on(Port::reserve(), self.command(flags))
    }

    #[track_caller]
    fn start(&self, flags: &str) -> Server {
        let mut server = self.spawn(flags);
        common::eventually("the server serves", || {
            assert!(server.is_running(), "the server ended at start-up");
            server.stderr().contains(" listening on ")
        });
        server
    }

    /// Returns once `old` has given all its items to the new server, and has ended well.
    #[track_caller]
    fn replace(&self, mut old: Server, flags: &str) -> Server {
        let new = self.start(flags);
        assert!(old.wait().success() && new.stderr().contains("took over from process"));
        new
    }

    /// Stands in for a successor that has had its offer.
    fn knock(&self) -> UnixStream {
        let mut door = UnixStream::connect(self.rig.beside("door")).unwrap();
        door.write_all(HELLO).unwrap();
        skip_to(&mut door, DONE);
        door
    }

    #[track_caller]
    fn connect(&self) -> Client {
        Client::connect(self.port.addr())
    }
}

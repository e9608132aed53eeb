//! `utsuwa copy --follow`, from utsuwa and from the memcached on `PATH`.

mod commands;
mod passing;
mod refusals;
mod secured;
mod taking;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, geteuid};

use crate::common::{self, Client, Server, say_not_run};

/// With these flags the tool takes over only when told to, and makes no bulk copy.
const ON_DEMAND: &[&str] = &["--for", "1h"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Old {
    Utsuwa(usize),
    Memcached,
}

impl Old {
    fn start(self, flags: &[&str]) -> Server {
        let Self::Utsuwa(shards) = self else {
            let user = User::from_uid(geteuid()).unwrap().unwrap().name;
            let mut command = Command::new("memcached");
            command.args(["-l", "127.0.0.1", "-u", &user]).args(flags);
            let mut server = Server::spawn(command);
            let addr = server.addr();
            server.wait_until_serving(|| TcpStream::connect(addr).ok().map(Client::over));
            return server;
        };
        Server::with_shards(shards, flags)
    }
}

fn has_memcached() -> bool {
    let is_there = Command::new("memcached").arg("-V").output().is_ok();
    if !is_there {
        say_not_run("there is no memcached on PATH");
    }
    is_there
}

/// Each kind of old server, with the number of shards of the new one.
fn kinds() -> Vec<(Old, usize)> {
    let mut kinds = vec![(Old::Utsuwa(16), 2), (Old::Utsuwa(2), 16)];
    if has_memcached() {
        kinds.extend([(Old::Memcached, 2), (Old::Memcached, 16)]);
    }
    kinds
}

/// Runs a test on an old and a new server of each kind, which both have these flags.
fn for_each_pair(flags: &[&str], test: impl Fn(Old, &Server, &Server)) {
    for (old, shards) in kinds() {
        println!("from {old:?} to {shards} shards");
        test(old, &old.start(flags), &Server::with_shards(shards, flags));
    }
}

/// `utsuwa copy --follow`, from its line that begins `following`.
struct Tool {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Tool {
    #[track_caller]
    fn start(from: &Server, to: &Server, flags: &[&str]) -> Self {
        Self::between(from.addr(), to.addr(), flags, Stdio::null())
    }

    #[track_caller]
    fn between(from: SocketAddr, to: SocketAddr, flags: &[&str], stdin: Stdio) -> Self {
        let mut command = common::command();
        command.args(["copy", "--follow", &from.to_string(), &to.to_string()]).args(flags);
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut tool = Self { stdout: BufReader::new(child.stdout.take().unwrap()), child };
        assert!(tool.line_with("").starts_with("following"));
        tool
    }

    #[track_caller]
    fn line_with(&mut self, words: &str) -> String {
        let line = (&mut self.stdout).lines().map(Result::unwrap).find(|line| line.contains(words));
        line.unwrap_or_else(|| panic!("the tool did not say {words:?}: {:?}", self.wait()))
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    #[track_caller]
    fn take_over(&mut self) {
        self.signal(Signal::SIGUSR1);
        self.line_with("has taken over");
    }

    /// The exit status, and the rest of what the tool wrote.
    fn wait(&mut self) -> (i32, String) {
        common::eventually("the tool ends", || self.child.try_wait().unwrap().is_some());
        let text = io::read_to_string(&mut self.stdout).unwrap()
            + &io::read_to_string(self.child.stderr.take().unwrap()).unwrap();
        (self.child.wait().unwrap().code().unwrap(), text)
    }
}

impl Drop for Tool {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Copies both ways between two sockets, and waits for `delay` before each piece of up to 64 KiB.
fn join(one: TcpStream, other: TcpStream, delay: Duration) {
    for (input, output) in [(&one, &other), (&other, &one)] {
        let (mut input, mut output) = (input.try_clone().unwrap(), output.try_clone().unwrap());
        output.set_nodelay(true).unwrap();
        thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(len @ 1..) = input.read(&mut buffer) {
                thread::sleep(delay);
                if output.write_all(&buffer[..len]).is_err() {
                    break;
                }
            }
            let _ = output.shutdown(Shutdown::Both);
        });
    }
}

/// An address that leads to a server over a slow line.
fn far_away(server: &Server, delay: Duration) -> SocketAddr {
    let (door, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.addr());
    let address = door.local_addr().unwrap();
    thread::spawn(move || {
        while let (Ok((near, _)), Ok(far)) = (door.accept(), TcpStream::connect(server)) {
            join(near, far, delay);
        }
    });
    address
}

//! A scripted client's connection. A read gives `None` once the server has dropped it.

use std::collections::VecDeque;
use std::time::Duration;

use super::stage::Stage;
use crate::cluster::{Link, Socket, figure};
use crate::history::{Answer, Call};
use crate::replies;
use crate::wire::{Command, Dialect};

/// What a socket holds, in each direction.
pub const SOCKET_BYTES: usize = 128 << 10;

/// How often a client that keeps to a rate moves some bytes.
const TICK: Duration = Duration::from_millis(50);
const TICKS_PER_SEC: usize = 20;

pub struct Peer<'a> {
    stage: &'a Stage,
    link: Link,
}

impl<'a> Peer<'a> {
    pub fn connect(stage: &'a Stage) -> Self {
        let link = stage.connect();
        stage.client(link, |socket| socket.capacity_bytes = SOCKET_BYTES);
        Self { stage, link }
    }

    pub fn socket<T>(&self, act: impl FnOnce(&mut Socket) -> T) -> T {
        self.stage.client(self.link, act)
    }

    pub fn is_dropped(&self) -> bool {
        self.stage.socket(self.link).is_released()
    }

    pub fn send(&self, bytes: impl AsRef<[u8]>) {
        self.socket(|socket| socket.write(bytes.as_ref()));
    }

    /// Waits as a blocking write does: until the socket has taken all that was sent.
    pub async fn flush(&self) {
        let has_room = || self.stage.socket(self.link).unreceived_bytes() <= SOCKET_BYTES;
        self.stage.until(|| has_room() || self.is_dropped()).await;
    }

    pub async fn send_slowly(&self, bytes: &[u8], bytes_per_sec: usize) {
        for piece in bytes.chunks(bytes_per_sec.div_ceil(TICKS_PER_SEC)) {
            self.send(piece);
            self.flush().await;
            self.stage.sleep(TICK).await;
        }
    }

    /// Waits until `take` says how many bytes of the replies it has used, with what result.
    async fn receive<T>(&self, mut take: impl FnMut(&[u8]) -> Option<(T, usize)>) -> Option<T> {
        let mut taken = None;
        let mut look = || {
            taken = take(&self.stage.socket(self.link).replies);
            taken.is_some()
        };
        self.stage.until(|| look() || self.is_dropped()).await;
        let (result, len) = taken?;
        self.socket(|socket| drop(socket.replies.drain(..len)));
        Some(result)
    }

    pub async fn read(&self, len: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let take = |replies: &[u8]| {
                let taken = replies.len().min(len - bytes.len());
                bytes.extend_from_slice(&replies[..taken]);
                (taken > 0).then_some(((), taken))
            };
            self.receive(take).await?;
        }
        Some(bytes)
    }

    pub async fn read_slowly(&self, len: usize, bytes_per_sec: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let piece_bytes = bytes_per_sec.div_ceil(TICKS_PER_SEC).min(len - bytes.len());
            bytes.extend(self.read(piece_bytes).await?);
            self.stage.sleep(TICK).await;
        }
        Some(bytes)
    }

    /// The text before `ending`.
    async fn read_until(&self, ending: &str) -> Option<String> {
        self.receive(|replies| {
            let len = memchr::memmem::find(replies, ending.as_bytes())?;
            Some((String::from_utf8_lossy(&replies[..len]).into(), len + ending.len()))
        })
        .await
    }

    pub async fn line(&self) -> Option<String> {
        self.read_until("\r\n").await
    }

    pub async fn ask(&self, line: &str) -> Option<String> {
        self.send(format!("{line}\r\n"));
        self.line().await
    }

    pub async fn expect(&self, reply: impl AsRef<[u8]>) {
        let (reply, read) = (reply.as_ref(), self.read(reply.as_ref().len()).await);
        assert!(read.expect("the client was dropped") == reply, "the reply is wrong");
    }

    pub async fn store(&self, item: &Item) {
        self.send(&item.set);
        self.expect("STORED\r\n").await;
    }

    pub async fn fetch(&self, item: &Item) {
        self.send(&item.get);
        self.expect(&item.hit).await;
    }

    pub async fn stat(&self, command: &str, name: &str) -> u64 {
        self.send(format!("{command}\r\n"));
        figure(&self.read_until("\r\nEND\r\n").await.expect("the client was dropped"), name)
    }
}

impl Drop for Peer<'_> {
    fn drop(&mut self) {
        self.socket(Socket::close);
    }
}

/// The text protocol's bytes for one key and value.
pub struct Item {
    pub key: String,
    pub set: Vec<u8>,
    pub get: String,
    pub hit: Vec<u8>,
}

impl Item {
    pub fn new(key: &str, len: usize) -> Self {
        Self::with_value(key, &vec![b'v'; len])
    }

    pub fn with_value(key: &str, value: &[u8]) -> Self {
        let (len, block) = (value.len(), |line: String| [line.as_bytes(), value, b"\r\n"].concat());
        Self {
            key: key.into(),
            set: block(format!("set {key} 0 0 {len}\r\n")),
            get: format!("get {key}\r\n"),
            hit: [&block(format!("VALUE {key} 0 {len}\r\n"))[..], b"END\r\n"].concat(),
        }
    }

    /// With a key that this shard owns.
    pub fn on(stage: &Stage, shard: usize, len: usize) -> Self {
        let mut keys = (0..).map(|number| format!("key{len}:{number}"));
        Self::new(&keys.find(|key| stage.owner(key.as_bytes()) == shard).expect("no end"), len)
    }
}

/// A client of any protocol, for items that fit in a socket.
pub struct Speaker<'a> {
    pub peer: Peer<'a>,
    dialect: Dialect,
    /// The calls that have no answer yet, and how many came before them.
    open: VecDeque<Call>,
    answered: usize,
}

impl<'a> Speaker<'a> {
    pub fn connect(stage: &'a Stage, dialect: Dialect) -> Self {
        Self { peer: Peer::connect(stage), dialect, open: VecDeque::new(), answered: 0 }
    }

    /// Writes the commands at once, and returns how many bytes that was.
    pub fn send(&mut self, commands: impl IntoIterator<Item = Command>) -> usize {
        let mut bytes = Vec::new();
        for command in commands {
            let sent = command.write(self.dialect, self.answered + self.open.len(), &mut bytes);
            self.open.extend(sent.into_iter().map(|sent| sent.into_call(0)));
        }
        self.peer.send(&bytes);
        bytes.len()
    }

    /// The answers to all open calls on keys. The last call must not be quiet.
    pub async fn answers(&mut self) -> Option<Vec<Answer>> {
        let mut answers = Vec::new();
        while !self.open.is_empty() {
            let take = |input: &[u8]| {
                let mut taken = 0;
                while let Some(call) = self.open.front()
                    && let Some((answer, len)) =
                        replies::read(self.dialect, call, self.answered, &input[taken..])
                {
                    answers.extend(call.key.map(|_| answer));
                    self.open.pop_front();
                    (self.answered, taken) = (self.answered + 1, taken + len);
                }
                (taken > 0).then_some(((), taken))
            };
            self.peer.receive(take).await?;
        }
        Some(answers)
    }

    /// The answer to the command's last call on a key.
    pub async fn call(&mut self, command: Command) -> Answer {
        self.send([command]);
        self.answers().await.and_then(|mut all| all.pop()).expect("the client was dropped")
    }
}

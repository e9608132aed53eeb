//! A memory file in a folder of its own, and the servers that use it one after another.

use std::fs::File;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use tempfile::TempDir;
use utsuwa::snapshot::FileHeader;

use crate::common::Server;
use crate::fill;

pub struct Rig(TempDir);

impl Rig {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// One whose file holds `items` values of `len` bytes, from two shards.
    pub fn saved(items: usize, len: usize) -> Self {
        let rig = Self::new();
        let server = rig.start("-t 2");
        fill(&mut server.connect(), 0..items, len);
        stop(server);
        rig
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self) -> PathBuf {
        self.beside("cache")
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn file(&self) -> File {
        File::options().read(true).write(true).open(self.path()).unwrap()
    }

    pub fn header(&self) -> FileHeader {
        FileHeader::read(&self.file()).unwrap().unwrap()
    }

    #[track_caller]
    pub fn start(&self, flags: &str) -> Server {
        let path = self.path();
        let mut all = vec!["-e", path.to_str().unwrap()];
        all.extend(flags.split_whitespace());
        Server::start(&all)
    }
}

/// Stops a server as systemd would, and returns its log.
#[track_caller]
pub fn stop(mut server: Server) -> String {
    server.signal(Signal::SIGTERM);
    assert!(server.wait().success());
    server.stderr()
}

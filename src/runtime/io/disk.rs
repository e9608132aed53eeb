//! The flash tier's files, as a real kernel has them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::store::flash::{DiskRequest, Transfer};

pub trait AttachFiles {
    /// Names the files that [`Io::transfer`](super::Io::transfer) reads and writes.
    fn attach_files(&mut self, files: Arc<[File]>) -> io::Result<()>;
}

/// Carries out a request and waits for it, which a serving core must not.
pub fn transfer_now(files: &[File], request: &mut DiskRequest) -> io::Result<usize> {
    let file = &files[request.file];
    match &mut request.transfer {
        Transfer::Read(buffer) => file.read_at(buffer, request.offset),
        Transfer::Write(buffer) => file.write_at(buffer, request.offset),
    }
}

//! Threads that read and write the flash tier for one core, since epoll cannot wait for a file.

use std::fs::File;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use super::calls;
use crate::runtime::io::disk::transfer_now;
use crate::store::flash::DiskRequest;

/// How many of a core's requests the disk can have at once.
const HELPERS: usize = 8;

const STACK_BYTES: usize = 64 << 10;

type Done = (usize, DiskRequest, io::Result<usize>);

struct Helper {
    requests: Sender<DiskRequest>,
    unfinished: usize,
}

pub struct Helpers {
    helpers: Vec<Helper>,
    done: Receiver<Done>,
}

impl Helpers {
    /// Each result is followed by a signal to the eventfd `waker`.
    pub fn start(files: &Arc<[File]>, waker: RawFd) -> io::Result<Self> {
        let (results, done) = mpsc::channel();
        let start_one = |index| {
            let ((requests, inbox), files, results) =
                (mpsc::channel(), files.clone(), results.clone());
            let serve = move || {
                for mut request in inbox {
                    let result = transfer_now(&files, &mut request);
                    if results.send((index, request, result)).is_ok() {
                        calls::signal(waker);
                    }
                }
            };
            thread::Builder::new().name("flash".into()).stack_size(STACK_BYTES).spawn(serve)?;
            Ok(Helper { requests, unfinished: 0 })
        };
        Ok(Self { helpers: (0..HELPERS).map(start_one).collect::<io::Result<_>>()?, done })
    }

    pub fn submit(&mut self, request: DiskRequest) {
        let helper = self.helpers.iter_mut().min_by_key(|helper| helper.unfinished);
        let helper = helper.expect("there are helpers");
        helper.unfinished += 1;
        helper.requests.send(request).expect("a helper lasts as long as its core");
    }

    pub fn poll(&mut self) -> Option<(DiskRequest, io::Result<usize>)> {
        let (index, request, result) = self.done.try_recv().ok()?;
        self.helpers[index].unfinished -= 1;
        Some((request, result))
    }
}

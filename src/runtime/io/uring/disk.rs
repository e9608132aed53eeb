//! The reads and writes of the flash tier that are in the ring.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use io_uring::types::Fd;
use io_uring::{opcode, squeue};

use crate::store::flash::{DiskRequest, Transfer};

#[derive(Default)]
pub struct Transfers {
    files: Arc<[File]>,
    slots: Vec<Option<DiskRequest>>,
    vacant: Vec<u32>,
}

impl Transfers {
    pub fn attach(&mut self, files: Arc<[File]>) {
        self.files = files;
    }

    /// Keeps the request, and so the buffer that the entry points to, until [`Self::finish`].
    pub fn start(&mut self, mut request: DiskRequest) -> (squeue::Entry, u32) {
        let (fd, offset) = (Fd(self.files[request.file].as_raw_fd()), request.offset);
        let entry = match &mut request.transfer {
            Transfer::Read(buffer) => {
                opcode::Read::new(fd, buffer.as_mut_ptr(), buffer.len() as u32)
                    .offset(offset)
                    .build()
            }
            Transfer::Write(buffer) => {
                opcode::Write::new(fd, buffer.as_ptr(), buffer.len() as u32).offset(offset).build()
            }
        };
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.slots[slot as usize] = Some(request);
        (entry, slot)
    }

    pub fn finish(&mut self, slot: u32) -> Option<DiskRequest> {
        self.slots[slot as usize].take().inspect(|_| self.vacant.push(slot))
    }
}

//! A store with a flash tier, on a disk in memory that the test controls.

use std::io;

use super::{Answer, KIB, MIB, Rig, key, pattern, put};
use crate::op::{Op, Outcome, Postponed, PutMode, Ticket, Ttl};
use crate::store::Settings;
use crate::store::flash::{self, DiskRequest, Transfer};

pub struct Tiered {
    pub rig: Rig,
    pub files: Vec<Vec<u8>>,
    /// What the store has asked for, and the disk has yet to answer.
    pub requests: Vec<DiskRequest>,
    /// The disk answers nothing.
    pub hangs: bool,
    pub fails_writes: bool,
    pub reads: usize,
    pub written_bytes: usize,
}

pub fn settings(limit_bytes: usize, file_bytes: &[usize]) -> Settings {
    let flash = flash::Settings {
        file_bytes: file_bytes.iter().map(|&bytes| bytes as u64).collect(),
        item_bytes: flash::Settings::DEFAULT_ITEM_BYTES,
        write_rate: None,
        read_budget_bytes: 256 * KIB,
        run: 0x1234_5678_9abc_def0,
        previous_run: None,
    };
    Settings { flash: Some(flash), ..Rig::settings(limit_bytes) }
}

impl Tiered {
    pub fn new(settings: Settings) -> Self {
        let sizes = &settings.flash.as_ref().unwrap().file_bytes;
        Self {
            files: sizes.iter().map(|&bytes| vec![0; bytes as usize]).collect(),
            rig: Rig::new(settings),
            requests: Vec::new(),
            hangs: false,
            fails_writes: false,
            reads: 0,
            written_bytes: 0,
        }
    }

    /// 1 MiB of memory, and keys `f0` to `f999` of 4,000 bytes, of which the first 700 are on flash.
    pub fn filled() -> Self {
        let mut tiered = Self::new(settings(MIB, &[8 * MIB]));
        tiered.fill('f', 0..1000, 4000);
        tiered
    }

    pub fn collect(&mut self) {
        self.requests.extend(std::iter::from_fn(|| self.rig.store.poll_disk()));
    }

    pub fn transfer(&mut self, request: &mut DiskRequest) -> io::Result<usize> {
        let rest = self.files[request.file].get_mut(request.offset as usize..).unwrap_or(&mut []);
        match &mut request.transfer {
            Transfer::Read(buffer) => {
                self.reads += 1;
                io::Read::read(&mut &*rest, buffer)
            }
            Transfer::Write(_) if self.fails_writes => Err(io::ErrorKind::StorageFull.into()),
            Transfer::Write(buffer) => {
                self.written_bytes += buffer.len();
                io::Write::write(&mut &mut *rest, buffer)
            }
        }
    }

    /// Answers all requests, the newest first, and runs maintenance until nothing is left to do.
    pub fn settle(&mut self) {
        loop {
            self.rig.settle();
            self.collect();
            let Some(mut request) = self.requests.pop_if(|_| !self.hangs) else { return };
            let result = self.transfer(&mut request);
            self.rig.store.handle_disk(request, result);
        }
    }

    pub fn wait_for(&mut self, ticket: Ticket) {
        for _ in 0..200 {
            self.settle();
            if std::iter::from_fn(|| self.rig.store.poll_ticket()).any(|done| done == ticket) {
                return;
            }
            self.rig.wait(10);
        }
        panic!("a ticket was never reported");
    }

    pub fn run(&mut self, key: &[u8], op: Op, value: &[u8]) -> Answer {
        for _ in 0..100 {
            match self.rig.run(key, op, value) {
                Outcome::Postponed(Postponed::Pending(ticket)) => self.wait_for(ticket),
                answer => return answer,
            }
        }
        panic!("a request never ends");
    }

    pub fn set(&mut self, key: &[u8], value: &[u8]) {
        let answer = self.run(key, put(PutMode::Set, Ttl::FOREVER), value);
        assert!(matches!(answer, Outcome::Stored { .. }), "{answer:?}");
    }

    pub fn read(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        match self.run(key, Op::READ, &[]) {
            Outcome::Found(_, value) => value,
            _ => None,
        }
    }

    pub fn fill(&mut self, family: char, ids: impl Iterator<Item = usize>, len: usize) {
        ids.for_each(|id| self.set(&key(family, id), &pattern(id, len)));
        self.settle();
    }

    /// Counts the hits, each of which must have the value that [`Self::fill`] gave it.
    pub fn hits(&mut self, family: char, ids: impl Iterator<Item = usize>, len: usize) -> usize {
        let values = ids.filter_map(|id| Some((id, self.read(&key(family, id))?)));
        let hits = values.inspect(|(id, value)| assert!(*value == pattern(*id, len))).count();
        self.rig.store.check();
        hits
    }
}

//! One core's part of the flash tier's files. A request takes effect at the moment it ends, so
//! requests with different delays overtake each other.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use utsuwa::op::Time;
use utsuwa::store::flash::{DiskRequest, Transfer};

const SECTOR_BYTES: usize = 512;
const BLOCK_BYTES: usize = 4096;

/// No request takes longer.
pub const LONGEST_DELAY: Duration = Duration::from_secs(2);
pub const LONGEST_HEALTHY_DELAY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Default)]
pub struct Fate {
    pub delay: Duration,
    pub fault: Option<Fault>,
}

impl Fate {
    pub fn is_trouble(&self) -> bool {
        self.fault.is_some() || self.delay > LONGEST_HEALTHY_DELAY
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Error,
    /// Only the first half is transferred, and the result says so.
    Short,
    /// Every third sector is left as it was, and the result does not say so.
    Torn,
}

#[derive(Default)]
pub struct Disk {
    /// By file and offset. The others hold zeroes.
    blocks: BTreeMap<(usize, u64), Vec<u8>>,
    pending: Vec<(Time, Option<Fault>, DiskRequest)>,
}

impl Disk {
    pub fn start(&mut self, request: DiskRequest, fate: Fate, now: Time) {
        assert_eq!(request.offset % BLOCK_BYTES as u64, 0, "direct I/O is aligned");
        assert!(fate.delay <= LONGEST_DELAY);
        self.pending.push((now + fate.delay, fate.fault, request));
    }

    pub fn next_end(&self) -> Option<Time> {
        self.pending.iter().map(|&(end, ..)| end).min()
    }

    pub fn poll(&mut self, now: Time) -> Option<(DiskRequest, io::Result<usize>)> {
        let ended = self.pending.iter().position(|&(end, ..)| end <= now)?;
        let (_, fault, mut request) = self.pending.swap_remove(ended);
        let result = self.transfer(&mut request, fault);
        Some((request, result))
    }

    fn transfer(&mut self, request: &mut DiskRequest, fault: Option<Fault>) -> io::Result<usize> {
        let whole = match &request.transfer {
            Transfer::Read(buffer) => buffer.len(),
            Transfer::Write(buffer) => buffer.len(),
        };
        let len = match fault {
            Some(Fault::Error) => return Err(io::Error::other("the simulated disk failed")),
            Some(Fault::Short) => whole / 2,
            Some(Fault::Torn) | None => whole,
        };
        for start in (0..len).step_by(BLOCK_BYTES) {
            let place = (request.file, request.offset + start as u64);
            let block = self.blocks.entry(place).or_insert_with(|| vec![0; BLOCK_BYTES]);
            let sectors = (start..len).step_by(SECTOR_BYTES).zip(block.chunks_mut(SECTOR_BYTES));
            for (at, sector) in sectors {
                match &mut request.transfer {
                    _ if matches!(fault, Some(Fault::Torn)) && at / SECTOR_BYTES % 3 == 1 => {}
                    Transfer::Read(buffer) => buffer[at..][..SECTOR_BYTES].copy_from_slice(sector),
                    Transfer::Write(buffer) => {
                        sector.copy_from_slice(&buffer[at..][..SECTOR_BYTES])
                    }
                }
            }
        }
        Ok(len)
    }
}

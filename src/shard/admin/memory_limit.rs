//! `cache_memlimit`, which takes effect on every shard or on none.

use super::task::{Conclusion, Controls, Home, Parts, Response, Task, Visit};
use crate::protocol::AdminError;
use crate::store;

const MEBIBYTE: usize = 1 << 20;

const NO_ADDRESS_SPACE: AdminError =
    AdminError::Fixed("MEMLIMIT_ADJUST_FAILED cannot reserve that much address space");

#[derive(Clone, Copy)]
enum Pass {
    /// Reserves address space, which is all that can fail.
    Reserve,
    Commit,
    Undo,
}

pub struct MemoryLimit {
    bytes: usize,
    pass: Pass,
}

impl MemoryLimit {
    pub fn new(mebibytes: u32, settings: &store::Settings) -> Result<Self, AdminError> {
        let least_bytes = match usize::from(settings.shards) {
            1 => store::Settings::min_limit_bytes(settings.max_value_bytes),
            shards => shards * store::Settings::min_share_bytes(settings.max_value_bytes),
        };
        let least = least_bytes.div_ceil(MEBIBYTE);
        let most = usize::from(settings.shards) * store::Settings::MAX_LIMIT_BYTES / MEBIBYTE;
        match mebibytes as usize {
            asked if asked < least => Err(AdminError::MemoryBelow { mebibytes: least }),
            asked if asked > most => Err(AdminError::MemoryAbove { mebibytes: most }),
            asked => Ok(Self { bytes: asked * MEBIBYTE, pass: Pass::Reserve }),
        }
    }
}

impl Task for MemoryLimit {
    fn visit(&mut self, parts: &mut Parts, controls: &mut Controls, _: &mut Response) -> Visit {
        let shards = controls.settings.store.shards;
        let share_bytes = self.bytes / usize::from(shards);
        self.pass = match self.pass {
            Pass::Reserve if parts.backend.reserve_share(share_bytes).is_err() => Pass::Undo,
            Pass::Reserve if controls.id.0 + 1 == shards => Pass::Commit,
            Pass::Reserve => return Visit::Complete,
            Pass::Commit if !parts.backend.set_share(share_bytes) => Pass::Undo,
            Pass::Commit => {
                controls.settings.memory_bytes = self.bytes;
                controls.settings.store.limit_bytes = share_bytes;
                return Visit::Complete;
            }
            Pass::Undo => {
                // A failure is harmless, since unused address space takes no memory.
                let _ = parts.backend.store().reserve(0);
                return Visit::Complete;
            }
        };
        Visit::Again
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        match self.pass {
            Pass::Undo => response.error(&NO_ADDRESS_SPACE),
            Pass::Reserve | Pass::Commit => response.status("OK"),
        }
        Conclusion::Done
    }
}

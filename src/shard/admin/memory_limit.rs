//! `cache_memlimit`, which takes effect on every shard or on none.

use super::broadcast::{Pass, Visit};
use super::parts::Controls;
use crate::protocol::AdminError;
use crate::shard::backend::Backend;
use crate::store;

const MEBIBYTE: usize = 1 << 20;

pub const NO_ADDRESS_SPACE: AdminError =
    AdminError::Fixed("MEMLIMIT_ADJUST_FAILED cannot reserve that much address space");

pub fn check(mebibytes: u32, settings: &store::Settings) -> Result<(), AdminError> {
    let least_bytes = match usize::from(settings.shards) {
        1 => store::Settings::min_limit_bytes(settings.max_value_bytes),
        shards => shards * store::Settings::min_share_bytes(settings.max_value_bytes),
    };
    let least = least_bytes.div_ceil(MEBIBYTE);
    let most = usize::from(settings.shards) * store::Settings::MAX_LIMIT_BYTES / MEBIBYTE;
    match mebibytes as usize {
        asked if asked < least => Err(AdminError::MemoryBelow { mebibytes: least }),
        asked if asked > most => Err(AdminError::MemoryAbove { mebibytes: most }),
        _ => Ok(()),
    }
}

/// The first pass only reserves address space, which is all that can fail.
pub fn visit(
    mebibytes: u32,
    pass: &mut Pass,
    controls: &mut Controls,
    backend: &mut Backend,
) -> Visit {
    let (memory_bytes, shards) = (mebibytes as usize * MEBIBYTE, controls.settings.store.shards);
    let share_bytes = memory_bytes / usize::from(shards);
    *pass = match *pass {
        Pass::First if backend.reserve_share(share_bytes).is_err() => Pass::Undo,
        Pass::First if controls.id.0 + 1 == shards => Pass::Commit,
        Pass::First => return Visit::Complete,
        Pass::Commit if !backend.set_share(share_bytes) => Pass::Undo,
        Pass::Commit => {
            controls.settings.memory_bytes = memory_bytes;
            controls.settings.store.limit_bytes = share_bytes;
            return Visit::Complete;
        }
        Pass::Undo => {
            // Address space that cannot be given back costs nothing.
            let _ = backend.store().reserve(0);
            return Visit::Complete;
        }
    };
    Visit::Again
}

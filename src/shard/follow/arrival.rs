//! Decodes the item in a source's reply to a read.

use std::time::Duration;

use crate::op::Time;
use crate::protocol::{SourceKind, SourceReply};
use crate::snapshot::{self, Gap};
use crate::store::{Marks, SavedItem, SavedQueue};

/// The source's clock, as far as a follower can know it.
#[derive(Clone, Copy)]
pub struct SourceClock {
    pub now: Time,
    /// How far the source's clock is ahead. It is known only on the same machine.
    pub offset_micros: Option<i64>,
}

impl SourceClock {
    /// The time since the source's clock showed `micros`. Without a known offset it counts as zero,
    /// so that no item expires early.
    pub fn gap_since(self, micros: u64) -> Gap {
        let theirs = self.offset_micros.map(|ahead| self.now.micros().saturating_add_signed(ahead));
        let down = Duration::from_micros(theirs.unwrap_or(0).saturating_sub(micros));
        Gap { down, now: self.now }
    }
}

/// Returns nothing unless the reply is well formed and has an item of this key.
pub fn read<'a>(
    kind: SourceKind,
    key: &'a [u8],
    reply: &'a SourceReply,
    clock: SourceClock,
) -> Option<SavedItem<'a, &'a [u8]>> {
    let mut value = reply.value()?;
    if kind == SourceKind::Utsuwa {
        let item = snapshot::record::decode(&mut value, clock.gap_since(reply.number(2)?))?;
        return (item.key == key && item.queue != SavedQueue::Flash).then_some(item);
    }
    let fetched = reply.flag_number(b'h') == Some(1);
    Some(SavedItem {
        key,
        value,
        value_bytes: value.len(),
        flags: reply.flag_number(b'f')?.try_into().ok()?,
        cas: reply.flag_number(b'c')?.try_into().ok()?,
        expiry: match reply.flag_number(b't')? {
            -1 => None,
            // An item that expires as it is read can show a TTL that has wrapped around.
            secs => {
                let secs = i32::try_from(secs).map_or(0, |secs| secs.max(0).cast_unsigned());
                Some(clock.now + Duration::from_secs(secs.into()))
            }
        },
        idle_secs: reply.flag_number(b'l').and_then(|secs| secs.try_into().ok()).unwrap_or(0),
        queue: if fetched { SavedQueue::Warm } else { SavedQueue::Hot },
        // Only `Z` means that a client holds the lease. `W` means that our own read has won it.
        marks: Marks {
            fetched,
            stale: reply.flag(b'X').is_some(),
            leased: reply.flag(b'Z').is_some(),
            ..Marks::default()
        },
    })
}

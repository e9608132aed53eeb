//! Reading a server's items without changing anything for its clients.

use super::remote::{Remote, field};
use crate::client::Error;

pub enum ReadItem<'a> {
    /// A TTL of 0 is forever.
    Found {
        value: &'a [u8],
        flags: u32,
        ttl_secs: u32,
    },
    Gone,
    /// Its value is marked stale, or only holds a place for a lease.
    Stale,
    Refused(Error),
}

/// Gives `visit` the index and the item of each key in turn. All the commands are sent before any
/// reply is read, so they must fit the socket's buffers.
pub fn read_items(
    from: &mut Remote,
    keys: &[impl AsRef<[u8]>],
    mut visit: impl FnMut(usize, ReadItem) -> Result<(), Error>,
) -> Result<(), Error> {
    // With `u`, the read does not count as a use.
    keys.iter().for_each(|key| from.queue("mg", key.as_ref(), format_args!(" s v f t c u")));
    let mut leases = Vec::new();
    for (index, key) in keys.iter().map(AsRef::as_ref).enumerate() {
        let line = from.line()?;
        let Some(len) = field(&line, "s").filter(|_| line.starts_with(b"VA ")) else {
            let refusal = || ReadItem::Refused(from.refused(key, &line));
            visit(index, if line.starts_with(b"EN") { ReadItem::Gone } else { refusal() })?;
            continue;
        };
        let (value, flags) = (&from.value(len)?, field(&line, "f").unwrap_or(0));
        let has = |flag: &[u8]| line.split(|&byte| byte == b' ').any(|word| word == flag);
        leases.extend(field::<u64>(&line, "c").filter(|_| has(b"W")).map(|cas| (key, cas)));
        let item = match field::<i32>(&line, "t") {
            _ if has(b"X") || has(b"Z") && len == 0 => ReadItem::Stale,
            Some(secs @ (-1 | 1..)) => {
                ReadItem::Found { value, flags, ttl_secs: secs.max(0) as u32 }
            }
            // An item that expires as it is read can show a TTL that has wrapped around.
            _ => ReadItem::Gone,
        };
        visit(index, item)?;
    }
    // Reading a stale item wins the right to renew it, which some real client must get.
    leases.iter().for_each(|(key, cas)| from.queue("md", key, format_args!(" I C{cas}")));
    leases.iter().try_for_each(|_| from.line().map(drop))
}

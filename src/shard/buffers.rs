//! A core's connection buffers and their budget.
//!
//! A buffer is either *granted* or *loose*. A grant holds one large value, whole, and is refused
//! when grants fill three quarters of the budget. Loose buffers are never refused, so that small
//! requests always go on; past the last quarter the core is *tight*, and keeps them small.

use bytes::BytesMut;

use super::stock::Stock;

const SMALLEST_BYTES: usize = 512;

/// Sizes double up to here, and then rise in four steps to each doubling.
const LARGEST_DOUBLED_BYTES: usize = 64 << 10;

/// Bytes on their way in or out. It must go back to the shard that it came from.
#[derive(Debug)]
pub struct Buffer {
    pub(super) bytes: BytesMut,
    /// How much of `bytes` has been dealt with.
    start: usize,
    /// The size that the budget was charged.
    size: u32,
    granted: bool,
}

impl Buffer {
    /// The bytes not dealt with yet.
    #[inline]
    pub fn pending(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    pub fn advance(&mut self, len: usize) {
        debug_assert!(len <= self.pending().len());
        self.start += len;
    }

    /// Keeps only the first `len` pending bytes.
    pub(super) fn truncate(&mut self, len: usize) {
        self.bytes.truncate(self.start + len);
    }

    pub(super) fn size(&self) -> usize {
        self.size as usize
    }

    pub(super) fn is_granted(&self) -> bool {
        self.granted
    }
}

#[derive(Debug)]
pub struct Buffers {
    budget_bytes: usize,
    granted_bytes: usize,
    loose_bytes: usize,
    spare_bytes: usize,
    /// By size class, each with its size.
    spares: Vec<(usize, Stock<BytesMut>)>,
}

impl Buffers {
    pub fn new(budget_bytes: usize) -> Self {
        Self { budget_bytes, granted_bytes: 0, loose_bytes: 0, spare_bytes: 0, spares: Vec::new() }
    }

    #[inline]
    pub fn loose(&mut self, len: usize) -> Buffer {
        self.take(len, false)
    }

    pub fn copy_of(&mut self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.loose(bytes.len());
        buffer.bytes.extend_from_slice(bytes);
        buffer
    }

    /// A value larger than the whole budget is granted when it would be the only one.
    pub fn can_grant(&self, len: usize) -> bool {
        self.granted_bytes == 0 || self.granted_bytes + class_of(len).1 <= self.budget_bytes / 4 * 3
    }

    pub fn grant(&mut self, len: usize) -> Option<Buffer> {
        self.can_grant(len).then(|| self.take(len, true))
    }

    /// Makes a buffer loose, once the value that it was granted for has left it.
    pub fn end_grant(&mut self, buffer: &mut Buffer) {
        if std::mem::take(&mut buffer.granted) {
            self.granted_bytes -= buffer.size();
            self.loose_bytes += buffer.size();
        }
    }

    #[inline]
    pub fn put(&mut self, mut buffer: Buffer) {
        let (class, size) = class_of(buffer.size());
        *self.account(buffer.granted) -= size;
        self.spare_bytes += size;
        buffer.bytes.clear();
        self.spares[class].1.put(buffer.bytes);
    }

    /// Appends to a buffer, which is exchanged for a larger one if it must be.
    #[inline]
    pub fn append(&mut self, buffer: &mut Buffer, bytes: &[u8]) {
        if buffer.bytes.len() + bytes.len() > buffer.size() {
            self.make_room(buffer, bytes.len());
        }
        buffer.bytes.extend_from_slice(bytes);
    }

    #[cold]
    fn make_room(&mut self, buffer: &mut Buffer, more: usize) {
        let pending = buffer.pending().len();
        // Moving down costs no more than the bytes that it frees, so it cannot add up.
        if pending + more <= buffer.size() && pending <= buffer.start {
            buffer.bytes.copy_within(buffer.start.., 0);
            buffer.bytes.truncate(pending);
            buffer.start = 0;
        } else {
            let roomier = self.take(pending + more, buffer.granted);
            self.move_into(buffer, roomier);
        }
    }

    /// Moves what is pending to the front of `other`, which takes the buffer's place.
    pub fn move_into(&mut self, buffer: &mut Buffer, mut other: Buffer) {
        other.bytes.extend_from_slice(buffer.pending());
        self.put(std::mem::replace(buffer, other));
    }

    /// Counts memory that a connection holds outside any buffer as loose.
    pub fn charge(&mut self, bytes: usize) {
        self.loose_bytes += bytes;
    }

    pub fn refund(&mut self, bytes: usize) {
        self.loose_bytes -= bytes;
    }

    pub fn held_bytes(&self) -> usize {
        self.granted_bytes + self.loose_bytes
    }

    /// Whether the core should be tight. It relaxes only well below the point where it tightened.
    pub fn is_short(&self, was_tight: bool) -> bool {
        self.loose_bytes > self.budget_bytes / if was_tight { 8 } else { 4 }
    }

    pub fn has_spares(&self) -> bool {
        self.spare_bytes > 0
    }

    /// Frees the spares that were not needed since the last call, and counts them.
    pub fn trim(&mut self) -> usize {
        let mut freed = 0;
        for (size, stock) in &mut self.spares {
            let count = stock.trim();
            self.spare_bytes -= count * *size;
            freed += count;
        }
        freed
    }

    #[inline]
    fn take(&mut self, len: usize, granted: bool) -> Buffer {
        // Fewer sizes in use leave fewer spares lying about.
        let (class, size) = class_of(if granted { len } else { len.next_power_of_two() });
        *self.account(granted) += size;
        let spare = self.spares.get_mut(class).and_then(|(_, stock)| stock.take());
        let bytes = spare
            .inspect(|_| self.spare_bytes -= size)
            .unwrap_or_else(|| self.allocate(class, size));
        Buffer { bytes, start: 0, size: size as u32, granted }
    }

    /// Makes a new buffer, and frees spares of other sizes to keep within the budget.
    #[cold]
    fn allocate(&mut self, class: usize, size: usize) -> BytesMut {
        self.spares.resize_with(self.spares.len().max(class + 1), Default::default);
        self.spares[class].0 = size;
        let allowed_bytes = self.budget_bytes.saturating_sub(self.held_bytes());
        for (size, stock) in self.spares.iter_mut().rev() {
            while self.spare_bytes > allowed_bytes && stock.take().is_some() {
                self.spare_bytes -= *size;
            }
        }
        BytesMut::with_capacity(size)
    }

    #[inline]
    fn account(&mut self, granted: bool) -> &mut usize {
        if granted { &mut self.granted_bytes } else { &mut self.loose_bytes }
    }
}

/// The smallest class that holds `len` bytes, and its size.
#[inline]
fn class_of(len: usize) -> (usize, usize) {
    let doublings = |size: usize| (size / SMALLEST_BYTES).ilog2() as usize;
    if len <= LARGEST_DOUBLED_BYTES {
        let size = len.max(SMALLEST_BYTES).next_power_of_two();
        return (doublings(size), size);
    }
    let below = len.next_power_of_two() / 2;
    let steps = (len - below).div_ceil(below / 4);
    let coarse = doublings(LARGEST_DOUBLED_BYTES);
    (coarse + 4 * (doublings(below) - coarse) + steps, below + steps * (below / 4))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_has_one_size_and_the_next_begins_where_it_ends() {
        let mut len = 0;
        for expected in 0..60 {
            let (class, size) = class_of(len);
            assert!(class == expected && size >= len && class_of(size) == (class, size), "{len}");
            len = size + 1;
        }
    }

    #[test]
    fn grants_stop_at_three_quarters_of_the_budget_but_one_always_fits() {
        let mut buffers = Buffers::new(4 << 20);
        let grants: Vec<_> = std::iter::from_fn(|| buffers.grant(1 << 20)).collect();
        assert_eq!(grants.len(), 3);
        grants.into_iter().for_each(|buffer| buffers.put(buffer));
        assert!(buffers.grant(16 << 20).is_some());
        assert!(!buffers.has_spares());
    }
}

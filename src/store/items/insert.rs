//! Putting an item into the slab, the index and a queue.
//!
//! The caller reclaims the memory first, so nothing here can fail. An old item is freed before the
//! new one is built, so only a direct set needs memory for both values.

use bytemuck::Zeroable;

use super::{Items, tables};
use crate::op::{Deadline, End, KeyHash, MAX_KEY_BYTES, Request, Value};
use crate::store::arena::chain::{self, ChainWriter, KeptPages, StoredValue};
use crate::store::arena::class::{PAGE_BYTES, PAGE_DATA_BYTES};
use crate::store::arena::item::{self, Field, Header, Item, Shape, Trailer};
use crate::store::arena::slab::Chunk;
use crate::store::eviction::lru::{Segment, Standing};
use crate::store::expiry::epoch::Epoch;
use crate::store::flash::Span;
use crate::store::work::Work;

#[derive(Clone, Copy, Debug)]
pub enum Content<'a> {
    Whole(&'a [u8]),
    /// A counter's next value, which does not count as a new item.
    Number(&'a [u8]),
    /// The old value with this at one end.
    Joined(End, &'a [u8]),
}

/// All of a new item but its key and value.
#[derive(Clone, Copy, Debug)]
pub struct Draft {
    pub flags: u32,
    pub deadline: Deadline,
    pub cas: u64,
    pub fetched: bool,
    pub stale: bool,
    pub leased: bool,
    pub binary_key: bool,
    /// The request stores only if the key is absent, and tells the client whether it was. Clients
    /// build locks on that.
    pub is_lock: bool,
}

impl Draft {
    #[inline]
    pub fn new(flags: u32, deadline: Deadline, cas: u64) -> Self {
        Self {
            flags,
            deadline,
            cas,
            fetched: false,
            stale: false,
            leased: false,
            binary_key: false,
            is_lock: false,
        }
    }

    #[inline]
    pub fn lock(deadline: Deadline, cas: u64) -> Self {
        Self { is_lock: true, ..Self::new(0, deadline, cas) }
    }

    #[inline(always)]
    fn apply(&self, header: &mut Header, epoch: &Epoch) {
        (header.cas, header.stamp) = (self.cas, epoch.stamp());
        header.set(Field::FETCHED, self.fetched);
        header.set(Field::STALE, self.stale);
        header.set(Field::LEASED, self.leased);
        header.set(Field::BINARY_KEY, self.binary_key);
        epoch.set_deadline(header, self.deadline);
    }
}

impl Items {
    /// Writes over an item whose value is as long, or returns false.
    #[inline(always)]
    pub fn overwrite(&mut self, chunk: Chunk, draft: &Draft, value: &[u8]) -> bool {
        let old = self.item(chunk);
        let header = *old.header;
        let inline = match header.holds_value() {
            _ if old.flags() != draft.flags => None,
            true => Some(value).filter(|value| value.len() == header.inline_len()),
            false => self.overwrite_chain(chunk, value),
        };
        let Some(inline) = inline else { return false };
        draft.apply(self.slab.get_mut(chunk), &self.epoch);
        self.slab.bytes_mut(chunk)[header.inline_range()].copy_from_slice(inline);
        self.meter.add_bytes(value.len());
        self.deadlines.note(chunk.page(), draft.deadline);

        // A new value should last as long as a new item. While a third of the memory is free
        // nothing is evicted, so the item is relinked only if it is in the wrong queue.
        let (segment, standing) = (Segment::of(&header), Standing::of(&header));
        let (pages, now) = (self.slab.pages(), self.epoch.now());
        let entrance = self.lru.entrance(standing.is_lock, draft.deadline, now);
        if pages.available() < pages.limit() / 3 || segment != Segment::Warm && segment != entrance
        {
            self.lru.readmit(&mut self.slab, chunk, standing, (draft.deadline, now));
        }
        true
    }

    /// Writes the front of `value` over an item's chain, and returns the rest. That takes a tenth
    /// less time for a set of 16 kB than to free the links and take new ones.
    #[inline(never)]
    fn overwrite_chain<'v>(&mut self, chunk: Chunk, value: &'v [u8]) -> Option<&'v [u8]> {
        let old = self.item(chunk);
        let fits = old.len() == value.len() && !old.header.is(Field::PACKED);
        let first = old.first_link().filter(|&first| fits && !self.pins.has(first))?;
        Some(chain::overwrite(&mut self.slab, first, value))
    }

    /// Stores an item in place of the key's `old` one.
    #[inline(always)]
    pub fn insert(
        &mut self,
        (key, hash): (&[u8], KeyHash),
        old: Option<Chunk>,
        shape: &Shape,
        draft: &Draft,
        content: Content<'_>,
    ) -> Chunk {
        self.insert_with(
            hash,
            old,
            shape,
            draft,
            #[inline(always)]
            |items, header| items.lay_out((key, draft.flags), old, shape, header, content),
        )
    }

    /// The same for a value whose whole `pages` are filled already. The request has the rest.
    pub fn insert_with_pages(
        &mut self,
        &Request { key, hash, value, .. }: &Request<'_>,
        old: Option<Chunk>,
        shape: &Shape,
        draft: &Draft,
        pages: KeptPages,
    ) {
        self.insert_with(hash, old, shape, draft, |items, header| {
            items.meter.add_bytes(shape.len);
            old.into_iter().for_each(|old| items.free_value_and_head(old));
            items.sizes.add(shape.footprint_bytes);
            let slab = &mut items.slab;
            let chunk = slab.allocate(shape.head);
            item::format(slab, chunk, shape, (key, draft.flags), header);
            let mut writer = ChainWriter::new(chunk, shape);
            writer.adopt(slab, pages);
            writer.write(slab, &value[shape.pages * PAGE_DATA_BYTES..]);
            chunk
        });
    }

    /// `lay_out` frees `old`, and writes the new item with the given header.
    #[inline(always)]
    fn insert_with(
        &mut self,
        hash: KeyHash,
        old: Option<Chunk>,
        shape: &Shape,
        draft: &Draft,
        lay_out: impl FnOnce(&mut Self, Header) -> Chunk,
    ) -> Chunk {
        let past = old.map(|old| (old, *self.header(old)));
        let mut header = Header::zeroed();
        draft.apply(&mut header, &self.epoch);
        let chunk = lay_out(self, header);
        self.deadlines.note(chunk.page(), draft.deadline);
        let Self { slab, index, lru, ghosts, .. } = self;
        let bytes = shape.footprint_bytes;
        let standing = if let Some((old, past)) = past {
            // A new value does not cost a key the place that it has earned.
            slab.get_mut::<Header>(chunk).set(Field::HITS, past.get(Field::HITS));
            index.replace(slab, hash, old, chunk);
            Standing::of(&past)
        } else {
            index.insert(slab, hash, chunk);
            let is_proven = ghosts.was_evicted_too_soon(slab, lru.balance(), hash, bytes);
            Standing { is_lock: draft.is_lock, is_proven }
        };
        lru.admit(slab, (chunk, bytes), standing, (draft.deadline, self.epoch.now()));
        tables::grow(self);
        chunk
    }

    /// Stores an item of an earlier run behind all others of its queue. `set_marks` completes it.
    pub fn insert_oldest(
        &mut self,
        (key, hash): (&[u8], KeyHash),
        (shape, value): (&Shape, &[u8]),
        draft: &Draft,
        (segment, idle_secs): (Segment, u32),
        set_marks: impl FnOnce(&mut Header),
    ) -> Chunk {
        let mut header = Header::zeroed();
        header.cas = draft.cas;
        self.epoch.backdate(&mut header, idle_secs);
        self.epoch.set_deadline(&mut header, draft.deadline);
        set_marks(&mut header);
        let chunk = self.lay_out((key, draft.flags), None, shape, header, Content::Whole(value));
        self.deadlines.note(chunk.page(), draft.deadline);
        self.index.insert(&mut self.slab, hash, chunk);
        self.lru.add_oldest(&mut self.slab, chunk, shape.footprint_bytes, segment);
        if let Some((span, tier)) = self.item(chunk).span().zip(self.tier.as_mut()) {
            tier.adopt(span);
        }
        chunk
    }

    /// Turns an item into a stub, whose value is the record at `span`.
    pub fn move_to_flash(&mut self, chunk: Chunk, span: Span) {
        let item = self.item(chunk);
        let (hash, len) = (self.hash(item.key()), item.stub_len());
        let mut stub = [0; Span::ENCODED_BYTES + Trailer::BYTES];
        stub[..Span::ENCODED_BYTES].copy_from_slice(&span.encode());
        item.trailer().inspect(|it| stub[Span::ENCODED_BYTES..].copy_from_slice(&it.encode()));
        let slot = self.share_slot(chunk);
        self.replace_value(chunk, hash, (&stub[..len], slot), Segment::Flash);
    }

    /// Points a stub at a copy of its record, which is the log's newest.
    pub fn repoint(&mut self, stub: Chunk, span: Span) {
        item::inline_mut(&mut self.slab, stub)[..Span::ENCODED_BYTES]
            .copy_from_slice(&span.encode());
        self.slab.get_mut::<Header>(stub).set(Field::HITS, 0_u32);
        self.requeue(stub, Segment::Flash);
    }

    /// Turns a stub whose value has been fetched into an item in WARM.
    pub fn move_to_memory(&mut self, stub: Chunk, hash: KeyHash, span: Span) -> Chunk {
        // The tier is taken out so that its buffer can be borrowed. `forget` below tells it that
        // the stub has gone.
        let mut tier = self.tier.take().expect("a stub has a tier");
        let value = tier.value(span, self.item(stub).key().len());
        let slot = self.share_slot(stub);
        let chunk = self.replace_value(stub, hash, (value, slot), Segment::Warm);
        tier.forget(span);
        self.tier = Some(tier);
        chunk
    }

    /// Gives an item other bytes in place of its value, and changes nothing that a client can see.
    /// Packed bytes come with the slot that was acquired for them.
    pub fn replace_value(
        &mut self,
        old: Chunk,
        hash: KeyHash,
        (bytes, slot): (&[u8], Option<u8>),
        queue: Segment,
    ) -> Chunk {
        let item = self.item(old);
        let (header, flags, shape) = (*item.header, item.flags(), item.shape_with(bytes.len()));
        let key = &mut [0; MAX_KEY_BYTES][..item.key().len()];
        key.copy_from_slice(item.key());

        let new =
            self.lay_out((key, flags), Some(old), &shape, Header::zeroed(), Content::Whole(bytes));
        self.slab.get_mut::<Header>(new).inherit(&header);
        self.index.replace(&mut self.slab, hash, old, new);
        self.lru.push(&mut self.slab, new, shape.footprint_bytes, queue);
        self.deadlines.note(new.page(), self.epoch.deadline(&header));
        slot.into_iter().for_each(|slot| self.mark_packed(new, slot));
        new
    }

    /// Frees `old`, which stays in the index, and writes the new item's header, key, flags and value.
    #[inline(always)]
    fn lay_out(
        &mut self,
        key_and_flags: (&[u8], u32),
        old: Option<Chunk>,
        shape: &Shape,
        header: Header,
        content: Content<'_>,
    ) -> Chunk {
        let (Content::Whole(value) | Content::Number(value) | Content::Joined(_, value)) = content;
        let mut kept = None;
        // All is copied but the whole pages before an append, which are only walked through.
        let is_append = matches!(content, Content::Joined(End::Back, _));
        self.meter.add_bytes(if is_append {
            value.len() + shape.len % PAGE_DATA_BYTES
        } else {
            shape.len
        });
        self.meter.add_work(shape.pages * Work::HOP);
        match (old, content) {
            (None, _) => {}
            (Some(old), Content::Joined(end, _)) => {
                kept = Some((end, self.dismantle(old)));
                self.free_head(old);
            }
            (Some(old), _) => self.free_value_and_head(old),
        }
        self.sizes.add(shape.footprint_bytes);
        let slab = &mut self.slab;
        let chunk = slab.allocate(shape.head);
        let inline = item::format(slab, chunk, shape, key_and_flags, header);
        if kept.is_none() && !shape.is_chained() {
            inline.copy_from_slice(value);
            return chunk;
        }
        let mut writer = ChainWriter::new(chunk, shape);
        match kept {
            None => writer.write(slab, value),
            Some((End::Back, pages)) => {
                writer.adopt(slab, pages);
                writer.write(slab, &self.scratch);
                writer.write(slab, value);
            }
            Some((End::Front, pages)) => {
                writer.write(slab, value);
                writer.drain(slab, pages);
                writer.write(slab, &self.scratch);
            }
        }
        self.scratch.clear();
        self.scratch.shrink_to(2 * PAGE_BYTES);
        chunk
    }

    #[inline(always)]
    fn free_value_and_head(&mut self, old: Chunk) {
        if let Some(first) = self.item(old).first_link() {
            self.meter.add_work(self.pins.release_chain(&mut self.slab, first) * Work::HOP);
        }
        self.free_head(old);
    }

    /// Takes apart a value that is to be extended: into its whole pages, and the rest in `scratch`.
    /// A pinned value must stay as it is, so all of it is copied.
    fn dismantle(&mut self, chunk: Chunk) -> KeptPages {
        let item = Item::at(&self.slab, chunk);
        let Some(first) = item.first_link().filter(|&first| self.pins.has(first)) else {
            return chain::dismantle(&mut self.slab, chunk, &mut self.scratch);
        };
        StoredValue::of(&self.slab, item).pieces(|piece| self.scratch.extend_from_slice(piece));
        self.meter.add_bytes(2 * self.scratch.len());
        self.pins.release_chain(&mut self.slab, first);
        KeptPages::default()
    }
}

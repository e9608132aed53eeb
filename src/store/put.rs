//! The rules for storing and deleting: which request may change which item, and into what.

use super::class::ShownClass;
use super::item::{Field, Header, Item, Shape};
use super::room::Shortage;
use super::slab::Chunk;
use super::tally::{ClassEvent, Event};
use super::write::{Content, Draft};
use super::{Reply, Store};
use crate::op::{Delete, Outcome, Put, PutMode, Request, Ttl};

impl Store {
    #[inline]
    pub(super) fn put(&mut self, request: &Request<'_>, put: &Put) -> Reply<'static> {
        if request.value.len() > self.settings.max_value_bytes {
            return self.refuse_oversize(request, put.mode == PutMode::Set);
        }
        let old = self.find(request).ok();
        let old_class = old.map(|old| Item::at(&self.slab, old).shown_class());
        let mut draft = Draft::new(put.flags, self.deadline(put.ttl), self.choose_cas(put.new_cas));
        draft.binary_key = put.binary_key;
        let outcome = match self.judge(request, put.mode, old, &mut draft) {
            Ok(content) => self.carry_out(request, old, &draft, content),
            Err(refusal) => refusal,
        };
        match (outcome, put.mode, old_class) {
            (Outcome::OutOfMemory, PutMode::Set, _) => {
                self.remove_key(request);
                return outcome;
            }
            (Outcome::OutOfMemory | Outcome::Postponed(_), ..) => return outcome,
            (_, PutMode::Swap { .. }, None) => self.tally.count(Event::CasMiss),
            (Outcome::Exists, PutMode::Swap { .. }, Some(class)) => {
                self.tally.count_in(class, ClassEvent::CasMismatch);
            }
            (_, PutMode::Swap { .. }, Some(class)) => {
                self.tally.count_in(class, ClassEvent::CasHit)
            }
            _ => {}
        }
        // Exporters subtract a class's swaps from its puts, so both go under the same class.
        let class =
            old_class.filter(|_| matches!(put.mode, PutMode::Swap { .. })).unwrap_or_else(|| {
                let shape = Shape::new(request.key.len(), put.flags, request.value.len());
                ShownClass::of_item(shape.footprint_bytes)
            });
        self.tally.count_in(class, ClassEvent::Put);
        outcome
    }

    /// Decides whether a put goes ahead, and copies to `draft` what it inherits.
    #[inline(always)]
    fn judge<'a>(
        &mut self,
        request: &Request<'a>,
        mode: PutMode,
        old: Option<Chunk>,
        draft: &mut Draft,
    ) -> Result<Content<'a>, Reply<'static>> {
        let whole = Ok(Content::Whole(request.value));
        let Some(chunk) = old else {
            return match mode {
                PutMode::Set | PutMode::Add | PutMode::Concat { vivify: true, .. } => whole,
                PutMode::Replace | PutMode::Concat { .. } => Err(Outcome::NotStored),
                PutMode::Swap { .. } => Err(Outcome::Miss),
            };
        };
        let old = Item::at(&self.slab, chunk);
        let old_cas = old.header.cas;
        match mode {
            PutMode::Set | PutMode::Replace => whole,
            PutMode::Add => {
                self.note_use(chunk);
                Err(Outcome::NotStored)
            }
            PutMode::Swap { cas: 0, .. } => Err(Outcome::Exists),
            PutMode::Swap { cas, .. } if cas == old_cas => whole,
            PutMode::Swap { cas, allow_stale: true } if cas < old_cas => {
                draft.deadline = old.header.deadline();
                (draft.stale, draft.leased) = (true, old.header.is(Field::LEASED));
                whole
            }
            PutMode::Swap { .. } => Err(Outcome::Exists),
            PutMode::Concat { if_cas: Some(cas), .. } if cas.get() != old_cas => {
                Err(Outcome::Exists)
            }
            PutMode::Concat { .. }
                if old.len() + request.value.len() > self.settings.max_value_bytes =>
            {
                Err(Outcome::NotStored)
            }
            PutMode::Concat { end, .. } => {
                *draft = Draft::new(old.flags(), old.header.deadline(), draft.cas);
                Ok(Content::Joined(end, request.value))
            }
        }
    }

    #[inline(always)]
    fn carry_out(
        &mut self,
        request: &Request<'_>,
        old: Option<Chunk>,
        draft: &Draft,
        content: Content<'_>,
    ) -> Reply<'static> {
        if self.epoch.has_passed(draft.deadline) {
            // Nobody could ever read it, so nothing is evicted for it.
            self.remove_key(request);
            self.tally.count(Event::Stored);
            return Outcome::Stored { cas: draft.cas, len: request.value.len() as u32 };
        }
        self.write(request, old, draft, content).map_or_else(Shortage::into, |chunk| {
            Outcome::Stored { cas: draft.cas, len: Item::at(&self.slab, chunk).len() as u32 }
        })
    }

    pub(super) fn refuse_oversize(&mut self, request: &Request<'_>, evict: bool) -> Reply<'static> {
        if evict {
            self.remove_key(request);
        }
        self.tally.count(Event::TooLarge);
        Outcome::TooLarge
    }

    fn remove_key(&mut self, request: &Request<'_>) {
        if let Ok(chunk) = self.find(request) {
            self.remove(chunk, request.hash);
        }
    }

    pub(super) fn delete(&mut self, request: &Request<'_>, delete: &Delete) -> Reply<'static> {
        let Ok(mut chunk) = self.find(request) else {
            self.tally.count(Event::DeleteMiss);
            return Outcome::Miss;
        };
        let old = Item::at(&self.slab, chunk);
        let (old_cas, class) = (old.header.cas, old.shown_class());
        if delete.if_cas.is_some_and(|cas| cas != old_cas) {
            self.tally.count(Event::DeleteMiss);
            return Outcome::Exists;
        }
        if let Some(flags) = delete.empty {
            let cas = delete.new_cas.map_or(old_cas, |cas| self.choose_cas(Some(cas)));
            let draft = Draft::new(flags, self.deadline(delete.ttl.unwrap_or(Ttl::FOREVER)), cas);
            match self.write(request, Some(chunk), &draft, Content::Whole(&[])) {
                Ok(empty) => chunk = empty,
                Err(shortage) => return shortage.into(),
            }
        }
        if delete.invalidate {
            let cas = self.choose_cas(delete.new_cas);
            let header: &mut Header = self.slab.get_mut(chunk);
            header.cas = cas;
            header.set(Field::STALE, true);
            header.set(Field::LEASED, false);
            if let Some(ttl) = delete.ttl {
                self.set_deadline(chunk, self.deadline(ttl));
            }
            return Outcome::Deleted;
        }
        if delete.empty.is_none() {
            self.remove(chunk, request.hash);
        }
        self.tally.count_in(class, ClassEvent::DeleteHit);
        Outcome::Deleted
    }
}

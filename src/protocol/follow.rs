//! The `follow` commands, by which one server takes over from another, its *source*.
//!
//! `docs/following.md` describes them. A release that changes what an upgrade says on a link must
//! also change the version of the handover.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::admin::{Admin, ReplyFormat};
use super::call::{Call, Style};
use super::command::Command;
use super::context::Context;
use super::follow_step::{Follow, KeyRequest, SourceKind, Step};
use super::wire::{BAD_FORMAT, Words, signed, unsigned};
use crate::op::{Delete, Get, Op, ShardId};

pub(super) fn parse<'a>(mut words: Words, context: &'a mut Context) -> Command<'a> {
    let verb = words.next().unwrap_or_default();
    let command = match verb {
        b"read" | b"delete" => call(verb, &mut words, context).map(Command::Call),
        _ => admin(verb, &mut words).map(|follow| {
            Command::Admin(Admin::Follow(follow), ReplyFormat::Text { noreply: false }, b"")
        }),
    };
    command.filter(|_| words.next().is_none()).unwrap_or(Command::line(BAD_FORMAT, false))
}

/// The two halves of a move. Their key is in base64, and unlike a meta command's has any length.
fn call<'a>(verb: &[u8], words: &mut Words, context: &'a mut Context) -> Option<Call<'a>> {
    let len = BASE64_STANDARD.decode_slice(words.next()?, &mut context.decoded_key).ok()?;
    let (op, style) = match verb {
        b"read" => (Op::Get(Get { bump: false, ..Get::READ }), Style::Record),
        _ => (Op::Delete(Delete::default()), Style::Text { noreply: false }),
    };
    (len > 0).then(|| Call::new(&context.decoded_key[..len], op, style))
}

fn admin(verb: &[u8], words: &mut Words) -> Option<Follow> {
    fn number<T: TryFrom<u64>>(words: &mut Words) -> Option<T> {
        unsigned(words.next()?)
    }
    match verb {
        b"serve" => return Some(Follow::Serve),
        b"describe" => return Some(Follow::Describe),
        b"list" => {
            let (heir, heirs) = (ShardId(number(words)?), number(words)?);
            let (used_bytes, evict_bytes) = (number(words)?, number(words)?);
            let is_valid = heir.0 < heirs && usize::from(heirs) <= ShardId::LIMIT;
            return is_valid.then_some(Follow::List(KeyRequest {
                heir,
                heirs,
                used_bytes,
                evict_bytes,
            }));
        }
        _ => {}
    }
    let session = number(words)?;
    let step = match verb {
        b"link" => {
            let shard = ShardId(number(words)?);
            let kind = match words.next()? {
                b"memcached" => SourceKind::Memcached,
                b"utsuwa" => SourceKind::Utsuwa,
                b"proxy" => SourceKind::Proxy,
                _ => return None,
            };
            return Some(Follow::Link { session, shard, kind });
        }
        b"pass" => Step::Pass,
        b"hold" => Step::Hold,
        b"take" => Step::Take { last_cas: number(words)?, flush_in_millis: number(words)? },
        b"inherit" => Step::Inherit { offset_micros: signed(words.next()?)? },
        b"end" => Step::End,
        _ => return None,
    };
    Some(Follow::Step { session, step })
}

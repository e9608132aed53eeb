//! Outcomes as binary packets.

use super::opcode::Verb;
use crate::op::{Outcome, Value};
use crate::protocol::packet::{Head, Status, is_quiet};
use crate::protocol::reply::Reply;
use crate::protocol::wire::Output;

#[inline]
pub fn write(
    key: &[u8],
    opcode: u8,
    opaque: u32,
    outcome: &Outcome<impl Value>,
    out: &mut impl Output,
) {
    let (head, verb, quiet) = (Head::new(opcode, opaque), Verb::of(opcode), is_quiet(opcode));
    let (is_get, key) =
        (matches!(verb, Verb::Get { .. } | Verb::GetAndTouch { .. }), shown(key, verb));
    let failure = match outcome {
        Outcome::Found(item, value) => {
            let len = if value.is_some() { item.len } else { 0 };
            hit(opcode, opaque, key, (item.flags, item.cas, len), out);
            return value.iter().for_each(|value| _ = out.value(value));
        }
        Outcome::Stored { .. } | Outcome::Counted { .. } | Outcome::Deleted if quiet => return,
        Outcome::Stored { cas, .. } => return head.write_with_cas(*cas, &[], out),
        Outcome::Counted { number, item } => {
            return head.write_with_cas(item.cas, &(*number as u64).to_be_bytes(), out);
        }
        Outcome::Deleted => return head.write(&[], &[], out),
        Outcome::Miss if is_get && quiet => return,
        Outcome::Miss if !key.is_empty() => {
            return Head { status: Status::NotFound, ..head }.write(key, &[], out);
        }
        Outcome::Miss => Status::NotFound,
        Outcome::Exists => Status::Exists,
        Outcome::NotStored if verb == Verb::Add => Status::Exists,
        Outcome::NotStored if verb == Verb::Replace => Status::NotFound,
        Outcome::NotStored => Status::NotStored,
        Outcome::NotNumeric | Outcome::Overflow => Status::NotNumeric,
        Outcome::TooLarge => Status::TooLarge,
        Outcome::OutOfMemory | Outcome::Postponed(_) => Status::OutOfMemory,
    };
    Reply::failure(head, failure).write(out);
}

/// All of the reply to a hit but its value.
#[inline(always)]
pub fn hit<'o, O: Output>(
    opcode: u8,
    opaque: u32,
    key: &[u8],
    (flags, cas, len): (u32, u64, u32),
    out: &'o mut O,
) -> &'o mut O {
    let key = shown(key, Verb::of(opcode));
    Head::new(opcode, opaque).start(cas, &flags.to_be_bytes(), key, len as usize, out)
}

/// The key, if the reply is to carry it.
#[inline(always)]
fn shown(key: &[u8], verb: Verb) -> &[u8] {
    match verb {
        Verb::Get { with_key: true } | Verb::GetAndTouch { with_key: true } => key,
        _ => &[],
    }
}

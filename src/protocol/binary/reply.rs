//! Outcomes as binary packets.

use bytes::BytesMut;

use super::opcode::Verb;
use crate::op::{Outcome, Value};
use crate::protocol::call::Call;
use crate::protocol::packet::{Head, Status, is_quiet};
use crate::protocol::reply::Reply;
use crate::protocol::wire::Put;

#[inline]
pub fn write(
    call: &Call,
    opcode: u8,
    opaque: u32,
    outcome: &Outcome<impl Value>,
    out: &mut BytesMut,
) {
    let (head, verb, quiet) = (Head::new(opcode, opaque), Verb::of(opcode), is_quiet(opcode));
    let (is_get, key) = match verb {
        Verb::Get { with_key } | Verb::GetAndTouch { with_key } => {
            (true, if with_key { call.key } else { &[] })
        }
        _ => (false, &[][..]),
    };
    let failure = match outcome {
        Outcome::Found(item, value) => {
            let len = if value.is_some() { item.len as usize } else { 0 };
            head.start(item.cas, &item.flags.to_be_bytes(), key, len, out);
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

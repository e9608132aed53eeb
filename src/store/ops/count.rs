//! Counters: values that are read and written as decimal numbers.

use super::write::write;
use crate::op::{Count, Direction, ItemInfo, Lease, Missing, Outcome, Request, Value};
use crate::store::arena::slab::Chunk;
use crate::store::items::stats::{ClassStat, Stat};
use crate::store::items::{ChunkOutcome, Content, Draft, Items};
use crate::store::reclaim::Reclaimer;
use crate::store::work::Work;

/// A unit of [`Work`] skips a block of white space, or looks at a few bytes one by one.
const BLOCK_BYTES: usize = 64;
const SCANNED_BYTES_PER_UNIT: usize = 4;

pub fn count(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    found: Option<Chunk>,
    count: &Count,
) -> ChunkOutcome {
    let outcome = match found {
        Some(chunk) => count_found(items, reclaimer, request, count, chunk),
        None => count_missing(items, reclaimer, request, count),
    };
    outcome.unwrap_or_else(|refusal| refusal)
}

fn count_found(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    count: &Count,
    chunk: Chunk,
) -> Result<ChunkOutcome, ChunkOutcome> {
    let (info, class) = (items.describe(chunk), items.item(chunk).shown_class());
    if info.len > 0 && count.if_cas.is_some_and(|cas| cas.get() != info.cas) {
        return Err(Outcome::Exists);
    }
    let (number, work) = parse(&items.value(chunk));
    items.meter().add_work(work);
    let number = number.filter(|&number| is_in_range(number, count));
    let number = apply(number.ok_or(Outcome::NotNumeric)?, count).ok_or(Outcome::Overflow)?;
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(number).as_bytes();

    let deadline = count.touch.map_or(info.deadline, |ttl| items.deadline(ttl));
    let mut draft = Draft::new(info.flags, deadline, items.choose_cas(count.new_cas));

    // As on memcached, a number that outgrows its value makes a new item, without these marks.
    if digits.len() <= info.len as usize {
        (draft.fetched, draft.stale) = (info.fetched, info.stale);
        (draft.leased, draft.binary_key) = (info.lease == Lease::Taken, info.binary_key);
    }
    let chunk = write(items, reclaimer, request, Some(chunk), &draft, Content::Number(digits))?;
    items.note_use(chunk);
    let hit = match count.direction {
        Direction::Up => ClassStat::IncrHit,
        Direction::Down => ClassStat::DecrHit,
    };
    items.count_in(class, hit);
    let new = items.describe(chunk);
    let ItemInfo { deadline, idle_secs, fetched, .. } = info;
    Ok(Outcome::Counted { number, item: ItemInfo { deadline, idle_secs, fetched, ..new } })
}

fn count_missing(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    count: &Count,
) -> Result<ChunkOutcome, ChunkOutcome> {
    let start = match count.missing {
        Missing::Miss => None,
        Missing::Initial(initial, ttl) => Some((initial.into(), ttl)),
        Missing::FromZero(ttl) => Some((apply(0, count).ok_or(Outcome::Overflow)?, ttl)),
    };
    let mut outcome = Outcome::Miss;
    if let Some((number, ttl)) = start {
        let draft = Draft::lock(items.deadline(ttl), items.choose_cas(count.new_cas));
        let mut digits = itoa::Buffer::new();
        let content = Content::Whole(digits.format(number).as_bytes());
        let chunk = write(items, reclaimer, request, None, &draft, content)?;
        outcome = Outcome::Counted { number, item: items.describe_created(chunk) };
    }
    items.count(match count.direction {
        Direction::Up => Stat::IncrMiss,
        Direction::Down => Stat::DecrMiss,
    });
    Ok(outcome)
}

fn is_in_range(number: i128, count: &Count) -> bool {
    if count.signed { i64::try_from(number).is_ok() } else { u64::try_from(number).is_ok() }
}

/// `None` is a signed overflow.
fn apply(number: i128, count: &Count) -> Option<i128> {
    let exact = match count.direction {
        Direction::Up => number + i128::from(count.delta),
        Direction::Down => number - i128::from(count.delta),
    };
    if count.signed {
        is_in_range(exact, count).then_some(exact)
    } else {
        Some((exact.max(0) as u64).into())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scan {
    Blank,
    Sign,
    Digits,
    Done,
    Bad,
}

/// The number at the start of a value, if its magnitude fits 64 bits, and the [`Work`] of finding it.
fn parse(value: &impl Value) -> (Option<i128>, usize) {
    let (mut scan, mut sign, mut magnitude) = (Scan::Blank, 1, 0_u64);
    let (mut work, mut scanned) = (0, 0);
    value.pieces(|piece| {
        let skipped = if scan == Scan::Blank { blank_blocks(piece) } else { 0 };
        work += Work::HOP + skipped;
        for &byte in &piece[skipped * BLOCK_BYTES..] {
            scanned += 1;
            scan = match (scan, byte) {
                (Scan::Done | Scan::Bad, _) => return,
                (Scan::Blank, b' ' | b'\t'..=b'\r') => Scan::Blank,
                (Scan::Blank, b'+' | b'-') => {
                    sign = if byte == b'-' { -1 } else { 1 };
                    Scan::Sign
                }
                (_, b'0'..=b'9') => {
                    let more =
                        magnitude.checked_mul(10).and_then(|n| n.checked_add((byte - b'0').into()));
                    magnitude = more.unwrap_or(0);
                    more.map_or(Scan::Bad, |_| Scan::Digits)
                }
                (Scan::Digits, b' ' | b'\t'..=b'\r' | 0) => Scan::Done,
                _ => Scan::Bad,
            };
        }
    });
    let number = matches!(scan, Scan::Digits | Scan::Done).then(|| sign * i128::from(magnitude));
    (number, work + scanned / SCANNED_BYTES_PER_UNIT)
}

/// How many whole blocks of white space `bytes` begin with. Each is checked without a branch.
fn blank_blocks(bytes: &[u8]) -> usize {
    let is_blank = |block: &&[u8; BLOCK_BYTES]| {
        block.iter().fold(true, |all, byte| all & matches!(byte, b' ' | b'\t'..=b'\r'))
    };
    bytes.as_chunks().0.iter().take_while(is_blank).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_may_have_blanks_and_a_sign_before_it_and_anything_after_a_blank() {
        let numbers = [(" 5", 5), ("+5", 5), ("007", 7), ("5 x", 5), ("-0", 0), ("-1\r\n", -1)];
        for (text, number) in numbers {
            assert_eq!(parse(&text.as_bytes()).0, Some(number), "{text:?}");
        }
        for text in ["", " ", "5x", "+", "- 1", "+-1", "x5", "18446744073709551616"] {
            assert_eq!(parse(&text.as_bytes()).0, None, "{text:?}");
        }
    }
}

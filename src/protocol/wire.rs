//! Words and numbers, as the line-based protocols read and write them.

use bytes::BytesMut;

use crate::op::{MAX_KEY_BYTES, Op, Outcome, Value, bulk};

pub const BAD_FORMAT: &str = "CLIENT_ERROR bad command line format";
pub const BAD_CHUNK: &str = "CLIENT_ERROR bad data chunk";
pub const BAD_EXPTIME: &str = "CLIENT_ERROR invalid exptime argument";
const NOT_NUMERIC: &str = "CLIENT_ERROR cannot increment or decrement non-numeric value";
const TOO_LARGE: &str = "SERVER_ERROR object too large for cache";
const NO_MEMORY_TO_STORE: &str = "SERVER_ERROR out of memory storing object";
const NO_MEMORY: &str = "SERVER_ERROR out of memory";
pub const LONG_OPAQUE: &str = "CLIENT_ERROR opaque token too long";
pub const UNKNOWN: &str = "ERROR";

static THREE_DIGITS: [[u8; 3]; 1000] = {
    let (mut table, mut n) = ([[0; 3]; 1000], 0);
    while n < table.len() {
        table[n] = [b'0' + (n / 100) as u8, b'0' + (n / 10 % 10) as u8, b'0' + (n % 10) as u8];
        n += 1;
    }
    table
};

/// The line for a failure of the store.
pub fn failure(op: &Op, outcome: &Outcome<impl Value>) -> &'static str {
    match (outcome, op) {
        (Outcome::NotNumeric, _) => NOT_NUMERIC,
        (Outcome::Overflow, _) => "CLIENT_ERROR increment or decrement would overflow",
        (Outcome::TooLarge, _) => TOO_LARGE,
        (_, Op::Put(_) | Op::Oversize { .. }) => NO_MEMORY_TO_STORE,
        _ => NO_MEMORY,
    }
}

/// The words of a line. Only spaces separate them, and any number may.
#[derive(Clone, Debug)]
pub struct Words<'a>(&'a [u8]);

impl<'a> Words<'a> {
    pub fn new(line: &'a [u8]) -> Self {
        Self(line)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// Takes the next word where it is likely to be long, as keys are.
    pub fn key(&mut self) -> Option<&'a [u8]> {
        self.take_until(|rest| memchr::memchr(b' ', rest))
    }

    /// The last word that has not been taken yet.
    pub fn tail(&self) -> Option<&'a [u8]> {
        self.0.rsplit(|&byte| byte == b' ').find(|word| !word.is_empty())
    }

    pub fn end_in_noreply(&self) -> bool {
        self.tail() == Some(b"noreply")
    }

    #[inline]
    fn take_until(&mut self, find_space: impl Fn(&[u8]) -> Option<usize>) -> Option<&'a [u8]> {
        let rest = &self.0[self.0.iter().position(|&byte| byte != b' ')?..];
        let word;
        (word, self.0) = rest.split_at(find_space(rest).unwrap_or(rest.len()));
        Some(word)
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.take_until(|rest| rest.iter().position(|&byte| byte == b' '))
    }
}

/// Reads digits and nothing else, if their number fits in `T`.
#[inline]
pub fn unsigned<T: TryFrom<u64>>(word: &[u8]) -> Option<T> {
    let push = |sum: u64, byte: &u8| {
        sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())
    };
    word.first()?;
    word.iter().try_fold(0, push)?.try_into().ok()
}

/// Reads digits with an optional minus in front.
#[inline]
pub fn signed(word: &[u8]) -> Option<i64> {
    match word {
        [b'-', digits @ ..] => 0i64.checked_sub_unsigned(unsigned(digits)?),
        _ => unsigned(word),
    }
}

/// Whether a key can stand in a line as it is. One stored through base64 or binary may not.
pub fn fits_in_a_line(key: &[u8]) -> bool {
    memchr::memchr3(b' ', b'\r', b'\n', key).is_none()
}

/// Appends the parts of a reply.
pub trait Output {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self;

    #[inline(always)]
    fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.bytes(itoa::Buffer::new().format(number).as_bytes())
    }

    /// The same for the length of a value, which mostly has two or three digits.
    #[inline(always)]
    fn length(&mut self, len: u32) -> &mut Self {
        match len {
            100..1000 => self.bytes(&THREE_DIGITS[len as usize]),
            10..100 => self.bytes(&THREE_DIGITS[len as usize][1..]),
            _ => self.number(len),
        }
    }

    #[inline]
    fn line(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes()).bytes(b"\r\n")
    }

    fn base64(&mut self, key: &[u8]) -> &mut Self {
        use base64::Engine;
        let mut encoded = [0; MAX_KEY_BYTES.div_ceil(3) * 4];
        let len = base64::prelude::BASE64_STANDARD.encode_slice(key, &mut encoded).unwrap_or(0);
        self.bytes(&encoded[..len])
    }

    fn value(&mut self, value: &impl Value) -> &mut Self;
}

impl Output for BytesMut {
    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }

    #[inline]
    fn value(&mut self, value: &impl Value) -> &mut Self {
        value.pieces(|piece| bulk::append(self, piece));
        self
    }
}

/// Writes replies into space that is known to be enough for them.
pub struct Writer<'a> {
    free: &'a mut [u8],
    space_bytes: usize,
}

impl<'a> Writer<'a> {
    #[inline(always)]
    pub fn new(space: &'a mut [u8]) -> Self {
        Self { space_bytes: space.len(), free: space }
    }

    #[inline(always)]
    pub fn written_bytes(&self) -> usize {
        self.space_bytes - self.free.len()
    }

    #[inline(always)]
    fn next(&mut self, len: usize) -> &'a mut [u8] {
        let next;
        (next, self.free) = std::mem::take(&mut self.free).split_at_mut(len);
        next
    }
}

impl Output for Writer<'_> {
    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.next(bytes.len()).copy_from_slice(bytes);
        self
    }

    #[inline]
    fn value(&mut self, value: &impl Value) -> &mut Self {
        value.pieces(|piece| bulk::copy(self.next(piece.len()), piece));
        self
    }
}

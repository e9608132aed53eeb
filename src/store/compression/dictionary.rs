//! The codec: a dictionary of up to 4,096 byte strings, its *tokens*.
//!
//! A value is packed by taking the longest token that matches, again and again, and writing the
//! number of each in 12 bits. The first 256 tokens are the single bytes, so some token always
//! matches. Unpacking is one 16-byte copy a token. The scheme is OnPair's (arXiv 2508.02280).

use std::fmt;

/// Longer values are not packed.
pub const LONGEST_VALUE_BYTES: usize = 32 << 10;

pub const CODE_BITS: u32 = 12;
pub const CODES: usize = 1 << CODE_BITS;
const LONGEST_TOKEN_BYTES: usize = 16;
pub const SINGLE_BYTES: usize = 256;

/// The size of the hash tables that find a token. They are sparse, so that few tokens collide.
const PLACE_BITS: u32 = CODE_BITS + 3;
const PLACES: usize = 1 << PLACE_BITS;

/// A token is listed in `lengths` under the longest of these prefixes that it has.
const ANCHOR_BYTES: [usize; 3] = [2, 4, 8];

/// Packing gives up once its output is this much longer than the input that it has read.
const MOST_LOSS_BYTES: usize = 96;

/// Before a value is packed, it must have a pair of bytes that some token has at this many of that
/// many places. Random bytes seldom do.
const LEAST_KNOWN_PAIRS: usize = 4;
const PROBES: usize = 16;

/// Where values are unpacked. The last copies may reach beyond the value.
pub type Unpacked = [u8; LONGEST_VALUE_BYTES + 2 * LONGEST_TOKEN_BYTES];

/// `MASKS[len]` keeps the first `len` bytes of a window.
static MASKS: [u128; LONGEST_TOKEN_BYTES + 1] = {
    let (mut masks, mut len) = ([0; LONGEST_TOKEN_BYTES + 1], 1);
    while len < masks.len() {
        masks[len] = u128::MAX >> (128 - 8 * len);
        len += 1;
    }
    masks
};

/// From 1 to 16 bytes, as a little-endian number.
#[derive(Clone, Copy, Debug)]
pub struct Token {
    bytes: u128,
    len: u8,
}

impl Token {
    /// This token followed by `next`, unless that is too long.
    pub fn join(self, next: Self) -> Option<Self> {
        let len = self.len + next.len;
        (usize::from(len) <= LONGEST_TOKEN_BYTES)
            .then(|| Self { bytes: self.bytes | next.bytes << (8 * self.len), len })
    }
}

#[derive(PartialEq, Eq)]
pub struct Dictionary {
    bytes: Box<[u128; CODES]>,
    /// 0 for a code that is not in use.
    lens: Box<[u8; CODES]>,
    /// By the hash of a token, its code, or 0. Of two tokens that collide, only the first is used
    /// for packing, which costs about 1% of the gain and spares probing.
    codes: Box<[u16; PLACES]>,
    /// By the hash of an anchor, the lengths of the tokens that may begin with it, as bits from 1.
    lengths: Box<[u16; PLACES]>,
    /// A bit for each pair of bytes, set if that stands anywhere in a token.
    pairs: Box<[u8; 1 << 13]>,
}

impl Dictionary {
    /// Numbers `tokens` from 256 on, as far as there are codes.
    pub fn new(tokens: impl IntoIterator<Item = Token>) -> Self {
        let mut new = Self {
            bytes: zeroes(),
            lens: zeroes(),
            codes: zeroes(),
            lengths: zeroes(),
            pairs: zeroes(),
        };
        for byte in 0..SINGLE_BYTES {
            (new.bytes[byte], new.lens[byte]) = (byte as u128, 1);
        }
        for (code, Token { bytes, len }) in (SINGLE_BYTES..CODES).zip(tokens) {
            (new.bytes[code], new.lens[code]) = (bytes, len);
            let len = usize::from(len);
            for pair in (0..len - 1).map(|at| usize::from((bytes >> (8 * at)) as u16)) {
                new.pairs[pair / 8] |= 1 << (pair % 8);
            }
            let anchor = ANCHOR_BYTES.into_iter().rfind(|&anchor| anchor <= len).unwrap_or(len);
            if new.codes[place(bytes, len)] == 0 {
                new.codes[place(bytes, len)] = code as u16;
                new.lengths[place(bytes, anchor)] |= 1 << (len - 1);
            }
        }
        new
    }

    pub fn token(&self, code: usize) -> Token {
        Token { bytes: self.bytes[code], len: self.lens[code] }
    }

    /// The codes of `value`, each with the count of bytes that they cover so far.
    #[inline(always)]
    pub fn parse(&self, value: &[u8]) -> impl Iterator<Item = (usize, usize)> {
        let mut at = 0;
        std::iter::from_fn(move || {
            let (code, len) = self.longest_match(value.get(at..).filter(|rest| !rest.is_empty())?);
            at += len;
            Some((code, at))
        })
    }

    /// Replaces `packed` by the codes of `value`, and says whether they take at most `most_bytes`.
    /// If not, it may stop early.
    pub fn pack(&self, value: &[u8], most_bytes: usize, packed: &mut Vec<u8>) -> bool {
        packed.clear();
        let pairs =
            (0..PROBES).filter_map(|probe| value[probe * value.len() / PROBES..].first_chunk());
        let pairs = pairs.map(|&pair| usize::from(u16::from_le_bytes(pair)));
        if pairs.filter(|pair| self.pairs[pair / 8] >> (pair % 8) & 1 == 1).count()
            < LEAST_KNOWN_PAIRS
        {
            return false;
        }
        let mut codes = self.parse(value);
        while let Some((first, read_bytes)) = codes.next() {
            let Some((second, _)) = codes.next() else {
                packed.extend_from_slice(&(first as u16).to_le_bytes());
                break;
            };
            packed.extend_from_slice(&(first | second << CODE_BITS).to_le_bytes()[..3]);
            if packed.len() > most_bytes.min(read_bytes + MOST_LOSS_BYTES) {
                return false;
            }
        }
        packed.len() <= most_bytes
    }

    /// Fills the first `len` bytes of `out` from `packed`. Whatever follows their codes is ignored,
    /// but at least one byte must.
    #[inline]
    pub fn unpack(&self, mut packed: &[u8], len: usize, out: &mut Unpacked) {
        let (mut at, len) = (0, len.min(LONGEST_VALUE_BYTES));
        while let Some(&word) = packed.first_chunk().filter(|_| at < len) {
            let word = u32::from_le_bytes(word) as usize;
            for code in [word % CODES, (word >> CODE_BITS) % CODES] {
                out[at..][..LONGEST_TOKEN_BYTES].copy_from_slice(&self.bytes[code].to_le_bytes());
                at += usize::from(self.lens[code]);
            }
            packed = &packed[3..];
        }
    }

    /// The code and length of the longest token with which `rest` begins.
    #[inline(always)]
    fn longest_match(&self, rest: &[u8]) -> (usize, usize) {
        let (window, possible) = match rest.first_chunk() {
            Some(&window) => (u128::from_le_bytes(window), u16::MAX),
            None => {
                let mut window = [0; LONGEST_TOKEN_BYTES];
                window[..rest.len()].copy_from_slice(rest);
                (u128::from_le_bytes(window), (1 << rest.len()) - 1)
            }
        };
        let listed = |all, &anchor| all | self.lengths[place(window, anchor)];
        let mut lengths = ANCHOR_BYTES.iter().fold(0, listed) & possible;
        while lengths != 0 {
            let len = lengths.ilog2() as usize + 1;
            let code = usize::from(self.codes[place(window, len)]) % CODES;
            if (self.bytes[code] == window & MASKS[len]) & (usize::from(self.lens[code]) == len) {
                return (code, len);
            }
            lengths ^= 1 << (len - 1);
        }
        (window as u8 as usize, 1)
    }

    /// Appends the length and the bytes of each token above the single bytes, and then a 0.
    pub fn encode(&self, out: &mut Vec<u8>) {
        for code in (SINGLE_BYTES..CODES).take_while(|&code| self.lens[code] > 0) {
            out.push(self.lens[code]);
            out.extend(&self.bytes[code].to_le_bytes()[..self.lens[code].into()]);
        }
        out.push(0);
    }

    /// Takes what [`Self::encode`] wrote off `bytes`.
    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let mut tokens = Vec::new();
        while let len @ 1.. = *bytes.split_off_first()? {
            let mut token = [0; LONGEST_TOKEN_BYTES];
            token.get_mut(..len.into())?.copy_from_slice(bytes.split_off(..len.into())?);
            tokens.push(Token { bytes: u128::from_le_bytes(token), len });
        }
        (tokens.len() <= CODES - SINGLE_BYTES).then(|| Self::new(tokens))
    }
}

/// Shows no tokens, since they are pieces of clients' values.
impl fmt::Debug for Dictionary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Dictionary")
    }
}

/// An array that is never on the stack.
pub fn zeroes<T: Clone + Default + fmt::Debug, const N: usize>() -> Box<[T; N]> {
    vec![T::default(); N].try_into().expect("the lengths are equal")
}

/// The hash of the first `len` bytes of a window.
#[inline(always)]
fn place(window: u128, len: usize) -> usize {
    let prefix = window & MASKS[len];
    let low = (prefix as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let high = ((prefix >> 64) as u64 ^ len as u64).wrapping_mul(0xc2b2_ae3d_27d4_eb4f);
    ((low ^ high) >> (u64::BITS - PLACE_BITS)) as usize
}

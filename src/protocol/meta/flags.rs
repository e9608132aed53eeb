//! Reads and checks the flags of a meta command. Every verb knows every flag, and ignores those
//! that mean nothing to it.

use std::num::NonZeroU64;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::op::{MAX_KEY_BYTES, Ttl};
use crate::protocol::call::MetaStyle;
use crate::protocol::context::Context;
use crate::protocol::wire::{BAD_FORMAT, Words, signed, unsigned};

const BAD_TOKEN: &str = "CLIENT_ERROR bad token in command line format";
const LONGEST_OPAQUE_BYTES: usize = 31;

/// The most words in a line, with the verb and what stands before the flags.
const MOST_WORDS: usize = 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct MetaFlags {
    /// One bit for each letter from `A` to `z`.
    seen: u64,
    /// `T`
    pub ttl: Option<Ttl>,
    /// `N`
    pub vivify: Option<Ttl>,
    /// The lifetime of an item that `N` creates: of `N` and `T`, the later one's.
    last_ttl: Option<Ttl>,
    /// `R`
    pub recache: Option<Ttl>,
    pub recache_after_touch: bool,
    /// `F`
    pub client_flags: u32,
    /// `C`
    pub cas: Option<u64>,
    /// `E`
    pub new_cas: Option<NonZeroU64>,
    /// `M`
    pub mode: Option<u8>,
    /// `J`
    pub initial: u64,
    /// `D`
    pub delta: Option<u64>,
    long_opaque: bool,
}

impl MetaFlags {
    /// Reads `words`, which follow `preceding` others in their line.
    #[inline]
    pub fn read(words: Words, preceding: usize, context: &Context) -> Result<Self, &'static str> {
        let mut flags = Self::default();
        for (index, word) in words.enumerate() {
            if preceding + index == MOST_WORDS {
                return Err("CLIENT_ERROR options flags are too long");
            }
            if let [letter, argument @ ..] = word {
                flags.note(*letter)?;
                flags.set(*letter, argument, context)?;
            }
        }
        Ok(flags)
    }

    pub fn has(&self, letter: u8) -> bool {
        self.seen & 1 << (letter - b'A') != 0
    }

    pub fn created_ttl(&self) -> Option<Ttl> {
        self.vivify.and(self.last_ttl)
    }

    pub fn style(&self) -> MetaStyle {
        MetaStyle {
            quiet: self.has(b'q'),
            value: self.has(b'v'),
            base64: self.has(b'b'),
            long_opaque: self.long_opaque,
            is_plain: !(self.has(b'b') | self.has(b'h') | self.has(b'l') | self.has(b't')),
        }
    }

    /// The key that `word` stands for.
    pub fn key<'a>(
        &self,
        word: &'a [u8],
        scratch: &'a mut [u8; MAX_KEY_BYTES],
    ) -> Result<&'a [u8], &'static str> {
        if !self.has(b'b') {
            return Ok(word);
        }
        match BASE64_STANDARD.decode_slice(word, scratch) {
            Ok(len @ 1..) => Ok(&scratch[..len]),
            _ => Err("CLIENT_ERROR error decoding key"),
        }
    }

    #[inline]
    pub fn note(&mut self, letter: u8) -> Result<(), &'static str> {
        match letter {
            b'A'..=b'z' if self.has(letter) => return Err("CLIENT_ERROR duplicate flag"),
            b'A'..=b'z' => self.seen |= 1 << (letter - b'A'),
            b'0'..=b'9' => {}
            _ => return Err(BAD_FORMAT),
        }
        Ok(())
    }

    #[inline]
    fn set(&mut self, letter: u8, argument: &[u8], context: &Context) -> Result<(), &'static str> {
        let ttl = || signed(argument).map(|exptime| Some(context.ttl(exptime))).ok_or(BAD_TOKEN);
        match letter {
            b'b' | b'c' | b'f' | b'h' | b'k' | b'l' | b'q' | b's' | b't' | b'u' | b'v' | b'x'
            | b'I' => {}
            // Hints for proxies.
            b'L' | b'P' => {}
            b'O' => self.long_opaque = argument.len() > LONGEST_OPAQUE_BYTES,
            b'T' => (self.ttl, self.last_ttl) = ttl().map(|ttl| (ttl, ttl))?,
            b'N' => (self.vivify, self.last_ttl) = ttl().map(|ttl| (ttl, ttl))?,
            b'R' => {
                self.recache = ttl()?.filter(|&ttl| ttl != Ttl::FOREVER);
                self.recache_after_touch = self.ttl.is_some();
            }
            b'F' => self.client_flags = unsigned(argument).ok_or(BAD_FORMAT)?,
            b'C' => self.cas = Some(unsigned(argument).ok_or(BAD_TOKEN)?),
            b'E' => self.new_cas = NonZeroU64::new(unsigned(argument).ok_or(BAD_TOKEN)?),
            b'M' => self.mode = Some(argument.first().copied().unwrap_or(b' ')),
            b'J' => {
                self.initial =
                    unsigned(argument).ok_or("CLIENT_ERROR invalid numeric initial value")?
            }
            b'D' => {
                self.delta =
                    Some(unsigned(argument).ok_or("CLIENT_ERROR invalid numeric delta value")?)
            }
            _ => return Err("CLIENT_ERROR invalid flag"),
        }
        Ok(())
    }
}

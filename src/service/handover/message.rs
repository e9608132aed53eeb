//! What the two processes say to each other, and its bytes.
//!
//! Every release must speak every earlier version, so a version's bytes never change. A reader
//! passes over what follows the fields that it knows.

use bytes::{Buf, BufMut, TryGetError};

use crate::protocol::{Place, Position};
use crate::shard::Detached;

/// The newest version that this release speaks.
pub const VERSION: u32 = 1;

const MAGIC: &[u8; 16] = b"utsuwa handover\n";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// With the newest version that the new process speaks.
    Hello(u32),
    Refusal {
        may_retry: bool,
        reason: String,
    },
    /// Each of these four comes with its descriptor.
    Listener,
    MetricsListener,
    FlashFile,
    MemoryFile,
    Offer(Offer),
    /// It comes with an empty file if the items are to be saved to that, and not moved.
    Ready,
    /// With a socket, which the new server is to serve as one of its own.
    Stream,
    /// With the client's socket.
    Connection(Detached),
    Done,
    Taken,
    Commit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The version of all that follows.
    pub version: u32,
    /// Whether the listeners are systemd's.
    pub are_inherited: bool,
    pub hash_seed: u64,
    /// The old server's clock and `CLOCK_BOOTTIME`, read together.
    pub now_micros: u64,
    pub boot_micros: u64,
    /// systemd's time-out, or 0.
    pub watchdog_micros: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("a message is malformed")]
pub struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

impl Message {
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Hello(version) => {
                out.put_u8(1);
                out.put_slice(MAGIC);
                out.put_u32_le(*version);
            }
            Self::Refusal { may_retry, reason } => {
                out.put_slice(&[2, u8::from(*may_retry)]);
                put_bytes(reason.as_bytes(), out);
            }
            Self::Listener => out.put_u8(3),
            Self::MetricsListener => out.put_u8(4),
            Self::FlashFile => out.put_u8(5),
            Self::MemoryFile => out.put_u8(6),
            Self::Offer(offer) => {
                out.put_u8(7);
                out.put_u32_le(offer.version);
                out.put_u8(offer.are_inherited.into());
                [offer.hash_seed, offer.now_micros, offer.boot_micros, offer.watchdog_micros]
                    .into_iter()
                    .for_each(|number| out.put_u64_le(number));
            }
            Self::Ready => out.put_u8(8),
            Self::Stream => out.put_u8(9),
            Self::Connection(state) => {
                out.put_u8(10);
                put_connection(state, out);
            }
            Self::Done => out.put_u8(11),
            Self::Taken => out.put_u8(12),
            Self::Commit => out.put_u8(13),
        }
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Malformed> {
        Ok(match bytes.try_get_u8()? {
            1 => Self::Hello(bytes.strip_prefix(MAGIC).ok_or(Malformed)?.try_get_u32_le()?),
            2 => Self::Refusal {
                may_retry: bytes.try_get_u8()? != 0,
                reason: String::from_utf8_lossy(get_bytes(&mut bytes)?).into(),
            },
            3 => Self::Listener,
            4 => Self::MetricsListener,
            5 => Self::FlashFile,
            6 => Self::MemoryFile,
            7 => Self::Offer(Offer {
                version: bytes.try_get_u32_le()?,
                are_inherited: bytes.try_get_u8()? != 0,
                hash_seed: bytes.try_get_u64_le()?,
                now_micros: bytes.try_get_u64_le()?,
                boot_micros: bytes.try_get_u64_le()?,
                watchdog_micros: bytes.try_get_u64_le()?,
            }),
            8 => Self::Ready,
            9 => Self::Stream,
            10 => Self::Connection(get_connection(bytes)?),
            11 => Self::Done,
            12 => Self::Taken,
            13 => Self::Commit,
            _ => return Err(Malformed),
        })
    }
}

const HAS_QUIT: u8 = 1;
const WITH_CAS: u8 = 2;
const TOUCHES: u8 = 4;

fn put_connection(state: &Detached, out: &mut Vec<u8>) {
    let (place, cas, exptime) = match state.position.place {
        Place::Start => (0, false, None),
        Place::Line => (1, false, None),
        Place::Keys { cas, exptime } => (2, cas, exptime),
        Place::RestOfLine => (3, false, None),
        Place::Packet => (4, false, None),
    };
    let bits = [(state.has_quit, HAS_QUIT), (cas, WITH_CAS), (exptime.is_some(), TOUCHES)];
    out.put_slice(&[place, bits.iter().filter(|(is_set, _)| *is_set).map(|(_, bit)| bit).sum()]);
    out.put_i64_le(exptime.unwrap_or(0));
    out.put_u32_le(state.position.skip_bytes);
    put_bytes(state.user.as_deref().unwrap_or_default(), out);
    put_bytes(&state.input, out);
    put_bytes(&state.output, out);
}

fn get_connection(mut bytes: &[u8]) -> Result<Detached, Malformed> {
    let (place, bits, exptime) =
        (bytes.try_get_u8()?, bytes.try_get_u8()?, bytes.try_get_i64_le()?);
    let place = match place {
        0 => Place::Start,
        1 => Place::Line,
        2 => {
            let exptime = (bits & TOUCHES != 0).then_some(exptime);
            Place::Keys { cas: bits & WITH_CAS != 0, exptime }
        }
        3 => Place::RestOfLine,
        4 => Place::Packet,
        _ => return Err(Malformed),
    };
    Ok(Detached {
        position: Position { place, skip_bytes: bytes.try_get_u32_le()? },
        has_quit: bits & HAS_QUIT != 0,
        user: Some(get_bytes(&mut bytes)?).filter(|user| !user.is_empty()).map(Into::into),
        input: get_bytes(&mut bytes)?.into(),
        output: get_bytes(&mut bytes)?.into(),
    })
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.put_u32_le(bytes.len() as u32);
    out.put_slice(bytes);
}

fn get_bytes<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let len = bytes.try_get_u32_le()? as usize;
    bytes.split_off(..len).ok_or(Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(place: Place) -> Message {
        let position = Position { place, skip_bytes: 0 };
        Message::Connection(Detached { position, ..Detached::default() })
    }

    #[test]
    fn version_1_keeps_its_bytes() {
        let offer = Offer {
            version: 1,
            are_inherited: true,
            hash_seed: 2,
            now_micros: 3,
            boot_micros: 4,
            watchdog_micros: 5,
        };
        let busy = Detached {
            position: Position {
                place: Place::Keys { cas: true, exptime: Some(-1) },
                skip_bytes: 9,
            },
            user: Some(b"ann"[..].into()),
            has_quit: true,
            input: b"in".into(),
            output: b"out".into(),
        };
        let idle = |place: u8| [&[10, place][..], &[0; 25]].concat();
        for (message, bytes) in [
            (Message::Hello(1), &b"\x01utsuwa handover\n\x01\0\0\0"[..]),
            (Message::Refusal { may_retry: true, reason: "no".into() }, b"\x02\x01\x02\0\0\0no"),
            (Message::Listener, b"\x03"),
            (Message::MetricsListener, b"\x04"),
            (Message::FlashFile, b"\x05"),
            (Message::MemoryFile, b"\x06"),
            (
                Message::Offer(offer),
                b"\x07\x01\0\0\0\x01\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\
                  \x04\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0",
            ),
            (Message::Ready, b"\x08"),
            (Message::Stream, b"\x09"),
            (
                Message::Connection(busy),
                b"\x0a\x02\x07\xff\xff\xff\xff\xff\xff\xff\xff\x09\0\0\0\
                  \x03\0\0\0ann\x02\0\0\0in\x03\0\0\0out",
            ),
            (at(Place::Start), &idle(0)),
            (at(Place::Line), &idle(1)),
            (at(Place::Keys { cas: false, exptime: None }), &idle(2)),
            (at(Place::RestOfLine), &idle(3)),
            (at(Place::Packet), &idle(4)),
            (Message::Done, b"\x0b"),
            (Message::Taken, b"\x0c"),
            (Message::Commit, b"\x0d"),
        ] {
            let mut encoded = Vec::new();
            message.encode(&mut encoded);
            assert_eq!(encoded, bytes, "{message:?}");
            assert_eq!(Message::decode(&[bytes, b"a later field"].concat()).unwrap(), message);
            assert!((0..bytes.len()).all(|len| Message::decode(&bytes[..len]).is_err()));
        }
    }
}

//! What the two processes say to each other, and its bytes.
//!
//! A release speaks one version. The start of `Hello`, and `Refusal`, are the same in every
//! version, so that any two releases can tell that they differ.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;

use bytes::{Buf, BufMut};

use crate::protocol::{Place, Position};
use crate::service::settings::Settings;
use crate::shard::Detached;

pub const VERSION: u32 = 2;

const MAGIC: &[u8; 16] = b"utsuwa handover\n";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HandoverMessage {
    /// Under `--if-changed`, the new process names its [`fingerprint`]. Otherwise that is 0.
    Hello {
        version: u32,
        fingerprint: u64,
    },
    Refusal {
        may_retry: bool,
        reason: String,
    },
    /// The fingerprint in `Hello` is the old process's too.
    Unchanged,
    Offer(Offer),
    /// With a listener for clients, and its [`Rules::strictness`](crate::runtime::Rules).
    Listener {
        strictness: u8,
    },
    MetricsListener,
    /// With a flash file or the memory file, locked.
    File,
    /// With a socket, which the old process is to serve as an internal connection.
    Link,
    /// With an empty file, if the items are to be saved to that instead of moving over links.
    Ready,
    /// With the client's socket. `listener` counts the `Listener` messages.
    Connection {
        listener: u32,
        state: Detached,
    },
    /// Follows the last descriptor of an offer, and the last connection.
    Done,
    Taken,
    /// With the socket of `--handover`.
    Commit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// Whether the listeners are systemd's.
    pub are_inherited: bool,
    pub hash_seed: u64,
    /// The old server's clock and `CLOCK_BOOTTIME`, read together.
    pub now_micros: u64,
    pub boot_micros: u64,
    /// systemd's watchdog time-out, or 0.
    pub watchdog_micros: u64,
}

/// A number that is the same for two processes only if they run the same file with the same
/// settings. It is never 0.
pub fn fingerprint(settings: &Settings) -> u64 {
    let (mut hasher, mut settings) = (DefaultHasher::new(), settings.clone());
    (settings.daemon, settings.if_changed) = (false, false);
    (settings.notices, settings.warnings) = Default::default();
    let binary = std::fs::metadata("/proc/self/exe").map(|it| (it.dev(), it.ino()));
    // Without /proc, no two processes count as the same.
    (binary.map_err(|_| std::process::id()), format!("{settings:?}")).hash(&mut hasher);
    hasher.finish() | 1
}

impl HandoverMessage {
    /// Its length and its bytes.
    pub fn to_frame(&self) -> Vec<u8> {
        let mut out = vec![0; 4];
        match self {
            Self::Hello { version, fingerprint } => {
                out.put_u8(1);
                out.put_slice(MAGIC);
                out.put_u32_le(*version);
                out.put_u64_le(*fingerprint);
            }
            Self::Refusal { may_retry, reason } => {
                out.put_slice(&[2, u8::from(*may_retry)]);
                put_bytes(reason.as_bytes(), &mut out);
            }
            Self::Offer(it) => {
                out.put_slice(&[3, it.are_inherited.into()]);
                let numbers = [it.hash_seed, it.now_micros, it.boot_micros, it.watchdog_micros];
                out.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
            }
            Self::Listener { strictness } => out.put_slice(&[4, *strictness]),
            Self::MetricsListener => out.put_u8(5),
            Self::File => out.put_u8(6),
            Self::Link => out.put_u8(7),
            Self::Ready => out.put_u8(8),
            Self::Connection { listener, state } => {
                out.put_u8(9);
                out.put_u32_le(*listener);
                put_state(state, &mut out);
            }
            Self::Done => out.put_u8(10),
            Self::Taken => out.put_u8(11),
            Self::Commit => out.put_u8(12),
            Self::Unchanged => out.put_u8(13),
        }
        let len = out.len() as u32 - 4;
        out[..4].copy_from_slice(&len.to_le_bytes());
        out
    }

    /// Reads the bytes that follow a frame's length.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        Some(match bytes.try_get_u8().ok()? {
            1 => {
                bytes = bytes.strip_prefix(MAGIC)?;
                let version = bytes.try_get_u32_le().ok()?;
                Self::Hello { version, fingerprint: bytes.try_get_u64_le().unwrap_or(0) }
            }
            2 => Self::Refusal {
                may_retry: bytes.try_get_u8().ok()? != 0,
                reason: String::from_utf8_lossy(get_bytes(&mut bytes)?).into(),
            },
            3 => Self::Offer(Offer {
                are_inherited: bytes.try_get_u8().ok()? != 0,
                hash_seed: bytes.try_get_u64_le().ok()?,
                now_micros: bytes.try_get_u64_le().ok()?,
                boot_micros: bytes.try_get_u64_le().ok()?,
                watchdog_micros: bytes.try_get_u64_le().ok()?,
            }),
            4 => Self::Listener { strictness: bytes.try_get_u8().ok()? },
            5 => Self::MetricsListener,
            6 => Self::File,
            7 => Self::Link,
            8 => Self::Ready,
            9 => Self::Connection {
                listener: bytes.try_get_u32_le().ok()?,
                state: get_state(bytes)?,
            },
            10 => Self::Done,
            11 => Self::Taken,
            12 => Self::Commit,
            13 => Self::Unchanged,
            _ => return None,
        })
    }
}

fn put_state(state: &Detached, out: &mut Vec<u8>) {
    let (place, cas, exptime) = match state.position.place {
        Place::Start => (0, false, None),
        Place::Line => (1, false, None),
        Place::Keys { cas, exptime } => (2, cas, exptime),
        Place::RestOfLine => (3, false, None),
        Place::Packet => (4, false, None),
    };
    out.put_u8(place);
    out.extend([cas, exptime.is_some(), state.has_ended, state.has_quit].map(u8::from));
    out.put_i64_le(exptime.unwrap_or(0));
    out.put_u32_le(state.position.skip_bytes);
    let peer = state.peer.map(|peer| peer.to_string()).unwrap_or_default();
    let user = state.user.as_deref().unwrap_or_default();
    [user, peer.as_bytes(), &state.input, &state.output].iter().for_each(|it| put_bytes(it, out));
}

fn get_state(bytes: &[u8]) -> Option<Detached> {
    let (&[place, cas, touches, has_ended, has_quit], mut bytes) = bytes.split_first_chunk()?;
    let exptime = Some(bytes.try_get_i64_le().ok()?).filter(|_| touches != 0);
    let keys = Place::Keys { cas: cas != 0, exptime };
    let places = [Place::Start, Place::Line, keys, Place::RestOfLine, Place::Packet];
    let (place, skip_bytes) = (*places.get(usize::from(place))?, bytes.try_get_u32_le().ok()?);
    Some(Detached {
        position: Position { place, skip_bytes },
        has_ended: has_ended != 0,
        has_quit: has_quit != 0,
        user: Some(get_bytes(&mut bytes)?).filter(|user| !user.is_empty()).map(Into::into),
        peer: String::from_utf8_lossy(get_bytes(&mut bytes)?).parse().ok(),
        input: get_bytes(&mut bytes)?.into(),
        output: get_bytes(&mut bytes)?.into(),
    })
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.put_u32_le(bytes.len() as u32);
    out.put_slice(bytes);
}

fn get_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = bytes.try_get_u32_le().ok()? as usize;
    bytes.split_off(..len)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change to these bytes needs a new [`VERSION`].
    #[test]
    fn messages_keep_their_bytes() {
        let offer = Offer {
            are_inherited: true,
            hash_seed: 2,
            now_micros: 3,
            boot_micros: 4,
            watchdog_micros: 5,
        };
        let place = Place::Keys { cas: true, exptime: Some(-1) };
        let state = Detached {
            position: Position { place, skip_bytes: 9 },
            user: Some(b"ann"[..].into()),
            peer: "1.2.3.4:5".parse().ok(),
            has_ended: false,
            has_quit: true,
            input: b"in".into(),
            output: b"out".into(),
        };
        for (message, bytes) in [
            (
                HandoverMessage::Refusal { may_retry: true, reason: "no".into() },
                &b"\x02\x01\x02\0\0\0no"[..],
            ),
            (
                HandoverMessage::Offer(offer),
                b"\x03\x01\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x04\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0",
            ),
            (
                HandoverMessage::Connection { listener: 7, state },
                b"\x09\x07\0\0\0\x02\x01\x01\0\x01\xff\xff\xff\xff\xff\xff\xff\xff\x09\0\0\0\
                  \x03\0\0\0ann\x09\0\0\x001.2.3.4:5\x02\0\0\0in\x03\0\0\0out",
            ),
        ] {
            assert_eq!(&message.to_frame()[4..], bytes, "{message:?}");
            assert_eq!(HandoverMessage::decode(bytes), Some(message));
            assert!((0..bytes.len()).all(|len| HandoverMessage::decode(&bytes[..len]).is_none()));
        }
    }
}

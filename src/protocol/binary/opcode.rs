//! What each opcode asks for, and the shape that its packet must have.

use crate::op::{Direction, End};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get { with_key: bool },
    GetAndTouch { with_key: bool },
    Touch,
    Set,
    Add,
    Replace,
    Concat(End),
    Delete,
    Count(Direction),
    Flush,
    Stat,
    Noop,
    Version,
    Quit,
    ListMechanisms,
    Authenticate,
    Unknown,
}

impl Verb {
    #[inline]
    pub fn of(opcode: u8) -> Self {
        match opcode {
            0x00 | 0x09 => Self::Get { with_key: false },
            0x0c | 0x0d => Self::Get { with_key: true },
            0x1d | 0x1e => Self::GetAndTouch { with_key: false },
            0x23 | 0x24 => Self::GetAndTouch { with_key: true },
            0x1c => Self::Touch,
            0x01 | 0x11 => Self::Set,
            0x02 | 0x12 => Self::Add,
            0x03 | 0x13 => Self::Replace,
            0x0e | 0x19 => Self::Concat(End::Back),
            0x0f | 0x1a => Self::Concat(End::Front),
            0x04 | 0x14 => Self::Delete,
            0x05 | 0x15 => Self::Count(Direction::Up),
            0x06 | 0x16 => Self::Count(Direction::Down),
            0x08 | 0x18 => Self::Flush,
            0x07 | 0x17 => Self::Quit,
            0x10 => Self::Stat,
            0x0a => Self::Noop,
            0x0b => Self::Version,
            0x20 => Self::ListMechanisms,
            0x21 | 0x22 => Self::Authenticate,
            _ => Self::Unknown,
        }
    }

    /// Whether a packet with parts of these lengths is well formed.
    #[inline]
    pub fn allows(self, extras: usize, key: usize, value: usize) -> bool {
        match self {
            Self::Get { .. } | Self::Delete => matches!((extras, key, value), (0, 1.., 0)),
            Self::GetAndTouch { .. } | Self::Touch => matches!((extras, key, value), (4, 1.., 0)),
            Self::Set | Self::Add | Self::Replace => matches!((extras, key), (8, 1..)),
            Self::Concat(_) | Self::Authenticate => matches!((extras, key), (0, 1..)),
            Self::Count(_) => matches!((extras, key, value), (20, 1.., 0)),
            Self::Flush => matches!((extras, key, value), (0 | 4, 0, 0)),
            Self::Stat => (extras, value) == (0, 0),
            Self::Noop | Self::Version | Self::Quit | Self::ListMechanisms => {
                (extras, key, value) == (0, 0, 0)
            }
            Self::Unknown => true,
        }
    }

    pub fn is_sasl(self) -> bool {
        matches!(self, Self::ListMechanisms | Self::Authenticate)
    }
}

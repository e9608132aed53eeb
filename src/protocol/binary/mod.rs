//! The binary protocol: packets to commands, and outcomes to packets.

mod opcode;
pub mod reply;
mod request;

pub use request::{parse, plain_get};

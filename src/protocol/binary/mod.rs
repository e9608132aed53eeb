//! The binary protocol: a 24-byte header, then extras, key and value.
//!
//! ```text
//! 0      1       2        4           5     6        8         12       16     24
//! magic  opcode  key len  extras len  type  status   body len  opaque   CAS
//! ```

mod opcode;
pub mod reply;
mod request;

pub use reply::Status;
pub use request::{parse, plain_get};

pub const REQUEST_MAGIC: u8 = 0x80;
const REPLY_MAGIC: u8 = 0x81;
const HEADER_BYTES: usize = 24;

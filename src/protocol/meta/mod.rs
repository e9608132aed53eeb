//! The meta protocol: text lines whose one-letter flags say what to do and what to return.

mod flags;
pub mod parse;
pub mod reply;

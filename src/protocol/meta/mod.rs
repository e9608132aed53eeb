//! The meta protocol: text lines whose one-letter flags say what to do and what to return.

mod flags;
pub mod parse;
pub mod reply;

const LONG_OPAQUE: &str = "CLIENT_ERROR opaque token too long";

/// What the reply needs to know of a meta command, beside its operation and its flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Style {
    /// `q`: the dull reply is left out.
    quiet: bool,
    /// `v`
    value: bool,
    /// `b`
    base64: bool,
    /// `O` was too long, and that is all the reply says.
    long_opaque: bool,
}

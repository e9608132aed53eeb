//! What a parser yields, whichever protocol it read.

use super::admin::{Admin, ReplyFormat};
use super::call::Call;
use super::packet::Status;
use super::reply::Reply;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parsed<'a> {
    /// Nothing can be read until the input is this long.
    Need(usize),
    /// A command, and the number of bytes that it took from the front of the input.
    Took(usize, Command<'a>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command<'a> {
    Call(Call<'a>),
    /// Answered without the store.
    Reply(Reply),
    /// Concerns the whole server, and waits for all earlier commands of its connection.
    /// The bytes are the prefix of the keys that it is limited to.
    Admin(Admin, ReplyFormat, &'a [u8]),
    Login(Login<'a>),
    /// Stands in for a command that the login's role may not run.
    Denied(Reply),
    /// Ends the connection after this last reply.
    Close(Reply),
    /// Input that asks for nothing, such as the value behind a refused header.
    Nothing,
}

impl Command<'_> {
    /// A fixed line of text, or nothing under `noreply`.
    pub(super) fn line(text: &'static str, noreply: bool) -> Self {
        if noreply { Self::Nothing } else { Self::Reply(Reply::Line(text)) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Login<'a> {
    pub user: &'a [u8],
    pub password: &'a [u8],
    pub(super) format: ReplyFormat,
}

impl Login<'_> {
    /// The longest user name and password, together.
    pub const MAX_BYTES: usize = 4096;

    pub fn verdict(&self, accepted: bool) -> Reply {
        match (self.format, accepted) {
            (ReplyFormat::Text { .. }, true) => Reply::Line("STORED"),
            (ReplyFormat::Text { .. }, false) => Reply::Line("CLIENT_ERROR authentication failure"),
            (ReplyFormat::Binary(head), true) => Reply::Packet(head, "Authenticated"),
            (ReplyFormat::Binary(head), false) => Reply::failure(head, Status::AuthFailure),
        }
    }
}

/// Shows neither name nor password, so that no log can.
impl std::fmt::Debug for Login<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}

//! What a text client may say before it has logged in.
//!
//! The handshake is a `set` of any key whose value is `<user> <password>`.

use crate::protocol::admin::ReplyFormat;
use crate::protocol::command::{Command, Login, Parsed};
use crate::protocol::cursor::Cursor;
use crate::protocol::line::{Line, declared_len};
use crate::protocol::reply::Reply;

pub fn parse<'a>(cursor: &mut Cursor, verb: &[u8], line: Line<'a>) -> Parsed<'a> {
    let unauthenticated = Command::line("CLIENT_ERROR unauthenticated", false);
    let len_at = |index| declared_len(line.words.clone().nth(index));
    match (verb, len_at(if verb == b"ms" { 1 } else { 3 })) {
        (b"version", _) => line.means(Command::Reply(Reply::Version)),
        (b"quit", _) => line.means(Command::Close(Reply::Silence)),
        (b"set", Some(len)) if len as usize > Login::MAX_BYTES => line.refuses_value(
            cursor,
            len,
            Command::line("CLIENT_ERROR auth token too long", false),
        ),
        (b"set", Some(len)) => line.with_value(len, false, credentials),
        (b"add" | b"replace" | b"append" | b"prepend" | b"cas" | b"ms", Some(len)) => {
            line.refuses_value(cursor, len, unauthenticated)
        }
        _ => line.means(unauthenticated),
    }
}

fn credentials(value: &[u8]) -> Command<'_> {
    match memchr::memchr(b' ', value) {
        Some(space) => Command::Login(Login {
            user: &value[..space],
            password: &value[space + 1..],
            format: ReplyFormat::Text { noreply: false },
        }),
        None => Command::line("CLIENT_ERROR bad authentication token format", false),
    }
}

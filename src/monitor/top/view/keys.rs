//! The hot keys. A key is any bytes that a client chose, so it is escaped before it is drawn.

use percent_encoding::percent_decode_str;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};

use super::columns::{Column, Columns};
use super::{panel, placeholder, units};
use crate::monitor::Stats;
use crate::monitor::top::History;

const MIN_KEY_WIDTH: usize = 16;

const COLUMNS: &[Column<Stats>] = &[
    ("req/s", 7, |key| units::count(key.number("requests_per_sec"))),
    ("shard", 7, |key| key.get("shard").unwrap_or_default().to_owned()),
    ("traffic", 12, |key| units::bytes(key.number("bytes_per_sec")) + "/s"),
];

pub fn draw(frame: &mut Frame, area: Rect, history: &History) {
    let inner = panel(frame, area, " Hot keys ".bold().into(), "");
    match history.latest.hot_keys.as_deref() {
        _ if history.trouble.is_some() => {}
        None => placeholder(frame, inner, "This server does not list them, or runs with -X."),
        Some([]) => placeholder(frame, inner, "No key is busy."),
        Some(keys) => frame.render_widget(table(keys, inner.width), inner),
    }
}

fn table(keys: &[Stats], width: u16) -> Text<'static> {
    let (columns, key_width) = Columns::fit(COLUMNS, width.into(), MIN_KEY_WIDTH);
    let heading = Line::from(format!("{:key_width$}{}", "key", columns.heading())).dim();
    let rows = keys.iter().map(|key| {
        let name = readable(key.get("key").unwrap_or_default(), key_width);
        Line::from(format!("{name:key_width$}{}", columns.row(key)))
    });
    [heading].into_iter().chain(rows).collect()
}

/// A long key loses its middle, because keys tend to share a start and differ at the end.
fn readable(encoded: &str, width: usize) -> String {
    let key = Vec::from_iter(percent_decode_str(encoded)).escape_ascii().to_string();
    if key.len() <= width {
        return key;
    }
    let kept = width.saturating_sub(1);
    format!("{}…{}", &key[..kept / 2], &key[key.len() - kept.div_ceil(2)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_decoded_escaped_and_shortened_in_the_middle() {
        assert_eq!(readable("user%3A42", 7), "user:42");
        assert_eq!(readable("%1B%5B2J%0A%FF", 20), r"\x1b[2J\n\xff");
        assert_eq!(readable("session-of-user-123", 8), "ses…-123");
    }
}

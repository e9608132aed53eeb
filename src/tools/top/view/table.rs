//! Draws a table in a panel. A narrow one drops columns from the right, and shortens its names.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span, Text};

use super::panel::{panel, placeholder};
use crate::tools::top::tables::{Cell, DataTable, Figure};

const GAP: &str = "  ";
/// A name may shrink to this before a column is dropped.
const LEAST_NAME_WIDTH: usize = 16;
const LEAST_BAR_WIDTH: usize = 8;

/// `selected` is a row to mark, which is kept in view.
pub fn draw(frame: &mut Frame, area: Rect, table: &DataTable, selected: Option<usize>) {
    let inner = panel(frame, area, format!(" {} ", table.title).bold().into(), &table.note);
    draw_rows(frame, inner, table, selected);
}

pub fn draw_rows(frame: &mut Frame, area: Rect, table: &DataTable, selected: Option<usize>) {
    let Some(first) = table.rows.first() else { return placeholder(frame, area, table.when_empty) };
    let widths = fit(first, table.widths(), area.width.into());
    let line = |row: &[Cell], spans: fn(&Cell, usize) -> Vec<Span<'static>>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| spans(cell, width));
        Line::from(Vec::from_iter(cells).join(&Span::raw(GAP)))
    };
    let visible = usize::from(area.height.saturating_sub(1));
    let hidden = selected.map_or(0, |selected| (selected + 1).saturating_sub(visible));
    let rows = table.rows.iter().enumerate().skip(hidden).take(visible).map(|(at, row)| {
        if selected == Some(at) { line(row, figure).reversed() } else { line(row, figure) }
    });
    let text: Text = [line(first, heading).dim()].into_iter().chain(rows).collect();
    frame.render_widget(text, area);
}

pub fn bar_color(stands_out: bool) -> Color {
    if stands_out { Color::Yellow } else { Color::Cyan }
}

/// The widths of the columns that fit. What is left goes to the name, and then to the bar.
fn fit(row: &[Cell], wanted: Vec<usize>, mut left: usize) -> Vec<usize> {
    let is_bar = |at: &usize| matches!(row[*at].2, Figure::Bar(..));
    let mut widths = Vec::new();
    left += GAP.len();
    for (at, &width) in wanted.iter().enumerate() {
        let least = match at {
            0 => width.min(LEAST_NAME_WIDTH),
            _ if is_bar(&at) => LEAST_BAR_WIDTH,
            _ => width,
        };
        if at > 1 && left < least + GAP.len() {
            break;
        }
        left = left.saturating_sub(least + GAP.len());
        widths.push(least);
    }
    let for_name = left.min(wanted[0] - widths[0]);
    widths[0] += for_name;
    let stretched = (0..widths.len()).find(is_bar).unwrap_or(0);
    widths[stretched] += left - for_name;
    widths
}

fn heading((_, heading, value): &Cell, width: usize) -> Vec<Span<'static>> {
    vec![aligned(heading, value, width)]
}

fn figure((.., value): &Cell, width: usize) -> Vec<Span<'static>> {
    let Figure::Bar(share, stands_out) = *value else {
        return vec![aligned(&shortened(value.show(), width), value, width)];
    };
    // Rounding up makes even a tiny share visible.
    let filled = width.min((share.unwrap_or(0.0) * width as f64).ceil() as usize);
    vec!["■".repeat(filled).fg(bar_color(stands_out)), "·".repeat(width - filled).dark_gray()]
}

fn aligned(text: &str, value: &Figure, width: usize) -> Span<'static> {
    match value {
        Figure::Text(_) | Figure::Bar(..) => format!("{text:<width$}").into(),
        _ => format!("{text:>width$}").into(),
    }
}

/// A long name loses its middle, because keys tend to share a start and differ at the end.
fn shortened(name: String, width: usize) -> String {
    if name.len() <= width || !name.is_ascii() {
        return name;
    }
    let kept = width.saturating_sub(1);
    format!("{}…{}", &name[..kept / 2], &name[name.len() - kept.div_ceil(2)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_shortened_in_the_middle() {
        assert_eq!(shortened("user:42".to_owned(), 7), "user:42");
        assert_eq!(shortened("session-of-user-123".to_owned(), 8), "ses…-123");
    }
}

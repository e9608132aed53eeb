//! Lays the screen out for any terminal size, dropping the least useful parts first.
//!
//! Only the terminal's own palette is used, so the view suits light and dark themes alike.

mod charts;
mod columns;
mod keys;
mod shards;
#[cfg(test)]
mod tests;
mod units;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, Paragraph, Wrap};

use super::history::share;
use super::{Address, History};
use charts::Chart;

/// The columns that two panels need to stand side by side.
const WIDE: u16 = 72;

pub fn draw(frame: &mut Frame, address: &Address, history: &History) {
    let [title, summary, body] =
        Layout::vertical([Length(1), Length(1), Fill(1)]).areas(frame.area());
    draw_title(frame, title, address, history);
    frame.render_widget(summary_line(history, summary.width), summary);

    let rest = draw_charts(frame, body, history);
    let [shards, keys] = match rest.width {
        WIDE.. => Layout::horizontal([Fill(1); 2]).areas(rest),
        _ if rest.height >= 8 => Layout::vertical([Fill(1); 2]).areas(rest),
        _ => [rest, Rect::ZERO],
    };
    if rest.height >= 3 {
        shards::draw(frame, shards, history);
        keys::draw(frame, keys, history);
    }
}

/// Returns the room that is left.
fn draw_charts(frame: &mut Frame, area: Rect, history: &History) -> Rect {
    let charts = Chart::all(history);
    if area.width < WIDE || area.height < 18 {
        let [figures, rest] = Layout::vertical([Length(4), Fill(1)]).areas(area);
        for (chart, row) in charts.iter().zip(figures.rows()) {
            chart.draw_line(frame, row);
        }
        return rest;
    }
    let chart_height = area.height * 3 / 10;
    let [upper, lower, rest] =
        Layout::vertical([Length(chart_height), Length(chart_height), Fill(1)]).areas(area);
    let cells = [upper, lower].map(|row| Layout::horizontal([Fill(1); 2]).areas::<2>(row));
    for (chart, cell) in charts.iter().zip(cells.as_flattened()) {
        chart.draw(frame, *cell);
    }
    rest
}

fn draw_title(frame: &mut Frame, area: Rect, address: &Address, history: &History) {
    let general = &history.latest.general;
    let (product, version) = match general.get("utsuwa_version") {
        Some(version) => (" utsuwa ", version),
        None => (" memcached ", general.get("version").unwrap_or_default()),
    };
    let state = match history.trouble {
        None => format!("  up {}", units::duration(general.number("uptime"))).dim(),
        Some(_) => "  reconnecting".red().bold(),
    };
    let title = Line::from(vec![
        product.cyan().bold().reversed(),
        format!(" {version}  ").dim(),
        address.to_string().bold(),
        state,
    ]);
    let help = format!("every {:?} · q quits ", history.interval).dim();
    if title.width() + help.width() < usize::from(area.width) {
        frame.render_widget(help.into_right_aligned_line(), area);
    }
    frame.render_widget(title, area);
}

/// As many whole figures as fit, or the reason why there are none.
fn summary_line(history: &History, width: u16) -> Line<'static> {
    if let Some(trouble) = &history.trouble {
        return format!(" {trouble}").red().into();
    }
    let level = |field| history.latest.general.number(field);
    let cpu = history.rate("rusage_user").zip(history.rate("rusage_system"));
    let forwarded = share(history.rate("forwarded_requests"), history.points[0].requests_per_sec);
    let figures = [
        ("items", units::count(level("curr_items"))),
        ("connections", units::count(level("curr_connections"))),
        ("cpu", units::percent(cpu.map(|(user, system)| user + system), 0)),
        ("in", units::bytes(history.rate("bytes_read")) + "/s"),
        ("out", units::bytes(history.rate("bytes_written")) + "/s"),
        ("forwarded", units::percent(forwarded.map(|share| share.min(1.0)), 0)),
        ("buffers", units::bytes(level("buffer_bytes"))),
    ];
    let mut line = Line::default();
    for (name, value) in figures {
        let spans = [format!(" {name} ").dim(), Span::raw(value)];
        if line.width() + spans.iter().map(Span::width).sum::<usize>() > usize::from(width) {
            break;
        }
        line.extend(spans);
        line.push_span("  ");
    }
    line
}

/// Draws a frame with a title and, if it fits, a note. Returns the room inside.
fn panel(frame: &mut Frame, area: Rect, title: Line, note: &str) -> Rect {
    let mut block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(Color::DarkGray)
        .title_style(Style::reset())
        .padding(Padding::horizontal(1));
    let note = Line::from(format!(" {note} ").dim()).right_aligned();
    if note.width() > 2 && title.width() + note.width() + 2 < usize::from(area.width) {
        block = block.title(note);
    }
    let block = block.title(title);
    frame.render_widget(&block, area);
    block.inner(area)
}

/// Says why a panel is empty.
fn placeholder(frame: &mut Frame, area: Rect, text: &str) {
    frame.render_widget(Paragraph::new(text.dim()).wrap(Wrap { trim: true }), area);
}

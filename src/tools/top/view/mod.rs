//! Lays the screen out for any terminal size, dropping the least useful parts first.
//!
//! Only the terminal's own palette is used, so the view suits light and dark themes alike.

mod charts;
mod panel;
mod selection;
mod shards;
mod table;
#[cfg(test)]
mod tests;

use std::mem;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span, Text};

use super::tables::{self, DataTable};
use super::timeline::{Timeline, share};
use super::units;
use charts::Chart;
pub use selection::{Selection, View};

/// The columns that two panels need to stand side by side.
const WIDE: u16 = 72;

pub fn draw(frame: &mut Frame, servers: &[Timeline], selection: &Selection) {
    let timeline = &servers[selection.server()];
    let menu_height = u16::from(frame.area().height >= 16);
    let notices = notice_lines(timeline, frame.area().width);
    let notices_height = (notices.len() as u16).min(frame.area().height / 4);
    let heights = [Length(1), Length(1), Length(notices_height), Fill(1), Length(menu_height)];
    let [title, summary, above_body, body, menu] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(Text::from(notices), above_body);
    draw_title(frame, title, timeline);
    frame.render_widget(summary_line(timeline, summary.width), summary);
    frame.render_widget(menu_line(selection), menu);

    let tables = match selection.view() {
        View::Pool => {
            return table::draw(frame, body, &tables::pool(servers), Some(selection.server()));
        }
        View::Overview => return draw_overview(frame, body, timeline),
        _ if timeline.error.is_some() => return,
        View::Keys => {
            let keys = [tables::busiest_keys(timeline), tables::heaviest_keys(timeline)];
            let panels = keys.iter().zip(halves(body));
            return panels.for_each(|(keys, area)| table::draw(frame, area, keys, None));
        }
        View::Prefixes => {
            let cursor = Some(selection.cursor(timeline));
            return table::draw(frame, body, &tables::prefixes(timeline), cursor);
        }
        View::Clients => {
            let users = Some(tables::users(timeline)).filter(|users| !users.rows.is_empty());
            let hosts = [tables::hosts(timeline), tables::connections(timeline)];
            users.into_iter().chain(hosts).collect()
        }
        View::Latency => vec![tables::latency(timeline), tables::slowest(timeline)],
        View::Sizing => vec![tables::sizing(timeline), tables::eviction_ages(timeline)],
    };
    let body = match selection.view() {
        View::Latency => draw_charts(frame, body, &Chart::latency(timeline)),
        _ => body,
    };
    draw_stacked(frame, body, &tables);
}

/// Draws tables one above the other. Each takes up to an even share, and the last takes the rest.
fn draw_stacked(frame: &mut Frame, mut area: Rect, tables: &[DataTable]) {
    for (rows, tables_left) in tables.iter().zip((1..=tables.len()).rev()) {
        let share = (usize::from(area.height) / tables_left).max(4);
        // The frame and the heading take three rows.
        let height = if tables_left == 1 { share } else { share.min(rows.rows.len() + 3) };
        let panel;
        [panel, area] = Layout::vertical([Max(height as u16), Fill(1)]).areas(area);
        table::draw(frame, panel, rows, None);
    }
}

fn draw_overview(frame: &mut Frame, area: Rect, timeline: &Timeline) {
    let mut rest = draw_charts(frame, area, &Chart::overview(timeline));
    for single_row in [tables::following, tables::flash, tables::compression].map(|it| it(timeline))
    {
        if !single_row.rows.is_empty() && rest.height >= 4 && timeline.error.is_none() {
            let panel;
            [panel, rest] = Layout::vertical([Length(4), Fill(1)]).areas(rest);
            table::draw(frame, panel, &single_row, None);
        }
    }
    if rest.height < 3 || timeline.error.is_some() {
        return;
    }
    let [left, right] = halves(rest);
    table::draw(frame, right, &tables::busiest_keys(timeline), None);
    // Prefixes get the space under the shards, if those leave enough.
    let shards_height = timeline.latest.shards.len().max(1) + 3;
    if usize::from(left.height) < shards_height + 5 {
        return shards::draw(frame, left, timeline);
    }
    let [upper, lower] = Layout::vertical([Length(shards_height as u16), Fill(1)]).areas(left);
    shards::draw(frame, upper, timeline);
    table::draw(frame, lower, &tables::prefixes(timeline), None);
}

/// Areas for two panels: side by side, one above the other, or for the first alone.
fn halves(area: Rect) -> [Rect; 2] {
    match area.width {
        WIDE.. => Layout::horizontal([Fill(1); 2]).areas(area),
        _ if area.height >= 8 => Layout::vertical([Fill(1); 2]).areas(area),
        _ => [area, Rect::ZERO],
    }
}

/// Draws the charts in pairs, and returns the area that is left.
fn draw_charts(frame: &mut Frame, mut area: Rect, charts: &[Chart]) -> Rect {
    if area.width < WIDE || area.height < 18 {
        let [figures, rest] = Layout::vertical([Length(charts.len() as u16), Fill(1)]).areas(area);
        charts.iter().zip(figures.rows()).for_each(|(chart, row)| chart.draw_line(frame, row));
        return rest;
    }
    let chart_height = (area.height / 4).max(5);
    for pair in charts.chunks(2) {
        let row;
        [row, area] = Layout::vertical([Length(chart_height), Fill(1)]).areas(area);
        pair.iter().zip(halves(row)).for_each(|(chart, cell)| chart.draw(frame, cell));
    }
    area
}

fn menu_line(selection: &Selection) -> Line<'static> {
    let entries = selection.views().iter().zip(1..).map(|(view, digit)| {
        let entry = format!(" {digit} {view:?} ");
        if *view == selection.view() { entry.cyan().bold().reversed() } else { entry.dim() }
    });
    let help = match selection.view() {
        View::Prefixes => "  ↑↓ ⏎ in ⌫ out",
        _ if selection.views().contains(&View::Pool) => "  ↑↓ server",
        _ => "",
    };
    entries.chain([help.dim()]).collect()
}

/// Wraps long notices, since cutting one would lose the advice at its end.
fn notice_lines(timeline: &Timeline, width: u16) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    let notices = tables::notices(timeline).rows.into_iter().flatten();
    for (.., notice) in notices.filter(|_| timeline.error.is_none()) {
        let mut line = String::new();
        for word in notice.show().split(' ') {
            if line.len() + word.len() >= usize::from(width) {
                lines.push(mem::take(&mut line).yellow().into());
            }
            line.extend([" ", word]);
        }
        lines.push(line.yellow().into());
    }
    lines
}

fn draw_title(frame: &mut Frame, area: Rect, timeline: &Timeline) {
    let general = &timeline.latest.general;
    let (product, version) = match general.get("utsuwa_version") {
        Some(version) => (" utsuwa ", version),
        None if timeline.latest.taken.is_none() => (" utsuwa ", ""),
        None => (" memcached ", general.get("version").unwrap_or_default()),
    };
    let state = match timeline.error {
        None => format!("  up {}", units::duration(general.number("uptime"))).dim(),
        Some(_) => "  reconnecting".red().bold(),
    };
    let driver = timeline.latest.settings.get("io_driver").map(|name| format!("  on {name}"));
    let title = Line::from(vec![
        product.cyan().bold().reversed(),
        format!(" {version}  ").dim(),
        timeline.address.to_string().bold(),
        state,
        driver.unwrap_or_default().dim(),
    ]);
    let help = format!("every {:?} · q quits ", timeline.interval).dim();
    if title.width() + help.width() < usize::from(area.width) {
        frame.render_widget(help.into_right_aligned_line(), area);
    }
    frame.render_widget(title, area);
}

/// As many whole figures as fit, or the reason why there are none.
fn summary_line(timeline: &Timeline, width: u16) -> Line<'static> {
    if let Some(error) = &timeline.error {
        return format!(" {error}").red().into();
    }
    let level = |field| timeline.latest.general.number(field);
    let cpu = timeline.rate("rusage_user").zip(timeline.rate("rusage_system"));
    let forwarded = share(timeline.rate("forwarded_requests"), timeline.points[0].requests_per_sec);
    let figures = [
        ("items", units::count(level("curr_items"))),
        ("connections", units::count(level("curr_connections"))),
        ("cpu", units::percent(cpu.map(|(user, system)| user + system), 0)),
        ("in", units::bytes(timeline.rate("bytes_read")) + "/s"),
        ("out", units::bytes(timeline.rate("bytes_written")) + "/s"),
        ("forwarded", units::percent(forwarded.map(|share| share.min(1.0)), 0)),
        ("wake-ups", units::count(timeline.rate("wake_ups")) + "/s"),
        ("borrowed", units::count(timeline.rate("borrowed_batches")) + "/s"),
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

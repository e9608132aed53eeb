//! Lays the screen out for any terminal size, dropping the least useful parts first.
//!
//! Only the terminal's own palette is used, so the view suits light and dark themes alike.

mod charts;
mod choice;
mod panel;
mod shards;
mod table;
#[cfg(test)]
mod tests;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::history::{History, share};
use super::{tables, units};
use charts::Chart;
pub use choice::{Choice, View};

/// The columns that two panels need to stand side by side.
const WIDE: u16 = 72;

pub fn draw(frame: &mut Frame, servers: &[History], choice: Choice) {
    let history = &servers[choice.server()];
    let menu_height = u16::from(frame.area().height >= 16);
    let [title, summary, body, menu] =
        Layout::vertical([Length(1), Length(1), Fill(1), Length(menu_height)]).areas(frame.area());
    draw_title(frame, title, history);
    frame.render_widget(summary_line(history, summary.width), summary);
    frame.render_widget(menu_line(choice), menu);

    let tables = match choice.view() {
        View::Pool => {
            return table::draw(frame, body, &tables::pool(servers), Some(choice.server()));
        }
        View::Overview => return draw_overview(frame, body, history),
        _ if history.trouble.is_some() => return,
        View::Keys => {
            let keys = [tables::busiest_keys(history), tables::heaviest_keys(history)];
            let panels = keys.iter().zip(halves(body));
            return panels.for_each(|(keys, area)| table::draw(frame, area, keys, None));
        }
        View::Prefixes => return table::draw(frame, body, &tables::prefixes(history), None),
        View::Clients => [tables::hosts(history), tables::connections(history)],
        View::Latency => [tables::latency(history), tables::slowest(history)],
        View::Sizing => [tables::sizing(history), tables::eviction_ages(history)],
    };
    let body = match choice.view() {
        View::Latency => draw_charts(frame, body, &Chart::latency(history)),
        _ => body,
    };
    // The frame and the heading take three rows.
    let upper_height = (tables[0].rows.len() + 3).min(usize::from(body.height / 2).max(4)) as u16;
    let areas: [Rect; 2] = Layout::vertical([Max(upper_height), Fill(1)]).areas(body);
    tables.iter().zip(areas).for_each(|(rows, area)| table::draw(frame, area, rows, None));
}

fn draw_overview(frame: &mut Frame, area: Rect, history: &History) {
    let mut rest = draw_charts(frame, area, &Chart::overview(history));
    let flash = tables::flash(history);
    if !flash.rows.is_empty() && rest.height >= 4 && history.trouble.is_none() {
        let panel;
        [panel, rest] = Layout::vertical([Length(4), Fill(1)]).areas(rest);
        table::draw(frame, panel, &flash, None);
    }
    if rest.height < 3 || history.trouble.is_some() {
        return;
    }
    let [left, right] = halves(rest);
    table::draw(frame, right, &tables::busiest_keys(history), None);
    // Prefixes get the room under the shards, if those leave enough.
    let shards_height = history.latest.shards.len().max(1) + 3;
    if usize::from(left.height) < shards_height + 5 {
        return shards::draw(frame, left, history);
    }
    let [upper, lower] = Layout::vertical([Length(shards_height as u16), Fill(1)]).areas(left);
    shards::draw(frame, upper, history);
    table::draw(frame, lower, &tables::prefixes(history), None);
}

/// Room for two panels: side by side, one above the other, or for the first alone.
fn halves(area: Rect) -> [Rect; 2] {
    match area.width {
        WIDE.. => Layout::horizontal([Fill(1); 2]).areas(area),
        _ if area.height >= 8 => Layout::vertical([Fill(1); 2]).areas(area),
        _ => [area, Rect::ZERO],
    }
}

/// Draws the charts in pairs, and returns the room that is left.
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

fn menu_line(choice: Choice) -> Line<'static> {
    let entries = choice.views().iter().zip(1..).map(|(view, digit)| {
        let entry = format!(" {digit} {view:?} ");
        if *view == choice.view() { entry.cyan().bold().reversed() } else { entry.dim() }
    });
    let help = choice.views().contains(&View::Pool).then(|| "  ↑↓ server".dim());
    entries.chain(help).collect()
}

fn draw_title(frame: &mut Frame, area: Rect, history: &History) {
    let general = &history.latest.general;
    let (product, version) = match general.get("utsuwa_version") {
        Some(version) => (" utsuwa ", version),
        None if history.latest.taken.is_none() => (" utsuwa ", ""),
        None => (" memcached ", general.get("version").unwrap_or_default()),
    };
    let state = match history.trouble {
        None => format!("  up {}", units::duration(general.number("uptime"))).dim(),
        Some(_) => "  reconnecting".red().bold(),
    };
    let driver = history.latest.settings.get("io_driver").map(|name| format!("  on {name}"));
    let title = Line::from(vec![
        product.cyan().bold().reversed(),
        format!(" {version}  ").dim(),
        history.address.to_string().bold(),
        state,
        driver.unwrap_or_default().dim(),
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
        ("wake-ups", units::count(history.rate("wake_ups")) + "/s"),
        ("borrowed", units::count(history.rate("borrowed_batches")) + "/s"),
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

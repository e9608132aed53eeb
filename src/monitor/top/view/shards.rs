//! The load of each shard: a table while every shard can have a row, and upright bars beyond that.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Bar, BarChart};

use super::columns::{Column, Columns};
use super::{panel, placeholder, units};
use crate::monitor::Stats;
use crate::monitor::top::history::{History, share};

/// A shard with this many times the mean load stands out in colour.
const HOT_FACTOR: f64 = 1.5;
const MIN_BAR_WIDTH: usize = 12;
const ID_WIDTH: usize = 3;

fn columns<'a>() -> [Column<Shard<'a>>; 6] {
    [
        ("req/s", 7, |shard| units::count(shard.rate("requests"))),
        ("cpu", 5, |shard| units::percent(shard.rate("cpu_seconds"), 0)),
        ("items", 7, |shard| units::count(shard.stats.number("items"))),
        ("memory", 10, |shard| units::bytes(shard.stats.number("bytes"))),
        ("conns", 7, |shard| units::count(shard.stats.number("connections"))),
        ("evict/s", 9, |shard| units::count(shard.rate("evictions"))),
    ]
}

struct Shard<'a> {
    id: u32,
    stats: &'a Stats,
    history: &'a History,
}

impl Shard<'_> {
    fn rate(&self, field: &str) -> Option<f64> {
        self.history.shard_rate(self.id, field)
    }

    fn load(&self) -> f64 {
        self.rate("requests").unwrap_or(0.0)
    }
}

/// What one shard's load is measured against, in requests a second.
#[derive(Clone, Copy)]
struct Scale {
    mean: f64,
    peak: f64,
}

impl Scale {
    /// Any load at all gets one step.
    fn steps(self, shard: &Shard, full: usize) -> usize {
        (share(Some(shard.load()), Some(self.peak)).unwrap_or(0.0) * full as f64).ceil() as usize
    }

    fn color(self, shard: &Shard) -> Color {
        if shard.load() > self.mean * HOT_FACTOR { Color::Yellow } else { Color::Cyan }
    }
}

pub fn draw(frame: &mut Frame, area: Rect, history: &History) {
    let rows = history.latest.shards.iter();
    let shards: Vec<_> = rows.map(|(&id, stats)| Shard { id, stats, history }).collect();
    let Some(top) = busiest(&shards) else {
        let inner = panel(frame, area, " Shards ".bold().into(), "");
        return placeholder(frame, inner, "This server does not report shards.");
    };
    let mean = shards.iter().map(Shard::load).sum::<f64>() / shards.len() as f64;
    let scale = Scale { mean, peak: top.load() };
    let note = match share(Some(scale.peak), Some(mean)) {
        Some(factor) if shards.len() > 1 => format!("#{} at {factor:.1}× mean", top.id),
        _ => String::new(),
    };
    let title = Line::from(vec![" Shards ".bold(), format!("{} ", shards.len()).cyan().bold()]);
    let inner = panel(frame, area, title, &note);
    if shards.len() < usize::from(inner.height) {
        draw_table(frame, inner, &shards, scale);
    } else if !inner.is_empty() {
        draw_bars(frame, inner, &shards, scale);
    }
}

fn busiest<'a>(shards: &'a [Shard]) -> Option<&'a Shard<'a>> {
    shards.iter().max_by(|a, b| a.load().total_cmp(&b.load()))
}

fn draw_table(frame: &mut Frame, area: Rect, shards: &[Shard], scale: Scale) {
    let width = usize::from(area.width).saturating_sub(ID_WIDTH);
    let (columns, bar_width) = Columns::fit(&columns(), width, MIN_BAR_WIDTH);
    let heading = format!("{:<ID_WIDTH$}{:bar_width$}{}", "#", "load", columns.heading());
    let lines = shards.iter().map(|shard| {
        let filled = scale.steps(shard, bar_width);
        Line::from(vec![
            Span::raw(format!("{:<ID_WIDTH$}", shard.id)),
            "■".repeat(filled).fg(scale.color(shard)),
            "·".repeat(bar_width - filled).dark_gray(),
            Span::raw(columns.row(shard)),
        ])
    });
    let [top, body] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    let pitch = if shards.len() * 2 <= usize::from(area.height) { 2 } else { 1 };
    frame.render_widget(heading.dim(), top);
    for (line, row) in lines.zip(body.rows().step_by(pitch)) {
        frame.render_widget(line, row);
    }
}

/// Where shards outnumber the columns, a bar shows the busiest of its group, so none can hide.
fn draw_bars(frame: &mut Frame, area: Rect, shards: &[Shard], scale: Scale) {
    let [plot, axis] = Layout::vertical([Fill(1), Length((area.height > 1).into())]).areas(area);
    let groups = shards.chunks(shards.len().div_ceil(area.width.into()));
    let pitch = area.width / groups.len() as u16;
    let gap = u16::from(pitch > 1);
    let full = usize::from(plot.height) * 8;
    let bars = groups.clone().filter_map(busiest).map(|shard| {
        Bar::new(scale.steps(shard, full) as u64).text_value("").fg(scale.color(shard))
    });
    let chart = BarChart::vertical(Vec::from_iter(bars)).bar_width(pitch - gap).bar_gap(gap);
    frame.render_widget(chart.max(full as u64), plot);

    let pitch = usize::from(pitch);
    let stride = (ID_WIDTH + 1).div_ceil(pitch).next_power_of_two();
    let width = stride * pitch;
    let labels = groups.step_by(stride).take(usize::from(axis.width) / width);
    let labels: Line = labels.map(|group| format!("{:<width$}", group[0].id)).collect();
    frame.render_widget(labels.dim(), axis);
}

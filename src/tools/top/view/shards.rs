//! The load of each shard: a table while every shard can have a row, and upright bars beyond that.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Bar, BarChart};

use super::panel::panel;
use super::table;
use crate::tools::top::tables::{self, DataTable, Figure};
use crate::tools::top::timeline::Timeline;

const LABEL_WIDTH: usize = 4;

pub fn draw(frame: &mut Frame, area: Rect, timeline: &Timeline) {
    let shards = tables::shards(timeline);
    let count = shards.rows.len();
    let mut title = Line::from(" Shards ".bold());
    title.extend((count > 0).then(|| format!("{count} ").cyan().bold()));
    let inner = panel(frame, area, title, &shards.note);
    if count < usize::from(inner.height) {
        table::draw_rows(frame, inner, &shards, None);
    } else if !inner.is_empty() {
        draw_bars(frame, inner, &shards);
    }
}

/// Where shards outnumber the columns, a bar shows the busiest of its group, so a hot one shows.
fn draw_bars(frame: &mut Frame, area: Rect, shards: &DataTable) {
    let [plot, axis] = Layout::vertical([Fill(1), Length((area.height > 1).into())]).areas(area);
    let shards_per_bar = shards.rows.len().div_ceil(area.width.into());
    let groups = shards.rows.chunks(shards_per_bar);
    let pitch = area.width / groups.len() as u16;
    let gap = u16::from(pitch > 1);
    let full = plot.height * 8;
    let bars = groups.clone().filter_map(|group| {
        let loads = group.iter().flatten().filter_map(|(.., value)| match *value {
            Figure::Bar(share, is_hot) => Some((share.unwrap_or(0.0), is_hot)),
            _ => None,
        });
        let (share, is_hot) = loads.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let steps = (share * f64::from(full)).ceil() as u64;
        Some(Bar::new(steps).text_value("").fg(table::bar_color(is_hot)))
    });
    let chart = BarChart::vertical(Vec::from_iter(bars)).bar_width(pitch - gap).bar_gap(gap);
    frame.render_widget(chart.max(full.into()), plot);

    let pitch = usize::from(pitch);
    let stride = LABEL_WIDTH.div_ceil(pitch).next_power_of_two();
    let width = stride * pitch;
    let labels = (0..groups.len()).step_by(stride).take(usize::from(axis.width) / width);
    let labels: Line = labels.map(|bar| format!("{:<width$}", bar * shards_per_bar)).collect();
    frame.render_widget(labels.dim(), axis);
}

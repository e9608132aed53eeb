//! The figures that are shown over time: one column for each interval, the newest on the right.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::Line;
use ratatui::widgets::{self, Axis, Dataset, GraphType, RenderDirection, Sparkline};

use super::panel::panel;
use crate::tools::top::timeline::{Point, Timeline};
use crate::tools::top::units;

/// The columns of a scale's labels, the same for all charts so that their times line up.
const SCALE_WIDTH: u16 = 9;

pub struct Chart<'a> {
    timeline: &'a Timeline,
    name: &'static str,
    color: Color,
    value: fn(&Point) -> Option<f64>,
    format: fn(Option<f64>) -> String,
    /// The top of the scale. Without one it follows the highest value in view.
    limit: Option<f64>,
}

impl<'a> Chart<'a> {
    pub fn overview(timeline: &'a Timeline) -> [Self; 4] {
        let chart = |name, color, value, format, limit| Self {
            timeline,
            name,
            color,
            value,
            format,
            limit,
        };
        let rate = |rate| units::count(rate) + "/s";
        let ratio = |ratio| units::percent(ratio, 1);
        let limit_bytes = timeline.latest.general.number("limit_maxbytes");
        [
            chart("Requests", Color::Cyan, |point| point.requests_per_sec, rate, None),
            chart("Hit ratio", Color::Green, |point| point.hit_ratio, ratio, Some(1.0)),
            chart("Evictions", Color::Yellow, |point| point.evictions_per_sec, rate, None),
            chart("Memory", Color::Magenta, |point| point.used_bytes, units::bytes, limit_bytes),
        ]
    }

    pub fn latency(timeline: &'a Timeline) -> [Self; 2] {
        let (format, limit) = (units::micros, None);
        let chart = |name, color, value| Self { timeline, name, color, value, format, limit };
        [
            chart("Read p99", Color::Cyan, |point| point.read_p99_micros),
            chart("Write p99", Color::Magenta, |point| point.write_p99_micros),
        ]
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect) {
        let columns = area.width.saturating_sub(SCALE_WIDTH + 4);
        let span_secs = self.timeline.interval.as_secs_f64() * f64::from(columns);
        let title = Line::from(vec![
            format!(" {} ", self.name).bold(),
            format!("{} ", self.now()).fg(self.color).bold(),
        ]);
        let note = format!("last {}", units::duration(Some(span_secs)));
        let inner = panel(frame, area, title, &note);
        let [scale, plot] = Layout::horizontal([Length(SCALE_WIDTH), Fill(1)]).areas(inner);

        let (values, top) = self.in_view(plot.width);
        for (value, row) in [(0.0, scale.rows().next_back()), (top, scale.rows().next())] {
            let label = format!("{} ", (self.format)(Some(value))).dim().into_right_aligned_line();
            frame.render_widget(label, row.unwrap_or_default());
        }
        let points: Vec<_> =
            values.iter().zip(0..).map(|(value, age)| Some((-f64::from(age), (*value)?))).collect();
        let runs: Vec<Vec<_>> = points
            .split(Option::is_none)
            .map(|run| run.iter().flatten().copied().collect())
            .collect();
        let dataset =
            Dataset::default().marker(Marker::Braille).graph_type(GraphType::Area).fg(self.color);
        let chart = widgets::Chart::new(runs.iter().map(|run| dataset.clone().data(run)).collect())
            .x_axis(Axis::default().bounds([1.0 - f64::from(plot.width), 0.0]))
            .y_axis(Axis::default().bounds([0.0, top]));
        frame.render_widget(chart, plot);
    }

    /// The form for a small terminal, in one row.
    pub fn draw_line(&self, frame: &mut Frame, area: Rect) {
        const STEPS: f64 = 8.0;
        let figure = Line::from(vec![
            format!(" {:<10}", self.name).bold(),
            format!("{:>8} ", self.now()).fg(self.color).bold(),
        ]);
        let [text, plot] = Layout::horizontal([Length(figure.width() as u16), Fill(1)]).areas(area);
        let (values, top) = self.in_view(plot.width);
        let heights =
            values.iter().map(|value| value.map(|value| (value / top * STEPS).ceil() as u64));
        let sparkline = Sparkline::default().data(heights).max(STEPS as u64);
        frame.render_widget(figure, text);
        frame.render_widget(sparkline.direction(RenderDirection::RightToLeft).fg(self.color), plot);
    }

    fn now(&self) -> String {
        (self.format)((self.value)(&self.timeline.points[0]))
    }

    /// The values that fit, newest first, and the top of their scale.
    fn in_view(&self, columns: u16) -> (Vec<Option<f64>>, f64) {
        let points = self.timeline.points.iter().take(columns.into());
        let values: Vec<_> = points.map(self.value).collect();
        let peak = values.iter().flatten().copied().fold(0.0, f64::max);
        let top = self.limit.map_or_else(|| units::round_up(peak), |limit| limit.max(peak));
        (values, top.max(1.0))
    }
}

//! The ratios as an SVG bar chart: a row for each scenario and a panel for each metric.
//!
//! Bars grow from 1× on a logarithmic axis, so that twice as good and twice as bad look equally
//! large, and to the right is always better.

use super::results::{Metric, OPS_PER_SEC, Outcome, P99, PER_CPU_SEC, Spread};

const LABELS_WIDTH: f64 = 225.0;
const PANEL_WIDTH: f64 = 275.0;
/// The part of a panel that holds the median as a number.
const FIGURE_WIDTH: f64 = 72.0;
const HEADER_HEIGHT: f64 = 108.0;
const ROW_HEIGHT: f64 = 22.0;
const MARGIN: f64 = 16.0;

const INK: &str = "#1f2328";
const FAINT: &str = "#59636e";
const BETTER: &str = "#4a90c2";
const WORSE: &str = "#e0823d";

struct Panel {
    title: &'static str,
    metric: Metric,
    lower_is_better: bool,
}

const PANELS: [Panel; 3] = [
    Panel { title: "Requests per CPU-second", metric: PER_CPU_SEC, lower_is_better: false },
    Panel { title: "Requests per second", metric: OPS_PER_SEC, lower_is_better: false },
    Panel { title: "p99 latency", metric: P99, lower_is_better: true },
];

pub fn draw(title: &str, method: &str, outcomes: &[Outcome]) -> String {
    let width = LABELS_WIDTH + PANEL_WIDTH * PANELS.len() as f64;
    let height = row_top(outcomes.len()) + MARGIN;
    let mut shapes = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" font-size="13">"#
        ),
        rectangle(0.0, 0.0, width, height, "#ffffff"),
        text(MARGIN, 28.0, INK, r#"font-size="18" font-weight="bold""#, title),
        text(MARGIN, 48.0, FAINT, "", &format!("{method}. Blue, to the right, is better.")),
    ];
    for (row, outcome) in outcomes.iter().enumerate() {
        if row % 2 == 0 {
            shapes.push(rectangle(0.0, row_top(row), width, ROW_HEIGHT, "#f3f5f7"));
        }
        shapes.push(text(MARGIN, row_top(row) + 15.5, INK, "", &outcome.label));
    }
    for (column, panel) in PANELS.iter().enumerate() {
        let ratios: Vec<Spread> = outcomes.iter().map(|o| o.ratio(panel.metric)).collect();
        panel.draw(LABELS_WIDTH + PANEL_WIDTH * column as f64, &ratios, &mut shapes);
    }
    shapes.join("\n") + "\n</svg>\n"
}

impl Panel {
    /// By how many doublings `ratio` is better than a draw.
    fn gain(&self, ratio: f64) -> f64 {
        if self.lower_is_better { -ratio.log2() } else { ratio.log2() }
    }

    fn draw(&self, left: f64, ratios: &[Spread], shapes: &mut Vec<String>) {
        let gains = || ratios.iter().flat_map(|r| [r.min, r.max]).map(|ratio| self.gain(ratio));
        let lowest = gains().fold(-1.0, f64::min).floor().max(-8.0);
        let highest = gains().fold(1.0, f64::max).ceil().min(8.0);
        let axis_width = PANEL_WIDTH - FIGURE_WIDTH - MARGIN;
        let x = |gain: f64| {
            let share = (gain.clamp(lowest, highest) - lowest) / (highest - lowest);
            left + FIGURE_WIDTH + axis_width * share
        };
        let bold = r#"font-weight="bold" text-anchor="middle""#;
        shapes.push(text(x(lowest.midpoint(highest)), HEADER_HEIGHT - 28.0, INK, bold, self.title));
        let step = ((highest - lowest) / 5.0).ceil() as i32;
        for gain in (lowest as i32..=highest as i32).filter(|gain| gain % step == 0) {
            let (at, colour) = (x(gain.into()), if gain == 0 { INK } else { "#d1d9e0" });
            shapes.push(rectangle(
                at - 0.5,
                HEADER_HEIGHT,
                1.0,
                row_top(ratios.len()) - HEADER_HEIGHT,
                colour,
            ));
            let tick = match if self.lower_is_better { -gain } else { gain } {
                doublings @ 0.. => format!("{}×", 1 << doublings),
                halvings => format!("1/{}", 1 << -halvings),
            };
            let small = r#"font-size="11" text-anchor="middle""#;
            shapes.push(text(at, HEADER_HEIGHT - 7.0, FAINT, small, &tick));
        }
        for (row, ratio) in ratios.iter().enumerate() {
            let (top, gain) = (row_top(row), self.gain(ratio.median));
            let colour = if gain >= 0.0 { BETTER } else { WORSE };
            let (from, to) = (x(gain.min(0.0)), x(gain.max(0.0)));
            shapes.push(rectangle(from, top + 4.0, to - from, ROW_HEIGHT - 8.0, colour));
            let [one, other] = [ratio.min, ratio.max].map(|ratio| x(self.gain(ratio)));
            let y = top + ROW_HEIGHT / 2.0;
            shapes.push(format!(
                r#"<path d="M{one:.1} {y}H{other:.1}m0 -3v6M{one:.1} {y}m0 -3v6" fill="none" stroke="{INK}"/>"#
            ));
            let figure = format!("{:.2}×", ratio.median);
            shapes.push(text(
                left + FIGURE_WIDTH - 10.0,
                top + 15.5,
                INK,
                r#"text-anchor="end""#,
                &figure,
            ));
        }
    }
}

fn row_top(row: usize) -> f64 {
    HEADER_HEIGHT + ROW_HEIGHT * row as f64
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, fill: &str) -> String {
    format!(r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{fill}"/>"#)
}

fn text(x: f64, y: f64, fill: &str, attributes: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y}" fill="{fill}" {attributes}>{words}</text>"#)
}

//! Rounds into figures, and figures into tables. Every ratio is utsuwa's figure over its peer's.

use std::fmt;

use crate::driver::Sample;
use crate::table::Table;
use crate::units;

pub type Metric = fn(&Sample) -> f64;

pub const PER_CPU_SEC: Metric = |sample| sample.per_cpu_sec;
pub const OPS_PER_SEC: Metric = |sample| sample.report.ops_per_sec;
pub const P50: Metric = |sample| sample.report.p50_us;
pub const P99: Metric = |sample| sample.report.p99_us;
const P999: Metric = |sample| sample.report.p999_us;
const CPU_MICROS: Metric = |sample| 1e6 / sample.per_cpu_sec;
const HIT_RATIO: Metric = |sample| sample.report.hit_ratio();

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = figures.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let (min, max) = (*sorted.first()?, *sorted.last()?);
        let median = sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]);
        Some(Self { min, median, max })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.2} ({:.2}..{:.2})", self.median, self.min, self.max)
    }
}

/// One scenario's samples, a round each. There is at least one round.
#[derive(Default)]
pub struct Outcome {
    pub name: String,
    /// Whether the peer is utsuwa itself, speaking text.
    pub against_text: bool,
    pub subject: Vec<Sample>,
    pub peer: Vec<Sample>,
    /// Empty if the floor was not measured.
    pub floor: Vec<Sample>,
    /// The share of the machine's CPU time that a hypervisor took, in the worst round.
    pub steal: f64,
}

impl Outcome {
    pub fn label(&self) -> String {
        if self.against_text { format!("{} vs text", self.name) } else { self.name.clone() }
    }

    pub fn ratio(&self, metric: Metric) -> Spread {
        let rounds = self.subject.iter().zip(&self.peer);
        Spread::of(rounds.map(|(ours, theirs)| metric(ours) / metric(theirs))).expect("one round")
    }

    pub fn summary(&self) -> String {
        let [cpu, ops, p50, p99] = [PER_CPU_SEC, OPS_PER_SEC, P50, P99].map(|m| self.ratio(m));
        let (label, steal) = (self.label(), units::percent(self.steal));
        format!("  {label:24} per CPU-s {cpu}  ops/s {ops}  p50 {p50}  p99 {p99}  steal {steal}")
    }

    /// The medians of utsuwa, its peer and the floor.
    fn medians(&self, metric: Metric, show: fn(f64) -> String) -> [String; 3] {
        [&self.subject, &self.peer, &self.floor].map(|samples| {
            Spread::of(samples.iter().map(metric)).map_or_else(String::new, |s| show(s.median))
        })
    }

    fn both(&self, metric: Metric, show: fn(f64) -> String) -> String {
        let [ours, theirs, _] = self.medians(metric, show);
        if ours.is_empty() { ours } else { format!("{ours} / {theirs}") }
    }
}

pub fn tables(outcomes: &[Outcome], peer: &str) -> String {
    let mut throughput = Table::new([
        "Scenario",
        "Requests per CPU-second",
        "Ratio",
        "Floor",
        "Requests per second",
        "Ratio",
        "Floor",
        "CPU µs a request",
        "Hits",
        "Steal",
    ]);
    let mut latency =
        Table::new(["Scenario", "p50 µs", "Ratio", "p99 µs", "Ratio", "p99.9 µs", "Ratio"]);
    for outcome in outcomes {
        let rates = [PER_CPU_SEC, OPS_PER_SEC].into_iter().flat_map(|metric| {
            let [.., floor] = outcome.medians(metric, units::count);
            [outcome.both(metric, units::count), outcome.ratio(metric).to_string(), floor]
        });
        let rest = [
            outcome.both(CPU_MICROS, units::brief),
            outcome.both(HIT_RATIO, units::percent),
            units::percent(outcome.steal),
        ];
        throughput.row([outcome.label()].into_iter().chain(rates).chain(rest));
        let quantiles = [P50, P99, P999].into_iter().flat_map(|metric| {
            [outcome.both(metric, units::brief), outcome.ratio(metric).to_string()]
        });
        latency.row([outcome.label()].into_iter().chain(quantiles));
    }
    let mut legend = format!("Pairs and ratios are utsuwa / {peer}.");
    if outcomes.iter().any(|outcome| outcome.against_text) {
        legend += " Rows marked \"vs text\" compare utsuwa with itself on the text protocol.";
    }
    format!("{legend}\n\n{throughput}\n{latency}")
}

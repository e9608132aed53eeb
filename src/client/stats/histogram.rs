//! A histogram as `stats` gives it: `NAME:le_BOUND` for each cumulative bucket, and `NAME:count`.

use super::Stats;

#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    /// Each upper bound with the count up to it, ascending. The last bound is infinite.
    pub buckets: Vec<(f64, f64)>,
}

impl Histogram {
    pub fn read(stats: &Stats, name: &str) -> Option<Self> {
        let count = stats.number(&format!("{name}:count"))?;
        let mut buckets: Vec<(f64, f64)> = stats
            .starting_with(&format!("{name}:le_"))
            .filter_map(|(bound, count)| bound.parse().ok().zip(count.parse().ok()))
            .collect();
        buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
        buckets.push((f64::INFINITY, count));
        Some(Self { buckets })
    }

    pub fn count(&self) -> f64 {
        self.buckets.last().map_or(0.0, |(_, count)| *count)
    }

    /// What was added after `earlier`.
    pub fn since(mut self, earlier: &Self) -> Self {
        self.buckets.iter_mut().zip(&earlier.buckets).for_each(|(now, then)| now.1 -= then.1);
        self
    }

    /// Takes the values of a bucket to be spread evenly, as Prometheus does.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let rank = Some(share * self.count()).filter(|rank| *rank > 0.0)?;
        let (mut floor, mut below) = (0.0, 0.0);
        for &(bound, count) in self.buckets.iter().filter(|(bound, _)| bound.is_finite()) {
            if count >= rank {
                return Some(floor + (bound - floor) * (rank - below) / (count - below));
            }
            (floor, below) = (bound, count);
        }
        Some(floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn histogram(fields: &str) -> Histogram {
        Histogram::read(&Stats::of(fields), "a").unwrap()
    }

    #[test]
    fn a_quantile_lies_within_its_bucket_or_on_the_last_bound() {
        let histogram = histogram("a:le_16=90 a:le_8=50 a:le_4=0 a:count=100 b:le_2=7");
        let quantiles = [0.25, 0.7, 0.99].map(|share| histogram.quantile(share));
        assert_eq!(quantiles, [6.0, 12.0, 16.0].map(Some));
    }

    #[test]
    fn an_interval_has_only_its_own_values() {
        let earlier = histogram("a:le_1=1000 a:le_2=1000 a:count=1000");
        let later = histogram("a:le_1=1000 a:le_2=1002 a:count=1002");
        assert_eq!(later.since(&earlier).quantile(0.5), Some(1.5));
        assert_eq!(earlier.clone().since(&earlier).quantile(0.5), None);
    }
}

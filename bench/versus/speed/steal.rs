//! The CPU time that a hypervisor withholds, and the choice of rounds that it disturbed least.

use std::fs;

use crate::Result;

/// A round is run again if more than this share of the machine's CPU time was stolen.
const TOLERATED: f64 = 0.02;

/// No figure is given if a round with more steal than this had to be kept.
pub const SPOILING: f64 = 0.05;

/// The clock ticks of all CPUs since boot.
#[derive(Clone, Copy)]
pub struct Ticks {
    stolen: u64,
    total: u64,
}

impl Ticks {
    fn now() -> Result<Self> {
        Self::parse(&fs::read_to_string("/proc/stat")?)
    }

    pub fn parse(stat: &str) -> Result<Self> {
        // Steal is the eighth figure, and those after it are counted in the first two as well.
        let figures = stat.split_whitespace().skip(1).take(8).map(str::parse);
        let figures = figures.collect::<Result<Vec<u64>, _>>()?;
        let stolen = *figures.get(7).ok_or("/proc/stat has no steal time")?;
        Ok(Self { stolen, total: figures.iter().sum() })
    }

    pub fn stolen_since(self, start: Self) -> f64 {
        let total = self.total.saturating_sub(start.total).max(1);
        self.stolen.saturating_sub(start.stolen) as f64 / total as f64
    }
}

/// Runs `round`, and returns the share of CPU time that was stolen meanwhile beside its result.
pub fn watch<T>(round: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let start = Ticks::now()?;
    let result = round()?;
    Ok((Ticks::now()?.stolen_since(start), result))
}

/// Runs numbered rounds until `wanted` were undisturbed or `most` have run, and keeps the
/// `wanted` with the least steal, least first. Spoiled ones are left out too, if at least half remain.
/// The choice never looks at a round's result.
pub fn calmest<T>(
    wanted: usize,
    most: usize,
    mut round: impl FnMut(usize) -> Result<(f64, T)>,
) -> Result<Vec<(f64, T)>> {
    let mut rounds: Vec<(f64, T)> = Vec::new();
    while rounds.len() < most
        && rounds.iter().filter(|(steal, _)| *steal <= TOLERATED).count() < wanted
    {
        rounds.push(round(rounds.len())?);
    }
    rounds.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    let sound = rounds.iter().filter(|(steal, _)| *steal <= SPOILING).count();
    rounds.truncate(if 2 * sound >= wanted { sound.min(wanted) } else { wanted });
    Ok(rounds)
}

//! How much of memcached's rate is left when its clients reach it through a server that follows it.

use std::num::NonZeroU32;
use std::time::Duration;

use super::tool::Tool;
use crate::load::workload::{Protocol, Workload};
use crate::load::{self, Timing};
use crate::server::{Pair, Server, Setup};
use crate::table::Table;
use crate::{Result, units};

const PIPELINE: u32 = 32;
const ROUNDS: usize = 3;

/// Each row is the round with the median ratio.
pub fn run(pair: &Pair, setup: &Setup, workload: Workload, window: Duration) -> Result<()> {
    let [utsuwa, peer] = pair.programs();
    let servers = [peer.start(setup)?, utsuwa.start(setup)?];
    load::preload(&mut servers[0].client()?, &workload)?;
    let _tool = Tool::follow(&utsuwa, &["--quiet-for", "1d"], &servers)?;
    let timing = Timing { warm_up: window / 10, window };
    let mut table = Table::new(["Protocol", "memcached, ops/s", "Passed through, ops/s", "Ratio"]);
    for protocol in [Protocol::Text, Protocol::Meta, Protocol::Binary] {
        let workload = Workload { protocol, pipeline: PIPELINE, ..workload.clone() };
        let rate = |server: &Server| -> Result<f64> {
            let report =
                load::generate(server.address, &workload, NonZeroU32::MIN, timing, |_| ())?;
            if report.misses_per_sec + report.refused_per_sec > 0.0 {
                return Err(
                    "some requests missed or were refused: raise -m, or lower --keys".into()
                );
            }
            Ok(report.ops_per_sec)
        };
        let rounds = (0..ROUNDS).map(|_| Ok([rate(&servers[0])?, rate(&servers[1])?]));
        let mut rounds = rounds.collect::<Result<Vec<_>>>()?;
        rounds.sort_by(|[a, b], [c, d]| (b / a).total_cmp(&(d / c)));
        let [own, passed] = rounds[ROUNDS / 2];
        table.print_row([
            format!("{protocol:?}"),
            units::count(own),
            units::count(passed),
            units::brief(passed / own),
        ]);
    }
    Ok(())
}

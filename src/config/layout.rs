//! How many shards run, and on which CPUs.
//!
//! Every shard's share of `-m` lies between the least that a store needs and the most it can address.

use std::ops::RangeInclusive;

use super::flags::Flags;
use super::values::{MIB, format_size};
use crate::service::{CpuList, HostCpus};
use crate::store;

pub struct Placement {
    /// One entry a shard: the CPU to pin it to, if any.
    pub cpus: Vec<Option<usize>>,
    /// All CPUs that the shards may be pinned to, if there are more of them than shards.
    pub choices: Vec<usize>,
    /// How many CPUs the shards can keep busy.
    pub usable_cpus: usize,
}

impl Placement {
    pub fn warning(&self) -> Option<String> {
        let (shards, cpus) = (self.cpus.len(), self.usable_cpus);
        (shards > cpus).then(|| {
            format!(
                "{shards} shards share {cpus} CPU{}, so requests will wait for one: use -t {cpus}, \
                 or give the server more CPUs",
                if cpus == 1 { "" } else { "s" }
            )
        })
    }
}

/// Without `-t`, `flash_shards` are preferred to one for each CPU, since any other count would lose
/// the items on flash.
pub fn place_shards(
    flags: &Flags,
    host: &HostCpus,
    flash_shards: Option<usize>,
    notices: &mut Vec<String>,
) -> Result<Placement, String> {
    if let Some(cpu) = flags.cpus.iter().flatten().find(|cpu| !host.cpus.contains(cpu)) {
        return Err(format!(
            "--cpus names CPU {cpu}, but this process may use only {}: choose among those, or \
             widen its affinity (taskset, CPUAffinity=)",
            CpuList(&host.cpus)
        ));
    }
    let cores = flags.cpus.as_ref().map_or(host.usable_cores, Vec::len);
    let allowed = allowed_shards(flags)?;
    let wanted = flags.threads.map_or(cores, usize::from);
    let usual = wanted.clamp(*allowed.start(), *allowed.end());
    let kept = flash_shards.filter(|kept| flags.threads.is_none() && allowed.contains(kept));
    let shards = kept.unwrap_or(usual);
    let share_bytes = store::Settings::min_share_bytes(flags.max_item_size);
    if shards != usual {
        notices.push(format!(
            "keeping -t {shards}, which the flash files are divided for: -t {usual} would suit the \
             CPUs, and lose the items on flash once"
        ));
    } else if shards < wanted {
        notices.push(format!(
            "starting {shards} of {wanted} shards, since each needs {} MiB: -m {} would run all",
            share_bytes.div_ceil(MIB),
            (wanted * share_bytes).div_ceil(MIB)
        ));
    } else if shards > wanted {
        notices.push(format!(
            "starting {shards} shards instead of {wanted}, since one holds at most {} MiB",
            store::Settings::MAX_LIMIT_BYTES / MIB
        ));
    }

    // A quota buys time on any of the CPUs. Were each container to pin itself to the first few,
    // they would all queue there while the rest of the host stood idle.
    let under_quota = host.usable_cores < host.cpus.len();
    let cpus = match &flags.cpus {
        Some(chosen) => chosen.as_slice(),
        None if flags.no_pin || under_quota => &[],
        None => &host.cpus,
    };
    let mut in_turn = cpus.iter().copied().cycle();
    let has_choice = flags.cpus.is_none() && shards < cpus.len();
    Ok(Placement {
        cpus: (0..shards).map(|_| in_turn.next()).collect(),
        choices: if has_choice { cpus.to_vec() } else { Vec::new() },
        usable_cpus: cores.min(host.usable_cores),
    })
}

/// The counts of shards among which `-m` can be divided.
fn allowed_shards(flags: &Flags) -> Result<RangeInclusive<usize>, String> {
    let (memory_bytes, value_bytes) = (flags.memory_limit, flags.max_item_size);
    let memory_mib = memory_bytes / MIB;
    let least_bytes = store::Settings::min_limit_bytes(value_bytes);
    if memory_bytes < least_bytes {
        return Err(format!(
            "-m {memory_mib} is too small for -I {}: use -m {} or more",
            format_size(value_bytes),
            least_bytes.div_ceil(MIB)
        ));
    }
    let fewest = memory_bytes.div_ceil(store::Settings::MAX_LIMIT_BYTES);
    Ok(fewest..=(memory_bytes / store::Settings::min_share_bytes(value_bytes)).max(fewest))
}

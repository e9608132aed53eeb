//! Raises the process's limits, before any core needs them.

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

use super::error::Error;
use super::settings::Settings;

/// glommio's rings and wake-ups, and the core's own ring.
const DESCRIPTORS_PER_CORE: u64 = 8;
/// Standard streams, listeners, internal connections and the files that a reload reads.
const SPARE_DESCRIPTORS: u64 = 32;

const NOFILE_CURE: &str =
    "raise it with ulimit -n, LimitNOFILE= in systemd, or --ulimit nofile= in Docker";

/// Runs before privileges are dropped, since only root can raise a hard limit.
pub fn raise_limits(settings: &Settings, warnings: &mut Vec<String>) -> Result<(), Error> {
    // Rings count as locked memory too.
    raise(Resource::RLIMIT_MEMLOCK, if settings.lock_memory { RLIM_INFINITY } else { 0 });

    let own = SPARE_DESCRIPTORS + DESCRIPTORS_PER_CORE * settings.cpus.len() as u64;
    let clients = settings.shard.max_connections as u64;
    let descriptors = raise(Resource::RLIMIT_NOFILE, own + clients);
    if descriptors <= own {
        let cause = format!("the limit of {descriptors} open files leaves none for clients");
        return Err(Error::new(cause, format!("{NOFILE_CURE}, to {}", own + clients)));
    } else if descriptors < own + clients {
        warnings.push(format!(
            "the limit of {descriptors} open files is too low for -c {clients}: {NOFILE_CURE}, to {}",
            own + clients
        ));
    }

    if settings.core_dumps && raise(Resource::RLIMIT_CORE, RLIM_INFINITY) == 0 {
        let cure = "raise it with ulimit -c or LimitCORE= in systemd, or remove -r";
        return Err(Error::new("-r asks for core dumps, but their hard limit is 0", cure));
    }
    Ok(())
}

/// Lifts the soft limit to the hard one, and both to `wanted` if that is more and is allowed.
/// Returns the limit that is then in force.
fn raise(resource: Resource, wanted: u64) -> u64 {
    let Ok((soft, hard)) = getrlimit(resource) else { return RLIM_INFINITY };
    let mut tries = [wanted.max(hard), hard].into_iter();
    tries.find(|&limit| setrlimit(resource, limit, limit).is_ok()).unwrap_or(soft)
}

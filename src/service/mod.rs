//! The process around the cores: limits, sockets, privileges, secrets, logs and signals.
//!
//! `start` claims what the server needs and sets it going, and `server` runs and stops it. The
//! other modules are their parts.

mod access;
mod contention;
mod duties;
mod error;
mod flash;
mod handover;
mod host;
mod listen;
mod log;
mod memory_file;
pub mod metrics;
mod passwords;
mod placement;
mod preflight;
mod private_file;
mod process;
mod progress;
mod report;
mod server;
mod settings;
mod start;
mod supervisor;
mod tls;

use std::process::ExitCode;

pub use self::error::{Error, SYSTEM_ERROR};
pub use self::flash::labelled_shards;
use self::handover::{Predecessor, Search};
pub use self::host::{CpuList, HostCpus};
pub use self::log::{flush_log, start_logging};
pub use self::settings::{Endpoint, Listen, MemoryFileSettings, PasswordFile, Security, Settings};
use self::start::Ready;
pub use self::tls::{CipherList, TlsSettings, TlsVersion};

/// Serves until a signal or the `shutdown` command says to stop, or a successor has taken over.
pub fn serve(settings: Settings) -> Result<ExitCode, Error> {
    if settings.daemon
        && let Some(status) = process::go_into_background()?
    {
        return Ok(status);
    }
    log::set_verbosity(settings.verbosity);
    log::abort_on_panic();
    let fingerprint = handover::fingerprint(&settings);
    let found = match Predecessor::find(&settings, fingerprint)? {
        Search::Nobody => None,
        Search::Found(predecessor, offered) => Some((*predecessor, offered)),
        Search::Unchanged => {
            tracing::info!("not taking over, since the binary and the settings are unchanged");
            log::flush_log();
            drop(settings.daemon.then(process::report_success));
            return Ok(ExitCode::SUCCESS);
        }
    };
    Ready::new(settings, found)?.serve(fingerprint)?.run()?;
    Ok(ExitCode::SUCCESS)
}

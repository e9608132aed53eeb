//! The process around the cores: limits, sockets, privileges, secrets, logs and signals.
//!
//! `start` claims what the server needs and sets it going, and `server` runs and stops it. The
//! other modules are their parts.

mod access;
mod contention;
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

pub use self::error::Error;
pub use self::flash::labelled_shards;
pub use self::host::{CpuList, Host};
pub use self::log::{flush_log, start_logging};
pub use self::memory_file::MemoryFileSettings;
pub use self::settings::{Endpoint, Listen, PasswordFile, Security, Settings};
use self::start::Ready;
pub use self::tls::{CipherList, TlsSettings, TlsVersion};

/// The exit status after an [`Error`]. It is from sysexits.h, as memcached uses it.
pub const SYSTEM_ERROR: u8 = 71;

/// Serves until a signal or the `shutdown` command says to stop, or a successor has taken over.
pub fn serve(settings: Settings) -> Result<ExitCode, Error> {
    if settings.daemon
        && let Some(status) = process::go_into_background()?
    {
        return Ok(status);
    }
    log::set_verbosity(settings.verbosity);
    log::abort_on_panic();
    Ready::new(settings)?.serve()?.run()?;
    Ok(ExitCode::SUCCESS)
}

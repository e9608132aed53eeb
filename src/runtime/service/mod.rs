//! The process around the cores: limits, sockets, privileges, secrets, logs and signals.
//!
//! Start-up either succeeds or writes one line. Notices and warnings are held back until it has
//! succeeded. The thread that starts the others then stays to take signals and to reload files.

mod access;
mod error;
mod flash;
mod host;
mod listen;
mod log;
mod passwords;
mod placement;
mod preflight;
mod process;
mod report;
mod secret;
mod settings;
mod supervisor;
mod tls;

use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use self::access::Reloader;
pub use self::error::Error;
pub use self::host::{CpuList, Host};
pub use self::log::{flush_log, start_logging};
use self::placement::Claims;
use self::process::OwnedFile;
pub use self::settings::{
    Endpoint, Listen, PasswordFile, Security, Settings, TlsSettings, TlsVersion,
};
use self::supervisor::Signals;
use super::core::Cores;
use super::memory_file::MemoryFile;
use super::plan::{Listener, Plan};
use crate::{monitor, shard};

/// Serves until a signal or the `shutdown` command says to stop.
pub fn serve(mut settings: Settings) -> Result<ExitCode, Error> {
    if settings.daemon && !process::is_detached_copy() {
        return process::start_detached_copy();
    }
    log::set_verbosity(settings.verbosity);
    log::abort_on_panic();

    let mut warnings = Vec::new();
    let Prepared {
        mut reloader,
        signals,
        listeners,
        inherited,
        metrics,
        socket_file: _socket_file,
    } = prepare(&settings, &mut warnings)?;
    log::start_writer().map_err(system("start the log's thread"))?;
    let mut claims = Claims::default();
    if !settings.cpu_choices.is_empty() {
        let chosen = claims.choose(&settings.cpu_choices, settings.cpus.len());
        settings.cpus = chosen.into_iter().map(Some).collect();
    }
    let metrics_address = metrics.as_ref().and_then(|listener| listener.local_addr().ok());
    let line = report::start_up_line(&settings, &listeners, inherited, metrics_address);

    let store = &mut settings.shard.store;
    let open = |flash| flash::open(&settings.flash_paths, flash, store.shards);
    let flash_files = store.flash.as_mut().map(open).transpose()?;

    // memcached serves without a pid file or locked memory if it must, and so do we.
    let pid_file = settings.pid_file.as_deref().map(process::write_pid_file).transpose();
    warnings.extend(pid_file.as_ref().err().map(Error::to_string));
    let cores = Cores::start(Plan {
        shard: shard::Settings {
            reported: report::settings_rows(&settings, &listeners),
            ..settings.shard.clone()
        },
        cpus: settings.cpus.clone(),
        listeners,
        internal: connect_own_clients(metrics, &mut reloader)
            .map_err(system("start the metrics or watchdog thread"))?,
        io: settings.io,
        spin: settings.spin,
        flash_files,
        services: reloader.access(),
        memory_file: (settings.memory_file.as_ref())
            .map(|file| MemoryFile::open(file, &settings.cpus, supervisor::extend_timeout)),
    })?;
    if settings.lock_memory {
        warnings.extend(process::lock_memory().err().map(|error| error.to_string()));
    }

    settings
        .notices
        .iter()
        .chain(cores.notice())
        .for_each(|notice| tracing::info!("notice: {notice}"));
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    reloader.log_doubts();
    cores.memory_file().inspect(|file| file.report(settings.shard.memory_bytes));
    flash::report(&settings);
    tracing::info!("{line}");
    flush_log();
    if settings.daemon {
        process::detach(&settings).map_err(system("go into the background"))?;
    }
    supervisor::announce_ready(&line);

    signals.wait_for_stop(reloader);
    cores.stop(inherited);
    Ok(ExitCode::SUCCESS)
}

struct Prepared {
    reloader: Reloader,
    signals: Signals,
    listeners: Vec<Listener>,
    /// Whether the listeners came from systemd.
    inherited: bool,
    metrics: Option<TcpListener>,
    socket_file: Option<OwnedFile>,
}

/// Does what may need root, and gives root up.
fn prepare(settings: &Settings, warnings: &mut Vec<String>) -> Result<Prepared, Error> {
    let tls = settings.tls.as_ref().map(|tls| tls.client_certificates);
    let mut listeners = listen::inherit(tls)?;
    let inherited = !listeners.is_empty();
    preflight::raise_limits(settings, warnings)?;
    let reloader = Reloader::load(settings)?;
    // Whoever can connect may already ask for a clean stop.
    let signals = Signals::block().map_err(system("block signals"))?;
    if !inherited && settings.listen.unix_socket.is_none() {
        listeners = listen::open_tcp(&settings.listen, tls)?;
    }
    let metrics = settings.metrics.as_ref().map(listen::open_metrics).transpose()?;

    process::become_user(settings.user.as_deref(), warnings)?;
    if settings.core_dumps {
        process::allow_core_dumps()?;
    }
    // The socket file comes last, so that it belongs to the user of -u.
    let mut socket_file = None;
    if let Some(path) = settings.listen.unix_socket.as_ref().filter(|_| !inherited) {
        let (listener, file) = listen::open_unix(path, &settings.listen)?;
        listeners.push(listener);
        socket_file = Some(file);
    }

    warnings.extend(reloader.check_reloadable());
    warnings.extend(report::exposure_warning(&listeners, settings.password_file.is_some()));
    warnings.extend(report::memory_warning(settings));
    Ok(Prepared { reloader, signals, listeners, inherited, metrics, socket_file })
}

/// Connects the reloader and the threads that watch the cores, and returns the cores' ends.
fn connect_own_clients(
    metrics: Option<TcpListener>,
    reloader: &mut Reloader,
) -> io::Result<Vec<UnixStream>> {
    let mut far_ends = Vec::new();
    let mut connect = || {
        let (near, far) = UnixStream::pair()?;
        far_ends.push(far);
        io::Result::Ok(near)
    };
    reloader.connect(&mut connect)?;
    if let Some(listener) = metrics {
        monitor::metrics::spawn(listener, connect()?)?;
    }
    if let Some(timeout) = sd_notify::watchdog_enabled() {
        supervisor::spawn_watchdog(connect()?, timeout)?;
    }
    Ok(far_ends)
}

/// For the calls that fail only where the process is starved or confined.
fn system(task: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| {
        let cure = "raise `ulimit -u` and `ulimit -n`, and check any sandbox";
        Error::new(format!("cannot {task} ({error})"), cure)
    }
}

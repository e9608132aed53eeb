//! A start, which changes nothing until it is sure to serve.
//!
//! [`Ready::new`] checks and claims all that the server needs. Whatever it refuses, the saved cache
//! and the flash files stay as they were. Only [`Ready::serve`] uses them up.

use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use super::access::Reloader;
use super::contention::Contention;
use super::error::Error;
use super::flash::{self, FlashFiles};
use super::listen::Listening;
use super::memory_file::MemoryFile;
use super::placement::CpuClaims;
use super::server::Server;
use super::settings::Settings;
use super::supervisor::{self, Signals};
use super::{log, preflight, process, report};
use crate::runtime::core::Standby;
use crate::runtime::plan::{Origin, Plan};
use crate::store::Store;
use crate::{monitor, shard};

/// A server that has all it needs.
pub struct Ready {
    /// Its notices and warnings are held back, so that a refusal is the only line of the log.
    settings: Settings,
    reloader: Reloader,
    signals: Signals,
    listening: Listening,
    cpu_claims: CpuClaims,
    memory_file: Option<MemoryFile>,
    flash_files: Option<FlashFiles>,
    origin: Origin,
    standby: Standby,
    stores: Vec<Store>,
}

impl Ready {
    pub fn new(mut settings: Settings) -> Result<Self, Error> {
        let mut warnings = Vec::new();
        let (mut reloader, signals, listening) = claim_as_root(&settings, &mut warnings)?;
        settings.warnings.extend(warnings);
        log::start_writer().map_err(system("start the log's thread"))?;

        // This waits for a predecessor that still saves, and so comes before all else that one has.
        let memory_file = settings.memory_file.as_ref().map(MemoryFile::claim);
        let (store, run) = (&mut settings.shard.store, random()?);
        let claim = |tier| FlashFiles::claim(&settings.flash_paths, tier, store.shards, run);
        let flash_files = store.flash.as_mut().map(claim).transpose()?;
        let mut cpu_claims = CpuClaims::default();
        if !settings.cpu_choices.is_empty() {
            let chosen = cpu_claims.choose(&settings.cpu_choices, settings.cpus.len());
            settings.cpus = chosen.into_iter().map(Some).collect();
        }

        let saved = memory_file.as_ref().and_then(MemoryFile::origin);
        let origin = saved.unwrap_or(Origin { hash_seed: random()?, started: Instant::now() });
        let (listeners, metrics) = listening.duplicate().map_err(system("share the listeners"))?;
        let (standby, stores) = Standby::new(Plan {
            shard: shard::Settings {
                reported: report::settings_rows(&settings, &listeners),
                ..settings.shard.clone()
            },
            origin,
            cpus: settings.cpus.clone(),
            listeners,
            internal: connect_own_clients(metrics, &mut reloader)
                .map_err(system("start the metrics or watchdog thread"))?,
            io: settings.io,
            spin: settings.spin,
            flash_files: flash_files.as_ref().map(FlashFiles::files),
            services: reloader.access(),
        })?;
        flash_files.iter().try_for_each(FlashFiles::allocate)?;
        Ok(Self {
            settings,
            reloader,
            signals,
            listening,
            cpu_claims,
            memory_file,
            flash_files,
            origin,
            standby,
            stores,
        })
    }

    pub fn serve(mut self) -> Result<Server, Error> {
        let settings = &mut self.settings;
        let (mut stores, mut rows) = (self.stores, Vec::new());
        if let Some(file) = &mut self.memory_file {
            stores = file.load(stores, &settings.cpus)?;
            rows = file.rows();
        }
        self.flash_files.iter_mut().try_for_each(FlashFiles::commit)?;

        // memcached serves without these files or locked memory if it must, and so do we.
        let pid_file = settings.pid_file.as_deref().map(process::write_pid_file).transpose();
        settings.warnings.extend(pid_file.as_ref().err().map(Error::to_string));
        let ports = settings.port_file.as_deref().map(|path| self.listening.write_ports(path));
        settings.warnings.extend(ports.and_then(Result::err).map(|error| error.to_string()));
        settings.notices.extend(self.standby.notice().cloned());
        let line = report::start_up_line(settings, &self.listening, self.standby.io_driver());
        let contention = Contention::new(settings, self.standby.thread_ids());
        let cores = self.standby.serve(stores, rows);
        if settings.lock_memory {
            settings.warnings.extend(process::lock_memory().err().map(|error| error.to_string()));
        }

        settings.notices.iter().for_each(|notice| tracing::info!("notice: {notice}"));
        settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.reloader.log_notices();
        self.memory_file.iter().for_each(|file| file.report(settings.shard.memory_bytes));
        flash::report(settings);
        tracing::info!("{line}");
        log::flush_log();
        if let Some(Err(error)) = settings.daemon.then(|| process::detach(settings)) {
            tracing::warn!("cannot go into the background ({error}): try without -d");
        }
        supervisor::announce_ready(&line);
        Ok(Server {
            cores,
            origin: self.origin,
            cpus: self.settings.cpus,
            reloader: self.reloader,
            signals: self.signals,
            contention,
            listening: self.listening,
            memory_file: self.memory_file,
            flash_files: self.flash_files,
            cpu_claims: self.cpu_claims,
            pid_file: pid_file.ok().flatten(),
        })
    }
}

/// Does what may need root, and gives root up.
fn claim_as_root(
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<(Reloader, Signals, Listening), Error> {
    let mut listening = Listening::inherit(settings)?;
    preflight::raise_limits(settings, warnings)?;
    // Whoever can connect may already ask for a clean stop.
    let signals = Signals::block().map_err(system("block signals"))?;
    let reloader = Reloader::load(settings, || {
        listening.open_ports(settings)?;
        process::become_user(settings.user.as_deref(), warnings)
    })?;
    if settings.core_dumps {
        process::allow_core_dumps()?;
    }
    // The socket file comes last, so that it belongs to the user of -u.
    listening.open_socket_file(settings)?;

    warnings.extend(reloader.check_reloadable());
    let has_passwords = settings.password_file.is_some();
    warnings.extend(report::exposure_warning(listening.listeners(), has_passwords));
    warnings.extend(report::memory_warning(settings));
    Ok((reloader, signals, listening))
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

fn random() -> Result<u64, Error> {
    getrandom::u64().map_err(|error| {
        Error::new(format!("cannot call getrandom ({error})"), "check any sandbox")
    })
}

/// For the calls that fail only where the process is starved or confined.
fn system(task: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| {
        let cure = "raise `ulimit -u` and `ulimit -n`, and check any sandbox";
        Error::new(format!("cannot {task} ({error})"), cure)
    }
}

//! Start-up, which changes nothing on disk until the server is sure to serve.
//!
//! [`Ready::new`] checks and claims all that the server needs. Whatever it refuses, the saved cache
//! and the flash files stay as they were, and a predecessor goes on serving. Only [`Ready::serve`]
//! uses them up.

use std::fs::File;
use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::memfd::{MFdFlags, memfd_create};
use tokio::task::AbortHandle;

use super::access::Reloader;
use super::contention::Contention;
use super::duties::Duties;
use super::error::Error;
use super::flash::{self, FlashFiles};
use super::handover::{Control, Door, Predecessor};
use super::listen::{Listening, Offered};
use super::memory_file::{self, MemoryFile};
use super::placement::CpuClaims;
use super::private_file::find_file;
use super::server::Server;
use super::settings::Settings;
use super::supervisor::{self, Signals};
use super::{log, preflight, process, report};
use crate::runtime::{Plan, Standby, StartingPoint};
use crate::shard;
use crate::snapshot::LoadCounts;
use crate::store::Store;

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
    origin: StartingPoint,
    standby: Standby,
    stores: Vec<Store>,
    own_clients: OwnClients,
    door: Option<Door>,
    predecessor: Option<Predecessor>,
    /// A file in memory to which the predecessor saves its items, if the two share a flash file.
    /// Two servers cannot use one flash file at once, so the items cannot move over links.
    transfer_file: Option<File>,
}

/// The parts of the process that are connected to the cores.
struct OwnClients {
    metrics: Option<AbortHandle>,
    watchdog: Option<Duration>,
    /// For `--handover`.
    control: Option<UnixStream>,
}

impl Ready {
    pub fn new(
        mut settings: Settings,
        found: Option<(Predecessor, Offered)>,
    ) -> Result<Self, Error> {
        let ((predecessor, offered), mut warnings) = (found.unzip(), Vec::new());
        let (mut reloader, signals, listening) =
            claim_as_root(&settings, offered.unwrap_or_default(), &mut warnings)?;
        settings.warnings.extend(warnings);
        predecessor.iter().try_for_each(|it| it.check_shares_listener(&listening))?;
        let door = settings.handover.as_deref().filter(|_| predecessor.is_none());
        let door = door.map(Door::open).transpose()?;
        log::start_writer().map_err(system("start the log's thread"))?;

        // This waits for a server that is still saving, which holds the flash files until then.
        let held = predecessor.as_ref().map_or(&[][..], |it| &it.files);
        let memory_file = settings.memory_file.as_ref();
        let memory_file = memory_file.map(|file| MemoryFile::claim(file, held));
        let (store, paths, run) = (&mut settings.shard.store, &settings.flash_paths, random()?);
        let claim = |tier| FlashFiles::claim(paths, tier, store.shards, run, held);
        let flash_files = store.flash.as_mut().map(claim).transpose()?;
        let shares_flash = paths.iter().any(|path| find_file(held, path).is_some());
        let transfer_file = shares_flash.then(|| memfd_create("utsuwa", MFdFlags::MFD_CLOEXEC));
        let transfer_file = transfer_file.transpose().map_err(io::Error::from);
        let transfer_file = transfer_file.map_err(system("make a file in memory"))?.map(File::from);
        let mut cpu_claims = CpuClaims::default();
        if !settings.cpu_choices.is_empty() {
            let chosen = cpu_claims.choose(&settings.cpu_choices, settings.cpus.len());
            settings.cpus = chosen.into_iter().map(Some).collect();
        }

        let origin = (predecessor.as_ref().map(|it| it.origin))
            .or_else(|| memory_file.as_ref()?.origin())
            .unwrap_or(StartingPoint { hash_seed: random()?, started: Instant::now() });
        let watchdog = sd_notify::watchdog_enabled().or_else(|| predecessor.as_ref()?.watchdog);
        let (listeners, metrics) = listening.duplicate().map_err(system("share the listeners"))?;
        let (own_clients, internal) =
            OwnClients::connect(&settings, metrics, watchdog, &mut reloader)
                .map_err(system("start the metrics or watchdog thread"))?;
        let (standby, stores) = Standby::new(Plan {
            shard: shard::Settings {
                reported: [
                    settings.shard.reported.clone(),
                    report::settings_rows(&settings, &listeners),
                ]
                .concat(),
                ..settings.shard.clone()
            },
            origin,
            cpus: settings.cpus.clone(),
            listeners,
            internal,
            accepts: predecessor.is_none(),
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
            own_clients,
            door,
            predecessor,
            transfer_file,
        })
    }

    pub fn serve(mut self, fingerprint: u64) -> Result<Server, Error> {
        let (settings, mut stores) = (&mut self.settings, self.stores);
        settings.notices.extend(self.standby.notice().cloned());
        let line = report::start_up_line(settings, &self.listening, self.standby.io_driver());
        let contention = Contention::new(settings, self.standby.thread_ids());

        let (mut inheritance, mut counts) = (None, LoadCounts::default());
        let shares_flash = self.transfer_file.is_some();
        if let Some((predecessor, file)) = self.predecessor.as_ref().zip(self.transfer_file) {
            inheritance = Some(predecessor.take_and_save(&file, &self.listening)?);
            (stores, counts) =
                memory_file::load_handed_over(&file, stores, self.origin, &settings.cpus)?;
        }
        match (&mut self.memory_file, &self.predecessor) {
            (Some(file), None) => stores = file.load(stores, &settings.cpus)?,
            (Some(file), Some(_)) => file.skip_load(counts),
            (None, _) => {}
        }
        self.flash_files.iter_mut().try_for_each(|files| files.commit(&stores))?;
        let rows = self.memory_file.as_ref().map(MemoryFile::rows);
        let rows = rows.or_else(|| shares_flash.then(|| memory_file::handover_rows(counts)));
        let (cores, commander) = self.standby.serve(stores, rows.unwrap_or_default());
        let mut control =
            self.own_clients.control.map(|own| Control::new(commander, cores.bell(), own));
        if let Some((predecessor, control)) = self.predecessor.zip(control.as_mut()) {
            let take = || predecessor.take_and_move(control, settings.cpus.len(), &self.listening);
            let inheritance = inheritance.map_or_else(take, Ok)?;
            self.door = Some(predecessor.succeed(inheritance, control));
            self.listening.take_over(settings);
        }

        let pid_file = settle_in(settings, &self.listening);
        settings.notices.iter().for_each(|notice| tracing::info!("notice: {notice}"));
        settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.reloader.log_notices();
        self.memory_file.iter().for_each(|file| file.report(settings.shard.memory_bytes));
        flash::report(settings, shares_flash);
        tracing::info!("{line}");
        log::flush_log();
        if let Some(Err(error)) = settings.daemon.then(|| process::detach(settings)) {
            tracing::warn!("cannot go into the background ({error}): try without -d");
        }
        supervisor::announce_ready(&line);
        let OwnClients { metrics, watchdog, .. } = self.own_clients;
        Ok(Server {
            cores,
            origin: self.origin,
            cpus: self.settings.cpus,
            fingerprint,
            duties: Duties::new(self.signals, self.reloader, contention),
            listening: self.listening,
            metrics,
            watchdog,
            handover: self.door.zip(control),
            memory_file: self.memory_file,
            flash_files: self.flash_files,
            cpu_claims: self.cpu_claims,
            pid_file,
        })
    }
}

/// Writes the pid and port files, and locks memory. As on memcached, a failure is only a warning.
fn settle_in(settings: &mut Settings, listening: &Listening) -> Option<process::OwnedFile> {
    let pid_file = settings.pid_file.as_deref().map(process::write_pid_file).transpose();
    let ports = settings.port_file.as_deref().map(|path| listening.write_ports(path)).transpose();
    let locked = settings.lock_memory.then(process::lock_memory).transpose();
    let errors = [pid_file.as_ref().err(), ports.as_ref().err(), locked.as_ref().err()];
    settings.warnings.extend(errors.into_iter().flatten().map(Error::to_string));
    pid_file.ok().flatten()
}

/// Does what may need root, and gives root up.
fn claim_as_root(
    settings: &Settings,
    offered: Offered,
    warnings: &mut Vec<String>,
) -> Result<(Reloader, Signals, Listening), Error> {
    let mut listening = Listening::inherit(settings, offered)?;
    preflight::raise_limits(settings, warnings)?;
    // Block signals before listening, so that a stop is clean as soon as a client can connect.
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

impl OwnClients {
    /// Connects each part, and starts the metrics and watchdog threads. Also returns the cores'
    /// ends of the connections.
    fn connect(
        settings: &Settings,
        metrics: Option<TcpListener>,
        watchdog: Option<Duration>,
        reloader: &mut Reloader,
    ) -> io::Result<(Self, Vec<UnixStream>)> {
        let mut far_ends = Vec::new();
        let mut connect = || {
            let (near, far) = UnixStream::pair()?;
            far_ends.push(far);
            io::Result::Ok(near)
        };
        reloader.connect(&mut connect)?;
        let metrics = metrics.map(|listener| super::metrics::spawn(listener, connect()?));
        let metrics = metrics.transpose()?;
        if let Some(timeout) = watchdog {
            supervisor::spawn_watchdog(connect()?, timeout)?;
        }
        let control = settings.handover.is_some().then(connect).transpose()?;
        Ok((Self { metrics, watchdog, control }, far_ends))
    }
}

fn random() -> Result<u64, Error> {
    getrandom::u64().map_err(|error| {
        Error::new(format!("cannot call getrandom ({error})"), "check any sandbox")
    })
}

/// Explains the failure of a call that fails only for lack of resources, or in a sandbox.
fn system(task: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| {
        let cure = "raise `ulimit -u` and `ulimit -n`, and check any sandbox";
        Error::new(format!("cannot {task} ({error})"), cure)
    }
}

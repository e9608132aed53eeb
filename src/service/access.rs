//! What the cores ask of the process: certificates, passwords, the log level and a way to stop.
//!
//! Certificates and passwords are read without a lock. A reload replaces each by itself, so that a
//! bad certificate cannot keep a removed password valid.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};

use arc_swap::ArcSwapOption;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{AccessFlags, Pid};
use rustls::ServerConfig;

use super::error::Error;
use super::log;
use super::passwords::Passwords;
use super::settings::{PasswordFile, Settings};
use super::tls::{Certificates, TlsSettings};
use crate::op::ShardId;
use crate::protocol::Role;
use crate::runtime::tls;
use crate::runtime::{ClientCertificates, Services};

type Reloaded = Result<(), String>;

/// The part that the cores call. None of its methods waits.
pub struct CoreServices {
    certificates: ArcSwapOption<Certificates>,
    passwords: ArcSwapOption<Passwords>,
    reloads: AtomicU64,
    reload_failures: AtomicU64,
    last_reload_failed: AtomicBool,
    waiters: Sender<Sender<Reloaded>>,
}

/// The side that reads files, which stays with the thread that takes signals.
pub struct Reloader {
    access: Arc<CoreServices>,
    sources: Sources,
    waiters: Receiver<Sender<Reloaded>>,
    /// A connection to the cores, if there are passwords.
    cores: Option<UnixStream>,
}

struct Sources {
    tls: Option<TlsSettings>,
    password_file: Option<PasswordFile>,
    cores: usize,
}

impl Reloader {
    /// Reads the files as root, and after `give_up_root` those that only the server's user may read.
    pub fn load(
        settings: &Settings,
        give_up_root: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let sources = Sources {
            tls: settings.tls.clone(),
            password_file: settings.password_file.clone(),
            cores: settings.cpus.len(),
        };
        let (certificates, passwords) = (sources.certificates(), sources.passwords());
        give_up_root()?;
        let certificates = certificates.transpose().or_else(|_| sources.certificates().transpose());
        let passwords = passwords.transpose().or_else(|_| sources.passwords().transpose());
        let (sender, waiters) = mpsc::channel();
        let access = CoreServices {
            certificates: ArcSwapOption::from_pointee(certificates?),
            passwords: ArcSwapOption::from_pointee(passwords?),
            reloads: 0.into(),
            reload_failures: 0.into(),
            last_reload_failed: false.into(),
            waiters: sender,
        };
        Ok(Self { access: Arc::new(access), sources, waiters, cores: None })
    }

    /// If there is a password file, opens the connection on which it tells the cores of a reload.
    pub fn connect(&mut self, connect: impl FnOnce() -> io::Result<UnixStream>) -> io::Result<()> {
        self.cores = self.sources.password_file.is_some().then(connect).transpose()?;
        Ok(())
    }

    pub fn access(&self) -> Arc<CoreServices> {
        self.access.clone()
    }

    /// A warning if root could read a file that the process now cannot.
    pub fn check_reloadable(&self) -> Option<String> {
        let tls_files = self.sources.tls.iter().flat_map(|tls| {
            [&tls.chain_file, &tls.key_file].into_iter().chain(&tls.authorities_file)
        });
        let mut files = tls_files.chain(self.sources.password_file.iter().map(|file| &file.path));
        let lost = files.find(|path| nix::unistd::access(*path, AccessFlags::R_OK).is_err())?;
        Some(format!("a reload will fail: let the server's user read {}", lost.display()))
    }

    /// Logs what the operator should know about the files that are in force.
    pub fn log_notices(&self) {
        if let Some(passwords) = &*self.access.passwords.load() {
            passwords.notice().inspect(|notice| tracing::info!("notice: {notice}"));
            passwords.warnings().for_each(|warning| tracing::warn!("{warning}"));
        }
        let certificates = self.access.certificates.load();
        if let Some(warning) = certificates.as_deref().and_then(Certificates::expiry_warning) {
            tracing::warn!("{warning}");
        }
    }

    /// Reads the files again, logs the outcome, and tells those who had asked before it began.
    pub fn reload(&self) {
        let waiters: Vec<_> = self.waiters.try_iter().collect();
        let CoreServices { certificates, passwords, .. } = &*self.access;
        let outcomes = [
            ("certificates", replace(certificates, self.sources.certificates())),
            ("passwords", replace(passwords, self.sources.passwords())),
        ];
        if let Err(error) = self.disconnect_removed_users() {
            tracing::error!("cannot close the connections of removed users ({error})");
        }
        let (mut reloaded, mut errors) = (Vec::new(), Vec::new());
        for (name, outcome) in outcomes {
            match outcome {
                Some(Ok(())) => reloaded.push(name),
                Some(Err(error)) => errors.push((name, error.to_string())),
                None => {}
            }
        }
        self.access.reloads.fetch_add(1, Relaxed);
        self.access.reload_failures.fetch_add(u64::from(!errors.is_empty()), Relaxed);
        self.access.last_reload_failed.store(!errors.is_empty(), Relaxed);
        errors.iter().for_each(|(name, error)| tracing::error!("keeping the old {name}: {error}"));
        if !reloaded.is_empty() {
            self.log_notices();
            tracing::info!("reloaded {}", reloaded.join(" and "));
        }
        let outcome = errors.pop().map_or(Ok(()), |(_, error)| Err(error));
        waiters.iter().for_each(|waiter| _ = waiter.send(outcome.clone()));
    }

    /// Returns once every core has closed the connections of users who are no longer in the file.
    fn disconnect_removed_users(&self) -> io::Result<()> {
        let Some(mut cores) = self.cores.as_ref() else { return Ok(()) };
        cores.write_all(b"check_logins\r\n")?;
        BufReader::new(cores).read_line(&mut String::new()).map(drop)
    }
}

/// Replaces `current` by what was read. Returns `None` if there was no file to read.
fn replace<T>(
    current: &ArcSwapOption<T>,
    read: Option<Result<T, Error>>,
) -> Option<Result<(), Error>> {
    Some(read?.map(|new| current.store(Some(Arc::new(new)))))
}

impl Sources {
    fn certificates(&self) -> Option<Result<Certificates, Error>> {
        self.tls.as_ref().map(|tls| Certificates::load(tls, self.cores))
    }

    fn passwords(&self) -> Option<Result<Passwords, Error>> {
        self.password_file.as_ref().map(Passwords::load)
    }
}

impl Services for CoreServices {
    fn tls(&self, rule: ClientCertificates, core: ShardId) -> Option<Arc<ServerConfig>> {
        self.certificates.load().as_ref()?.config(rule, core)
    }

    fn verify(&self, user: &[u8], password: &[u8]) -> bool {
        self.passwords.load().as_ref().is_some_and(|known| known.verify(user, password))
    }

    fn role(&self, user: &[u8]) -> Option<Role> {
        self.passwords.load().as_ref()?.role(user)
    }

    fn reload(&self) -> Receiver<Reloaded> {
        let (waiter, outcome) = mpsc::channel();
        let _ = self.waiters.send(waiter);
        signal_self(Signal::SIGHUP);
        outcome
    }

    fn stats_rows(&self) -> Vec<(&'static str, u64)> {
        let mut rows = vec![
            ("log_lines_dropped", log::dropped_lines()),
            ("reloads", self.reloads.load(Relaxed)),
            ("reload_failures", self.reload_failures.load(Relaxed)),
            ("last_reload_failed", self.last_reload_failed.load(Relaxed).into()),
        ];
        rows.extend(super::contention::stats_rows());
        if let Some(certificates) = &*self.certificates.load() {
            rows.extend(tls::failure_rows());
            rows.extend(certificates.stats_rows());
        }
        rows
    }

    fn verbosity(&self) -> u32 {
        log::verbosity()
    }

    fn set_verbosity(&self, level: u32) {
        log::set_verbosity(level);
    }

    fn shut_down(&self) {
        signal_self(Signal::SIGTERM);
    }
}

fn signal_self(signal: Signal) {
    kill(Pid::this(), signal).expect("a process may signal itself");
}

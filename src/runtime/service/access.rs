//! What the cores ask of the process: certificates, passwords, the log level and a way to stop.
//!
//! Certificates and passwords are replaced together or not at all, and read without a lock.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use arc_swap::ArcSwap;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{AccessFlags, Pid};
use rustls::ServerConfig;

use super::error::Error;
use super::log;
use super::passwords::Passwords;
use super::settings::{PasswordFile, Settings, TlsSettings};
use super::tls::Certificates;
use crate::op::ShardId;
use crate::runtime::net::tls;
use crate::runtime::plan::{ClientCertificates, Services};

type Reloaded = Result<(), String>;

/// The cores' side.
pub struct Access {
    secrets: ArcSwap<Secrets>,
    waiters: Sender<Sender<Reloaded>>,
}

/// The side that reads files, which stays with the thread that takes signals.
pub struct Reloader {
    access: Arc<Access>,
    sources: Sources,
    waiters: Receiver<Sender<Reloaded>>,
}

struct Sources {
    tls: Option<TlsSettings>,
    password_file: Option<PasswordFile>,
    cores: usize,
}

struct Secrets {
    certificates: Option<Certificates>,
    passwords: Option<Passwords>,
}

impl Reloader {
    pub fn load(settings: &Settings) -> Result<Self, Error> {
        let sources = Sources {
            tls: settings.tls.clone(),
            password_file: settings.password_file.clone(),
            cores: settings.cpus.len(),
        };
        let (sender, waiters) = mpsc::channel();
        let access = Access { secrets: ArcSwap::from_pointee(sources.read()?), waiters: sender };
        Ok(Self { access: Arc::new(access), sources, waiters })
    }

    pub fn access(&self) -> Arc<Access> {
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

    /// Logs what is doubtful about the files that are in force.
    pub fn log_doubts(&self) {
        let secrets = self.access.secrets.load();
        if let Some(notice) = secrets.passwords.as_ref().and_then(Passwords::notice) {
            tracing::info!("notice: {notice}");
        }
        if let Some(warning) = secrets.certificates.as_ref().and_then(Certificates::expiry_warning)
        {
            tracing::warn!("{warning}");
        }
    }

    /// Reads the files again, logs the outcome, and tells those who had asked before it began.
    pub fn reload(&self) {
        let waiters: Vec<_> = self.waiters.try_iter().collect();
        let outcome = self.replace_secrets().map_err(|error| {
            tracing::error!("keeping the old certificates and passwords: {error}");
            error.to_string()
        });
        waiters.iter().for_each(|waiter| _ = waiter.send(outcome.clone()));
    }

    fn replace_secrets(&self) -> Result<(), Error> {
        let secrets = self.sources.read()?;
        let reloaded = match (&secrets.certificates, &secrets.passwords) {
            (Some(_), Some(_)) => "certificates and passwords",
            (Some(_), None) => "certificates",
            (None, Some(_)) => "passwords",
            (None, None) => return Ok(()),
        };
        self.access.secrets.store(Arc::new(secrets));
        self.log_doubts();
        tracing::info!("reloaded {reloaded}");
        Ok(())
    }
}

impl Sources {
    fn read(&self) -> Result<Secrets, Error> {
        let certificates = self.tls.as_ref().map(|tls| Certificates::load(tls, self.cores));
        Ok(Secrets {
            certificates: certificates.transpose()?,
            passwords: self.password_file.as_ref().map(Passwords::load).transpose()?,
        })
    }
}

impl Services for Access {
    fn tls(&self, rule: ClientCertificates, core: ShardId) -> Option<Arc<ServerConfig>> {
        self.secrets.load().certificates.as_ref()?.config(rule, core)
    }

    fn verify(&self, user: &[u8], password: &[u8]) -> bool {
        self.secrets.load().passwords.as_ref().is_some_and(|known| known.verify(user, password))
    }

    fn reload(&self) -> Receiver<Reloaded> {
        let (waiter, outcome) = mpsc::channel();
        let _ = self.waiters.send(waiter);
        signal_self(Signal::SIGHUP);
        outcome
    }

    fn stats_rows(&self) -> Vec<(&'static str, u64)> {
        let mut rows = vec![("log_lines_dropped", log::dropped_lines())];
        if let Some(certificates) = &self.secrets.load().certificates {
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

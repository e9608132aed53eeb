//! What the cores ask of the process: certificates, passwords, the log level and a way to stop.
//!
//! Certificates and passwords are replaced together or not at all, and read without a lock.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{AccessFlags, Pid};
use rustls::ServerConfig;

use super::passwords::Passwords;
use super::{Error, Settings, TlsSettings, log, tls};
use crate::runtime::Services;

const FILE_LIMIT_BYTES: u64 = 1 << 20;

pub struct Access {
    sources: Sources,
    secrets: ArcSwap<Secrets>,
}

struct Sources {
    tls: Option<TlsSettings>,
    password_file: Option<PathBuf>,
}

struct Secrets {
    tls: Option<Arc<ServerConfig>>,
    passwords: Option<Passwords>,
}

impl Access {
    pub fn load(settings: &Settings) -> Result<Self, Error> {
        let sources =
            Sources { tls: settings.tls.clone(), password_file: settings.password_file.clone() };
        Ok(Self { secrets: ArcSwap::from_pointee(sources.read()?), sources })
    }

    /// A warning if root could read a file that the process now cannot.
    pub fn check_reloadable(&self) -> Option<String> {
        let tls_files = self.sources.tls.iter().flat_map(|tls| {
            [&tls.chain_file, &tls.key_file].into_iter().chain(&tls.authorities_file)
        });
        let mut files = tls_files.chain(&self.sources.password_file);
        let lost = files.find(|path| nix::unistd::access(*path, AccessFlags::R_OK).is_err())?;
        Some(format!("a reload will fail: let the server's user read {}", lost.display()))
    }
}

impl Sources {
    fn read(&self) -> Result<Secrets, Error> {
        let passwords = |path: &Path| {
            Passwords::parse(&read_secret("-Y", path)?)
                .map_err(|problem| Error::new(format!("-Y {}", path.display()), problem))
        };
        Ok(Secrets {
            tls: self.tls.as_ref().map(tls::load).transpose()?.map(Arc::new),
            passwords: self.password_file.as_deref().map(passwords).transpose()?,
        })
    }
}

impl Services for Access {
    fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.secrets.load().tls.clone()
    }

    fn verify(&self, user: &[u8], password: &[u8]) -> bool {
        self.secrets.load().passwords.as_ref().is_some_and(|known| known.verify(user, password))
    }

    fn reload(&self) -> Result<(), String> {
        let secrets = self.sources.read().map_err(|error| {
            tracing::error!("keeping the old certificates and passwords: {error}");
            error.to_string()
        })?;
        let reloaded = match (&secrets.tls, &secrets.passwords) {
            (Some(_), Some(_)) => "certificates and passwords",
            (Some(_), None) => "certificates",
            (None, Some(_)) => "passwords",
            (None, None) => return Ok(()),
        };
        self.secrets.store(Arc::new(secrets));
        tracing::info!("reloaded {reloaded}");
        Ok(())
    }

    fn verbosity(&self) -> u32 {
        log::verbosity()
    }

    fn set_verbosity(&self, level: u32) {
        log::set_verbosity(level);
    }

    fn shut_down(&self) {
        kill(Pid::this(), Signal::SIGTERM).expect("a process may signal itself");
    }
}

/// The contents of the file that `flag` names, without the byte order mark of Windows editors.
pub fn read_secret(flag: &str, path: &Path) -> Result<Vec<u8>, Error> {
    let named = format!("{flag} {}", path.display());
    let mut contents = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_LIMIT_BYTES + 1).read_to_end(&mut contents))
        .map_err(|error| {
            let cure = "check the path, and that the server's user may read it";
            Error::new(format!("cannot read {named} ({error})"), cure)
        })?;
    if contents.len() as u64 > FILE_LIMIT_BYTES {
        return Err(Error::new(
            format!("{named} is over 1 MiB"),
            "check that it is the right file",
        ));
    }
    Ok(contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&contents).to_vec())
}

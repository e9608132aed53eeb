//! Making the file at a path this server's own, without harming one that is somebody else's.
//!
//! The server holds a lock on the file for as long as it lives. While it serves, the file holds a
//! header and no items, so a crash leaves nothing to load.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::geteuid;

use super::jobs::Jobs;
use crate::snapshot::{Header, State, Unreadable};

const MODE: u32 = 0o600;
const LOCK_INTERVAL: Duration = Duration::from_millis(5);

/// How long a server that has just been told to stop may take to say so in the file.
const STOP_PATIENCE: Duration = Duration::from_millis(200);

/// How long a server that is saving may go without making the file longer.
const SAVE_PATIENCE: Duration = Duration::from_secs(10);

/// Why a server cannot have the file, and the cure.
#[derive(Debug, thiserror::Error)]
pub enum Denied {
    #[error("it is not a file of utsuwa's, and is left alone: remove it, or give -e another path")]
    Foreign,
    #[error("it belongs to another user, and is left alone: chown it, or give -e another path")]
    Owner,
    #[error("another server is using it: give each server a file of its own")]
    Busy,
    #[error("it cannot be written ({0}): give -e a path that the server's user may write to")]
    Io(#[from] io::Error),
}

pub struct Claim(File);

impl Claim {
    pub fn take(path: &Path, jobs: &mut Jobs) -> Result<Self, Denied> {
        match fs::metadata(path) {
            Ok(found) if !found.is_file() => return Err(Denied::Foreign),
            // Whoever owns a file can read what is saved in it, and can put in what they like.
            Ok(found) if found.uid() != geteuid().as_raw() && found.len() == 0 => {
                fs::remove_file(path).map_err(|_| Denied::Owner)?;
            }
            Ok(found) if found.uid() != geteuid().as_raw() => return Err(Denied::Owner),
            _ => {}
        }
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(MODE)
            .open(path)?;
        if file.metadata()?.uid() != geteuid().as_raw() {
            return Err(Denied::Owner);
        }
        lock(&file, jobs)?;
        let claim = Self(file).unless_foreign()?;
        claim.0.set_permissions(Permissions::from_mode(MODE))?;
        Ok(claim)
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    /// Empties the file for good: not even a loss of power brings its items back.
    pub fn clear(&self) -> io::Result<()> {
        Header::default().write(&self.0)?;
        self.0.set_len(Header::BYTES)?;
        self.0.sync_data()
    }

    /// Tells a successor to wait for the save. The file may have been removed or replaced since the
    /// start, and then the path is claimed again.
    pub fn announce_stop(self, path: &Path, jobs: &mut Jobs) -> Result<Self, Denied> {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let is_in_place =
            fs::metadata(path).map(identity).ok() == Some(identity(self.0.metadata()?));
        let claim = if is_in_place { self.unless_foreign()? } else { Self::take(path, jobs)? };
        Header { state: State::Stopping, ..Header::default() }.write(&claim.0)?;
        claim.0.set_len(Header::BYTES)?;
        Ok(claim)
    }

    pub fn free_bytes(&self) -> Option<u64> {
        let space = nix::sys::statvfs::fstatvfs(&self.0).ok().filter(|space| space.blocks() > 0)?;
        Some(space.blocks_available().saturating_mul(space.fragment_size()))
    }

    fn unless_foreign(self) -> Result<Self, Denied> {
        match Header::read(&self.0) {
            Err(Unreadable::Foreign) => Err(Denied::Foreign),
            Err(Unreadable::Io(error)) => Err(error.into()),
            Ok(_) | Err(Unreadable::Newer(_) | Unreadable::Damaged) => Ok(self),
        }
    }
}

/// Waits for a server that is on its way out. Its file would be stale once this one had served.
fn lock(file: &File, jobs: &mut Jobs) -> Result<(), Denied> {
    let (mut size, mut last_change) = (0, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {}
        }
        if std::mem::replace(&mut size, file.metadata()?.len()) < size {
            last_change = Instant::now();
        }
        let patience = match Header::read(file).ok().flatten().map(|header| header.state) {
            Some(State::Stopping | State::Saving | State::Saved) => SAVE_PATIENCE,
            Some(State::Serving | State::Loading) | None => STOP_PATIENCE,
        };
        if last_change.elapsed() > patience {
            return Err(Denied::Busy);
        }
        jobs.tick(format_args!("waiting for the last server to save its cache"));
        std::thread::sleep(LOCK_INTERVAL);
    }
}

//! Claims the file of `-e` for this server, without harming a file that belongs to another program
//! or user.
//!
//! The server holds a lock on the file for as long as it lives. While it serves, the file holds a
//! header and no items, so a crash leaves nothing to load.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::service::private_file::{MODE, close_to_others, find_file, is_own, is_trusted};
use crate::service::progress::Progress;
use crate::snapshot::{FileHeader, FileState, Unreadable};

/// If the named file belongs to somebody else, the server uses that name with this extension added.
const EXTENSION: &str = "utsuwa";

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

pub struct Claim {
    file: File,
    path: PathBuf,
    /// Whether a predecessor had it first.
    is_shared: bool,
}

impl Claim {
    /// Takes the file at `path`, or `path.utsuwa` if that belongs to somebody else. Once
    /// `path.utsuwa` exists it stays in use, so that removing the other file loses nothing. A file
    /// that a predecessor `holds` is shared with it.
    pub fn take(path: &Path, holds: &[File]) -> Result<Self, Denied> {
        let beside = path.with_added_extension(EXTENSION);
        if beside.exists()
            && let outcome @ (Ok(_) | Err(Denied::Busy)) = Self::take_at(&beside, holds)
        {
            return outcome;
        }
        match Self::take_at(path, holds) {
            Err(Denied::Foreign | Denied::Owner) if path.is_file() => Self::take_at(&beside, holds),
            outcome => outcome,
        }
    }

    fn take_at(path: &Path, holds: &[File]) -> Result<Self, Denied> {
        if let Some(file) = find_file(holds, path) {
            return Ok(Self { file: file.try_clone()?, path: path.to_owned(), is_shared: true });
        }
        let found = fs::metadata(path).ok();
        match &found {
            Some(found) if !found.is_file() => return Err(Denied::Foreign),
            Some(found) if !is_own(found) && found.len() == 0 => {
                fs::remove_file(path).map_err(|_| Denied::Owner)?;
            }
            _ => {}
        }
        let mut options = File::options();
        let file = match options.read(true).write(true).create(true).mode(MODE).open(path) {
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied
                    && found.is_some_and(|found| !is_own(&found)) =>
            {
                return Err(Denied::Owner);
            }
            opened => opened?,
        };
        if !is_trusted(&file.metadata()?, path)? {
            return Err(Denied::Owner);
        }
        lock(&file)?;
        let claim = Self { file, path: path.to_owned(), is_shared: false }.unless_foreign()?;
        close_to_others(&claim.file)?;
        Ok(claim)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Empties the file for good: not even a loss of power brings its items back. One that is
    /// shared is empty already, unless the predecessor has stopped after all and is saving to it.
    pub fn clear(&self) -> io::Result<()> {
        if self.is_shared {
            return Ok(());
        }
        FileHeader::default().write(&self.file)?;
        self.file.set_len(FileHeader::BYTES)?;
        self.file.sync_data()
    }

    /// Tells a successor to wait for the save. The file may have been removed or replaced since the
    /// start, and then the path is claimed again.
    pub fn announce_stop(self, path: &Path) -> Result<Self, Denied> {
        let identity = |file: Metadata| (file.dev(), file.ino());
        let is_in_place =
            fs::metadata(&self.path).map(identity).ok() == Some(identity(self.file.metadata()?));
        let kept = is_in_place.then_some(self).and_then(|claim| claim.unless_foreign().ok());
        let claim = kept.map_or_else(|| Self::take(path, &[]), Ok)?;
        FileHeader { state: FileState::Stopping, ..FileHeader::default() }.write(&claim.file)?;
        claim.file.set_len(FileHeader::BYTES)?;
        Ok(claim)
    }

    /// `None` for a file system that reports no size.
    pub fn free_bytes(&self) -> io::Result<Option<u64>> {
        let space = nix::sys::statvfs::fstatvfs(&self.file)?;
        let free_bytes = space.blocks_available().saturating_mul(space.fragment_size());
        Ok((space.blocks() > 0).then_some(free_bytes))
    }

    fn unless_foreign(self) -> Result<Self, Denied> {
        match FileHeader::read(&self.file) {
            Err(Unreadable::Foreign) => Err(Denied::Foreign),
            Err(Unreadable::Io(error)) => Err(error.into()),
            Ok(_) | Err(Unreadable::Newer(_) | Unreadable::Damaged) => Ok(self),
        }
    }
}

/// Waits for a server that is stopping, since a cache that it saved after this one had begun to
/// serve would be stale.
fn lock(file: &File) -> Result<(), Denied> {
    let (mut size, mut last_change, mut progress) = (0, Instant::now(), Progress::new());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {}
        }
        if std::mem::replace(&mut size, file.metadata()?.len()) < size {
            last_change = Instant::now();
        }
        let patience = match FileHeader::read(file).ok().flatten().map(|header| header.state) {
            Some(FileState::Stopping | FileState::Saving | FileState::Saved) => SAVE_PATIENCE,
            Some(FileState::Serving | FileState::Loading) | None => STOP_PATIENCE,
        };
        if last_change.elapsed() > patience {
            return Err(Denied::Busy);
        }
        progress.tick(format_args!("waiting for the last server to save its cache"));
        std::thread::sleep(LOCK_INTERVAL);
    }
}

//! Opening the flash tier's files: locked, allocated in full, for direct I/O, and labelled anew.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statvfs::fstatvfs;

use super::error::Error;
use super::settings::Settings;
use crate::store::flash::{self, Buffer, Label};

/// The kernel keeps the lock of a server that was killed until its last writes have ended.
const LOCK_TRIES: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

/// Opens the files, and completes `settings` with this run and the one before.
pub fn open(
    paths: &[PathBuf],
    settings: &mut flash::Settings,
    shards: u16,
) -> Result<Arc<[File]>, Error> {
    // No file is changed unless all can be had.
    let files = paths.iter().map(|path| lock(path)).collect::<Result<Arc<[File]>, _>>()?;
    let run = getrandom::u64().map_err(|error| Error::new(error, "check any sandbox"))?;
    let mut previous_runs = Vec::new();
    for (index, (file, path)) in files.iter().zip(paths).enumerate() {
        let label = Label { settings, shards, file: index };
        let is_whole = allocate(file, path, settings.file_bytes[index])?;
        let mut block = Buffer::one_block();
        let previous = file.read_at(&mut block, 0).ok().and_then(|_| label.run_of(&block));
        previous_runs.push(previous.filter(|_| is_whole));
        file.write_all_at(&label.encode(run), 0).map_err(failure("write to", path))?;
    }
    previous_runs.dedup();
    settings.previous_run = if let [all] = previous_runs[..] { all } else { None };
    settings.run = run;
    Ok(files)
}

fn lock(path: &Path) -> Result<File, Error> {
    let name = path.display();
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Error::new(format!("ext_path {name} is not a regular file"), "name a file"));
    }
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_DIRECT);
    let file = options.open(path).map_err(failure("open", path))?;
    for _ in 0..LOCK_TRIES {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => thread::sleep(LOCK_PAUSE),
            Err(TryLockError::Error(error)) => return Err(failure("lock", path)(error)),
        }
    }
    Err(Error::new(format!("ext_path {name} is in use"), "give each server a file of its own"))
}

/// Returns whether the file had this size already.
fn allocate(file: &File, path: &Path, bytes: u64) -> Result<bool, Error> {
    let failed = failure("allocate", path);
    let before = file.metadata().map_err(&failed)?;
    let disk = fstatvfs(file).map_err(|errno| failed(errno.into()))?;
    let most_bytes = before.blocks() * 512 + disk.blocks_available() * disk.fragment_size();
    // Trying would fill the disk for a moment, under everybody else who writes to it.
    if bytes > most_bytes {
        let (name, wanted, most) = (path.display(), bytes >> 20, most_bytes >> 20);
        let cause = format!("ext_path {name} needs {wanted} MiB, but its disk has room for {most}");
        return Err(Error::new(cause, "ask for less, or free some space"));
    }
    match fallocate(file, FallocateFlags::empty(), 0, bytes as libc::off_t) {
        Ok(()) | Err(Errno::EOPNOTSUPP) => file.set_len(bytes).map_err(&failed)?,
        Err(errno) => {
            let _ = file.set_len(before.len());
            return Err(failed(errno.into()));
        }
    }
    Ok(before.len() == bytes)
}

fn failure(task: &'static str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        let cure = match error.raw_os_error() {
            Some(libc::EINVAL) => "use a file system with direct I/O, such as ext4 or XFS",
            Some(libc::ENOSPC | libc::EDQUOT | libc::EFBIG) => "ask for less, or free some space",
            _ => "name a file in a folder that exists, and that the server's user may write to",
        };
        Error::new(format!("cannot {task} ext_path {} ({error})", path.display()), cure)
    }
}

/// Logs the tier's size, and why it starts empty unless `-e` may have brought its items back.
pub fn report(settings: &Settings) {
    let Some(flash) = &settings.shard.store.flash else { return };
    let start = match (&settings.memory_file, flash.previous_run) {
        (None, _) => "starts empty, since only -e keeps its items through a restart",
        (Some(_), None) => "starts empty, since its files are new, or they or -t have changed",
        (Some(_), Some(_)) => "holds only what -e has brought back",
    };
    let paths: Vec<_> = settings.flash_paths.iter().map(|path| path.to_string_lossy()).collect();
    let mib = flash.file_bytes.iter().sum::<u64>() >> 20;
    tracing::info!("the flash tier of {mib} MiB in {} {start}", paths.join(", "));
}

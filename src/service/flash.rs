//! The flash tier's files: locked, allocated in full, open for direct I/O, and labelled anew.
//!
//! Until [`FlashFiles::commit`], whatever they hold stays valid. If the start is refused before
//! that, a file that was made is removed, and one that has grown is cut back. At the commit they are
//! erased, unless items that point into them were restored.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, fallocate, fcntl};
use nix::sys::statvfs::fstatvfs;

use super::error::Error;
use super::private_file::{self, find_file};
use super::process::DRAIN_LIMIT;
use super::progress::Progress;
use super::settings::Settings;
use crate::op::ShardId;
use crate::runtime::io::transfer_now;
use crate::store::Store;
use crate::store::flash::{self, AlignedBuffer, FileLabel, Layout};

/// A server that is stopping keeps its lock while it drains, and the kernel keeps the lock of one
/// that was killed until its last writes have ended.
const LOCK_PATIENCE: Duration = DRAIN_LIMIT.saturating_add(Duration::from_secs(1));
const LOCK_PAUSE: Duration = Duration::from_millis(20);

/// XFS wants free space for all of a range, even for the parts that are allocated already. So a
/// file that has some of its space gets the rest in pieces.
const PIECE_BYTES: u64 = 16 << 20;

pub struct FlashFiles {
    files: Arc<[File]>,
    /// One for each file, until they are committed.
    pending: Vec<Pending>,
}

/// The planned size and label of a file, and what is needed to undo a refused start.
struct Pending {
    path: PathBuf,
    bytes: u64,
    label: AlignedBuffer,
    /// `None` if this start made the file.
    found_bytes: Option<u64>,
}

impl FlashFiles {
    /// Locks the files, and fills in `run` and `previous_run` in `settings`. A file that the old
    /// server of a handover `holds` open is shared with it instead.
    pub fn claim(
        paths: &[PathBuf],
        settings: &mut flash::Settings,
        shards: u16,
        run: u64,
        holds: &[File],
    ) -> Result<Self, Error> {
        let (mut files, mut pending, mut previous_runs) = (Vec::new(), Vec::new(), Vec::new());
        let claimed = paths.iter().enumerate().try_for_each(|(index, path)| {
            let (file, found_bytes) = match find_file(holds, path) {
                Some(file) => share(file).map_err(failure("open", path))?,
                None => lock(path)?,
            };
            let label = FileLabel { file_bytes: &settings.file_bytes, shards, file: index };
            let bytes = settings.file_bytes[index];
            let block = (found_bytes == Some(bytes)).then(|| first_block(&file)).transpose();
            let block = block.map_err(failure("read", path))?;
            previous_runs.push(block.and_then(|block| label.run_of(&block)));
            files.push(file);
            pending.push(Pending {
                path: path.clone(),
                bytes,
                label: label.encode(run),
                found_bytes,
            });
            Ok(())
        });
        let files = Self { files: files.into(), pending };
        previous_runs.dedup();
        settings.previous_run = if let [all] = previous_runs[..] { all } else { None };
        settings.run = run;
        claimed.map(|()| files)
    }

    pub fn files(&self) -> Arc<[File]> {
        self.files.clone()
    }

    /// Gets each file its space, closes it to other users, and makes sure that it can be written.
    pub fn allocate(&self) -> Result<(), Error> {
        let mut progress = Progress::new();
        for (file, Pending { path, bytes, .. }) in self.files.iter().zip(&self.pending) {
            check_space(file, path, *bytes)?;
            private_file::close_to_others(file).map_err(failure("set the mode of", path))?;
            let tick = || progress.tick(format_args!("allocating {}", path.display()));
            grow(file, *bytes, tick).map_err(failure("allocate", path))?;
            let rewritten = first_block(file).and_then(|block| file.write_all_at(&block, 0));
            rewritten.map_err(failure("write to", path))?;
        }
        Ok(())
    }

    /// Labels the files as this run's, so that no cache that was saved earlier can use them. Unless
    /// one of the `stores` has restored an item on flash, the old values are erased.
    pub fn commit(&mut self, stores: &[Store]) -> Result<(), Error> {
        let is_restored = stores.iter().any(Store::has_items_on_flash);
        for (file, pending) in self.files.iter().zip(std::mem::take(&mut self.pending)) {
            let Pending { path, bytes, label, found_bytes } = pending;
            file.set_len(bytes).map_err(failure("write to", &path))?;
            if found_bytes.is_some() && !is_restored {
                erase(file, bytes).map_err(failure("erase", &path))?;
            }
            file.write_all_at(&label, 0).map_err(failure("write to", &path))?;
        }
        Ok(())
    }

    /// Puts the rest of a halted store's values on the disk. One that does not get there fails its
    /// checksum after the restart, and is a miss.
    pub fn finish_writes(&self, store: &mut Store) {
        for mut write in store.unfinished_writes() {
            if let Err(error) = transfer_now(&self.files, &mut write) {
                tracing::warn!("the last values for flash are lost ({error}): check the disk");
            }
        }
    }
}

impl Drop for FlashFiles {
    fn drop(&mut self) {
        for (file, Pending { path, bytes, found_bytes, .. }) in self.files.iter().zip(&self.pending)
        {
            let undone = match *found_bytes {
                None => fs::remove_file(path),
                Some(found_bytes) if found_bytes < *bytes => file.set_len(found_bytes),
                Some(_) => Ok(()),
            };
            if let Err(error) = undone {
                tracing::warn!("cannot leave {} as it was found ({error})", path.display());
            }
        }
    }
}

/// The count of shards that the files are divided for, if they still have these sizes. Whatever
/// keeps the label from being read is reported when the files are claimed.
pub fn labelled_shards(paths: &[PathBuf], file_bytes: &[u64]) -> Option<u16> {
    let path = paths.first().filter(|path| path.is_file())?;
    let file = OpenOptions::new().read(true).custom_flags(libc::O_DIRECT).open(path).ok()?;
    FileLabel::shards_of(&first_block(&file).ok()?, file_bytes)
}

fn share(file: &File) -> io::Result<(File, Option<u64>)> {
    Ok((file.try_clone()?, Some(file.metadata()?.len())))
}

/// Returns the file, and its size unless it had to be made.
fn lock(path: &Path) -> Result<(File, Option<u64>), Error> {
    let (name, found) = (path.display(), path.metadata().ok());
    if found.as_ref().is_some_and(|found| !found.is_file()) {
        return Err(Error::new(format!("ext_path {name} is not a regular file"), "name a file"));
    }
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(private_file::MODE);
    let file = options.custom_flags(libc::O_DIRECT).open(path).map_err(failure("open", path))?;
    let is_trusted = file.metadata().and_then(|found| private_file::is_trusted(&found, path));
    if !is_trusted.map_err(failure("read", path))? {
        let cause = format!("ext_path {name} belongs to another user, so others could read it");
        return Err(Error::new(cause, "chown it to the server's user, or remove it"));
    }
    let begun = Instant::now();
    while !try_lock(&file).map_err(failure("lock", path))? {
        if begun.elapsed() > LOCK_PATIENCE {
            let cure = "give each server a file of its own";
            return Err(Error::new(format!("ext_path {name} is in use"), cure));
        }
        thread::sleep(LOCK_PAUSE);
    }
    let bytes = file.metadata().map_err(failure("read", path))?.len();
    let is_new = found.is_none() && bytes == 0 && !path.is_symlink();
    Ok((file, (!is_new).then_some(bytes)))
}

/// Takes a record lock and not an `flock`, so that a memcached on the same file sees it.
fn try_lock(file: &File) -> io::Result<bool> {
    let whole_file = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    match fcntl(file, FcntlArg::F_OFD_SETLK(&whole_file)) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

fn first_block(file: &File) -> io::Result<AlignedBuffer> {
    let mut block = AlignedBuffer::one_block();
    file.read_exact_at(&mut block, 0).map(|()| block)
}

/// Checks before allocating, since an allocation that fails leaves the disk full for a moment, and
/// would fail other programs' writes too.
fn check_space(file: &File, path: &Path, bytes: u64) -> Result<(), Error> {
    let failed = failure("allocate", path);
    let disk = fstatvfs(file).map_err(|errno| failed(errno.into()))?;
    let own_bytes = file.metadata().map_err(&failed)?.blocks() * 512;
    let most_bytes = own_bytes + disk.blocks_available() * disk.fragment_size();
    if bytes > most_bytes {
        let (name, wanted, most) = (path.display(), bytes >> 20, most_bytes >> 20);
        let cause = format!("ext_path {name} needs {wanted} MiB, but its disk has room for {most}");
        return Err(Error::new(cause, "ask for less, or free some space"));
    }
    Ok(())
}

/// Makes the file at least `bytes` long, without holes where the file system can promise that.
fn grow(file: &File, bytes: u64, mut tick: impl FnMut()) -> io::Result<()> {
    let found = file.metadata()?;
    let has_holes = found.blocks() * 512 < found.len();
    let (start, step) = if has_holes { (0, PIECE_BYTES) } else { (found.len(), bytes) };
    for offset in (start..bytes).step_by(step as usize) {
        let len = step.min(bytes - offset);
        match fallocate(file, FallocateFlags::empty(), offset as _, len as _) {
            Err(Errno::EOPNOTSUPP) => return file.set_len(bytes.max(found.len())),
            result => result?,
        }
        tick();
    }
    Ok(())
}

/// Makes the file read as zeroes, and keeps it allocated. Both methods change only the file
/// system's metadata, so that a large one is erased quickly.
fn erase(file: &File, bytes: u64) -> io::Result<()> {
    match fallocate(file, FallocateFlags::FALLOC_FL_ZERO_RANGE, 0, bytes as _) {
        Ok(()) => Ok(()),
        // Such as on tmpfs, ZFS and NFS.
        Err(_) => file.set_len(0).and_then(|()| grow(file, bytes, || ())),
    }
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
pub fn report(settings: &Settings, is_handed_over: bool) {
    let Some(flash) = &settings.shard.store.flash else { return };
    let start = match (&settings.memory_file, flash.previous_run) {
        (_, Some(_)) if is_handed_over => "is kept from the last server",
        (None, _) if is_handed_over => "starts empty, since its files or -t have changed",
        (None, _) => "starts empty, since only -e keeps its items through a restart",
        (Some(_), None) => "starts empty, since its files are new, or they or -t have changed",
        (Some(_), Some(_)) => "holds only what -e has brought back",
    };
    let paths: Vec<_> = settings.flash_paths.iter().map(|path| path.to_string_lossy()).collect();
    let mib = flash.file_bytes.iter().sum::<u64>() >> 20;
    tracing::info!("the flash tier of {mib} MiB in {} {start}", paths.join(", "));

    let (shards, largest_bytes) =
        (settings.shard.store.shards, settings.shard.store.max_value_bytes);
    let most_bytes = Layout::new(&flash.file_bytes, ShardId(0), shards).most_value_bytes();
    if most_bytes < largest_bytes {
        let file_mib = Layout::file_bytes_for(largest_bytes, shards).div_ceil(1 << 20);
        tracing::warn!(
            "values above {} KiB are evicted and not kept on flash, though -I allows them: \
             give each ext_path {file_mib}M or more",
            most_bytes >> 10
        );
    }
}

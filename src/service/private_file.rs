//! Keeps other users out of the files that hold values: the memory file and the flash files.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use nix::unistd::geteuid;

pub const MODE: u32 = 0o600;

/// The one of a predecessor's open `files` that lies at `path`. Its lock belongs to the open file,
/// and so holds for both processes.
pub fn find_file<'f>(files: &'f [File], path: &Path) -> Option<&'f File> {
    let wanted = path.metadata().ok().map(|file| (file.dev(), file.ino()))?;
    files.iter().find(|file| file.metadata().is_ok_and(|file| (file.dev(), file.ino()) == wanted))
}

pub fn is_own(file: &Metadata) -> bool {
    file.uid() == geteuid().as_raw()
}

/// Whether values may be kept in a file, whose owner can always read and change them.
///
/// Another user's file will do in a folder that is closed to others, as when a pod's uid has
/// changed, since only somebody trusted can have put it there. Only root can change such a file's
/// mode, so for anybody else it must be closed to others already.
pub fn is_trusted(file: &Metadata, path: &Path) -> io::Result<bool> {
    let is_in_open_folder = |path: &Path| {
        io::Result::Ok(fs::metadata(path.parent().unwrap_or(path))?.mode() & libc::S_IWOTH != 0)
    };
    let stays_open = file.mode() & (libc::S_IROTH | libc::S_IWOTH) != 0 && !geteuid().is_root();
    Ok(is_own(file)
        || !(stays_open || is_in_open_folder(path)? || is_in_open_folder(&path.canonicalize()?)?))
}

/// Gives a trusted file [`MODE`]. Another user's file keeps its group's rights, by which the server
/// may have opened it.
pub fn close_to_others(file: &File) -> io::Result<()> {
    let found = file.metadata()?;
    let mode = if is_own(&found) { MODE } else { found.mode() & 0o7771 };
    if mode == found.mode() & 0o7777 {
        return Ok(());
    }
    file.set_permissions(Permissions::from_mode(mode))
}

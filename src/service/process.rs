//! The duties of a classic daemon: its user, its pid file, locked memory, going into the background.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use nix::sys::mman::{MlockAllFlags, mlockall};
use nix::unistd::{self, User};

use super::error::{Error, SYSTEM_ERROR};
use super::settings::Settings;

/// Tells the processes that `-d` starts which of them they are.
const BACKGROUND_ROLE: &str = "_UTSUWA_BACKGROUND";

/// How long a client may take over its last replies before the process exits without it.
pub const DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// The user that `-u` makes the process become. As on memcached, only root changes its user.
fn user_to_become(name: Option<&str>) -> Result<Option<User>, Error> {
    // Looking root up would load the name service's libraries for nothing.
    let Some(name) = name.filter(|&name| name != "root" && unistd::geteuid().is_root()) else {
        return Ok(None);
    };
    let by_number = || User::from_uid(name.parse::<u32>().ok()?.into()).ok()?;
    let user = User::from_name(name).ok().flatten().or_else(by_number).ok_or_else(|| {
        Error::new(format!("there is no user {name}"), "create it, or give -u another")
    })?;
    Ok(Some(user))
}

/// The uid that the process will have after [`become_user`].
pub fn final_uid(name: Option<&str>) -> Result<u32, Error> {
    Ok(user_to_become(name)?.map_or_else(unistd::geteuid, |user| user.uid).as_raw())
}

pub fn become_user(name: Option<&str>, warnings: &mut Vec<String>) -> Result<(), Error> {
    if name.is_none() && unistd::geteuid().is_root() {
        warnings.push("running as root: add -u USER to give that up".into());
    }
    let Some(user) = user_to_become(name)? else { return Ok(()) };
    let switch = || {
        // A user namespace may forbid this call, and then has no further groups to give up.
        unistd::setgroups(&[]).or_else(|e| if e == nix::Error::EPERM { Ok(()) } else { Err(e) })?;
        unistd::setgid(user.gid)?;
        unistd::setuid(user.uid)
    };
    switch().map_err(|error| {
        let cure = "start as that user, or keep the SETUID and SETGID capabilities";
        Error::new(format!("cannot become the user {} ({error})", user.name), cure)
    })
}

/// Changing user turns core dumps off, whatever their limit.
pub fn allow_core_dumps() -> Result<(), Error> {
    nix::sys::prctl::set_dumpable(true)
        .map_err(|error| Error::new(format!("cannot allow core dumps ({error})"), "remove -r"))
}

/// Locks pages as they are first used: a store reserves far more addresses than it will touch.
///
/// Those reservations count against the limit in full. Called once they exist, this fails cleanly
/// where the limit is too low; called earlier, it would succeed and make them fail.
pub fn lock_memory() -> Result<(), Error> {
    let on_fault = MlockAllFlags::from_bits_retain(libc::MCL_ONFAULT);
    mlockall(MlockAllFlags::MCL_CURRENT | MlockAllFlags::MCL_FUTURE | on_fault).map_err(|error| {
        let cure = "it needs ulimit -l unlimited, or LimitMEMLOCK=infinity in systemd";
        Error::new(format!("-k cannot lock memory ({error})"), cure)
    })
}

pub fn write_pid_file(path: &Path) -> Result<OwnedFile, Error> {
    let written = fs::write(path, format!("{}\n", std::process::id()));
    written.map(|()| OwnedFile::adopt(path)).map_err(|error| {
        let cause = format!("cannot write the pid file {} ({error})", path.display());
        Error::new(cause, "give -P a directory that the server's user may write to")
    })
}

/// A socket or pid file that is removed when dropped, unless a successor has taken it over.
pub struct OwnedFile {
    path: PathBuf,
    identity: Option<Identity>,
}

#[derive(PartialEq)]
enum Identity {
    Socket { inode: u64 },
    Text(Vec<u8>),
}

impl OwnedFile {
    pub fn adopt(path: &Path) -> Self {
        Self { path: path.to_owned(), identity: Self::identify(path) }
    }

    /// Gives it up without removing it.
    pub fn leave(mut self) {
        self.identity = None;
    }

    /// `None` for what is not ours to remove, such as `/dev/null`.
    fn identify(path: &Path) -> Option<Identity> {
        match fs::symlink_metadata(path).ok()? {
            file if file.file_type().is_socket() => Some(Identity::Socket { inode: file.ino() }),
            file if file.is_file() => fs::read(path).ok().map(Identity::Text),
            _ => None,
        }
    }
}

impl Drop for OwnedFile {
    fn drop(&mut self) {
        if self.identity.is_some()
            && self.identity == Self::identify(&self.path)
            && let Err(error) = fs::remove_file(&self.path)
        {
            tracing::warn!("cannot remove {} ({error})", self.path.display());
        }
    }
}

/// Returns `None` in the process that is to serve, and in the others their exit status.
///
/// The command starts a go-between, which starts the server and ends. The server is thus a child of
/// the supervisor before it does anything: systemd may kill a main process that is not its own
/// without waiting for its save. The server writes its own error, and a byte on its standard output
/// says that it serves.
pub fn go_into_background() -> Result<Option<ExitCode>, Error> {
    let step = || match std::env::var(BACKGROUND_ROLE).as_deref() {
        // Its input ends once the go-between has.
        Ok("server") => io::stdin().read_to_end(&mut Vec::new()).map(|_| None),
        Ok("go-between") => {
            own_command()?.env(BACKGROUND_ROLE, "server").spawn().map(|_| Some(ExitCode::SUCCESS))
        }
        _ => {
            let mut command = own_command()?;
            command.env(BACKGROUND_ROLE, "go-between").stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut go_between = command.spawn()?;
            let input = go_between.stdin.take();
            go_between.wait()?;
            drop(input);
            let serves = go_between.stdout.is_some_and(|mut out| out.read_exact(&mut [0]).is_ok());
            Ok(Some(if serves { ExitCode::SUCCESS } else { ExitCode::from(SYSTEM_ERROR) }))
        }
    };
    step().map_err(|error: io::Error| {
        Error::new(format!("cannot start in the background ({error})"), "try without -d")
    })
}

/// Tells the process that waits in [`go_into_background`] to exit with success.
pub fn report_success() -> io::Result<()> {
    io::stdout().write_all(b"\n")
}

/// Replaces this process with a fresh one. Returns only if that fails.
pub fn start_again() -> io::Error {
    own_command().map_or_else(|error| error, |mut command| command.exec())
}

fn own_command() -> io::Result<Command> {
    let (mut command, mut arguments) =
        (Command::new(std::env::current_exe()?), std::env::args_os());
    command.arg0(arguments.next().unwrap_or_default()).args(arguments);
    Ok(command)
}

/// Leaves the terminal and lets the waiting process go. As on memcached, `-r` keeps the working
/// directory, for the core dump, and `-v` keeps standard error. So does a server that systemd
/// supervises, whose log is the journal.
pub fn detach(settings: &Settings) -> io::Result<()> {
    unistd::setsid()?;
    if !settings.core_dumps {
        std::env::set_current_dir("/")?;
    }
    let null = File::options().write(true).open("/dev/null")?;
    report_success()?;
    if settings.verbosity == 0 && std::env::var_os("NOTIFY_SOCKET").is_none() {
        unistd::dup2_stderr(&null)?;
    }
    Ok(unistd::dup2_stdout(&null)?)
}

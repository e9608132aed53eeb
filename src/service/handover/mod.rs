//! `--handover SOCKET`: a new process takes the place of a running one, and no client notices.
//!
//! ```text
//! new                               old
//! Hello                    ───►
//!                          ◄───     listeners and locked files, Offer       still serves
//! claims all that it needs
//! Ready                    ───►     detaches its clients                    clients wait
//!                          ◄───     Streams, Connections, Done
//! Taken                    ───►
//!                          ◄───     Commit
//! serves                            moves its items over, and ends
//! ```
//!
//! At most one of the two runs clients' commands. The new one does so only after `Commit`, and the
//! old one never again once it has read `Taken`. If anything fails before that, the old one takes
//! its clients back. docs/handover.md has the format.

mod channel;
mod control;
mod message;
mod predecessor;
mod successor;

pub use self::control::Control;
pub use self::predecessor::{Offered, Predecessor};
pub use self::successor::{Door, Handover, Holdings, Items};

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The one of a predecessor's `files` that lies at `path`. Its lock belongs to the open file, and so
/// holds for both processes.
pub fn find_file<'f>(files: &'f [File], path: &Path) -> Option<&'f File> {
    let wanted = path.metadata().ok().map(|file| (file.dev(), file.ino()))?;
    files.iter().find(|file| file.metadata().is_ok_and(|file| (file.dev(), file.ino()) == wanted))
}

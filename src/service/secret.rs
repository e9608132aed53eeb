//! Reads a file of certificates, keys or passwords.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::error::Error;

const FILE_LIMIT_BYTES: u64 = 1 << 20;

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

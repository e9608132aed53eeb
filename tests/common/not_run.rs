//! How a test says that it could not run.

use std::io::Write;

/// Says, past the capture of output, that the current test lacks what it needs on this machine.
pub fn say_not_run(since: &str) {
    let test = std::thread::current();
    let line = format!("NOT RUN: {}, since {since}\n", test.name().unwrap_or_default());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

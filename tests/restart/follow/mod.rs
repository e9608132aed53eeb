//! A server that follows another: under `utsuwa copy --follow`, and with a source played by hand.

mod moving;
mod orders;
mod tool;

use std::io::{self, BufRead, BufReader};
use std::process::{Child, ChildStdout, Stdio};

use crate::common::{self, Server};

/// Keeps the bulk copy from starting, so that every item comes by a fetch.
const NO_BULK: &[&str] = &["--quiet-for", "1h"];

/// `utsuwa copy --follow`, from its line that begins `following`.
struct Tool {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Tool {
    #[track_caller]
    fn start(servers: &[&Server], flags: &[&str]) -> Self {
        let mut command = common::command();
        command.args(["copy", "--follow"]).args(flags);
        command.args(servers.iter().map(|server| server.addr().to_string()));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut tool = Self { stdout: BufReader::new(child.stdout.take().unwrap()), child };
        let line = tool.line();
        assert!(line.starts_with("following"), "{line}{:?}", tool.wait());
        tool
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line
    }

    /// The exit status, and the rest of what the tool wrote.
    fn wait(&mut self) -> (i32, String) {
        common::eventually("the tool ends", || self.child.try_wait().unwrap().is_some());
        let text = io::read_to_string(&mut self.stdout).unwrap()
            + &io::read_to_string(self.child.stderr.take().unwrap()).unwrap();
        (self.child.wait().unwrap().code().unwrap(), text)
    }
}

impl Drop for Tool {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

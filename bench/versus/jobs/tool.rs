//! `utsuwa copy --follow` as a child process, which is killed when dropped.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::Result;
use crate::server::{Program, Server};

pub struct Tool(Child);

impl Tool {
    /// Returns once clients may be switched from the first server to the second.
    pub fn follow(utsuwa: &Program, flags: &[&str], servers: &[Server]) -> Result<Self> {
        let mut command = utsuwa.tool();
        command.args(["copy", "--follow"]).args(flags).stdin(Stdio::null()).stdout(Stdio::piped());
        command.args(servers.iter().map(|server| server.address.to_string()));
        let (mut tool, mut line) = (Self(command.spawn()?), String::new());
        BufReader::new(tool.0.stdout.take().ok_or("no output")?).read_line(&mut line)?;
        if line.starts_with("following") { Ok(tool) } else { Err("the tool did not follow".into()) }
    }

    pub fn take_over(&self) -> Result<()> {
        Ok(kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGUSR1)?)
    }

    pub fn wait(mut self) -> Result<()> {
        let status = self.0.wait()?;
        if status.success() { Ok(()) } else { Err(format!("the tool: {status}").into()) }
    }
}

impl Drop for Tool {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

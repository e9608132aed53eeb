//! `utsuwa top` as a child on a terminal of its own.

use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::Pid;
use pty_process::Size;
use pty_process::blocking::{Command, Pty};

use crate::common::{self, eventually};

const ROWS: NonZeroU16 = NonZeroU16::new(30).unwrap();
const COLUMNS: NonZeroU16 = NonZeroU16::new(120).unwrap();

pub struct Top {
    child: Child,
    pty: Arc<Pty>,
    emulator: Arc<Mutex<vt100::Parser>>,
}

impl Top {
    /// `password` goes into the environment.
    pub fn start(args: &[&str], password: Option<&str>) -> Self {
        let (pty, pts) = pty_process::blocking::open().unwrap();
        pty.resize(Size::new(ROWS.get(), COLUMNS.get())).unwrap();
        let child = Command::new(common::command().get_program())
            .args(["top", "--interval", "0.1"])
            .args(args)
            .env_clear()
            .envs(password.map(|password| ("UTSUWA_TOP_PASSWORD", password)))
            .spawn(pts)
            .unwrap();
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(ROWS, COLUMNS, 0)));
        let top = Self { child, pty: Arc::new(pty), emulator: Arc::clone(&emulator) };
        let pty = Arc::clone(&top.pty);
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = (&*pty).read(&mut buffer) {
                emulator.lock().unwrap().process(&buffer[..length]);
            }
        });
        top
    }

    pub fn screen(&self) -> String {
        self.emulator.lock().unwrap().screen().contents()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        eventually(&format!("the screen shows {text:?}"), || self.screen().contains(text));
    }

    pub fn press(&self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().try_into().unwrap()), signal).unwrap();
    }

    #[track_caller]
    pub fn expect_clean_exit(&mut self) {
        eventually("top ends", || self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success());
        eventually("the shell's screen and cursor are back", || {
            let emulator = self.emulator.lock().unwrap();
            !emulator.screen().alternate_screen() && !emulator.screen().hide_cursor()
        });
        let modes = tcgetattr(&*self.pty).unwrap().local_flags;
        assert!(modes.contains(LocalFlags::ECHO | LocalFlags::ICANON));
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("the screen:\n{}", self.screen());
        }
    }
}

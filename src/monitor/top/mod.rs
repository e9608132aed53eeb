//! `utsuwa top`: a live view of one server.
//!
//! Keys, signals and samples each come from a thread of their own, so a server that hangs never
//! delays quitting. Trouble before the first sample ends the program; later trouble is shown while
//! it tries again.

mod history;
mod source;
mod view;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Access, Address, Connector, Error};
use history::{History, Sample};
use source::Source;

/// Watch a running server: requests, hit ratio, evictions, memory, shards and hot keys
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The server: HOST, HOST:PORT, [IPV6]:PORT or the path of a Unix socket
    #[arg(value_name = "ADDR", env = "UTSUWA_TOP_ADDR", default_value = "localhost:11211")]
    address: Address,

    /// Seconds between refreshes, from 0.1 to 3600
    #[arg(short, long, value_name = "SECONDS", env = "UTSUWA_TOP_INTERVAL", default_value = "1")]
    #[arg(value_parser = parse_interval)]
    interval: Duration,

    #[command(flatten)]
    access: Access,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    match text.strip_suffix('s').unwrap_or(text).parse() {
        Ok(secs @ 0.1..=3600.0) => Ok(Duration::from_secs_f64(secs)),
        _ => Err("use a number of seconds from 0.1 to 3600"),
    }
}

enum Message {
    Sample(Result<Sample, Error>),
    Resize,
    Quit(io::Result<()>),
}

/// Takes over the terminal until the user quits.
pub fn run(args: Args) -> Result<(), Error> {
    let mut source = Source::new(Connector::new(args.address.clone(), &args.access)?);
    let mut history = History::new(args.interval, source.sample()?);
    if !io::stdout().is_terminal() {
        let cure = "for scripts, use the stats commands or --metrics-listen";
        return Err(Error(format!("top needs a terminal as its output: {cure}")));
    }

    let terminal_error = |error| Error(format!("cannot use the terminal: {error}"));
    let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(terminal_error)?;
    let mut terminal = ratatui::try_init().map_err(terminal_error)?;
    let (sender, messages) = mpsc::sync_channel(1);
    relay(&sender, next_input);
    relay(&sender, move || {
        signals.forever().next();
        Message::Quit(Ok(()))
    });
    let mut last_start = Instant::now();
    relay(&sender, move || {
        thread::sleep(args.interval.saturating_sub(last_start.elapsed()));
        last_start = Instant::now();
        Message::Sample(source.sample())
    });

    let outcome = show(&mut terminal, &args.address, &mut history, &messages);
    ratatui::restore();
    outcome.map_err(terminal_error)
}

fn relay(sender: &SyncSender<Message>, mut next: impl FnMut() -> Message + Send + 'static) {
    let sender = sender.clone();
    thread::spawn(move || while sender.send(next()).is_ok() {});
}

fn show(
    terminal: &mut DefaultTerminal,
    address: &Address,
    history: &mut History,
    messages: &Receiver<Message>,
) -> io::Result<()> {
    loop {
        terminal.draw(|frame| view::draw(frame, address, history))?;
        match messages.recv().unwrap_or(Message::Quit(Ok(()))) {
            Message::Sample(sample) => history.record(sample),
            Message::Resize => {}
            Message::Quit(outcome) => return outcome,
        }
    }
}

fn next_input() -> Message {
    loop {
        match event::read() {
            Ok(Event::Key(key)) if quits(key) => return Message::Quit(Ok(())),
            Ok(Event::Resize(..)) => return Message::Resize,
            Ok(_) => {}
            Err(error) => return Message::Quit(Err(error)),
        }
    }
}

fn quits(key: KeyEvent) -> bool {
    match key.code {
        KeyCode::Char('q' | 'Q') | KeyCode::Esc => true,
        KeyCode::Char('c') => key.modifiers.contains(KeyModifiers::CONTROL),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_a_bounded_number_of_seconds() {
        assert_eq!(parse_interval("0.5"), Ok(Duration::from_millis(500)));
        assert_eq!(parse_interval("2s"), Ok(Duration::from_secs(2)));
        for bad in ["", "0", "-1", "NaN", "inf", "3601", "500ms"] {
            assert!(parse_interval(bad).is_err(), "{bad}");
        }
    }
}

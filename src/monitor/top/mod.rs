//! `utsuwa top`: a live view of one server or of a pool.
//!
//! Keys, signals and each server's samples come from a thread of their own, so a server that hangs
//! delays neither the others nor quitting. If no server answers at the start, the program ends; any
//! other trouble is shown while it tries again.

mod history;
mod once;
mod source;
mod tables;
mod units;
mod view;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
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
use view::{Choice, View};

/// Show what running servers do: load, hit ratio, keys, prefixes, clients, latency and sizing
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The servers, each as HOST, HOST:PORT, [IPV6]:PORT or the path of a Unix socket
    #[arg(value_name = "ADDR", env = "UTSUWA_TOP_ADDR", default_value = "localhost:11211")]
    #[arg(value_delimiter = ',')]
    addresses: Vec<Address>,

    /// Print one snapshot, with the rates of one interval, and end
    #[arg(long)]
    once: bool,

    /// Print the snapshot as JSON; implies --once
    #[arg(long)]
    json: bool,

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
    /// From the server with this index.
    Sample(usize, Box<Result<Sample, Error>>),
    Key(KeyCode),
    Resize,
    Quit(io::Result<()>),
}

/// Prints a snapshot, or takes over the terminal until the user quits.
pub fn run(args: Args) -> Result<(), Error> {
    let source = |address: &Address| Connector::new(address.clone(), &args.access).map(Source::new);
    let mut sources = args.addresses.iter().map(source).collect::<Result<Vec<_>, _>>()?;
    let once = args.once || args.json;
    let first = args.addresses.iter().zip(sample_all(&mut sources, once));
    let mut servers: Vec<_> =
        first.map(|(address, first)| History::new(address.clone(), args.interval, first)).collect();
    if servers.iter().all(|server| server.trouble.is_some()) {
        return servers.swap_remove(0).trouble.map_or(Ok(()), Err);
    }
    if once {
        thread::sleep(args.interval);
        let samples = servers.iter_mut().zip(sample_all(&mut sources, true));
        samples.for_each(|(server, sample)| server.record(sample));
        return print(servers, args.json);
    }
    if !io::stdout().is_terminal() {
        return Err(Error(
            "top needs a terminal as its output: for scripts, pass --once".to_owned(),
        ));
    }
    take_terminal(sources, &mut servers)
        .map_err(|error| Error(format!("cannot use the terminal: {error}")))
}

fn sample_all(sources: &mut [Source], needs_clients: bool) -> Vec<Result<Sample, Error>> {
    thread::scope(|scope| {
        let samplers =
            sources.iter_mut().map(|source| scope.spawn(move || source.sample(needs_clients)));
        let samplers = Vec::from_iter(samplers).into_iter();
        samplers.map(|sampler| sampler.join().expect("sampling does not panic")).collect()
    })
}

/// Fails after printing if a server is down, so that a script need not look for that.
fn print(servers: Vec<History>, json: bool) -> Result<(), Error> {
    let write = if json { once::write_json } else { once::write_text };
    match write(&servers, &mut io::stdout().lock()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error(format!("cannot write to standard output: {error}")))
        }
        _ => servers.into_iter().find_map(|server| server.trouble).map_or(Ok(()), Err),
    }
}

fn take_terminal(sources: Vec<Source>, servers: &mut [History]) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let mut terminal = ratatui::try_init()?;
    let (sender, messages) = mpsc::sync_channel(sources.len());
    relay(&sender, next_input);
    relay(&sender, move || {
        signals.forever().next();
        Message::Quit(Ok(()))
    });
    let shows_clients = Arc::new(AtomicBool::new(false));
    for (index, mut source) in sources.into_iter().enumerate() {
        let (interval, shows_clients) = (servers[index].interval, Arc::clone(&shows_clients));
        let mut last_start = Instant::now();
        relay(&sender, move || {
            thread::sleep(interval.saturating_sub(last_start.elapsed()));
            last_start = Instant::now();
            Message::Sample(index, source.sample(shows_clients.load(Ordering::Relaxed)).into())
        });
    }
    let outcome = show(&mut terminal, servers, &messages, &shows_clients);
    ratatui::restore();
    outcome
}

fn relay(sender: &SyncSender<Message>, mut next: impl FnMut() -> Message + Send + 'static) {
    let sender = sender.clone();
    thread::spawn(move || while sender.send(next()).is_ok() {});
}

fn show(
    terminal: &mut DefaultTerminal,
    servers: &mut [History],
    messages: &Receiver<Message>,
    shows_clients: &AtomicBool,
) -> io::Result<()> {
    let mut choice = Choice::new(servers.len());
    loop {
        terminal.draw(|frame| view::draw(frame, servers, choice))?;
        shows_clients.store(choice.view() == View::Clients, Ordering::Relaxed);
        let first = messages.recv().unwrap_or(Message::Quit(Ok(())));
        for message in [first].into_iter().chain(messages.try_iter()) {
            match message {
                Message::Sample(index, sample) => servers[index].record(*sample),
                Message::Key(key) => choice.press(key),
                Message::Resize => {}
                Message::Quit(outcome) => return outcome,
            }
        }
    }
}

fn next_input() -> Message {
    loop {
        match event::read() {
            Ok(Event::Key(key)) if quits(key) => return Message::Quit(Ok(())),
            Ok(Event::Key(key)) => return Message::Key(key.code),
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

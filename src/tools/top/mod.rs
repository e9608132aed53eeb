//! `utsuwa top`: a live view of one server or of a pool.
//!
//! Keys, signals and each server's samples come from a thread of their own, so a server that hangs
//! delays neither the others nor quitting. If no server answers at the start, the program ends; any
//! other failure is shown while it tries again.

mod once;
mod poller;
mod tables;
mod timeline;
mod units;
mod view;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::{Duration, Instant};
use std::{mem, thread};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::client::prefixes::{self, Breakdown};
use crate::client::{Access, Address, Connector, Error};
use poller::{Demand, StatsPoller};
use timeline::{StatsSample, Timeline};
use view::Selection;

/// Show what running servers do: load, hit ratio, keys, prefixes, clients, latency and sizing
#[derive(Clone, Debug, clap::Args)]
pub struct TopArgs {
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

    /// List the prefixes under this one
    #[arg(short, long, value_parser = prefixes::parse_level)]
    prefix: Option<String>,

    #[command(flatten)]
    access: Access,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    match text.strip_suffix('s').unwrap_or(text).parse() {
        Ok(secs @ 0.1..=3600.0) => Ok(Duration::from_secs_f64(secs)),
        _ => Err("use a number of seconds from 0.1 to 3600"),
    }
}

enum Update {
    /// A sample of the server with this index.
    Sample(usize, Box<Result<StatsSample, Error>>),
    /// That server's prefixes, which are fetched as soon as the user chooses another level.
    Prefixes(usize, Breakdown),
    Key(KeyCode),
    Resize,
    Quit(io::Result<()>),
}

/// Prints a snapshot, or takes over the terminal until the user quits.
pub fn run(args: TopArgs) -> Result<(), Error> {
    let poller =
        |address: &Address| Connector::new(address.clone(), &args.access).map(StatsPoller::new);
    let mut pollers = args.addresses.iter().map(poller).collect::<Result<Vec<_>, _>>()?;
    let once = args.once || args.json;
    let selection = Selection::new(pollers.len(), args.prefix.unwrap_or_default());
    let demand = Demand { all_clients: once, ..selection.demand() };
    let first = args.addresses.iter().zip(sample_all(&mut pollers, &demand));
    let mut servers: Vec<_> = first
        .map(|(address, first)| Timeline::new(address.clone(), args.interval, first))
        .collect();
    if servers.iter().all(|server| server.error.is_some()) {
        return servers.swap_remove(0).error.map_or(Ok(()), Err);
    }
    if once {
        thread::sleep(args.interval);
        let samples = servers.iter_mut().zip(sample_all(&mut pollers, &demand));
        samples.for_each(|(server, sample)| server.record(sample));
        return print(servers, args.json);
    }
    if !io::stdout().is_terminal() {
        return Err(Error(
            "top needs a terminal as its output: for scripts, pass --once".to_owned(),
        ));
    }
    take_terminal(pollers, &mut servers, selection)
        .map_err(|error| Error(format!("cannot use the terminal: {error}")))
}

fn sample_all(pollers: &mut [StatsPoller], demand: &Demand) -> Vec<Result<StatsSample, Error>> {
    thread::scope(|scope| {
        let threads = pollers.iter_mut().map(|poller| scope.spawn(move || poller.sample(demand)));
        let threads = Vec::from_iter(threads).into_iter();
        threads.map(|thread| thread.join().expect("sampling does not panic")).collect()
    })
}

/// Prints the snapshot, and then fails if a server is down, so that scripts can check the status.
fn print(servers: Vec<Timeline>, json: bool) -> Result<(), Error> {
    let write = if json { once::write_json } else { once::write_text };
    match write(&servers, &mut io::stdout().lock()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error(format!("cannot write to standard output: {error}")))
        }
        _ => servers.into_iter().find_map(|server| server.error).map_or(Ok(()), Err),
    }
}

fn take_terminal(
    pollers: Vec<StatsPoller>,
    servers: &mut [Timeline],
    selection: Selection,
) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let mut terminal = ratatui::try_init()?;
    let (sender, updates) = mpsc::sync_channel(pollers.len());
    relay(&sender, next_input);
    relay(&sender, move || {
        signals.forever().next();
        Update::Quit(Ok(()))
    });
    let mut demands = Vec::new();
    for (index, poller) in pollers.into_iter().enumerate() {
        let (demand, changes) = mpsc::channel();
        relay(&sender, poll(index, poller, servers[index].interval, selection.demand(), changes));
        demands.push(demand);
    }
    let outcome = show(&mut terminal, servers, selection, &updates, &demands);
    ratatui::restore();
    outcome
}

/// Yields a sample at each interval, and the prefixes whenever `changes` asks for others.
fn poll(
    index: usize,
    mut poller: StatsPoller,
    interval: Duration,
    mut demand: Demand,
    changes: Receiver<Demand>,
) -> impl FnMut() -> Update {
    let mut due = Instant::now() + interval;
    move || loop {
        match changes.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(changed) => {
                let before =
                    mem::replace(&mut demand, changes.try_iter().last().unwrap_or(changed));
                if demand.prefixes != before.prefixes
                    && let Some(prefixes) = poller.prefixes(&demand.prefixes)
                {
                    return Update::Prefixes(index, prefixes);
                }
            }
            Err(RecvTimeoutError::Timeout) => {
                due = Instant::now() + interval;
                return Update::Sample(index, poller.sample(&demand).into());
            }
            Err(RecvTimeoutError::Disconnected) => return Update::Quit(Ok(())),
        }
    }
}

/// Starts a thread that sends every update that `next` yields.
fn relay(sender: &SyncSender<Update>, mut next: impl FnMut() -> Update + Send + 'static) {
    let sender = sender.clone();
    thread::spawn(move || while sender.send(next()).is_ok() {});
}

fn show(
    terminal: &mut DefaultTerminal,
    servers: &mut [Timeline],
    mut selection: Selection,
    updates: &Receiver<Update>,
    demands: &[Sender<Demand>],
) -> io::Result<()> {
    loop {
        terminal.draw(|frame| view::draw(frame, servers, &selection))?;
        let first = updates.recv().unwrap_or(Update::Quit(Ok(())));
        for update in [first].into_iter().chain(updates.try_iter()) {
            match update {
                Update::Sample(index, sample) => servers[index].record(*sample),
                Update::Prefixes(index, prefixes) => {
                    servers[index].latest.prefixes = Some(prefixes)
                }
                Update::Key(key) => {
                    selection.press(key, servers);
                    // A poller outlives this loop, so sending cannot fail.
                    demands.iter().for_each(|poller| _ = poller.send(selection.demand()));
                }
                Update::Resize => {}
                Update::Quit(outcome) => return outcome,
            }
        }
    }
}

fn next_input() -> Update {
    loop {
        match event::read() {
            Ok(Event::Key(key)) if quits(key) => return Update::Quit(Ok(())),
            Ok(Event::Key(key)) => return Update::Key(key.code),
            Ok(Event::Resize(..)) => return Update::Resize,
            Ok(_) => {}
            Err(error) => return Update::Quit(Err(error)),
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

//! The `compress` command: what `--compress` gains and costs, on made-up records.
//!
//! Each kind of record goes to three new servers: utsuwa with the flag, utsuwa without it, and the
//! peer. Every value that is read is checked.

use std::thread;
use std::time::Duration;

use crate::client::{self, Client};
use crate::records::Kind;
use crate::server::{Pair, Server, Size};
use crate::table::Table;
use crate::{Result, units};

/// Values repeat after this many keys. That is far more than a dictionary can hold.
const DISTINCT_RECORDS: usize = 50_000;

/// The keys of the timed loads, which fit every server's memory.
const TIMED_KEYS: usize = 12_800;
const PIPELINE: usize = 64;
const CONNECTIONS: usize = 32;

#[derive(clap::Args)]
#[command(mut_arg("megabytes", |arg| arg.default_value("32")))]
pub struct Args {
    #[command(flatten)]
    size: Size,
    /// Rounds of each timed load, of which the median counts
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    #[command(flatten)]
    pair: Pair,
}

/// Pipelined requests, and the exact reply that they must get.
type Batch = (Vec<u8>, Vec<u8>);

pub fn run(args: &Args) -> Result<()> {
    let [plain, peer] = args.pair.programs();
    let programs = [plain.with_args(&["--compress"]), plain, peer];
    let start = || programs.iter().map(|program| program.start(&args.size.setup())).collect();
    println!(
        "{}. Each cell is --compress over no flag, and over the peer.",
        args.size.setup().heading()
    );
    let mut table = Table::new([
        "Records, mean bytes",
        "Items held",
        "Peak RSS",
        "Gets per CPU-second",
        "With one set in ten",
        "Sets",
    ]);
    for kind in Kind::ALL {
        let records = Vec::from_iter((0..DISTINCT_RECORDS).map(|id| kind.record(id)));
        let mean_bytes = records.iter().map(Vec::len).sum::<usize>() / records.len();
        let mut row = vec![format!("{kind:?}, {mean_bytes}")];

        let servers: Result<Vec<Server>> = start();
        let keys =
            (f64::from(args.size.megabytes) * units::MIB) as usize * 2 / (64 + mean_bytes / 5);
        let (mut items, mut peaks) = (Vec::new(), Vec::new());
        for server in servers? {
            items.push(overfill(&mut server.client()?, &records, keys)? as f64);
            peaks.push(server.process().peak_rss_bytes()? as f64);
        }
        row.extend([ratios(&[items]), ratios(&[peaks])]);

        let servers = start()?;
        for server in &servers {
            learn(&mut server.client()?, &records)?;
        }
        for sets_in_ten in [0, 1, 10] {
            let load = load(&records, sets_in_ten);
            let round = |_| servers.iter().map(|server| rate(server, &load)).collect();
            row.push(ratios(&(0..args.rounds).map(round).collect::<Result<Vec<_>>>()?));
        }
        table.print_row(row);
    }
    Ok(())
}

fn key(id: usize) -> String {
    format!("record:{id:017}")
}

fn store(client: &mut Client, records: &[Vec<u8>], ids: std::ops::Range<usize>) -> Result<()> {
    for batch in Vec::from_iter(ids).chunks(200) {
        let mut sets = Vec::new();
        for &id in batch {
            client::write_set(&mut sets, &key(id), 0, "", &records[id % records.len()]);
        }
        client.send(&sets)?;
        client.refusals(batch.len())?;
    }
    Ok(())
}

/// Writes the timed keys often enough for a server to have learned, and to have packed them all.
fn learn(client: &mut Client, records: &[Vec<u8>]) -> Result<()> {
    for _ in 0..4 {
        thread::sleep(Duration::from_millis(200));
        store(client, records, 0..TIMED_KEYS)?;
    }
    Ok(())
}

/// Writes `keys` items, and counts those that read back.
fn overfill(client: &mut Client, records: &[Vec<u8>], keys: usize) -> Result<usize> {
    store(client, records, 0..keys)?;
    let mut held = 0;
    for batch in Vec::from_iter(0..keys).chunks(100) {
        let values = client.get(&Vec::from_iter(batch.iter().map(|&id| key(id))))?;
        for (id, value) in batch.iter().zip(values).filter_map(|(id, value)| Some((id, value?))) {
            if value != records[id % records.len()] {
                return Err(format!("wrong value for {}", key(*id)).into());
            }
            held += 1;
        }
    }
    Ok(held)
}

/// Eight requests for each timed key on average, in random order.
fn load(records: &[Vec<u8>], sets_in_ten: usize) -> Vec<Batch> {
    let mut rng = fastrand::Rng::with_seed(1);
    let batch = |_| {
        let (mut requests, mut replies) = Batch::default();
        for _ in 0..PIPELINE {
            let id = rng.usize(..TIMED_KEYS);
            let (key, value) = (key(id), &records[id]);
            if rng.usize(..10) < sets_in_ten {
                client::write_set(&mut requests, &key, 0, "", value);
                replies.extend(b"STORED\r\n");
            } else {
                client::write_block(&mut replies, &format!("VALUE {key} 0 {}", value.len()), value);
                replies.extend(b"END\r\n");
                client::write_get(&mut requests, &[key]);
            }
        }
        (requests, replies)
    };
    (0..8 * TIMED_KEYS / PIPELINE).map(batch).collect()
}

/// Batches per second of the server's CPU time.
fn rate(server: &Server, load: &[Batch]) -> Result<f64> {
    let mut clients = (0..CONNECTIONS).map(|_| server.client()).collect::<Result<Vec<_>>>()?;
    let before = server.process().cpu_time()?;
    for round in load.chunks(CONNECTIONS) {
        clients.iter_mut().zip(round).try_for_each(|(client, batch)| client.send(&batch.0))?;
        for (client, (_, replies)) in clients.iter_mut().zip(round) {
            let got = client.bytes(replies.len())?;
            if got != *replies {
                return Err(client::unexpected(&got));
            }
        }
    }
    Ok(load.len() as f64 / (server.process().cpu_time()? - before).as_secs_f64())
}

/// The medians of the first server's figure over each other's, from rounds of all three figures.
fn ratios(rounds: &[Vec<f64>]) -> String {
    let [plain, peer] = [1, 2].map(|other| {
        let mut ratios = Vec::from_iter(rounds.iter().map(|round| round[0] / round[other]));
        ratios.sort_by(f64::total_cmp);
        ratios[ratios.len() / 2]
    });
    format!("{plain:.2}, {peer:.2}")
}

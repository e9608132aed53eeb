//! The instructions that utsuwa runs in user space for a request, on one shard, by callgrind.
//!
//! valgrind has no io_uring, so it runs on epoll. memcached does not start there, since it cannot
//! set its limit on descriptors.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use fastrand::Rng;

use crate::load::session::{Session, Traffic};
use crate::load::workload::Workload;
use crate::server::{Kind, Program, Server, Setup};
use crate::table::{Figures, Table};
use crate::{Result, client, load};

const CONNECTIONS: usize = 25;
const ROUNDS: usize = 60;

pub fn table(programs: &[Program]) -> Result<Table> {
    let column = |program: &Program| Ok((program.name, count(program)?));
    let builds = programs.iter().filter(|program| program.kind == Kind::Utsuwa);
    let columns = builds.map(column).collect::<Result<Vec<_>>>()?;
    Ok(Table::side_by_side("Instructions a request, or a key of a multiget", &columns))
}

fn count(program: &Program) -> Result<Figures> {
    let folder = tempfile::tempdir()?;
    let out = folder.path().join("out").display().to_string();
    let wrapper = [
        "valgrind",
        "-q",
        "--tool=callgrind",
        "--fair-sched=yes",
        &format!("--callgrind-out-file={out}"),
    ];
    let setup = Setup { wrapper: wrapper.map(str::to_owned).into(), ..Setup::new(256, 1) };
    let server = program.with_args(&["--io", "epoll"]).start(&setup)?;
    let usual = Workload { keys: 20_000, ..Workload::default() };
    load::preload(&mut server.client()?, &usual)?;
    let mut sockets =
        (0..CONNECTIONS).map(|_| client::dial(server.address)).collect::<Result<Vec<_>>>()?;
    let loads = [
        ("No pipeline", usual.clone()),
        ("Pipeline 16", Workload { pipeline: 16, ..usual.clone() }),
        ("32-key get", Workload { keys_per_get: 32, set_percent: 0, ..usual.clone() }),
        ("16 sets", Workload { pipeline: 16, set_percent: 100, ..usual }),
    ];
    let mut figures = Vec::new();
    for (dump, (name, workload)) in (1..).zip(loads) {
        let mut traffic = Traffic::new(&workload, Rng::with_seed(1));
        exchange(&mut sockets, &mut traffic, ROUNDS / 4)?;
        control(&server, "--zero")?;
        exchange(&mut sockets, &mut traffic, ROUNDS)?;
        control(&server, "--dump")?;
        let profile = fs::read_to_string(format!("{out}.{dump}"))?;
        let total = profile.lines().find_map(|line| line.strip_prefix("totals: "));
        let total: usize = total.ok_or("callgrind wrote no total")?.parse()?;
        let requests = CONNECTIONS * ROUNDS * (workload.pipeline * workload.keys_per_get) as usize;
        figures.push((name.to_owned(), (total / requests).to_string()));
    }
    Ok(figures)
}

/// In each round every connection sends, and then all are answered.
fn exchange(sockets: &mut [TcpStream], traffic: &mut Traffic, rounds: usize) -> Result<()> {
    let (mut requests, mut replies) = (Vec::new(), vec![0; 64 << 10]);
    for _ in 0..rounds {
        let mut sessions: Vec<_> = sockets.iter().map(|_| Session::default()).collect();
        for (session, socket) in sessions.iter_mut().zip(&mut *sockets) {
            requests.clear();
            session.ask(traffic, &mut requests);
            socket.write_all(&requests)?;
        }
        for (session, socket) in sessions.iter_mut().zip(&mut *sockets) {
            while !session.is_idle() {
                match socket.read(&mut replies)? {
                    0 => return Err("the server closed a connection".into()),
                    len => session.receive(&replies[..len], traffic)?,
                }
            }
        }
    }
    Ok(())
}

fn control(server: &Server, flag: &str) -> Result<()> {
    let output =
        Command::new("callgrind_control").args([flag, &server.process().0.to_string()]).output();
    match output
        .map_err(|error| format!("cannot run callgrind_control ({error}): install valgrind"))?
    {
        output if output.status.success() => Ok(()),
        output => Err(format!("callgrind_control {flag} failed ({})", output.status).into()),
    }
}

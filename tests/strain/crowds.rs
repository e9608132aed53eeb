//! More connections than buffers, than `-c` or than descriptors.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use socket2::{Domain, Socket, Type};

use crate::common::{Client, PATIENCE, Server, command, eventually, say_not_run};
use crate::rig::{Rig, Transport, expect_service};

const LARGEST_CROWD: usize = 15_000;

/// Lifts the soft limit to the hard one, and returns that.
pub fn raise_descriptor_limit() -> usize {
    let hard = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard }).unwrap();
    hard.map_or(usize::MAX, |hard| hard as usize)
}

/// A crowd comes from many loopback addresses, and leaves by reset, so that ports never run short.
fn connect_from(source: Ipv4Addr, server: SocketAddr) -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_linger(Some(Duration::ZERO)).unwrap();
    socket.bind(&SocketAddr::from((source, 0)).into()).unwrap();
    socket.connect(&server.into()).unwrap();
    socket
}

#[test]
fn thousands_of_connections_that_all_ask_at_once_get_their_own_answers() {
    // The tests that run beside this one need the rest.
    let room = (raise_descriptor_limit() / 4 * 3).saturating_sub(1000);
    let count = room.min(LARGEST_CROWD) / 500 * 500;
    if count == 0 {
        return say_not_run("`ulimit -Hn` is below 2,000");
    }
    let mut rig = Rig::start(Transport::Plain, 2, &["-c", &(count + 1).to_string()]);
    let descriptors = rig.descriptors();
    let mut crowd = Vec::new();
    while crowd.len() < count {
        // Few enough at a time for the listener's backlog.
        let source = Ipv4Addr::new(127, 0, 1, (crowd.len() / 500) as u8);
        crowd.extend((0..500).map(|_| connect_from(source, rig.addr())));
        rig.wait_for("curr_connections", crowd.len() + 1);
    }
    // A core has at most 512 receive buffers, and wakes to thousands of requests.
    rig.freeze();
    for (index, mut stream) in crowd.iter().enumerate() {
        stream
            .write_all(format!("ms {index} 5\r\n{index:05}\r\nmg {index} v\r\n").as_bytes())
            .unwrap();
    }
    rig.thaw();
    for (index, mut stream) in crowd.iter().enumerate() {
        let mut reply = [0; 17];
        stream.read_exact(&mut reply).unwrap();
        assert_eq!(reply, format!("HD\r\nVA 5\r\n{index:05}\r\n").as_bytes());
    }
    assert_eq!(rig.stat("curr_items"), count as u64);
    drop(crowd);
    rig.wait_until_left_alone();
    eventually("every descriptor is closed", || rig.descriptors() <= descriptors);
}

#[test]
fn of_a_burst_past_the_connection_limit_the_excess_is_refused_and_the_rest_go_on() {
    const PLACES: usize = 20;
    const BURST: usize = 100;
    let mut rig = Rig::start(Transport::Plain, 4, &["-c", &(PLACES + 1).to_string()]);
    rig.freeze();
    let mut burst: Vec<_> = (0..BURST).map(|_| Client::connect(rig.addr())).collect();
    burst.iter_mut().for_each(|client| client.send("mn\r\n"));
    rig.thaw();
    burst.retain_mut(|client| {
        let line = client.line();
        if line != "MN" {
            assert_eq!(line, "ERROR Too many open connections");
            client.expect_closed();
        }
        line == "MN"
    });
    assert_eq!(burst.len(), PLACES);
    rig.wait_for("rejected_connections", BURST - PLACES);
    burst.iter_mut().for_each(|client| client.check("mn\r\n", "MN\r\n"));
    drop(burst);
    rig.wait_until_left_alone();
    expect_service(&mut rig.connect());
}

fn cpu_time(client: &mut Client) -> Duration {
    let stats = client.stats();
    let time = |name| Duration::from_secs_f64(stats.text(name).parse().unwrap());
    time("rusage_user") + time("rusage_system")
}

#[test]
fn without_descriptors_clients_queue_and_are_served_once_there_are_some() {
    const DESCRIPTORS: u64 = 100;
    // An accept keeps the limit that it began under, so the server must start with a low one. Not
    // even root can raise it to what this -c asks for.
    let binary = command();
    let mut shell = Command::new("sh");
    shell.env_clear().args(["-c", &format!("ulimit -n {DESCRIPTORS} && exec \"$@\""), "sh"]);
    shell.arg(binary.get_program()).args(["-l", "127.0.0.1", "-t", "2", "-c", "2147483647"]);
    let mut server = Server::spawn(shell);
    let addr = server.addr();
    server.wait_until_serving(|| TcpStream::connect(addr).ok().map(Client::over));
    let limit_to = |current| {
        let limit = Rlimit { current: Some(current), maximum: Some(DESCRIPTORS) };
        prlimit(Pid::from_raw(server.pid().cast_signed()), Resource::Nofile, limit).unwrap();
    };

    let mut early = server.connect();
    early.check("mn\r\n", "MN\r\n");
    let mut crowd: Vec<_> = (0..DESCRIPTORS + 20).map(|_| server.connect()).collect();
    server.wait_for_log("Too many open files");
    let mut queued = crowd.split_off(DESCRIPTORS as usize);
    queued.iter_mut().for_each(|client| client.send("mn\r\n"));

    limit_to(3);
    let before = cpu_time(&mut early);
    sleep(Duration::from_secs(1));
    assert!(cpu_time(&mut early) - before < Duration::from_millis(100), "the server spins");
    assert!(early.stats().number("curr_connections") < DESCRIPTORS);
    expect_service(&mut early);
    assert!(server.stderr().matches("cannot accept").count() <= 2, "each core warns once");

    drop(crowd);
    limit_to(DESCRIPTORS);
    queued.iter_mut().for_each(|client| client.expect("MN\r\n"));
    expect_service(&mut server.connect());
}

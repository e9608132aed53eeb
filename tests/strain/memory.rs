//! What the process takes from the system for its clients' sake, and what it does when refused.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::common::eventually;
use crate::crowds::raise_descriptor_limit;
use crate::rig::{MIB, Rig, Transport, expect_service, on_each_transport, value};

#[test]
fn a_value_for_which_there_is_no_address_space_is_refused_and_the_rest_go_on() {
    const VALUE_BYTES: usize = 6 * MIB;
    let mut rig = Rig::start(Transport::Plain, 1, &["-I", "8m", "--buffer-budget", "512m"]);
    let limit = Some((rig.memory_bytes("VmSize") + 16 * MIB) as u64);
    let pid = Pid::from_raw(rig.pid() as i32);
    prlimit(pid, Resource::As, Rlimit { current: limit, maximum: limit }).unwrap();

    let mut clients: Vec<_> = (0..20).map(|_| rig.connect()).collect();
    for client in &mut clients {
        client.send(format!("set k 0 0 {VALUE_BYTES}\r\n"));
    }
    eventually("a buffer is refused", || rig.stat("buffer_failures") > 0);
    let mut replies = Vec::new();
    for client in &mut clients {
        client.send(value(0, VALUE_BYTES));
        replies.push(client.ask(""));
        client.set("small", "fits");
    }
    expect_service(&mut clients[0]);
    replies.sort();
    replies.dedup();
    assert_eq!(replies, ["SERVER_ERROR out of memory storing object", "STORED"]);
}

#[test]
fn a_thousand_multiget_clients_take_no_more_than_the_rule_for_containers_allows() {
    const CLIENTS: usize = 1000;
    const KEYS: usize = 100;
    /// For each of 4 cores, 1 MiB and its budget, and for each client its floor.
    const ALLOWED_BYTES: usize = 4 * (1 + 4) * MIB + CLIENTS * (32 << 10);
    raise_descriptor_limit();
    let mut rig = Rig::start(Transport::Plain, 4, &["-m", "128", "--buffer-budget", "4m"]);
    let keys: Vec<_> = (0..KEYS).map(|key| format!("key:{key}")).collect();
    let mut reply = Vec::new();
    for (seed, key) in keys.iter().enumerate() {
        rig.observer.set(key, value(seed, 1000));
        reply.extend(
            [format!("VALUE {key} 0 1000\r\n").as_bytes(), value(seed, 1000), b"\r\n"].concat(),
        );
    }
    reply.extend(b"END\r\n");

    let before = rig.memory_bytes("VmRSS");
    let mut clients: Vec<_> = (0..CLIENTS).map(|_| rig.connect_narrow()).collect();
    rig.freeze();
    clients.iter_mut().for_each(|client| client.send(format!("get {}\r\n", keys.join(" "))));
    rig.thaw();
    clients.iter_mut().for_each(|client| client.expect(&reply));
    let grown = rig.memory_bytes("VmHWM") - before;
    assert!(grown <= ALLOWED_BYTES, "the process grew by {grown} bytes");
}

#[test]
fn a_steady_stream_of_large_values_takes_no_new_pages() {
    const ROUNDS: usize = 200;
    on_each_transport(|transport| {
        let rig = Rig::start(transport, 1, &[]);
        let page_faults = || {
            let stat = std::fs::read_to_string(format!("/proc/{}/stat", rig.pid())).unwrap();
            stat.split(' ').nth(9).unwrap().parse::<usize>().unwrap()
        };
        let mut client = rig.connect();
        let mut faults_of_rounds = || {
            let before = page_faults();
            for seed in 0..ROUNDS {
                client.set("large", value(seed, 100_000));
                assert!(client.get("large").unwrap() == value(seed, 100_000));
            }
            page_faults() - before
        };
        // The first rounds make the buffers, and one that is freed as unused is made again.
        let faults = (0..3).map(|_| faults_of_rounds()).min().unwrap();
        assert!(faults < 2 * ROUNDS, "{faults} page faults");
    });
}

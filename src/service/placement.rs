//! Chooses CPUs for a server that has fewer shards than it could use.
//!
//! Shards get physical cores of their own while there are any. A server claims each CPU that it
//! takes by holding a name in the abstract socket namespace, which the kernel frees when the
//! process ends, and others keep off those while they can. Servers in other network namespaces
//! cannot see the claims, so each also starts looking at a random core.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;

use socket2::{Domain, SockAddr, Socket, Type};

/// The claims on a server's CPUs, which last as long as this does.
#[derive(Default)]
pub struct CpuClaims(Vec<Socket>);

#[derive(Clone, Copy)]
struct Cpu {
    id: usize,
    /// The lowest id among the hardware threads of its physical core.
    core: usize,
    /// Another server has claimed it.
    taken: bool,
}

impl CpuClaims {
    /// Returns `count` of the `allowed` CPUs.
    pub fn choose(&mut self, allowed: &[usize], count: usize) -> Vec<usize> {
        let mut cpus: Vec<_> =
            allowed.iter().map(|&id| Cpu { id, core: physical_core(id), taken: false }).collect();
        cpus.sort_by_key(|cpu| cpu.core);
        cpus.rotate_left(fastrand::usize(..allowed.len()));
        pick(cpus, count, |cpu| self.claim(cpu))
    }

    /// Returns false only if another server has the CPU.
    fn claim(&mut self, cpu: usize) -> bool {
        // It never listens, so nobody can connect to it.
        let claim = Socket::new(Domain::UNIX, Type::STREAM, None).and_then(|socket| {
            socket.bind(&SockAddr::unix(format!("\0utsuwa/cpu/{cpu}"))?)?;
            self.0.push(socket);
            Ok(())
        });
        match claim {
            Err(error) if error.kind() == ErrorKind::AddrInUse => return false,
            Err(error) => tracing::debug!("other servers will not keep off CPU {cpu} ({error})"),
            Ok(()) => {}
        }
        true
    }
}

fn physical_core(cpu: usize) -> usize {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    let siblings = fs::read_to_string(path).unwrap_or_default();
    siblings.split([',', '-', '\n']).next().and_then(|first| first.parse().ok()).unwrap_or(cpu)
}

/// Prefers a CPU that no server has, then a core that this one does not use yet, then a core's
/// first thread, so that servers meet on one core only when all are in use.
fn pick(mut cpus: Vec<Cpu>, count: usize, mut claim: impl FnMut(usize) -> bool) -> Vec<usize> {
    let (mut chosen, mut shards_by_core) = (Vec::new(), HashMap::<usize, usize>::new());
    while chosen.len() < count {
        let cost = |cpu: &Cpu| (cpu.taken, shards_by_core.get(&cpu.core), cpu.id != cpu.core);
        let Some(best) = (0..cpus.len()).min_by_key(|&index| cost(&cpus[index])) else { break };
        if cpus[best].taken || claim(cpus[best].id) {
            let cpu = cpus.remove(best);
            *shards_by_core.entry(cpu.core).or_default() += 1;
            chosen.push(cpu.id);
        } else {
            cpus[best].taken = true;
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn servers_fill_the_physical_cores_then_their_second_threads_and_only_then_share() {
        let neighbours: fn(usize) -> usize = |id| id / 2 * 2;
        let halves: fn(usize) -> usize = |id| id % 4;
        for (core_of, expected) in [
            (neighbours, [&[0, 2, 4][..], &[6, 1], &[3, 5], &[7, 0, 2]]),
            (halves, [&[0, 1, 2][..], &[3, 4], &[5, 6], &[7, 0, 1]]),
        ] {
            let cpus: Vec<_> =
                (0..8).map(|id| Cpu { id, core: core_of(id), taken: false }).collect();
            let mut claimed = HashSet::new();
            for server in expected {
                assert_eq!(pick(cpus.clone(), server.len(), |cpu| claimed.insert(cpu)), server);
            }
        }
    }

    #[test]
    fn a_claim_holds_until_it_is_dropped() {
        // No machine has this CPU, and no other run of this test has the number.
        let cpu = fastrand::usize(1 << 20..1 << 30);
        let (mut first, mut second) = (CpuClaims::default(), CpuClaims::default());
        assert_eq!([first.claim(cpu), second.claim(cpu)], [true, false]);
        drop(first);
        assert!(second.claim(cpu));
    }
}

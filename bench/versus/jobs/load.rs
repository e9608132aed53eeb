//! Clients that use a pool as an application does: each gets a key, and sets it after a miss.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash};
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use foldhash::quality::FixedState;

use crate::Result;
use crate::client::{self, Client};

const CLIENTS: u64 = 4;
/// As in ketama.
const POINTS_PER_HOST: u32 = 160;
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Tally {
    pub requests: u64,
    pub hits: u64,
    /// Tries that met an error. Each request is tried until it succeeds.
    pub failures: u64,
    pub slowest: Duration,
}

pub struct Load {
    keys: u32,
    value: Vec<u8>,
    ring: RwLock<BTreeMap<u64, SocketAddr>>,
    is_measuring: AtomicBool,
    has_ended: AtomicBool,
}

impl Load {
    /// Stores every key on the host that the ring gives it.
    pub fn preload(keys: u32, value_bytes: usize, hosts: &[SocketAddr]) -> Result<Self> {
        let load = Self {
            keys,
            value: vec![b'v'; value_bytes],
            ring: RwLock::new(ring(hosts)),
            is_measuring: false.into(),
            has_ended: false.into(),
        };
        for &host in hosts {
            let (mut client, mut requests) = (Client::connect(host)?, Vec::new());
            for key in (0..keys).map(key).filter(|key| load.owner(key) == host) {
                client::write_set(&mut requests, &key, 0, "noreply", &load.value);
                if requests.len() >= 64 << 10 {
                    client.send(&std::mem::take(&mut requests))?;
                }
            }
            client.send(&requests)?;
            if client.stat("evictions")? > 0 {
                return Err("the keys do not fit: raise -m, or lower --keys".into());
            }
        }
        Ok(load)
    }

    /// Sends the clients to these hosts, and counts their requests from now on.
    pub fn switch_to(&self, hosts: &[SocketAddr]) {
        *self.ring.write().unwrap_or_else(PoisonError::into_inner) = ring(hosts);
        self.is_measuring.store(true, Relaxed);
    }

    /// Runs the clients for as long as `job` takes, and for `more` after it. What the job returns
    /// lives until then.
    pub fn during<T>(&self, more: Duration, job: impl FnOnce() -> Result<T>) -> Result<Tally> {
        thread::scope(|scope| {
            let clients =
                Vec::from_iter((0..CLIENTS).map(|seed| scope.spawn(move || self.run(seed))));
            let kept = job().inspect(|_| thread::sleep(more));
            self.has_ended.store(true, Relaxed);
            let tallies = Vec::from_iter(clients.into_iter().map(|client| client.join()));
            kept?;
            tallies.into_iter().try_fold(Tally::default(), |sum, tally| {
                let tally = tally.map_err(|_| "a client panicked")??;
                Ok(Tally {
                    requests: sum.requests + tally.requests,
                    hits: sum.hits + tally.hits,
                    failures: sum.failures + tally.failures,
                    slowest: sum.slowest.max(tally.slowest),
                })
            })
        })
    }

    fn run(&self, seed: u64) -> Result<Tally> {
        let (mut tally, mut chance) = (Tally::default(), fastrand::Rng::with_seed(seed));
        let mut clients = HashMap::new();
        while !self.has_ended.load(Relaxed) {
            let (key, begun) = (key(chance.u32(..self.keys)), Instant::now());
            let found = loop {
                match self.request(&key, &mut clients) {
                    Ok(found) => break found,
                    Err(error) if begun.elapsed() > PATIENCE || self.has_ended.load(Relaxed) => {
                        return Err(error);
                    }
                    Err(_) => tally.failures += 1,
                }
                thread::sleep(RETRY_INTERVAL);
            };
            if found.as_ref().is_some_and(|value| *value != self.value) {
                return Err(format!("{key} has a wrong value").into());
            }
            if self.is_measuring.load(Relaxed) {
                tally.requests += 1;
                tally.hits += u64::from(found.is_some());
                tally.slowest = tally.slowest.max(begun.elapsed());
            }
        }
        Ok(tally)
    }

    /// A connection that fails is not used again.
    fn request(
        &self,
        key: &str,
        clients: &mut HashMap<SocketAddr, Client>,
    ) -> Result<Option<Vec<u8>>> {
        let host = self.owner(key);
        let mut client = clients.remove(&host).map_or_else(|| Client::connect(host), Ok)?;
        let found = client.get(&[key.to_owned()])?.pop().flatten();
        if found.is_none() {
            let mut request = Vec::new();
            client::write_set(&mut request, key, 0, "", &self.value);
            client.send(&request)?;
            client.refusals(1)?;
        }
        clients.insert(host, client);
        Ok(found)
    }

    fn owner(&self, key: &str) -> SocketAddr {
        let ring = self.ring.read().unwrap_or_else(PoisonError::into_inner);
        *ring.range(point(key)..).chain(&*ring).next().expect("a pool has a host").1
    }
}

fn key(id: u32) -> String {
    format!("key:{id:012}")
}

fn point(of: impl Hash) -> u64 {
    FixedState::default().hash_one(of)
}

/// A host's points follow from its place in the list, so a replacement takes over its keys.
fn ring(hosts: &[SocketAddr]) -> BTreeMap<u64, SocketAddr> {
    let points = |(place, &host): (usize, &SocketAddr)| {
        (0..POINTS_PER_HOST).map(move |index| (point((place, index)), host))
    };
    hosts.iter().enumerate().flat_map(points).collect()
}

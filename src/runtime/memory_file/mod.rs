//! `-e FILE`: loading the cache before the cores serve, and saving it once they have halted.
//!
//! Nothing that is wrong with the file keeps a server from starting.

mod claim;
mod clock;
mod jobs;
mod outcome;

use std::io;
use std::path::PathBuf;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};

use self::claim::{Claim, Denied};
use self::jobs::Jobs;
use self::outcome::Outcome;
use super::start_error::StartError;
use crate::op::{KeyHasher, ShardId, Time};
use crate::snapshot::{Gap, Header, Loader, Saver, State};
use crate::store::{self, Store};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryFileSettings {
    pub path: PathBuf,
    pub max_age: Duration,
}

pub struct MemoryFile {
    path: PathBuf,
    claim: Result<Claim, Denied>,
    /// What there is to load, until that is done.
    found: Result<(Header, Gap), Outcome>,
    /// When this server's clock began.
    started: Instant,
    hash_seed: u64,
    jobs: Jobs,
}

impl MemoryFile {
    /// Claims the file and looks at it. Long work calls `extend_timeout` every few seconds.
    pub fn open(
        settings: &MemoryFileSettings,
        cpus: &[Option<usize>],
        extend_timeout: fn(&str),
    ) -> Self {
        // A write past `ulimit -f` then fails as it would on a full disk.
        let _ = SigSet::from(Signal::SIGXFSZ).thread_block();
        let mut jobs = Jobs::new(cpus, extend_timeout);
        let claim = Claim::take(&settings.path, &mut jobs);
        let (moment, now) = clock::now();
        let found = match claim.as_ref().map(|claim| Header::read(claim.file())) {
            Err(_) => Err(Outcome::Denied),
            Ok(Err(why)) => Err(Outcome::Unreadable(why)),
            Ok(Ok(None)) => Err(Outcome::Empty),
            Ok(Ok(Some(Header { state: State::Serving | State::Stopping, .. }))) => {
                Err(Outcome::Crashed)
            }
            Ok(Ok(Some(header))) => match moment.since(header.stopped) {
                Some(down) if down <= settings.max_age => Ok((header, Gap::after(&header, down))),
                age => Err(Outcome::TooOld(age)),
            },
        };
        let head_start = found.as_ref().map_or(Time::START, |(_, gap)| gap.now).since(Time::START);
        Self {
            path: settings.path.clone(),
            claim,
            found,
            started: now - head_start,
            hash_seed: 0,
            jobs,
        }
    }

    pub fn started(&self) -> Instant {
        self.started
    }

    /// The seed for the server's hash: the file's if that is to be loaded, and otherwise `fresh`.
    pub fn choose_hash_seed(&mut self, fresh: u64) -> u64 {
        self.hash_seed = self.found.as_ref().map_or(fresh, |(header, _)| header.hash_seed);
        self.hash_seed
    }

    /// Returns a store for each shard, or none if there was nothing to load. The file is empty
    /// afterwards.
    pub fn load(&mut self, settings: &store::Settings) -> Result<Vec<Store>, StartError> {
        let mut stores = Vec::new();
        if let (Ok(claim), Ok(found)) = (&self.claim, &self.found) {
            let outcome;
            (stores, outcome) = load(claim, *found, settings, &mut self.jobs)?;
            self.found = Err(outcome);
        }
        if let Ok(Err(error)) = self.claim.as_ref().map(Claim::clear) {
            self.claim = Err(error.into());
        }
        Ok(stores)
    }

    /// What `stats` says of the load.
    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let mut rows = vec![("memory_file_usable", u8::from(self.claim.is_ok()).to_string())];
        rows.extend(self.found.as_ref().err().into_iter().flat_map(Outcome::rows));
        rows
    }

    /// Logs what came of the load, and whatever will keep a cache of `memory_bytes` from being saved.
    pub fn report(&self, memory_bytes: usize) {
        let path = self.path.display();
        match &self.found {
            Ok(_) | Err(Outcome::Denied) => {}
            Err(outcome) if outcome.is_trouble() => tracing::warn!("{path}: {outcome}"),
            Err(outcome) => tracing::info!("{path}: {outcome}"),
        }
        match self.claim.as_ref().map(Claim::free_bytes) {
            Err(why) => tracing::warn!("nothing will be saved to {path}, since {why}"),
            Ok(Some(free_bytes)) if free_bytes < memory_bytes as u64 => tracing::warn!(
                "{path} has room for only {} of -m {}, so the coldest items may not be saved: \
                 make room, or give -e another path",
                free_bytes >> 20,
                memory_bytes >> 20
            ),
            Ok(_) => {}
        }
    }

    /// The first step of a stop. Returns nothing if there will be no save.
    pub fn announce_stop(mut self) -> Option<Self> {
        self.jobs.restart();
        self.claim = self.claim.ok()?.announce_stop(&self.path, &mut self.jobs);
        if let Err(why) = &self.claim {
            tracing::error!("nothing is saved to {}, since {why}", self.path.display());
            return None;
        }
        Some(self)
    }

    /// Takes each shard's store from `halted`, saves them all, and logs how that went.
    pub fn save(mut self, halted: impl Iterator<Item = Store>) {
        let mut stores: Vec<_> = halted.take(self.jobs.len()).collect();
        stores.sort_by_key(|store| store.settings().shard);
        let Ok(claim) = &self.claim else { return };
        let (moment, begun) = clock::now();
        let now = Time::START + (begun - self.started);
        let legacies: Vec<_> = stores.iter().map(|store| store.legacy(now)).collect();
        let mut saved = 0;
        let save = || {
            let nonce = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
            let header = Header::new(&legacies, self.hash_seed, nonce, now, moment);
            let saver = Saver::begin(claim.file(), header)?;
            let progress = ("saving", header.items, || saver.saved_items());
            let parts = self.jobs.run(stores, |store| saver.save(store), progress)?;
            saved = saver.saved_items();
            parts.into_iter().collect::<io::Result<()>>()?;
            saver.finish()
        };
        let (result, path) = (save(), self.path.display());
        match result {
            Ok(()) => {
                tracing::info!(
                    "{path}: saved {saved} items in {:.2} s",
                    begun.elapsed().as_secs_f64()
                )
            }
            Err(error) => tracing::error!(
                "{path}: saved only the hottest {saved} items ({error}): make room for all of -m"
            ),
        }
    }
}

fn load(
    claim: &Claim,
    (header, gap): (Header, Gap),
    settings: &store::Settings,
    jobs: &mut Jobs,
) -> Result<(Vec<Store>, Outcome), StartError> {
    let begun = Instant::now();
    let loader = match Loader::new(claim.file(), header, gap, settings) {
        Ok(loader) => loader,
        Err(error) => return Ok((Vec::new(), Outcome::Unreadable(error.into()))),
    };
    let new_store = |shard| {
        let settings = store::Settings { shard: ShardId(shard), ..settings.clone() };
        Store::new(settings, KeyHasher::new(header.hash_seed)).map_err(StartError::Memory)
    };
    let stores = (0..settings.shards).map(new_store).collect::<Result<Vec<_>, _>>()?;
    // This only lets the next start explain a load that was cut short.
    let _ = Header { state: State::Loading, ..header }.write(claim.file());

    let round_end = Barrier::new(stores.len());
    let load = |mut store| {
        let tally = loader.load(&mut store, || _ = round_end.wait());
        round_end.wait();
        loader.settle(&mut store);
        (store, tally)
    };
    let parts = jobs.run(stores, load, ("loading", header.items, || loader.read_items()));
    let (stores, tallies): (_, Vec<_>) = parts.map_err(StartError::Thread)?.into_iter().unzip();
    let tally = loader.tally(tallies);
    Ok((stores, Outcome::Loaded { tally, state: header.state, took: begun.elapsed() }))
}

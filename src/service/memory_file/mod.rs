//! `-e FILE`: loading the cache before the cores serve, and saving it once they have halted.
//!
//! Nothing that is wrong with the file keeps a server from starting.

mod claim;
pub mod clock;
mod jobs;
mod outcome;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::time::{Duration, Instant};

use self::claim::{Claim, Denied};
use self::outcome::LoadOutcome;
use super::progress::Progress;
use super::settings::MemoryFileSettings;
use crate::op::Time;
use crate::runtime::{StartError, StartingPoint};
use crate::snapshot::{FileHeader, FileState, Gap, LoadCounts, Loader, Saver};
use crate::store::Store;

pub struct MemoryFile {
    /// As `-e` names it. The claim may be on the file beside it.
    path: PathBuf,
    claim: Result<Claim, Denied>,
    /// The saved cache until it is loaded. Afterwards, or if there is none, the outcome.
    found: Result<(FileHeader, Gap), LoadOutcome>,
    found_at: Instant,
}

impl MemoryFile {
    /// Locks the file and looks at it, after any server that is still saving to it has finished.
    pub fn claim(settings: &MemoryFileSettings, holds: &[File]) -> Self {
        let claim = Claim::take(&settings.path, holds);
        let (moment, found_at) = clock::now();
        let found = match claim.as_ref().map(|claim| FileHeader::read(claim.file())) {
            Err(_) => Err(LoadOutcome::Denied),
            Ok(Err(why)) => Err(LoadOutcome::Unreadable(why)),
            Ok(Ok(None)) => Err(LoadOutcome::Empty),
            Ok(Ok(Some(FileHeader {
                state: FileState::Serving | FileState::Stopping, ..
            }))) => Err(LoadOutcome::Crashed),
            Ok(Ok(Some(header))) => match moment.since(header.stopped) {
                Some(down) if down <= settings.max_age => Ok((header, Gap::after(&header, down))),
                age => Err(LoadOutcome::TooOld(age)),
            },
        };
        Self { path: settings.path.clone(), claim, found, found_at }
    }

    /// The hash seed and the clock that the server must begin with, if there is a cache to load.
    pub fn origin(&self) -> Option<StartingPoint> {
        let (header, gap) = self.found.as_ref().ok()?;
        let started = self.found_at - gap.now.since(Time::START);
        Some(StartingPoint { hash_seed: header.hash_seed, started })
    }

    /// Fills the empty `stores`, each on its CPU. The file is empty afterwards.
    pub fn load(
        &mut self,
        mut stores: Vec<Store>,
        cpus: &[Option<usize>],
    ) -> Result<Vec<Store>, StartError> {
        if let (Ok(claim), Ok(found)) = (&self.claim, &self.found) {
            let outcome;
            (stores, outcome) = load(claim.file(), *found, stores, cpus)?;
            self.found = Err(outcome);
        }
        self.clear();
        Ok(stores)
    }

    /// Takes the place of a load where a predecessor has the items, since any in the file are older.
    pub fn skip_load(&mut self, counts: LoadCounts) {
        let outcome = LoadOutcome::HandedOver(counts);
        self.found = Err(if self.claim.is_ok() { outcome } else { LoadOutcome::Denied });
        self.clear();
    }

    pub fn file(&self) -> Option<&File> {
        self.claim.as_ref().ok().map(Claim::file)
    }

    /// What `stats` says of the load.
    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let mut rows = vec![("memory_file_usable", u8::from(self.claim.is_ok()).to_string())];
        rows.extend(self.found.as_ref().err().into_iter().flat_map(LoadOutcome::rows));
        rows
    }

    /// Logs what came of the load, and whatever will keep a cache of `memory_bytes` from being saved.
    pub fn report(&self, memory_bytes: usize) {
        let path = self.path_in_use().display();
        if self.path_in_use() != self.path {
            let named = self.path.display();
            tracing::info!("notice: using {path}, since {named} is or was somebody else's file");
        }
        match &self.found {
            Ok(_) | Err(LoadOutcome::Denied) => {}
            Err(outcome) if outcome.is_trouble() => tracing::warn!("{path}: {outcome}"),
            Err(outcome) => tracing::info!("{path}: {outcome}"),
        }
        match self.claim.as_ref().map(Claim::free_bytes) {
            Err(why) => tracing::warn!("nothing will be saved to {path}, since {why}"),
            Ok(Err(error)) => tracing::warn!("cannot tell whether {path} has room ({error})"),
            Ok(Ok(Some(free_bytes))) if free_bytes < memory_bytes as u64 => tracing::warn!(
                "{path} has room for only {} of -m {}, so the coldest items may not be saved: \
                 make room, or give -e another path",
                free_bytes >> 20,
                memory_bytes >> 20
            ),
            Ok(Ok(_)) => {}
        }
    }

    /// The first step of a stop. Returns nothing if there will be no save.
    pub fn announce_stop(mut self) -> Option<Self> {
        self.claim = self.claim.ok()?.announce_stop(&self.path);
        if let Err(why) = &self.claim {
            tracing::error!("nothing is saved to {}, since {why}", self.path.display());
            return None;
        }
        Some(self)
    }

    /// Saves the stores of the halted cores, each on its CPU, and logs how that went.
    pub fn save(self, stores: Vec<Store>, origin: StartingPoint, cpus: &[Option<usize>]) {
        let Ok(claim) = &self.claim else { return };
        let (begun, path) = (Instant::now(), claim.path().display());
        match save(claim.file(), stores, origin, cpus) {
            (items, Ok(())) => {
                let secs = begun.elapsed().as_secs_f64();
                tracing::info!("{path}: saved {items} items in {secs:.2} s");
            }
            (items, Err(error)) => tracing::error!(
                "{path}: saved only the hottest {items} items ({error}): make room for all of -m"
            ),
        }
    }

    fn clear(&mut self) {
        if let Ok(Err(error)) = self.claim.as_ref().map(Claim::clear) {
            self.claim = Err(error.into());
        }
    }

    fn path_in_use(&self) -> &Path {
        self.claim.as_ref().map_or(&self.path, Claim::path)
    }
}

/// What `stats` says of a handover, on a server without `-e`.
pub fn handover_rows(counts: LoadCounts) -> Vec<(&'static str, String)> {
    LoadOutcome::HandedOver(counts).rows()
}

/// Fills the empty `stores` from a file to which a predecessor has saved, and logs how that went.
pub fn load_handed_over(
    file: &File,
    stores: Vec<Store>,
    origin: StartingPoint,
    cpus: &[Option<usize>],
) -> Result<(Vec<Store>, LoadCounts), StartError> {
    let (moment, instant) = clock::now();
    let (stores, outcome) = match FileHeader::read(file) {
        Ok(Some(header)) => {
            // `Gap::after` assumes a clock that has just started. Add the whole seconds that this
            // one has run.
            let mut gap = Gap::after(&header, moment.since(header.stopped).unwrap_or_default());
            let secs = origin.time_at(instant).since(gap.now) + Duration::from_millis(500);
            gap.now = gap.now + Duration::from_secs(secs.as_secs());
            load(file, (header, gap), stores, cpus)?
        }
        Ok(None) => (stores, LoadOutcome::Crashed),
        Err(why) => (stores, LoadOutcome::Unreadable(why)),
    };
    match outcome.is_trouble() {
        true => tracing::warn!("{outcome}"),
        false => tracing::info!("{outcome}"),
    }
    Ok((stores, outcome.counts()))
}

/// Returns how many items were saved, and whether those were all.
pub fn save(
    file: &File,
    stores: Vec<Store>,
    origin: StartingPoint,
    cpus: &[Option<usize>],
) -> (u64, io::Result<()>) {
    let (moment, instant) = clock::now();
    let now = origin.time_at(instant);
    let summaries: Vec<_> = stores.iter().map(|store| store.summary(now)).collect();
    let mut saved = 0;
    let save = || {
        let nonce = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let header = FileHeader::new(&summaries, origin.hash_seed, nonce, now, moment);
        let saver = Saver::begin(file, header)?;
        let progress = ("saving", header.items, || saver.saved_items());
        let parts = jobs::run(cpus, stores, |store| saver.save(store), progress)?;
        saved = saver.saved_items();
        parts.into_iter().collect::<io::Result<()>>()?;
        saver.finish()
    };
    let result = save();
    (saved, result)
}

fn load(
    file: &File,
    (header, gap): (FileHeader, Gap),
    stores: Vec<Store>,
    cpus: &[Option<usize>],
) -> Result<(Vec<Store>, LoadOutcome), StartError> {
    let begun = Instant::now();
    let mut progress = Progress::new();
    let scanned = |bytes| progress.tick(format_args!("scanning the cache: {} MiB", bytes >> 20));
    let loader = match Loader::new(file, header, gap, stores[0].settings(), scanned) {
        Ok(loader) => loader,
        Err(error) => return Ok((stores, LoadOutcome::Unreadable(error.into()))),
    };
    // This only lets the next start explain a load that was cut short.
    if let Err(error) = (FileHeader { state: FileState::Loading, ..header }).write(file) {
        tracing::warn!("cannot mark the saved cache as being loaded ({error})");
    }

    let round_end = Barrier::new(stores.len());
    let load = |mut store| {
        let counts = loader.load(&mut store, || _ = round_end.wait());
        round_end.wait();
        loader.settle(&mut store);
        (store, counts)
    };
    let parts = jobs::run(cpus, stores, load, ("loading", header.items, || loader.read_items()));
    let (stores, tallies): (_, Vec<_>) = parts.map_err(StartError::Thread)?.into_iter().unzip();
    let counts = loader.counts(tallies);
    Ok((stores, LoadOutcome::Loaded { counts, state: header.state, took: begun.elapsed() }))
}

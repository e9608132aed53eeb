//! Decides when to learn, for all stores together. It runs on a thread that serves no client.
//!
//! During a *lesson* the stores sample every value, until there is enough to train on. The result
//! is sent out if it beats the dictionaries in use on samples that it was not trained on. Between
//! lessons the stores sample one value in 128, and the trainer watches how well those pack.

use std::collections::HashSet;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::dictionary::Dictionary;
use super::samples::{Advice, SampleBatch, Samples, TrainerLink};
use super::{packing::stored_len, training};

/// A lesson ends with this many bytes of samples, or when eight times as many have been offered,
/// since clients may write the same few keys for ever.
pub const LESSON_BYTES: usize = 1 << 20;
const MOST_OFFERED_BYTES: usize = 8 * LESSON_BYTES;

/// When no batch comes for this long, a lesson trains on what it has. That must be at least
/// `LEAST_TRAINING_BYTES`, and four times as much as the last time.
const QUIET: Duration = Duration::from_millis(50);
const LEAST_TRAINING_BYTES: usize = 32 << 10;

const QUEUED_BATCHES: usize = 8;
const WATCHING_STRIDE: u32 = 128;

/// One sample in this many is kept out of the training, to judge its result.
const TEST_STRIDE: usize = 8;

/// A new dictionary must pack the test samples to this part of what the best old one does.
const WORTHWHILE: f64 = 0.95;

/// A lesson starts when samples have packed worse than expected, beyond this factor, by this many
/// bytes in all (a CUSUM test).
const TOLERANCE: f64 = 1.1;
const MOST_REGRET_BYTES: f64 = 8192.0;

/// If such a lesson finds nothing better, the factor grows by this one. Otherwise a hot key that
/// packs badly would start one lesson after another.
const MORE_TOLERANCE: f64 = 1.25;

/// A lesson also starts after a pause, in case the data could now pack better. In bytes of samples:
/// the shortest pause, the shortest while values do pack, and the longest. It doubles after each
/// lesson.
const PAUSE_BYTES: [usize; 3] = [64 << 10, 1 << 20, 16 << 20];

#[derive(Default)]
struct Lesson {
    samples: Samples,
    keys: HashSet<u64>,
    offered_bytes: usize,
    /// The size of the samples at its latest training.
    trained_bytes: usize,
    has_paid_off: bool,
}

/// What the trainer has learned. A flush resets all of it.
#[derive(Default)]
struct Knowledge {
    latest: Option<Arc<Dictionary>>,
    /// All its dictionaries that items still use. An old one may win again if the data changes
    /// back.
    all: Vec<Weak<Dictionary>>,
    /// The stored size of the latest test samples, over their real size.
    expected_ratio: f64,
    regret_bytes: f64,
    /// How many lessons were started by bad packing, and found nothing better, since `latest`
    /// changed.
    false_alarms: i32,
    /// The bytes of samples since the last lesson, and how many start the next.
    watched_bytes: usize,
    pause_bytes: usize,
    lesson: Lesson,
}

impl Knowledge {
    fn is_learning(&self) -> bool {
        self.watched_bytes >= self.pause_bytes || self.regret_bytes > MOST_REGRET_BYTES
    }
}

pub struct Trainer {
    batches: Receiver<SampleBatch>,
    stores: Vec<Sender<Advice>>,
    /// The most flushes that any store has reported. Samples from before those are refused.
    flushes: u64,
    knowledge: Knowledge,
}

impl Trainer {
    /// Also returns a link for the store of each shard, in their order.
    pub fn new(shards: u16) -> (Self, Vec<TrainerLink>) {
        let (sender, batches) = mpsc::sync_channel(QUEUED_BATCHES);
        let ends = (0..shards).map(|_| {
            let (store, advice) = mpsc::channel();
            (store, TrainerLink { batches: sender.clone(), advice })
        });
        let (stores, links) = ends.unzip();
        (Self { batches, stores, flushes: 0, knowledge: Knowledge::default() }, links)
    }

    /// Works until all stores are gone.
    pub fn run(mut self) {
        while let Ok(batch) = self.batches.recv() {
            self.take(batch);
            self.work(QUIET);
        }
    }

    /// Takes batches until none has come for `quiet`.
    pub fn work(&mut self, quiet: Duration) {
        while let Ok(batch) = self.batches.recv_timeout(quiet) {
            self.take(batch);
        }
        let Lesson { samples, trained_bytes, .. } = &self.knowledge.lesson;
        if samples.memory_bytes() >= LEAST_TRAINING_BYTES.max(4 * trained_bytes) {
            self.train();
        }
    }

    fn take(&mut self, batch: SampleBatch) {
        if batch.flushes > self.flushes {
            (self.flushes, self.knowledge) = (batch.flushes, Knowledge::default());
        }
        let useful_bytes = if batch.flushes == self.flushes { self.study(&batch) } else { 0 };
        let knowledge = &self.knowledge;
        let Lesson { samples, offered_bytes, .. } = &knowledge.lesson;
        if samples.memory_bytes() >= LESSON_BYTES || *offered_bytes >= MOST_OFFERED_BYTES {
            self.train();
            self.end_lesson();
        }
        let all_bytes: usize = batch.samples.iter().map(|(_, sample)| sample.len()).sum();
        let wants_all = self.knowledge.is_learning() && 16 * useful_bytes >= all_bytes;
        let stride = if wants_all { 1 } else { WATCHING_STRIDE };
        // A store that has gone needs no advice.
        drop(self.stores[batch.shard.index()].send(Advice::Stride(stride)));
    }

    /// Returns how many bytes of the batch could be learned from.
    fn study(&mut self, batch: &SampleBatch) -> usize {
        let knowledge = &mut self.knowledge;
        if knowledge.latest.is_none() {
            knowledge.latest = batch.dictionary.upgrade();
            knowledge.all.extend(knowledge.latest.as_ref().map(Arc::downgrade));
        }
        let (mut useful_bytes, mut buffer) = (0, Vec::new());
        for (key, sample) in batch.samples.iter().filter(|(_, sample)| !looks_random(sample)) {
            useful_bytes += sample.len();
            if !knowledge.is_learning() {
                let stored = stored_len(knowledge.latest.as_deref(), sample, &mut buffer) as f64;
                let tolerance = TOLERANCE * MORE_TOLERANCE.powi(knowledge.false_alarms);
                let tolerated = sample.len() as f64 * knowledge.expected_ratio * tolerance;
                knowledge.regret_bytes = (knowledge.regret_bytes + stored - tolerated).max(0.0);
                knowledge.watched_bytes += sample.len();
                continue;
            }
            let lesson = &mut knowledge.lesson;
            lesson.offered_bytes += sample.len();
            if lesson.keys.insert(key) {
                lesson.samples.push(key, sample);
            }
        }
        useful_bytes
    }

    /// Trains on the lesson's samples, and sends out the best dictionary that there now is.
    fn train(&mut self) {
        let Knowledge { latest, all, expected_ratio, lesson, .. } = &mut self.knowledge;
        lesson.trained_bytes = lesson.samples.memory_bytes();
        let samples = &lesson.samples;
        let part = |is_test| {
            let numbered = samples.iter().enumerate();
            let part = numbered.filter(move |(number, _)| (number % TEST_STRIDE == 0) == is_test);
            part.map(|(_, (_, sample))| sample)
        };
        let mut buffer = Vec::new();
        let mut test = |dictionary: Option<&Dictionary>| -> usize {
            part(true).map(|sample| stored_len(dictionary, sample, &mut buffer)).sum()
        };

        let (real_bytes, mut best_bytes) = (test(None), test(latest.as_deref()));
        let new = Arc::new(training::train(part(false)));
        all.push(Arc::downgrade(&new));
        for rival in all.iter().filter_map(Weak::upgrade) {
            let bytes = test(Some(&rival));
            if (bytes as f64) < best_bytes as f64 * WORTHWHILE {
                (*latest, best_bytes, lesson.has_paid_off) = (Some(rival), bytes, true);
            }
        }
        all.retain(|dictionary| dictionary.strong_count() > 0);
        *expected_ratio = best_bytes as f64 / real_bytes.max(1) as f64;
        for (store, latest) in self.stores.iter().zip(latest.iter().cycle()) {
            let (dictionary, flushes) = (Arc::downgrade(latest), self.flushes);
            drop(store.send(Advice::Pack { dictionary, flushes }));
        }
    }

    fn end_lesson(&mut self) {
        let [least_bytes, least_packing_bytes, most_bytes] = PAUSE_BYTES;
        let knowledge = &mut self.knowledge;
        let is_packing = knowledge.expected_ratio * TOLERANCE < 1.0;
        let least_bytes = if is_packing { least_packing_bytes } else { least_bytes };
        knowledge.pause_bytes = (2 * knowledge.pause_bytes).clamp(least_bytes, most_bytes);
        knowledge.false_alarms = match std::mem::take(&mut knowledge.lesson).has_paid_off {
            true => 0,
            false => knowledge.false_alarms + i32::from(knowledge.regret_bytes > MOST_REGRET_BYTES),
        };
        (knowledge.watched_bytes, knowledge.regret_bytes) = (0, 0.0);
    }
}

/// Whether the middle of a sample looks compressed or encrypted: few of its bytes are alike, and
/// many are not ASCII. Such samples would only take the place of those that teach something.
pub fn looks_random(sample: &[u8]) -> bool {
    let len = sample.len().min(64);
    let middle = &sample[(sample.len() - len) / 2..][..len];
    let mut seen = [false; 256];
    let is_new = |byte: &&u8| !std::mem::replace(&mut seen[usize::from(**byte)], true);
    5 * middle.iter().filter(is_new).count() >= 4 * len
        && 4 * middle.iter().filter(|byte| !byte.is_ascii()).count() >= len
}

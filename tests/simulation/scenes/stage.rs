//! Runs clients that are written as `async` blocks, in turn with the cores.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use utsuwa::op::Time;
use utsuwa::shard::Settings;

use crate::cluster::Cluster;
use crate::weather::Weather;

const LONGEST_PLAY: Duration = Duration::from_secs(300);

pub type Actor<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

pub fn actor<'a>(script: impl Future<Output = ()> + 'a) -> Actor<'a> {
    Box::pin(script)
}

/// So many actors, each of which is told its number.
pub fn crowd<'a>(count: usize, script: &'a impl AsyncFn(usize)) -> impl Iterator<Item = Actor<'a>> {
    (0..count).map(|number| actor(script(number)))
}

pub struct Stage {
    cluster: Cluster,
    rng: RefCell<Rng>,
    /// The first moment that an actor waits for.
    alarm: Cell<Option<Time>>,
    frozen: Vec<Cell<bool>>,
}

impl Stage {
    /// On an idle machine, with every connection on core 0.
    pub fn calm(settings: &Settings) -> Self {
        Self::around(Cluster::calm(settings), 0)
    }

    /// Under seeded faults, with connections on all cores.
    pub fn rough(settings: &Settings, seed: u64) -> Self {
        let weather = Weather::draw(&mut Rng::with_seed(seed));
        Self::around(Cluster::new(settings, settings.store.shards, seed, weather), seed)
    }

    pub fn around(cluster: Cluster, seed: u64) -> Self {
        let frozen = vec![Cell::new(false); cluster.cores()];
        Self { cluster, rng: Rng::with_seed(seed).into(), alarm: Cell::new(None), frozen }
    }

    /// Returns when every actor has.
    pub fn play<'a>(&self, actors: impl IntoIterator<Item = Actor<'a>>) {
        let (mut actors, end) = (Vec::from_iter(actors), self.now() + LONGEST_PLAY);
        let context = &mut Context::from_waker(Waker::noop());
        while self.now() < end {
            self.alarm.set(None);
            actors.retain_mut(|actor| actor.as_mut().poll(context).is_pending());
            if actors.is_empty() {
                return;
            }
            let is_ready = |&core: &usize| !self.frozen[core].get() && self.is_runnable(core);
            let ready: Vec<_> = (0..self.cores()).filter(is_ready).collect();
            if ready.is_empty() {
                let alarms = self.alarms().chain(self.alarm.get()).filter(|&at| at > self.now());
                self.pass(alarms.fold(end, Time::min).since(self.now()));
            }
            // Cores go at uneven speeds.
            ready
                .into_iter()
                .filter(|_| self.rng.borrow_mut().bool())
                .for_each(|core| self.run(core));
        }
        panic!("{} clients still wait after {LONGEST_PLAY:?}", actors.len());
    }

    /// Plays one actor alone, and returns its result.
    pub fn solo<T>(&self, script: impl Future<Output = T>) -> T {
        let mut result = None;
        self.play([actor(async { result = Some(script.await) })]);
        result.expect("the actor has ended")
    }

    pub fn now(&self) -> Time {
        self.clock().now
    }

    /// A frozen core does not run while actors play, as if the system had stopped its thread.
    pub fn set_frozen(&self, core: usize, frozen: bool) {
        self.frozen[core].set(frozen);
    }

    pub async fn until(&self, mut holds: impl FnMut() -> bool) {
        poll_fn(|_| if holds() { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    pub async fn sleep(&self, span: Duration) {
        self.within(span, std::future::pending::<()>()).await;
    }

    /// The result of `work`, unless that takes longer than `span`.
    pub async fn within<T>(&self, span: Duration, work: impl Future<Output = T>) -> Option<T> {
        let (deadline, mut work) = (self.now() + span, pin!(work));
        poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Pending if self.now() >= deadline => Poll::Ready(None),
            Poll::Pending => {
                self.alarm.set(self.alarm.get().into_iter().chain([deadline]).min());
                Poll::Pending
            }
            ready => ready.map(Some),
        })
        .await
    }

    pub fn finish(self) {
        self.cluster.finish();
    }
}

impl Deref for Stage {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

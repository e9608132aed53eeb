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
    /// Whether cores also lose their CPUs for short whiles, and until when each has.
    has_hiccups: bool,
    thaws: Vec<Cell<Time>>,
}

impl Stage {
    /// On an idle machine, with every connection on core 0.
    pub fn calm(settings: &Settings) -> Self {
        Self::around(Cluster::calm(settings), 0)
    }

    /// Under seeded faults, with connections on all cores.
    pub fn rough(settings: &Settings, seed: u64) -> Self {
        let weather = Weather::draw(&mut Rng::with_seed(seed));
        let cluster = Cluster::new(settings, settings.store.shards, seed, weather);
        Self { has_hiccups: true, ..Self::around(cluster, seed) }
    }

    /// A few rough stages, with and without lending.
    pub fn rough_in_both_modes(settings: Settings) -> impl Iterator<Item = Self> {
        (0..4).map(move |seed| {
            Self::rough(&Settings { lend: seed % 2 == 1, ..settings.clone() }, seed)
        })
    }

    pub fn around(cluster: Cluster, seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed).into(),
            alarm: Cell::new(None),
            frozen: vec![Cell::new(false); cluster.cores()],
            has_hiccups: false,
            thaws: vec![Cell::new(Time::START); cluster.cores()],
            cluster,
        }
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
            let ready: Vec<_> = (0..self.cores()).filter(|&core| self.is_ready(core)).collect();
            if ready.is_empty() {
                let moments =
                    self.alarms().chain(self.alarm.get()).chain(self.thaws.iter().map(Cell::get));
                let next = moments.filter(|&moment| moment > self.now()).fold(end, Time::min);
                self.pass(next.since(self.now()));
            }
            ready.into_iter().for_each(|core| self.step(core));
        }
        panic!("{} clients still wait after {LONGEST_PLAY:?}", actors.len());
    }

    fn is_ready(&self, core: usize) -> bool {
        !self.frozen[core].get() && self.thaws[core].get() <= self.now() && self.is_runnable(core)
    }

    /// Cores go at uneven speeds.
    fn step(&self, core: usize) {
        let rng = &mut *self.rng.borrow_mut();
        match rng.u8(..32) {
            0 if self.has_hiccups => {
                self.thaws[core].set(self.now() + Duration::from_micros(rng.u64(..500)))
            }
            ..16 => {}
            _ => self.run(core),
        }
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

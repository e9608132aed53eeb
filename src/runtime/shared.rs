//! The little that cores have in common. By default only the count of connections ever changes,
//! and only when one opens or closes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::mesh::lending::Slots;
use super::plan::{Listener, Services};
use crate::op::ShardId;

pub struct Shared<S = socket2::Socket> {
    pub listeners: Vec<Listener<S>>,
    pub services: Arc<dyn Services>,
    pub spin: Duration,
    /// Whether each core is pinned to a CPU of its own and never lends. Polling and short time
    /// slices then hold up no peer.
    pub is_pinned_apart: bool,
    pub census: Census,
    /// Under `--lend`.
    pub slots: Option<Slots>,
}

/// Counts client connections, to hold them to their limit and spread them evenly.
pub struct Census {
    limit: usize,
    total: AtomicUsize,
    by_core: Box<[AtomicUsize]>,
}

impl Census {
    pub fn new(limit: usize, cores: u16) -> Self {
        Self {
            limit,
            total: AtomicUsize::new(0),
            by_core: (0..cores).map(|_| AtomicUsize::new(0)).collect(),
        }
    }

    /// Counts a new connection for the core that has the fewest, unless the limit is reached.
    pub fn admit(&self) -> Option<ShardId> {
        let below_limit = |total| (total < self.limit).then_some(total + 1);
        self.total.fetch_update(Ordering::Relaxed, Ordering::Relaxed, below_limit).ok()?;
        Some(self.place())
    }

    /// The same for a connection that another server had admitted, whatever the limit.
    pub fn add(&self) -> ShardId {
        self.total.fetch_add(1, Ordering::Relaxed);
        self.place()
    }

    pub fn leave(&self, core: ShardId) {
        self.by_core[core.index()].fetch_sub(1, Ordering::Relaxed);
        self.total.fetch_sub(1, Ordering::Release);
    }

    /// If so, the caller also sees all that the cores did before their last clients left.
    pub fn is_empty(&self) -> bool {
        self.total.load(Ordering::Acquire) == 0
    }

    fn place(&self) -> ShardId {
        let (core, count) = (0..)
            .zip(&self.by_core)
            .min_by_key(|(_, count)| count.load(Ordering::Relaxed))
            .expect("a server has a core");
        count.fetch_add(1, Ordering::Relaxed);
        ShardId(core)
    }
}

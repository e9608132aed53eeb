//! A set of shards, as one bit for each.

use crate::op::ShardId;

const WORD: usize = u64::BITS as usize;

#[derive(Clone, Copy, Debug, Default)]
pub struct PeerSet {
    words: [u64; ShardId::LIMIT / WORD],
    /// A bit for each word that is not 0.
    summary: u16,
}

impl PeerSet {
    pub fn all_but(own: ShardId, shards: u16) -> Self {
        let mut set = Self::default();
        (0..shards).map(ShardId).filter(|&id| id != own).for_each(|id| set.insert(id));
        set
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.summary == 0
    }

    pub fn insert(&mut self, id: ShardId) {
        self.words[id.index() / WORD] |= 1 << (id.index() % WORD);
        self.summary |= 1 << (id.index() / WORD);
    }

    pub fn remove(&mut self, id: ShardId) {
        let word = &mut self.words[id.index() / WORD];
        *word &= !(1 << (id.index() % WORD));
        self.summary &= !(u16::from(*word == 0) << (id.index() / WORD));
    }

    pub fn iter(&self) -> impl Iterator<Item = ShardId> {
        let end = (u16::BITS - self.summary.leading_zeros()) as usize * WORD;
        let members = (0..end).filter(|at| self.words[at / WORD] >> (at % WORD) & 1 == 1);
        members.map(|at| ShardId(at as u16))
    }

    /// The member that follows `id`, going round.
    pub fn next_after(&self, id: ShardId) -> Option<ShardId> {
        self.iter().find(|&member| member > id).or_else(|| self.iter().next())
    }
}

//! A free list that gives up what nobody has needed for a while.

#[derive(Debug)]
pub struct Pool<T> {
    /// The most recently used last, so that the warm ones go out first.
    spares: Vec<T>,
    /// The fewest spares at any time since the last trim. That many were never used.
    unneeded: usize,
}

impl<T> Pool<T> {
    #[inline]
    pub fn take(&mut self) -> Option<T> {
        let spare = self.spares.pop();
        self.unneeded = self.unneeded.min(self.spares.len());
        spare
    }

    #[inline]
    pub fn put(&mut self, spare: T) {
        self.spares.push(spare);
    }

    pub fn is_empty(&self) -> bool {
        self.spares.is_empty()
    }

    /// Removes the spares that were not used since the last trim, and passes them to `each`.
    pub fn trim(&mut self, each: impl FnMut(T)) {
        self.spares.drain(..self.unneeded).for_each(each);
        self.unneeded = self.spares.len();
    }
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { spares: Vec::new(), unneeded: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trim_drops_only_what_went_unused_since_the_last() {
        let mut pool = Pool::default();
        (0..5).for_each(|spare| pool.put(spare));
        let trim = |pool: &mut Pool<_>| {
            let mut dropped = Vec::new();
            pool.trim(|spare| dropped.push(spare));
            dropped
        };
        assert!(trim(&mut pool).is_empty());
        let used = [pool.take(), pool.take()];
        used.into_iter().flatten().for_each(|spare| pool.put(spare));
        assert_eq!(trim(&mut pool), [0, 1, 2]);
        assert_eq!(trim(&mut pool), [4, 3]);
        assert!(pool.is_empty());
    }
}

//! A free list that gives up what nobody has needed for a while.

#[derive(Debug)]
pub struct Stock<T> {
    /// The most recently used last, so that the warm ones go out first.
    spares: Vec<T>,
    /// The fewest spares at any time since the last trim.
    unneeded: usize,
}

impl<T> Stock<T> {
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

    /// Drops the spares that have lain here since the last trim, and counts them.
    pub fn trim(&mut self) -> usize {
        let dropped = self.spares.drain(..self.unneeded).count();
        self.unneeded = self.spares.len();
        dropped
    }
}

impl<T> Default for Stock<T> {
    fn default() -> Self {
        Self { spares: Vec::new(), unneeded: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trim_drops_only_what_went_unused_since_the_last() {
        let mut stock = Stock::default();
        (0..5).for_each(|spare| stock.put(spare));
        assert_eq!(stock.trim(), 0);
        let used = [stock.take(), stock.take()];
        used.into_iter().flatten().for_each(|spare| stock.put(spare));
        assert_eq!(stock.trim(), 3);
        assert_eq!(stock.trim(), 2);
        assert!(stock.is_empty());
    }
}

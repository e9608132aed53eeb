//! What the kernel decides.

use super::disk::Fate;

/// The defaults are those of an idle machine.
pub trait Chance {
    /// How much of `len` bytes one read or write moves; at least one.
    fn shorten(&mut self, len: usize) -> usize {
        len
    }

    /// Whether a socket's event is left for a later turn.
    fn delays_event(&mut self) -> bool {
        false
    }

    /// The most that a socket takes of what a key's owner sends directly.
    fn direct_bytes(&mut self) -> usize {
        usize::MAX
    }

    /// Whether a receive that is being cancelled brings more bytes first.
    fn overshoots(&mut self) -> bool {
        false
    }

    /// Whether the running core loses its CPU in the middle of a turn.
    fn preempts(&mut self) -> bool {
        false
    }

    /// The same, as it is about to send a reply for a backend that it is running.
    fn preempts_sender(&mut self) -> bool {
        self.preempts()
    }

    /// Which of so many cores accepts a connection.
    fn acceptor(&mut self, _cores: usize) -> usize {
        0
    }

    /// What becomes of a read or write of the flash tier.
    fn disk_fate(&mut self) -> Fate {
        Fate::default()
    }

    /// How many receive buffers a core has.
    fn receive_buffers(&mut self) -> usize {
        16
    }
}

pub struct Calm;

impl Chance for Calm {}

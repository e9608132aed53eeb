//! Model-checks the sharing of a window between cores. loom fails a read or a write of a cell that
//! is not ordered with the others.
#![allow(unsafe_code)]

#[path = "../src/shard/window/share.rs"]
mod share;

use loom::cell::UnsafeCell;
use loom::sync::atomic;
use loom::thread;

use crate::share::{Share, Whole};

/// A cell for each share, and where each says that it has written.
type Notes = [UnsafeCell<Vec<u32>>; 3];

fn split(region_bytes: &[u32], limit_bytes: u32) -> Vec<Share<Notes, Vec<u8>>> {
    let whole = Whole::new([(); 3].map(|()| UnsafeCell::new(Vec::new())), vec![0; 16]);
    let mut shares = Vec::new();
    whole.split(region_bytes, limit_bytes, |_, share| shares.push(share));
    shares
}

/// Fills the share's region with its number.
fn fill(share: &mut Share<Notes, Vec<u8>>, number: usize) {
    let region = share.open().1;
    region.fill(number as u8 + 1);
    let len = region.len();
    let at = share.keep(len);
    // SAFETY: loom fails the test unless this is the only access.
    share.value()[number].with_mut(|notes| unsafe { (*notes).extend(at..at + len as u32) });
}

#[test]
fn the_last_share_alone_gets_the_whole_with_all_that_the_others_wrote() {
    loom::model(|| {
        let work = |(number, mut share)| {
            thread::spawn(move || {
                fill(&mut share, number);
                if number > 0 && share.claim(4) {
                    fill(&mut share, number);
                }
                let mut whole = share.finish()?;
                let (notes, scratch) = whole.with_scratch();
                let places = notes.iter().zip(1..).map(|(notes, number)| {
                    // SAFETY: as in `fill`.
                    let places = notes.with_mut(|notes| unsafe { (*notes).clone() });
                    assert!(places.iter().all(|&at| scratch[at as usize] == number));
                    places.len()
                });
                Some(places.sum::<usize>())
            })
        };
        let threads = Vec::from_iter(split(&[1, 2, 3], 13).into_iter().enumerate().map(work));
        let written = Vec::from_iter(threads.into_iter().filter_map(|it| it.join().unwrap()));
        assert_eq!(written, [6 + 4], "only one of the two claims fits");
    });
}

#[test]
fn a_share_that_is_dropped_counts_as_finished() {
    loom::model(|| {
        let mut shares = split(&[0, 0], 0);
        let last = shares.pop().unwrap();
        drop(shares);
        assert_eq!(last.finish().map(|whole| whole.len()), Some(3));
    });
}

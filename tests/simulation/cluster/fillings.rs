//! What values are filled with, and a dictionary that a server may start with.

use std::sync::LazyLock;
use std::time::Duration;

use utsuwa::op::{KeyHasher, Op, Put, PutMode, Request, Time, Ttl};
use utsuwa::store::compression::Trainer;
use utsuwa::store::{Settings, Store};

/// Random bytes, and two kinds of text with 64 random words each, which can be packed.
pub static FILLINGS: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    let mut rng = fastrand::Rng::with_seed(0);
    [(1 << 16, u8::MAX), (64, 127), (64, 127)].map(|(count, top)| {
        let words = Vec::from_iter((0..count).map(|_| [(); 8].map(|()| rng.u8(..=top))));
        (0..64 << 10).flat_map(|_| words[rng.usize(..count)]).collect()
    })
});

/// For the first kind of text. Without it, a short run would end before anything was packed.
pub static DICTIONARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut store = Store::new(Settings::default(), KeyHasher::new(0)).unwrap();
    let (mut trainer, mut links) = Trainer::new(1);
    store.compress(links.remove(0));
    let (mode, ttl, mut now) = (PutMode::Set, Ttl::FOREVER, Time::START);
    let op = &Op::Put(Put { mode, flags: 0, ttl, new_cas: None, binary_key: false });
    for (id, value) in (0..20_u8).zip(FILLINGS[1].chunks(4000)) {
        store.execute(Request { key: &[id], hash: store.hash(&[id]), op, value }, 0, now);
        now = now + Duration::from_secs(1);
        store.maintain(now);
        trainer.work(Duration::ZERO);
    }
    store.export_dictionaries(now)
});

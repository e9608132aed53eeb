//! Version 1 of the flash tier's files, which every later release must read.
//!
//! The samples come from `-m 1 -t 1 -I 1k -e saved -o ext_path=flash:2m`. Keys `k0` to `k7` were set
//! to 300 copies of their own name and pushed out to flash, and all others were deleted. The flash
//! file is cut off after their records.

use std::io::{Read, Write};
use std::time::Duration;

use utsuwa::op::{KeyHasher, Op, Outcome, Request, Value};
use utsuwa::snapshot::{FileHeader, Gap, LoadCounts};
use utsuwa::store::Settings;
use utsuwa::store::flash::{self, FileLabel, Transfer};

use crate::forge;

const FLASH: &[u8] = include_bytes!("samples/flash-version-1");
const SAVED: &[u8] = include_bytes!("samples/flash-version-1-saved");

#[test]
fn every_value_of_a_version_1_flash_file_comes_back() {
    let mut tier = flash::Settings {
        file_bytes: vec![2 << 20],
        item_bytes: flash::Settings::DEFAULT_ITEM_BYTES,
        write_rate: None,
        read_budget_bytes: 1 << 20,
        run: 1,
        previous_run: None,
    };
    tier.previous_run =
        FileLabel { file_bytes: &tier.file_bytes, shards: 1, file: 0 }.run_of(&FLASH[..4096]);
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(SAVED).unwrap();
    let (header, down) = (FileHeader::read(&file).unwrap().unwrap(), Duration::from_secs(10));
    let settings = Settings { flash: Some(tier), ..Settings::default() };
    let (mut stores, counts) = forge::load(&file, header, down, &settings);
    assert_eq!(counts, LoadCounts { restored: 8, ..LoadCounts::default() });

    let (store, now) = (&mut stores[0], Gap::after(&header, down).now);
    for key in (0..8).map(|id| format!("k{id}").into_bytes()) {
        let hash = KeyHasher::new(header.hash_seed).hash(&key);
        let request = Request { key: &key, hash, op: &Op::READ, value: &[] };
        store.read_ahead(request, &mut { usize::MAX });
        let mut read = store.poll_disk().expect("the value is on flash");
        let Transfer::Read(buffer) = &mut read.transfer else { panic!("{read:?}") };
        let result = (&FLASH[read.offset as usize..]).read(buffer);
        store.handle_disk(read, result);

        let mut bytes = Vec::new();
        if let Outcome::Found(_, Some(value)) = store.execute(request, usize::MAX, now) {
            value.pieces(|piece| bytes.extend_from_slice(piece));
        }
        assert_eq!(bytes, key.repeat(300));
    }
}

//! `utsuwa estimate`: how many more of a server's items would fit with `--compress`.
//!
//! It trains a dictionary on some of the values as a server would, and tries it on others. Those
//! are drawn in proportion to their size, so that a few large items count for the memory they take.

use super::copy::listing::{KeyBands, SortedKeys};
use super::copy::reading::{ReadItem, read_items};
use super::copy::remote::Remote;
use crate::client::{Access, Address, Connector, Error};
use crate::store::compression::{Forecast, LONGEST_VALUE_BYTES, TrainingSet};

/// The most keys that are kept of the listing.
const KEPT_KEYS: usize = 200_000;

/// The most values that are read for training, and the draws for the trial.
const MOST_TRAINING_KEYS: usize = 20_000;
const DRAWS: usize = 2_000;

/// Fewer items say nothing about a full cache.
const FEWEST_KEYS: usize = 100;

/// A listed size has the key and a header in it. Above this one, the value is too long to pack.
const LARGEST_PACKABLE_BYTES: u32 = LONGEST_VALUE_BYTES as u32 + 512;

const KEYS_PER_READ: usize = 64;

/// Print how many times a running memcached's or utsuwa's items would fit with --compress. It
/// reads a sample of the values and changes none
#[derive(Clone, Debug, clap::Args)]
pub struct EstimateArgs {
    /// The server: HOST, HOST:PORT, [IPV6]:PORT or the path of a Unix socket
    #[arg(value_name = "ADDR")]
    address: Address,

    #[command(flatten)]
    access: Access,
}

/// A key, and the size of its item as the server lists it.
type ListedKey = (Vec<u8>, u32);

pub fn run(args: EstimateArgs) -> Result<(), Error> {
    let server = &mut Remote::connect(&Connector::new(args.address, &args.access)?)?;
    server.inspect()?;
    let listing = KeyBands::list(server, |_| true)?.into_sorted(false)?;
    let (listed, keys) = (listing.total, choose_keys(listing)?);
    let too_few = server.error(format_args!("holds too few items to tell: it takes {FEWEST_KEYS}"));
    if keys.len() < FEWEST_KEYS {
        return Err(too_few);
    }

    let (mut set, mut trained) = (TrainingSet::default(), 0);
    for group in keys[..MOST_TRAINING_KEYS.min(keys.len() * 3 / 4)].chunks(KEYS_PER_READ) {
        if !set.is_full() {
            read(server, group.iter(), |_, _, value| set.add(value))?;
            trained += group.len();
        }
    }
    let forecast = Forecast::new(&set);

    // An item that is too large to pack adds as much on both sides, and need not be read.
    let drawn = draw_by_size(&keys[trained..]);
    let large = drawn.iter().filter(|(_, size)| *size > LARGEST_PACKABLE_BYTES).count();
    let (mut plain, mut packed, mut tried) = (large as f64, large as f64, large);
    for group in drawn.chunks(KEYS_PER_READ) {
        read(server, group.iter().copied(), |(key, size), flags, value| {
            let bytes = forecast.memory_bytes(key.len(), flags, value);
            let [without, with] = bytes.map(|bytes| bytes as f64 / f64::from(*size));
            (plain, packed, tried) = (plain + without, packed + with, tried + 1);
        })?;
    }
    if tried < FEWEST_KEYS {
        return Err(too_few);
    }
    println!("With --compress, utsuwa would hold {:.2} times as many items.", plain / packed);
    println!("That is over utsuwa without the flag, from a sample of the {listed} items here.");
    Ok(())
}

/// A uniform sample of the listing, in random order.
fn choose_keys(mut listing: SortedKeys) -> Result<Vec<ListedKey>, Error> {
    let share = KEPT_KEYS as f64 / listing.total as f64;
    let mut keys = Vec::new();
    while let Some((key, size)) = listing.next()? {
        keys.extend((fastrand::f64() < share).then_some((key, size.max(1))));
    }
    fastrand::shuffle(&mut keys);
    Ok(keys)
}

/// The items that lie at even steps through the memory of them all. One may come several times.
fn draw_by_size(keys: &[ListedKey]) -> Vec<&ListedKey> {
    let step = keys.iter().map(|(_, size)| f64::from(*size)).sum::<f64>() / DRAWS as f64;
    let (mut drawn, mut end) = (Vec::new(), 0.0);
    for key in keys {
        end += f64::from(key.1);
        drawn.resize((end / step).round() as usize, key);
    }
    drawn
}

/// Shows `visit` the flags and value of each key that is still there and small enough to pack.
fn read<'k>(
    server: &mut Remote,
    keys: impl Iterator<Item = &'k ListedKey>,
    mut visit: impl FnMut(&ListedKey, u32, &[u8]),
) -> Result<(), Error> {
    let keys = Vec::from_iter(keys.filter(|(_, size)| *size <= LARGEST_PACKABLE_BYTES));
    read_items(server, &Vec::from_iter(keys.iter().map(|(key, _)| key)), |index, item| {
        if let ReadItem::Found { value, flags, .. } = item {
            visit(keys[index], flags, value);
        }
        Ok(())
    })
}

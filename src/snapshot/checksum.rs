//! The format's one checksum: XXH3 in 64 bits, with a seed.

pub fn checksum(seed: u64, bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot_with_seed(seed, bytes)
}

/// Appends the checksum of all that `bytes` holds.
pub fn seal(seed: u64, bytes: &mut Vec<u8>) {
    bytes.extend(checksum(seed, bytes).to_le_bytes());
}

/// What [`seal`] was given, if it is unharmed.
pub fn unseal(seed: u64, sealed: &[u8]) -> Option<&[u8]> {
    let (bytes, sum) = sealed.split_last_chunk()?;
    (checksum(seed, bytes) == u64::from_le_bytes(*sum)).then_some(bytes)
}

//! Why the cores cannot start.

use std::io;

use super::io::Refusal;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot pin a shard to CPU {0}: choose others with --cpus, or use --no-pin")]
    Pin(usize),
    #[error("{0}; or serve without it, with --io auto")]
    Uring(Refusal),
    #[error("cannot reserve a shard's memory: {0}; raise `ulimit -v`, or lower -m or -t")]
    Memory(io::Error),
    #[error("cannot start a shard: {0}; raise `ulimit -u` and `ulimit -n`, or lower -t")]
    Thread(io::Error),
}

//! Who takes part in the rounds, and who is compared with whom.

use std::path::PathBuf;

use crate::server::{Pair, Program};

/// The places in [`Contestants::programs`] that are always filled.
pub const UTSUWA: usize = 0;
pub const PEER: usize = 1;

#[derive(clap::Args)]
pub struct Contestants {
    #[command(flatten)]
    pair: Pair,
    /// Also run utsuwa with these flags, such as "--lend" or "--io epoll"; may be repeated
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    variant: Vec<String>,
    /// Also compare with this Pogocache binary
    #[arg(long, value_name = "PATH")]
    pogocache: Option<PathBuf>,
}

/// One comparison, by places in [`Contestants::programs`].
pub struct Pairing<'a> {
    pub subject: usize,
    pub peer: usize,
    /// The flags that set the subject apart, or nothing for plain utsuwa.
    pub variant: &'a str,
}

impl Contestants {
    /// utsuwa, its peer, the variants, and last Pogocache.
    pub fn programs(&self) -> Vec<Program> {
        let [utsuwa, peer] = self.pair.programs();
        let variant =
            |flags: &String| utsuwa.with_args(&flags.split_whitespace().collect::<Vec<_>>());
        let others = self.variant.iter().map(variant);
        let others = others.chain(self.pogocache.as_deref().map(Program::pogocache));
        [utsuwa.clone(), peer].into_iter().chain(others).collect()
    }

    /// utsuwa and each variant against each peer, and each variant against utsuwa.
    pub fn pairings(&self) -> Vec<Pairing<'_>> {
        let variants = (PEER + 1..).zip(self.variant.iter().map(String::as_str));
        let subjects = [(UTSUWA, "")].into_iter().chain(variants);
        let pogocache = self.pogocache.as_ref().map(|_| PEER + 1 + self.variant.len());
        let against = |peer| {
            subjects.clone().map(move |(subject, variant)| Pairing { subject, peer, variant })
        };
        let peers = [PEER].into_iter().chain(pogocache).chain([UTSUWA]);
        peers.flat_map(against).filter(|pairing| pairing.subject != pairing.peer).collect()
    }
}

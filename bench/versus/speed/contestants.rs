//! Who takes part in the rounds, and who is compared with whom.

use std::path::PathBuf;

use crate::server::{Pair, Program};

/// The places in [`Contestants::programs`] that are always filled.
pub const UTSUWA: usize = 0;
pub const PEER: usize = 1;

#[derive(Clone, clap::Args)]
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
    /// The same, with these variants too. No flags make no variant.
    pub fn with_variants<'a>(&self, variants: impl Iterator<Item = &'a str>) -> Self {
        let mut more = self.clone();
        for flags in variants {
            if !flags.is_empty() && !more.variant.iter().any(|known| known == flags) {
                more.variant.push(flags.to_owned());
            }
        }
        more
    }

    /// utsuwa, its peer, the variants, and last Pogocache.
    pub fn programs(&self) -> Vec<Program> {
        let mut programs = Vec::from(self.pair.programs());
        for flags in &self.variant {
            programs.push(programs[UTSUWA].with_args(&Vec::from_iter(flags.split_whitespace())));
        }
        programs.extend(self.pogocache.as_deref().map(Program::pogocache));
        programs
    }

    /// utsuwa and each variant against each peer, and each variant against utsuwa.
    pub fn pairings(&self) -> Vec<Pairing<'_>> {
        let variants = (PEER + 1..).zip(self.variant.iter().map(String::as_str));
        let subjects = [(UTSUWA, "")].into_iter().chain(variants);
        let pogocache = self.pogocache.as_ref().map(|_| self.programs().len() - 1);
        let against = |peer| {
            subjects.clone().map(move |(subject, variant)| Pairing { subject, peer, variant })
        };
        let peers = [PEER].into_iter().chain(pogocache).chain([UTSUWA]);
        peers.flat_map(against).filter(|pairing| pairing.subject != pairing.peer).collect()
    }
}

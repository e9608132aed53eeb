//! Who takes part in the rounds, and who is compared with whom.

use std::path::PathBuf;

use crate::server::{Pair, Program};

/// The places in [`Contestants::programs`] that are always filled.
pub const UTSUWA: usize = 0;
pub const PEER: usize = 1;

/// The name of the earlier utsuwa.
pub const EARLIER: &str = "earlier";

#[derive(Clone, clap::Args)]
pub struct Contestants {
    #[command(flatten)]
    pair: Pair,
    /// Also run utsuwa with these flags, such as "--lend" or "--io epoll"; may be repeated
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    variant: Vec<String>,
    /// Also compare with this earlier utsuwa binary, under the same flags
    #[arg(long, value_name = "PATH")]
    earlier: Option<PathBuf>,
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
    /// The same, with these variants too, and with Pogocache only if it is wanted.
    pub fn adjusted(&self, variants: &[&str], wants_pogocache: bool) -> Self {
        let mut adjusted = self.clone();
        for &flags in variants {
            if !flags.is_empty() && !adjusted.variant.iter().any(|known| known == flags) {
                adjusted.variant.push(flags.to_owned());
            }
        }
        adjusted.pogocache.take_if(|_| !wants_pogocache);
        adjusted
    }

    /// utsuwa, its peer, the variants, the earlier utsuwa and its variants, and last Pogocache.
    pub fn programs(&self) -> Vec<Program> {
        let [utsuwa, peer] = self.pair.programs();
        let variants = |plain: &Program| -> Vec<_> {
            let with =
                |flags: &String| plain.with_args(&flags.split_whitespace().collect::<Vec<_>>());
            self.variant.iter().map(with).collect()
        };
        let mut programs = [vec![utsuwa.clone(), peer], variants(&utsuwa)].concat();
        if let Some(path) = &self.earlier {
            let earlier = utsuwa.other_build(EARLIER, path);
            programs.extend([vec![earlier.clone()], variants(&earlier)].concat());
        }
        programs.extend(self.pogocache.as_deref().map(Program::pogocache));
        programs
    }

    /// utsuwa and each variant against each peer and against its earlier self, and each variant
    /// against utsuwa.
    pub fn pairings(&self) -> Vec<Pairing<'_>> {
        let variants = (PEER + 1..).zip(self.variant.iter().map(String::as_str));
        let subjects = [(UTSUWA, "")].into_iter().chain(variants);
        let pogocache = self.pogocache.as_ref().map(|_| self.programs().len() - 1);
        let against = |peer| {
            subjects.clone().map(move |(subject, variant)| Pairing { subject, peer, variant })
        };
        let earlier =
            against(0).zip(PEER + 1 + self.variant.len()..).filter(|_| self.earlier.is_some());
        let earlier = earlier.map(|(pairing, peer)| Pairing { peer, ..pairing });
        let peers = [PEER].into_iter().chain(pogocache).chain([UTSUWA]);
        peers
            .flat_map(against)
            .chain(earlier)
            .filter(|pairing| pairing.subject != pairing.peer)
            .collect()
    }
}

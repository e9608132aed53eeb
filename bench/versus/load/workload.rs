//! What a load consists of, as flags and back, so that it can be handed to another process.

use std::num::NonZeroU32;

use clap::{Args, ValueEnum, value_parser};

use super::keys::MAX_KEYS;

#[derive(Clone, Copy, PartialEq, Eq, Debug, ValueEnum)]
pub enum Protocol {
    Text,
    Meta,
    Binary,
}

/// What the requests are that are not sets.
#[derive(Clone, Copy, PartialEq, Eq, Debug, ValueEnum)]
pub enum Verb {
    Get,
    Gets,
    /// A gat, or an mg with T
    Gat,
    /// An mg with N and R
    Lease,
    Touch,
    /// It needs values of 16 bytes, which are numbers
    Incr,
    Append,
    /// An add and then its delete, which count as two requests
    Lock,
}

impl Verb {
    pub fn is_in(self, protocol: Protocol) -> bool {
        match (self, protocol) {
            (Self::Get, _) | (Self::Gat | Self::Lease, Protocol::Meta) => true,
            _ => protocol == Protocol::Text && self != Self::Lease,
        }
    }

    /// How many lines of status answer it. A get has none.
    pub fn status_lines(self) -> usize {
        match self {
            Self::Get | Self::Gets | Self::Gat | Self::Lease => 0,
            Self::Touch | Self::Incr | Self::Append => 1,
            Self::Lock => 2,
        }
    }
}

#[derive(Clone, PartialEq, Debug, Args)]
pub struct Workload {
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    pub protocol: Protocol,
    /// What the requests are that are not sets
    #[arg(long, value_enum, ignore_case = true, default_value = "get")]
    pub verb: Verb,
    /// Number of distinct keys; 1 makes a hot key
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..=MAX_KEYS))]
    pub keys: u32,
    /// Zipf exponent of the keys' popularity; 0 is uniform
    #[arg(long, value_name = "ALPHA", default_value_t = 0.0, value_parser = exponent)]
    pub zipf: f64,
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u8).range(8..=250))]
    pub key_bytes: u8,
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(16..=1 << 20))]
    pub value_bytes: u32,
    /// Share of requests that are sets
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u8).range(0..=100))]
    pub set_percent: u8,
    /// Each set takes one of these TTLs at random; 0 never expires
    #[arg(long, value_name = "LIST", default_value = "0", value_delimiter = ',')]
    pub ttl_secs: Vec<u32>,
    /// Also set every key that a get missed, as a look-aside client does
    #[arg(long)]
    pub refill: bool,
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub keys_per_get: u32,
    /// Requests that a connection sends at once; it sends again when all are answered
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub pipeline: u32,
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u32).range(1..=60_000))]
    pub connections: u32,
    /// Send this many requests a second, and time each from when it was due [default: flat out]
    #[arg(long)]
    pub rate: Option<NonZeroU32>,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            protocol: Protocol::Text,
            verb: Verb::Get,
            keys: 1_000_000,
            zipf: 0.0,
            key_bytes: 16,
            value_bytes: 100,
            set_percent: 10,
            ttl_secs: vec![0],
            refill: false,
            keys_per_get: 1,
            pipeline: 1,
            connections: 50,
            rate: None,
        }
    }
}

impl Workload {
    /// The flags that parse to this workload.
    pub fn to_args(&self) -> Vec<String> {
        let ttls: Vec<String> = self.ttl_secs.iter().map(u32::to_string).collect();
        let mut args = vec![
            format!("--protocol={:?}", self.protocol),
            format!("--verb={:?}", self.verb),
            format!("--keys={}", self.keys),
            format!("--zipf={}", self.zipf),
            format!("--key-bytes={}", self.key_bytes),
            format!("--value-bytes={}", self.value_bytes),
            format!("--set-percent={}", self.set_percent),
            format!("--ttl-secs={}", ttls.join(",")),
            format!("--keys-per-get={}", self.keys_per_get),
            format!("--pipeline={}", self.pipeline),
            format!("--connections={}", self.connections),
        ];
        args.extend(self.refill.then(|| "--refill".to_owned()));
        args.extend(self.rate.map(|rate| format!("--rate={rate}")));
        args
    }
}

fn exponent(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|alpha| (0.0..=10.0).contains(alpha))
        .ok_or("use a number from 0 to 10")
}

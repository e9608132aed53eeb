//! The choices that change how requests are read.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub dialects: Dialects,
    pub max_value_bytes: usize,
    pub counters: CounterRules,
    /// The lifetime of a counter that text `incr` or `decr` creates; 0 is forever.
    pub counter_ttl_secs: u32,
}

/// Which protocols clients may speak. Text includes meta.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialects {
    Any,
    Text,
    Binary,
}

/// How text `incr` and `decr` count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CounterRules {
    /// Unsigned, and a missing key is not found.
    Memcached,
    /// Unsigned, and a missing key counts as 0.
    Create,
    /// Signed, and a missing key counts as 0.
    Signed,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dialects: Dialects::Any,
            max_value_bytes: 1 << 20,
            counters: CounterRules::Memcached,
            counter_ttl_secs: 0,
        }
    }
}

impl CounterRules {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memcached => "memcached",
            Self::Create => "create",
            Self::Signed => "signed",
        }
    }
}

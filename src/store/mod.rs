//! One shard's items.

mod settings;

pub use settings::Settings;

//! One core's logic.

mod settings;

pub use settings::Settings;

//! What the process is told at start-up, already checked. Every path is absolute.

use std::path::PathBuf;
use std::time::Duration;

use super::tls::TlsSettings;
use crate::protocol::Dialects;
use crate::runtime::{ClientCertificates, IoChoice};
use crate::shard;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub shard: shard::Settings,
    /// One entry a shard: the CPU to pin it to, if any.
    pub cpus: Vec<Option<usize>>,
    /// If `cpus` are only some of those that would do, all of these.
    pub cpu_choices: Vec<usize>,
    /// How many CPUs the shards can keep busy.
    pub usable_cpus: usize,
    pub io: IoChoice,
    pub spin: Duration,
    pub listen: Listen,
    pub metrics: Option<Endpoint>,
    pub tls: Option<TlsSettings>,
    pub password_file: Option<PasswordFile>,
    pub memory_file: Option<MemoryFileSettings>,
    /// The flash tier's files, whose sizes are in the store's settings.
    pub flash_paths: Vec<PathBuf>,
    /// Where the server looks for a predecessor, and waits for a successor.
    pub handover: Option<PathBuf>,
    /// Leaves a predecessor alone if it has the same binary and settings.
    pub if_changed: bool,
    pub user: Option<String>,
    pub daemon: bool,
    pub pid_file: Option<PathBuf>,
    /// Where test harnesses look for the ports that were bound.
    pub port_file: Option<PathBuf>,
    pub lock_memory: bool,
    pub core_dumps: bool,
    pub verbosity: u32,
    /// What the operator should know about the flags, to be logged once start-up has succeeded.
    pub notices: Vec<String>,
    pub warnings: Vec<String>,
}

impl Settings {
    pub const PORT_FILE_VARIABLE: &str = "MEMCACHED_PORT_FILENAME";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryFileSettings {
    pub path: PathBuf,
    pub max_age: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listen {
    /// If there are none, loopback.
    pub endpoints: Vec<Endpoint>,
    /// For the endpoints that name no port of their own.
    pub port: u16,
    /// Takes the place of every endpoint.
    pub unix_socket: Option<PathBuf>,
    pub unix_mode: u32,
    pub backlog: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// A name, an address, or `*` for every interface.
    pub host: String,
    pub port: Option<u16>,
    /// These two take the place of the server's own settings.
    pub security: Option<Security>,
    pub dialects: Option<Dialects>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Security {
    Plain,
    Tls(ClientCertificates),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PasswordFile {
    pub path: PathBuf,
    /// It comes from [`Self::SASL_VARIABLE`], and its users may end in a realm.
    pub sasl: bool,
    pub monitor_users: Vec<String>,
    /// If there are none, every user but the monitors may do everything.
    pub admin_users: Vec<String>,
}

impl PasswordFile {
    pub const SASL_VARIABLE: &str = "MEMCACHED_SASL_PWDB";
}

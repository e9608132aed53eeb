//! Black-box tests: the real binary, as clients see it through a socket.

#[path = "../common/mod.rs"]
mod common;
mod table;

mod admin;
mod binary;
mod connections;
mod counters;
mod dumps;
mod eviction;
mod expiry;
mod login;
mod meta;
mod prefixes;
mod promises;
mod published_client;
mod roles;
mod stats;
mod syntax;
mod text;
mod tls;
mod watch_lines;

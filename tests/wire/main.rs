//! Black-box tests: the real binary, as clients see it through a socket.

#[path = "../common/mod.rs"]
mod common;

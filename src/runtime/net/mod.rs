//! A core's clients as sockets: accepting them, TLS, and the receives and sends that they need.

pub mod acceptor;
pub mod sockets;
pub mod tls;

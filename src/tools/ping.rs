//! `utsuwa ping`: a health check for containers and scripts.

use std::env;
use std::io::{self, Write};

use crate::client::{Access, Address, Connector, Error, Liveness};

/// Check that a server answers: exit with 0 if it does, even to say that it is full, and with 1 if not
#[derive(Clone, Debug, clap::Args)]
pub struct PingArgs {
    /// The server: HOST, HOST:PORT, [IPV6]:PORT or the path of a Unix socket
    /// [default: UTSUWA_UNIX_SOCKET, or localhost with UTSUWA_PORT or 11211]
    #[arg(value_name = "ADDR")]
    address: Option<Address>,

    #[command(flatten)]
    access: Access,
}

pub fn run(args: PingArgs) -> Result<(), Error> {
    let address = args.address.unwrap_or_else(local_server);
    if Connector::new(address.clone(), &args.access)?.ping()? == Liveness::Full {
        // A restart would lose the cache and cure nothing, so the check passes even unprinted.
        let _ = writeln!(io::stdout(), "{address} is alive but full: it refuses clients past -c");
    }
    Ok(())
}

/// Where a server listens that was started in this environment.
fn local_server() -> Address {
    let variable = |name| env::var(name).ok().map(|value| value.trim().to_owned());
    if let Some(path) = variable("UTSUWA_UNIX_SOCKET").filter(|path| !path.is_empty()) {
        return Address::Unix(path.into());
    }
    // Kubernetes may set this to a Service's URL, which the server passes over too.
    let port = variable("UTSUWA_PORT").and_then(|port| port.parse().ok());
    Address::Tcp { host: "localhost".into(), port: port.unwrap_or(11211) }
}

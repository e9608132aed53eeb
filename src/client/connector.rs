//! Reaches a server for a tool: by TCP or a Unix socket, with TLS and a login where it needs them.

use std::env;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};

use super::admission;
use super::secret::{self, unusable};
use super::transport::{TlsPeer, Transport};
use super::{Address, Client, Error};

/// The longest wait for a connection, a read or a write.
const TIMEOUT: Duration = Duration::from_secs(3);

// The flags that every tool has for a server with passwords or TLS.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Access {
    /// Log in as this user, with the password from --password-file or UTSUWA_TOP_PASSWORD
    #[arg(short, long, value_name = "NAME", env = "UTSUWA_TOP_USER")]
    pub(crate) user: Option<String>,

    /// A file that holds the password alone, or USER:PASSWORD lines as for the server's -Y
    #[arg(long, value_name = "FILE", env = "UTSUWA_TOP_PASSWORD_FILE", requires = "user")]
    pub(crate) password_file: Option<PathBuf>,

    #[arg(skip)]
    pub(crate) names: FlagNames,

    /// Connect by TLS, trusting the certificates in this PEM file
    #[arg(long, value_name = "FILE", env = "UTSUWA_TOP_TLS_CA")]
    pub(crate) tls_ca: Option<PathBuf>,

    /// The name in the server's certificate [default: the host of ADDR]
    #[arg(long, value_name = "NAME", env = "UTSUWA_TOP_TLS_NAME", requires = "tls_ca")]
    pub(crate) tls_name: Option<String>,

    /// Present the client certificate chain in this PEM file
    #[arg(long, value_name = "FILE", env = "UTSUWA_TOP_TLS_CERT", requires = "tls_ca")]
    pub(crate) tls_cert: Option<PathBuf>,

    /// The client certificate's private key [default: the --tls-cert file]
    #[arg(long, value_name = "FILE", env = "UTSUWA_TOP_TLS_KEY", requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,
}

/// What messages call those flags. `copy` has them twice, as `--from-user`, `--to-user` and so on.
#[derive(Clone, Copy, Debug)]
pub struct FlagNames {
    pub prefix: &'static str,
    pub password_variable: &'static str,
}

impl Default for FlagNames {
    fn default() -> Self {
        Self { prefix: "", password_variable: "UTSUWA_TOP_PASSWORD" }
    }
}

pub type ToolClient = Client<Transport>;

pub struct Connector {
    address: Address,
    tls: Option<TlsPeer>,
    credentials: Option<Credentials>,
    names: FlagNames,
}

/// How a server that is alive answered a health check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Serving,
    /// It is at its connection limit, and turned the check away.
    Full,
}

struct Credentials {
    user: String,
    password: String,
}

impl Connector {
    /// Reads the files that `args` name, and does not connect yet.
    pub fn new(address: Address, args: &Access) -> Result<Self, Error> {
        Ok(Self {
            tls: args.tls_ca.as_deref().map(|ca| load_tls(ca, &address, args)).transpose()?,
            credentials: args
                .user
                .as_deref()
                .map(|user| Credentials::load(user, args))
                .transpose()?,
            address,
            names: args.names,
        })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Connects, and logs in if the server asks for that.
    pub fn connect(&self) -> Result<ToolClient, Error> {
        let mut connection = Client::new(self.reach()?);
        // A server without passwords would store a login as an item, so wait to be asked for one.
        if wants_login(&mut connection).map_err(|error| self.explain(&error))? {
            self.log_in(&mut connection)?;
        }
        Ok(connection)
    }

    fn log_in(&self, connection: &mut ToolClient) -> Result<(), Error> {
        let address = &self.address;
        let Some(Credentials { user, password }) = &self.credentials else {
            let FlagNames { prefix, password_variable } = self.names;
            let cure =
                format!("pass --{prefix}user, with --{prefix}password-file or {password_variable}");
            return Err(Error(format!("{address} wants a login: {cure}")));
        };
        connection.log_in(user, password).map_err(|error| match error.kind() {
            ErrorKind::Unsupported => {
                Error(format!("{address} refused the login of {user}: check the password"))
            }
            _ => self.explain(&error),
        })
    }

    /// Checks that every shard answers. An answer from one core is enough if the server is full,
    /// wants a login that was not given, or speaks only the binary protocol.
    pub fn ping(&self) -> Result<Liveness, Error> {
        let mut connection = Client::new(self.reach()?);
        let outcome = match wants_login(&mut connection) {
            Ok(true) if self.credentials.is_some() => {
                self.log_in(&mut connection)?;
                connection.stats("").map(drop)
            }
            Err(error) if is_hang_up(&error) => match ask_binary_version(self.reach()?) {
                Err(second) if second.kind() != admission::FULL => Err(error),
                outcome => outcome,
            },
            outcome => outcome.map(drop),
        };
        match outcome {
            Ok(()) => Ok(Liveness::Serving),
            Err(error) if error.kind() == admission::FULL => Ok(Liveness::Full),
            Err(error) => Err(self.explain(&error)),
        }
    }

    fn reach(&self) -> Result<Transport, Error> {
        self.open().map_err(|error| {
            let address = &self.address;
            Error(format!("cannot connect to {address}: {error}; is a server listening there?"))
        })
    }

    fn open(&self) -> io::Result<Transport> {
        let socket: socket2::Socket = match &self.address {
            Address::Tcp { host, port } => connect_tcp(host, *port)?.into(),
            Address::Unix(path) => UnixStream::connect(path)?.into(),
        };
        let transport = Transport::new(socket, self.tls.clone())?;
        transport.set_timeout(TIMEOUT).map(|()| transport)
    }

    /// Describes an error of a connection, with its likely cure.
    pub fn explain(&self, error: &io::Error) -> Error {
        // A server listens while it loads, and one that wants TLS hangs up on plain text at once.
        let is_silent = matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut);
        let prefix = self.names.prefix;
        let cure = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                &format!("; check --{prefix}tls-ca and --{prefix}tls-name")
            }
            Some(rustls::Error::AlertReceived(_)) => &format!("; check --{prefix}tls-cert"),
            _ if [ErrorKind::Unsupported, admission::FULL].contains(&error.kind()) => "",
            _ if is_silent && self.tls.is_some() => {
                "; it may be loading its saved cache, be stalled, or not use TLS: see its log"
            }
            _ if is_silent => "; it may be loading its saved cache, or be stalled: see its log",
            _ if self.tls.is_some() => &format!("; does it use TLS, or want --{prefix}tls-cert?"),
            _ => &format!("; if it uses TLS, pass --{prefix}tls-ca"),
        };
        let cause = match error.kind() {
            _ if is_silent => format!("no reply within {TIMEOUT:?}"),
            ErrorKind::UnexpectedEof => "it closed the connection".to_owned(),
            _ => error.to_string(),
        };
        Error(format!("no stats from {}: {cause}{cure}", self.address))
    }
}

fn wants_login(connection: &mut ToolClient) -> io::Result<bool> {
    match connection.stats("") {
        Err(error) if error.to_string().starts_with("CLIENT_ERROR unauthenticated") => Ok(true),
        reply => reply.map(|_| false),
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset)
}

/// Asks for the version in the binary protocol, which needs no login.
fn ask_binary_version(mut stream: Transport) -> io::Result<()> {
    let mut header = [0; 24];
    header[..2].copy_from_slice(&[0x80, 0x0b]);
    stream.write_all(&header)?;
    // The buffer lets `ScreenedSocket` see a refusal whole, which is longer than the header.
    io::BufReader::new(stream).read_exact(&mut header)?;
    if header.starts_with(&[0x81, 0x0b]) { Ok(()) } else { Err(ErrorKind::InvalidData.into()) }
}

fn connect_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for address in (host, port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
    }
    outcome.and_then(|stream: TcpStream| stream.set_nodelay(true).map(|()| stream))
}

fn load_tls(ca: &Path, address: &Address, args: &Access) -> Result<TlsPeer, Error> {
    let prefix = args.names.prefix;
    let mut roots = RootCertStore::empty();
    for certificate in secret::certificates(ca, Some(secret::SIGNS_SERVERS))? {
        roots
            .add(certificate)
            .map_err(|error| unusable(ca, error, format!("check --{prefix}tls-ca")))?;
    }
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the provider has suites")
        .with_root_certificates(roots);
    let config = match &args.tls_cert {
        None => builder.with_no_client_auth(),
        Some(chain) => {
            let key_path = args.tls_key.as_ref().unwrap_or(chain);
            let (chain, key) = (secret::certificates(chain, None)?, secret::private_key(key_path)?);
            let config = builder.with_client_auth_cert(chain, key);
            config.map_err(|error| unusable(key_path, error, format!("check --{prefix}tls-key")))?
        }
    };
    let name = match (&args.tls_name, address) {
        (Some(name), _) | (None, Address::Tcp { host: name, .. }) => name,
        (None, Address::Unix(_)) => "localhost",
    };
    let name = ServerName::try_from(name.to_owned()).map_err(|_| {
        Error(format!(
            "{name} cannot be a certificate's name: pass a host name as --{prefix}tls-name"
        ))
    })?;
    Ok(TlsPeer { config: config.into(), name })
}

impl Credentials {
    fn load(user: &str, args: &Access) -> Result<Self, Error> {
        let password = match &args.password_file {
            Some(path) => {
                let cure = format!("write the password alone, or a line {user}:PASSWORD");
                let text = String::from_utf8(secret::read(path)?).ok();
                let password = text.and_then(|text| find_password(&text, user));
                password.ok_or_else(|| unusable(path, "it holds no password in UTF-8", cure))?
            }
            None => {
                let FlagNames { prefix, password_variable } = args.names;
                env::var(password_variable).map_err(|_| {
                    let cure = format!("pass --{prefix}password-file or set {password_variable}");
                    Error(format!("--{prefix}user needs a password: {cure}"))
                })?
            }
        };
        Ok(Self { user: user.to_owned(), password })
    }
}

fn find_password(text: &str, user: &str) -> Option<String> {
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let listed = lines.iter().find_map(|line| line.strip_prefix(user)?.strip_prefix(':'));
    listed.or_else(|| (lines.len() == 1).then(|| lines[0])).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_stands_alone_or_after_its_user() {
        for (text, password) in [
            ("secret", Some("secret")),
            ("\r\nse:cret\r\n\r\n", Some("se:cret")),
            ("anna:other\nann:se:cret\n", Some("se:cret")),
            ("anna:other\nbob:other\n", None),
            ("\n", None),
        ] {
            assert_eq!(find_password(text, "ann").as_deref(), password, "{text:?}");
        }
    }
}

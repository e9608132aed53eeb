//! The login and TLS flags, once for each server: `--from-user`, `--to-user` and so on.

use std::path::PathBuf;

use crate::client::{Access, FlagNames};

macro_rules! access_flags {
    ($name:ident, $heading:literal, $prefix:literal, $variable:literal) => {
        #[derive(Clone, Debug, clap::Args)]
        #[command(next_help_heading = $heading)]
        pub struct $name {
            #[arg(id = concat!($prefix, "user"), long, value_name = "NAME")]
            #[arg(help = concat!("Log in as this user, with the password from a file or ", $variable))]
            user: Option<String>,

            /// A file that holds the password alone, or USER:PASSWORD lines as for the server's -Y
            #[arg(id = concat!($prefix, "password-file"), long, value_name = "FILE")]
            #[arg(requires = concat!($prefix, "user"))]
            password_file: Option<PathBuf>,

            /// Connect by TLS, trusting the certificates in this PEM file
            #[arg(id = concat!($prefix, "tls-ca"), long, value_name = "FILE")]
            tls_ca: Option<PathBuf>,

            /// The name in the server's certificate [default: the host of its address]
            #[arg(id = concat!($prefix, "tls-name"), long, value_name = "NAME")]
            #[arg(requires = concat!($prefix, "tls-ca"))]
            tls_name: Option<String>,

            /// Present the client certificate chain in this PEM file
            #[arg(id = concat!($prefix, "tls-cert"), long, value_name = "FILE")]
            #[arg(requires = concat!($prefix, "tls-ca"))]
            tls_cert: Option<PathBuf>,

            /// The client certificate's private key [default: the certificate's file]
            #[arg(id = concat!($prefix, "tls-key"), long, value_name = "FILE")]
            #[arg(requires = concat!($prefix, "tls-cert"))]
            tls_key: Option<PathBuf>,
        }

        impl From<$name> for Access {
            fn from(flags: $name) -> Self {
                let $name { user, password_file, tls_ca, tls_name, tls_cert, tls_key } = flags;
                let names = FlagNames { prefix: $prefix, password_variable: $variable };
                Self { names, user, password_file, tls_ca, tls_name, tls_cert, tls_key }
            }
        }
    };
}

access_flags!(FromAccess, "Reaching FROM", "from-", "UTSUWA_FROM_PASSWORD");
access_flags!(ToAccess, "Reaching TO", "to-", "UTSUWA_TO_PASSWORD");

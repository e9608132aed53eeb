//! The login and TLS flags of `top`, once for each server: `--user` becomes `--from-user` and
//! `--to-user`.

use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command};

use crate::client::Error;
use crate::client::connector::{Access, PASSWORD_VARIABLE};

/// Each flag that means nothing without another.
const REQUIRES: [(&str, &str); 4] = [
    ("password-file", "user"),
    ("tls-name", "tls-ca"),
    ("tls-cert", "tls-ca"),
    ("tls-key", "tls-cert"),
];

#[derive(Clone, Copy, Debug)]
pub struct Side {
    prefix: &'static str,
    heading: &'static str,
    password_variable: &'static str,
}

impl Side {
    pub const FROM: Self = Self {
        prefix: "from-",
        heading: "Reaching FROM",
        password_variable: "UTSUWA_FROM_PASSWORD",
    };
    pub const TO: Self =
        Self { prefix: "to-", heading: "Reaching TO", password_variable: "UTSUWA_TO_PASSWORD" };

    pub fn error(self, Error(text): Error) -> Error {
        Error(self.reword(&text))
    }

    /// Has a text that was written for `top` name this side's flags.
    fn reword(self, text: &str) -> String {
        let flags = ["--user", "--password-file", "--tls-"];
        let text = text.replace(PASSWORD_VARIABLE, self.password_variable);
        flags
            .iter()
            .fold(text, |text, flag| text.replace(flag, &format!("--{}", self.name(&flag[2..]))))
    }

    fn name(self, flag: &str) -> String {
        format!("{}{flag}", self.prefix)
    }

    fn flags(self) -> Vec<Arg> {
        let rename = |flag: &Arg| {
            let long = flag.get_long().unwrap_or_default();
            let required = REQUIRES.iter().filter(|&&(needy, _)| needy == long);
            Arg::new(self.name(long))
                .long(self.name(long))
                .value_names(flag.get_value_names().unwrap_or_default().to_vec())
                .help(self.reword(&flag.get_help().unwrap_or_default().to_string()))
                .help_heading(self.heading)
                .requires_all(required.map(|(_, needed)| self.name(needed)))
        };
        <Access as clap::Args>::augment_args(Command::default())
            .get_arguments()
            .map(rename)
            .collect()
    }

    fn access(self, matches: &ArgMatches) -> Access {
        let text = |flag| matches.get_one::<String>(&self.name(flag)).cloned();
        let path = |flag| text(flag).map(PathBuf::from);
        Access {
            user: text("user"),
            password_file: path("password-file"),
            password_variable: Some(self.password_variable),
            tls_ca: path("tls-ca"),
            tls_name: text("tls-name"),
            tls_cert: path("tls-cert"),
            tls_key: path("tls-key"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Accesses {
    pub from: Access,
    pub to: Access,
}

impl clap::Args for Accesses {
    fn augment_args(command: Command) -> Command {
        command.args(Side::FROM.flags()).args(Side::TO.flags())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Accesses {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self { from: Side::FROM.access(matches), to: Side::TO.access(matches) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|accesses| *self = accesses)
    }
}

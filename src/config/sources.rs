//! Where flags come from: the command line, and `UTSUWA_*` variables for what it leaves out.
//!
//! A variable becomes the flag that it stands for, so that one parser checks both.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::service::{PasswordFile, Settings};

const PREFIX: &str = "UTSUWA_";
const MEMCACHEDS_VARIABLES: [&str; 2] = [PasswordFile::SASL_VARIABLE, Settings::PORT_FILE_VARIABLE];

/// The command line, as clap is to see it.
pub struct Arguments {
    pub words: Vec<OsString>,
    /// Whether the program was called by memcached's name: through a link, or as a Compose file's
    /// `command: memcached -m 64` does.
    pub is_memcacheds: bool,
}

impl Arguments {
    /// `all` begin with the name of the program.
    pub fn new(all: impl IntoIterator<Item = OsString>) -> Self {
        let is_memcached = |word: &OsString| {
            Path::new(word).ends_with("memcached") && !word.as_encoded_bytes().starts_with(b"-")
        };
        let mut all = all.into_iter().peekable();
        let is_link = all.next().as_ref().is_some_and(is_memcached);
        let is_memcacheds = all.next_if(is_memcached).is_some() || is_link;
        Self { words: split_joined(all), is_memcacheds }
    }

    /// Whether the first word is meant as a subcommand, even if it is mistyped.
    pub fn begins_with_name(&self) -> bool {
        let first = self.words.first().and_then(|word| word.as_encoded_bytes().first());
        first.is_some_and(u8::is_ascii_alphabetic)
    }
}

/// Splits `"-m 8192"`, as Helm charts pass it, into the flag and its value.
fn split_joined(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut split = Vec::new();
    for argument in arguments {
        let text = argument.to_str().map(str::trim).filter(|text| text.starts_with('-'));
        match text.map(|text| (text, text.split_once(char::is_whitespace))) {
            Some((_, Some((flag, value)))) if is_bare_flag(flag) => {
                split.extend([flag.into(), value.trim_start().into()]);
            }
            Some((text, _)) => split.push(text.into()),
            None => split.push(argument),
        }
    }
    split
}

fn is_bare_flag(word: &str) -> bool {
    word.len() == 2 || word.starts_with("--") && !word.contains('=')
}

/// The variable that stands for a flag, unless the flag only prints something.
fn variable_name(flag: &Arg) -> Option<String> {
    let long = flag.get_long().filter(|long| !["help", "version", "license"].contains(long))?;
    Some(format!("{PREFIX}{}", long.to_ascii_uppercase().replace('-', "_")))
}

/// The `UTSUWA_*` variables that are set to something, and those of memcached's.
pub struct Variables(BTreeMap<String, OsString>);

impl Variables {
    pub fn new(environment: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let ours = environment.into_iter().filter_map(|(name, value)| {
            let is_ours =
                |name: &String| name.starts_with(PREFIX) || MEMCACHEDS_VARIABLES.contains(&&**name);
            let name = name.into_string().ok().filter(is_ours)?;
            let value = value.to_str().map(|text| text.trim().into()).unwrap_or(value);
            (!value.is_empty() && !is_service_link(&name, &value)).then_some((name, value))
        });
        Self(ours.collect())
    }

    /// Takes out the variables that stand for flags, as arguments to put before those `given`.
    pub fn take_flags(
        &mut self,
        command: &Command,
        given: &ArgMatches,
    ) -> Result<Vec<OsString>, String> {
        let mut arguments = Vec::new();
        for flag in command.get_arguments() {
            let Some((name, value)) = variable_name(flag).and_then(|n| self.0.remove_entry(&n))
            else {
                continue;
            };
            // The two -o lists add up, or `-o modern` would switch off client certificates.
            let id = flag.get_id().as_str();
            if given.value_source(id) == Some(ValueSource::CommandLine) && id != "extended" {
                continue;
            }
            let spelled = spell(flag, &value).map_err(|cure| format!("{name}: {cure}"))?;
            let alone = command.clone().no_binary_name(true).try_get_matches_from(&spelled);
            alone.map_err(|error| format!("{name}: {}", one_line(&error)))?;
            arguments.extend(spelled);
        }
        Ok(arguments)
    }

    pub fn take_path(&mut self, name: &str) -> Option<PathBuf> {
        self.0.remove(name).map(PathBuf::from)
    }

    /// A notice about the variables that no flag took, which are likely misspelt.
    pub fn leftovers(self) -> Option<String> {
        let names = self.0.into_keys().filter(|name| !name.starts_with("UTSUWA_TOP_"));
        let names = names.collect::<Vec<_>>().join(", ");
        (!names.is_empty()).then(|| {
            format!("ignoring {names}: variables are named after long flags, as UTSUWA_CONN_LIMIT")
        })
    }
}

/// Kubernetes describes a Service named `utsuwa` to its pods in variables such as
/// `UTSUWA_PORT=tcp://10.0.0.1:11211`.
fn is_service_link(name: &str, value: &OsStr) -> bool {
    value.as_encoded_bytes().starts_with(b"tcp://")
        || name.starts_with(PREFIX) && (name.contains("_SERVICE_") || name.contains("_PORT_"))
}

fn spell(flag: &Arg, value: &OsStr) -> Result<Vec<OsString>, &'static str> {
    let mut long = OsString::from(format!("--{}", flag.get_long().unwrap_or_default()));
    if flag.get_action().takes_values() {
        long.push("=");
        long.push(value);
        return Ok(vec![long]);
    }
    let times = match (&*value.to_string_lossy().to_ascii_lowercase(), flag.get_action()) {
        ("0" | "false" | "no" | "off", _) => 0,
        ("1" | "true" | "yes" | "on", _) => 1,
        (count, ArgAction::Count) => count.parse::<u8>().map_err(|_| "use 0, 1 or 2")?,
        _ => return Err("use true or false"),
    };
    Ok(vec![long; times.into()])
}

/// clap's cause and tips, without its usage text.
pub fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let mut parts: Vec<_> = paragraphs
        .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"))
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    if error.kind() != clap::error::ErrorKind::ValueValidation {
        parts.push("see utsuwa --help".into());
    }
    parts.join("; ")
}

//! From the command line and the environment to what the process does.
//!
//! Whatever is wrong with a flag is found here, before anything is opened or started, and ends in
//! one line that names the cause and the cure.

mod access;
mod check;
mod extended;
mod flags;
mod flash;
mod layout;
mod listeners;
mod manual;
mod sources;
#[cfg(test)]
mod tests;
mod values;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{
    Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches, Parser, Subcommand,
};

use self::flags::Flags;
use self::sources::{Arguments, Variables};
use crate::protocol;
use crate::service::{self, HostCpus, SYSTEM_ERROR};
use crate::tools::{copy, estimate, ping, top, watch};

// Exit statuses. The last is from sysexits.h, as memcached uses it.
const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 64;

const STRAY_WORDS: &str = "stray";

const ENVIRONMENT_HELP: &str = "\
Every flag can also be set in the environment, by its long name: UTSUWA_MEMORY_LIMIT=4g, \
UTSUWA_NO_PIN=true.\nThe command line wins. SIGHUP reads certificates and passwords again.";

#[derive(Parser)]
#[command(version, about, long_about = None, after_help = ENVIRONMENT_HELP)]
#[command(args_override_self = true, infer_long_args = true)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
struct CommandLine {
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    tool: Option<Tool>,
}

#[derive(Subcommand)]
enum Tool {
    Top(Box<top::TopArgs>),
    Watch(Box<watch::WatchArgs>),
    Ping(Box<ping::PingArgs>),
    Copy(Box<copy::Args>),
    Estimate(Box<estimate::EstimateArgs>),
    /// Print the manual page of the server or of a subcommand, in roff
    Manual {
        #[arg(value_parser = ["top", "watch", "ping", "copy", "estimate", "manual", "completions"])]
        tool: Option<String>,
    },
    /// Print completions for a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

enum Invocation {
    Serve(Box<service::Settings>),
    Tool(Tool),
    Print(String),
}

/// Does what the process's arguments and environment ask for, which is usually to serve until told
/// to stop.
pub fn run() -> ExitCode {
    service::start_logging();
    let variables = Variables::new(std::env::vars_os());
    let status = match interpret(std::env::args_os(), variables, &HostCpus::detect()) {
        Ok(Invocation::Serve(settings)) => {
            service::serve(*settings).unwrap_or_else(fail(SYSTEM_ERROR))
        }
        Ok(Invocation::Tool(tool)) => run_tool(tool),
        Ok(Invocation::Print(text)) => print(text.as_bytes()),
        Err(problem) => fail(BAD_USAGE)(problem),
    };
    service::flush_log();
    status
}

fn run_tool(tool: Tool) -> ExitCode {
    let outcome = match tool {
        Tool::Top(arguments) => top::run(*arguments),
        Tool::Watch(arguments) => watch::run(*arguments),
        Tool::Ping(arguments) => ping::run(*arguments),
        Tool::Copy(arguments) => copy::run(*arguments),
        Tool::Estimate(arguments) => estimate::run(*arguments),
        Tool::Manual { tool } => {
            return print(&manual::page(CommandLine::command(), tool.as_deref()));
        }
        Tool::Completions { shell } => return print(&completions(shell)),
    };
    outcome.map_or_else(fail(FAILURE), |()| ExitCode::SUCCESS)
}

fn interpret(
    arguments: impl IntoIterator<Item = OsString>,
    mut variables: Variables,
    host: &HostCpus,
) -> Result<Invocation, String> {
    let arguments = Arguments::new(arguments);
    let mut command = CommandLine::command();
    if !arguments.begins_with_name() {
        let stray = Arg::new(STRAY_WORDS).action(ArgAction::Append).hide(true);
        command = command.arg(stray.value_parser(clap::value_parser!(OsString)));
    }
    let parse = |arguments: &[OsString]| {
        let program = OsString::from(command.get_name());
        command.clone().try_get_matches_from([&program].into_iter().chain(arguments))
    };
    let mut matches = match parse(&arguments.words) {
        Ok(matches) => matches,
        Err(help) if !help.use_stderr() => {
            return Ok(Invocation::Print(help_or_version(&help, arguments.is_memcacheds)));
        }
        Err(error) => return Err(sources::one_line(&error)),
    };
    if matches.subcommand().is_none() {
        let all = [variables.take_flags(&command, &matches)?, arguments.words].concat();
        matches = parse(&all).map_err(|error| sources::one_line(&error))?;
    }
    match CommandLine::from_arg_matches(&matches).map_err(|error| sources::one_line(&error))? {
        CommandLine { tool: Some(tool), .. } => Ok(Invocation::Tool(tool)),
        CommandLine { flags, .. } if flags.license => Ok(Invocation::Print(format!(
            "utsuwa is under {}, at your choice.\n\n{}",
            env!("CARGO_PKG_LICENSE"),
            include_str!("../../LICENSE-MIT")
        ))),
        CommandLine { flags, .. } => {
            let mut settings = check::settings(&flags, &mut variables, host)?;
            settings.notices.extend(stray_words_notice(&command, &matches)?);
            settings.notices.extend(variables.leftovers());
            Ok(Invocation::Serve(Box::new(settings)))
        }
    }
}

/// Test harnesses read memcached's version from the first line of `-h` or `-V`.
fn help_or_version(text: &clap::Error, as_memcached: bool) -> String {
    let line = format!("memcached {} (utsuwa {})\n", protocol::VERSION, env!("CARGO_PKG_VERSION"));
    match text.kind() {
        _ if !as_memcached => text.to_string(),
        ErrorKind::DisplayVersion => line,
        _ => line + &text.to_string(),
    }
}

/// Words that belong to no flag, such as `2>&1` in a unit file, are ignored as memcached ignores
/// them. A subcommand among them is an error, since its user did not mean to start a server.
fn stray_words_notice(command: &Command, matches: &ArgMatches) -> Result<Option<String>, String> {
    let Ok(Some(words)) = matches.try_get_raw(STRAY_WORDS) else { return Ok(None) };
    if let Some(tool) = words.clone().find_map(|word| command.find_subcommand(word)) {
        let name = tool.get_name();
        return Err(format!("{name} must come before its flags: see utsuwa {name} --help"));
    }
    let words: Vec<_> = words.map(|word| format!("'{}'", word.display())).collect();
    Ok(Some(format!("ignoring what belongs to no flag, as memcached does: {}", words.join(" "))))
}

fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut CommandLine::command(), "utsuwa", &mut script);
    script
}

fn print(text: &[u8]) -> ExitCode {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            fail(SYSTEM_ERROR)(format!("cannot write to standard output: {error}"))
        }
        _ => ExitCode::SUCCESS,
    }
}

fn fail<E: Display>(status: u8) -> impl Fn(E) -> ExitCode {
    move |error| {
        tracing::error!("{error}");
        ExitCode::from(status)
    }
}

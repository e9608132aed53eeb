//! The manual pages: what clap knows of the flags, and for the server the sections behind them.

use clap::Command;

const SERVER_SECTIONS: &str = include_str!("manual.roff");

/// The page of the server, or of one of its subcommands.
pub fn page(mut command: Command, tool: Option<&str>) -> Vec<u8> {
    command.build();
    let (subject, sections) = match tool.and_then(|name| command.find_subcommand(name)) {
        Some(tool) => (tool.clone(), ""),
        // The section on the environment says what the end of `--help` does, and more.
        None => (command.after_help(None), SERVER_SECTIONS),
    };
    let mut page = Vec::new();
    clap_mangen::Man::new(subject).render(&mut page).expect("a Vec takes every write");
    page.extend(sections.as_bytes());
    page
}

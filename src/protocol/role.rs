//! What a login may do. The parser checks each command that it has read, so the rule is the same in
//! every protocol, and a denied command has been taken from the input whole.

use super::admin::{Admin, DetailCommand, Group, ReplyFormat};
use super::call::Style;
use super::command::Command;
use super::packet::{Head, Status};
use super::reply::Reply;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Has yet to log in.
    Anonymous,
    /// Sees figures, keys and clients, but reads no value and changes nothing.
    Monitor,
    /// Uses items, and sees the figures that name no key and no client.
    Application,
    /// May do everything, as every client of a server without passwords may.
    Admin,
}

impl Role {
    #[inline(always)]
    pub(super) fn may_use_items(self) -> bool {
        matches!(self, Self::Application | Self::Admin)
    }

    /// The permission table. It has no catch-all, so a new command must be given a place.
    fn may_run(self, admin: Admin) -> bool {
        let allowed: &[Self] = match admin {
            Admin::Stats(
                Group::General
                | Group::Utsuwa
                | Group::Settings
                | Group::Items
                | Group::Slabs
                | Group::Sizes
                | Group::Extstore
                | Group::Shards
                | Group::Sizing,
            ) => &[Self::Application, Self::Monitor, Self::Admin],
            Admin::Stats(
                Group::Conns | Group::Clients | Group::HotKeys | Group::Prefixes | Group::Latency,
            )
            | Admin::Detail(DetailCommand::Dump)
            | Admin::Watch(_) => &[Self::Monitor, Self::Admin],
            Admin::Flush(_)
            | Admin::DeletePrefix
            | Admin::Follow(_)
            | Admin::ResetStats
            | Admin::Detail(DetailCommand::On | DetailCommand::Off)
            | Admin::Dump { .. }
            | Admin::Crawl
            | Admin::MemoryLimit { .. }
            | Admin::Automove(_)
            | Admin::Verbosity(_)
            | Admin::RefreshCerts
            | Admin::CheckLogins
            | Admin::Shutdown { .. } => &[Self::Admin],
        };
        allowed.contains(&self)
    }
}

/// Replaces a command by its denial, unless `role` may run it. Returns whether it did.
#[inline(never)]
pub(super) fn enforce(role: Role, command: &mut Command) -> bool {
    let format = match *command {
        Command::Call(ref call) if !role.may_use_items() => match call.style {
            Style::Values { .. } | Style::Meta(_) | Style::Record => {
                ReplyFormat::Text { noreply: false }
            }
            Style::Text { noreply } => ReplyFormat::Text { noreply },
            Style::Binary { opcode, opaque } => ReplyFormat::Binary(Head::new(opcode, opaque)),
        },
        Command::Admin(admin, format, _) if !role.may_run(admin) => format,
        _ => return false,
    };
    *command = Command::Denied(match format {
        ReplyFormat::Text { noreply: true } => Reply::Silence,
        ReplyFormat::Text { noreply: false } if role == Role::Monitor => {
            Reply::Line("CLIENT_ERROR permission denied: this login may only monitor")
        }
        ReplyFormat::Text { noreply: false } => {
            Reply::Line("CLIENT_ERROR permission denied: this login is not in --admin-users")
        }
        ReplyFormat::Binary(head) => {
            Reply::Packet(Head { status: Status::AuthFailure, ..head }, "Permission denied.")
        }
    });
    true
}

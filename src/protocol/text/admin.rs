//! The text commands that name no key.

use std::num::NonZeroU32;

use crate::op::MAX_KEY_BYTES;
use crate::protocol::admin::{Admin, Classes, ReplyFormat};
use crate::protocol::command::Command;
use crate::protocol::context::Context;
use crate::protocol::listing::Listing;
use crate::protocol::reply::Reply;
use crate::protocol::watch::{Filter, Topic, Topics};
use crate::protocol::wire::{BAD_EXPTIME, BAD_FORMAT, UNKNOWN, Words, signed, unsigned};

const BAD_PREFIX: &str = "CLIENT_ERROR a prefix is one word of 1 to 250 bytes";
const BAD_SAMPLE: &str = "CLIENT_ERROR sample= takes a whole number from 1";

/// A command, or the line that answers it outright.
type AdminOrLine = Result<Admin, &'static str>;

pub fn parse<'a>(verb: &[u8], mut words: Words<'a>, context: &Context) -> Command<'a> {
    let noreply = verb != b"stats" && words.end_in_noreply();
    let mut prefix: &[u8] = b"";
    let parsed = match verb {
        b"version" => return Command::Reply(Reply::Version),
        b"quit" => return Command::Close(Reply::Silence),
        b"stats" => {
            prefix = words.clone().nth(1).unwrap_or_default();
            stats(words)
        }
        b"flush_all" => match (words.next(), words.next()) {
            (None, _) | (Some(b"noreply"), None) => Ok(Admin::Flush(None)),
            (Some(delay), _) => {
                signed(delay).map(|delay| Admin::flush(delay, context)).ok_or(BAD_EXPTIME)
            }
        },
        b"delete_prefix" => {
            prefix = words.next().unwrap_or_default();
            let is_whole = words.count() == usize::from(noreply);
            (is_whole && is_prefix(prefix)).then_some(Admin::DeletePrefix).ok_or(BAD_PREFIX)
        }
        b"watch" => watch(words, &mut prefix),
        b"verbosity" => words.next().and_then(unsigned).map(Admin::Verbosity).ok_or(BAD_FORMAT),
        b"cache_memlimit" => words
            .next()
            .and_then(unsigned)
            .map(|mebibytes| Admin::MemoryLimit { mebibytes })
            .ok_or(UNKNOWN),
        b"slabs" => match (words.next(), words.next()) {
            (Some(b"automove"), Some(level)) => {
                unsigned(level).filter(|&level| level <= 2).map(Admin::Automove).ok_or(BAD_FORMAT)
            }
            _ => Err(UNKNOWN),
        },
        b"lru_crawler" => crawler(words),
        b"refresh_certs" => Ok(Admin::RefreshCerts),
        b"check_logins" => Ok(Admin::CheckLogins),
        b"shutdown" => Ok(Admin::Shutdown {
            valid_mode: matches!((words.next(), words.next()), (None | Some(b"graceful"), None)),
        }),
        // A browser led here must not get to run its headers and body as commands.
        _ if words.tail().is_some_and(|word| word.starts_with(b"HTTP/")) => {
            return Command::Close(Reply::Silence);
        }
        _ => Err(UNKNOWN),
    };
    match parsed {
        Ok(admin) => Command::Admin(admin, ReplyFormat::Text { noreply }, prefix),
        Err(line) => Command::line(line, noreply),
    }
}

fn is_prefix(word: &[u8]) -> bool {
    (1..=MAX_KEY_BYTES).contains(&word.len())
}

fn watch<'a>(words: Words<'a>, prefix: &mut &'a [u8]) -> AdminOrLine {
    let (mut topics, mut one_in) = (None, NonZeroU32::MIN);
    for word in words {
        if let Some(start) = word.strip_prefix(b"prefix=") {
            *prefix = Some(start).filter(|start| is_prefix(start)).ok_or(BAD_PREFIX)?;
        } else if let Some(number) = word.strip_prefix(b"sample=") {
            one_in = unsigned(number).and_then(NonZeroU32::new).ok_or(BAD_SAMPLE)?;
        } else {
            topics = Some(Topics::named(word).ok_or(UNKNOWN)?.with(topics.unwrap_or(Topics::NONE)));
        }
    }
    Ok(Admin::Watch(Filter { topics: topics.unwrap_or(Topics::only(Topic::Fetchers)), one_in }))
}

fn stats(mut words: Words) -> AdminOrLine {
    // memcached takes any beginning of these groups' names, and of no others.
    let abbreviable = &["reset", "detail", "settings", "cachedump", "conns"];
    match (words.next().map(|group| unabbreviated(group, abbreviable)), words.next(), words.next())
    {
        (Some(b"cachedump"), Some(class), Some(limit)) => {
            let (class, limit) = unsigned(class).zip(unsigned::<u32>(limit)).ok_or(BAD_FORMAT)?;
            let classes = Classes::only(class).ok_or("CLIENT_ERROR Illegal slab id")?;
            let limit = if limit == 0 { u64::MAX } else { limit.into() };
            Ok(Admin::Dump { listing: Listing::Cache, classes, limit })
        }
        (Some(b"cachedump"), ..) => Err("CLIENT_ERROR bad command line"),
        (group @ Some(b"detail"), switch, _) => {
            let switch = switch.map(|switch| unabbreviated(switch, &["on", "off", "dump"]));
            Admin::stats(group, switch).ok_or("CLIENT_ERROR usage: stats detail on|off|dump")
        }
        (group, ..) => Admin::stats(group, None).ok_or(UNKNOWN),
    }
}

/// The first of `names` that begins with `word`, or else `word`.
fn unabbreviated<'a>(word: &'a [u8], names: &[&'static str]) -> &'a [u8] {
    names.iter().map(|name| name.as_bytes()).find(|name| name.starts_with(word)).unwrap_or(word)
}

fn crawler(mut words: Words) -> AdminOrLine {
    let dump =
        |listing, list| Ok(Admin::Dump { listing, classes: classes(list)?, limit: u64::MAX });
    match (words.next(), words.next(), words.next()) {
        (Some(b"metadump"), Some(list), None) => dump(Listing::Meta, list),
        (Some(b"mgdump"), Some(list), None) => dump(Listing::Keys, list),
        (Some(b"crawl"), Some(list), None) => classes(list).and(Ok(Admin::Crawl)),
        (Some(b"enable"), None, _) => Ok(Admin::Crawl),
        _ => Err(UNKNOWN),
    }
}

fn classes(list: &[u8]) -> Result<Classes, &'static str> {
    if matches!(list, b"all" | b"hash") {
        return Ok(Classes::ALL);
    }
    let add = |set: Classes, id| {
        Some(Classes(set.0 | Classes::only(unsigned(id).filter(|&id| id > 0)?)?.0))
    };
    list.split(|&byte| byte == b',').try_fold(Classes(0), add).ok_or("BADCLASS invalid class id")
}

//! The `-o` lists. Every name that memcached knows is used, accepted without effect, or refused.

use std::path::PathBuf;
use std::time::Duration;

use super::flash::{self, FlashOptions};
use super::values::{self, number};
use crate::runtime::ClientCertificates;
use crate::service::{CipherList, TlsVersion};

/// Options that only tune memcached's insides. Each is also known with `no_` before it.
const INERT: &[&str] = &[
    "chunked_items",
    "hash_algorithm",
    "hashexpand",
    "hot_max_factor",
    "inline_ascii_resp",
    "lru_crawler",
    "lru_crawler_sleep",
    "lru_crawler_tocrawl",
    "lru_maintainer",
    "maxconns_fast",
    "modern",
    "read_buf_mem_limit",
    "relaxed_privileges",
    "resp_obj_mem_limit",
    "slab_automove",
    "slab_automove_freeratio",
    "slab_automove_ratio",
    "slab_automove_window",
    "slab_chunk_max",
    "slab_reassign",
    "slab_sizes",
    "ssl_kernel_tls",
    "ssl_wbuf_size",
    "tail_repair_time",
    "track_sizes",
    "warm_max_factor",
    "watcher_logbuf_size",
    "worker_logbuf_size",
];

/// How the names of features that utsuwa lacks begin, and what the features are.
const LACKING: &[(&str, &str)] = &[
    ("proxy_", "the built-in proxy"),
    ("sock_cookie_id", "socket marks"),
    ("drop_privileges", "a built-in sandbox (utsuwa.service has one)"),
];

#[derive(Debug, Default)]
pub struct Extended {
    pub idle_timeout: Duration,
    pub hashpower: Option<u32>,
    pub hot_percent: Option<u8>,
    pub warm_percent: Option<u8>,
    pub temporary_ttl_secs: Option<u32>,
    pub chain_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub authorities_file: Option<PathBuf>,
    pub client_certificates: ClientCertificates,
    pub min_version: TlsVersion,
    pub ciphers: CipherList,
    pub session_cache: bool,
    pub flash: FlashOptions,
    /// The options that were accepted without effect.
    pub inert: Vec<String>,
}

impl Extended {
    pub fn parse(lists: &[String]) -> Result<Self, String> {
        let mut extended = Self::default();
        let options = lists.iter().flat_map(|list| list.split(',')).map(str::trim);
        for option in options.filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            extended
                .set(&name.trim_end().to_ascii_lowercase(), value.trim_start())
                .map_err(|problem| format!("-o {option}: {problem}"))?;
        }
        Ok(extended)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "idle_timeout" => self.idle_timeout = values::span(value)?,
            "hashpower" => self.hashpower = Some(number(value, 12..=32)?),
            "hot_lru_pct" => self.hot_percent = Some(number(value, 1..=79)?),
            "warm_lru_pct" => self.warm_percent = Some(number(value, 1..=94)?),
            "temporary_ttl" => self.temporary_ttl_secs = Some(number(value, 0..=u32::MAX)?),
            "ssl_chain_cert" => self.chain_file = Some(file(value)?),
            "ssl_key" => self.key_file = Some(file(value)?),
            "ssl_ca_cert" => self.authorities_file = Some(file(value)?),
            "ssl_verify_mode" => {
                self.client_certificates = match number(value, 0..=3)? {
                    0 => ClientCertificates::Ignored,
                    1 => ClientCertificates::Optional,
                    _ => ClientCertificates::Required,
                }
            }
            "ssl_min_version" => self.set_min_version(value)?,
            "ssl_ciphers" => self.ciphers = value.parse()?,
            "ssl_session_cache" => self.session_cache = true,
            // PEM and DER are told apart by the file's contents.
            "ssl_keyformat" if ["1", "pem", "2", "der"].contains(&&*value.to_lowercase()) => {}
            "ssl_keyformat" => return Err("use 1 for PEM or 2 for DER".into()),
            "ext_path" => {
                if self.flash.add_file(value)? {
                    self.ignore("ext_path's bucket");
                }
            }
            "ext_item_size" => self.flash.item_bytes = Some(number(value, 0..=u32::MAX)?),
            "ext_write_rate" => self.flash.set_write_rate(value)?,
            _ if flash::INERT.contains(&name) => self.ignore(name),
            "no_drop_privileges" => self.ignore(name),
            _ if INERT.contains(&name.strip_prefix("no_").unwrap_or(name)) => self.ignore(name),
            _ => {
                return Err(match LACKING.iter().find(|(start, _)| name.starts_with(start)) {
                    Some((_, feature)) => format!("utsuwa lacks {feature}: remove the option"),
                    None => "unknown option: utsuwa --help lists them".into(),
                });
            }
        }
        Ok(())
    }

    fn set_min_version(&mut self, value: &str) -> Result<(), String> {
        self.min_version = match value.to_ascii_lowercase().trim_start_matches("tlsv") {
            // Versions before 1.2 are never spoken, so allowing them changes nothing.
            "0" | "1" | "1.0" | "1.1" => {
                self.ignore("ssl_min_version below TLS 1.2");
                TlsVersion::V1_2
            }
            "2" | "1.2" => TlsVersion::V1_2,
            "3" | "1.3" => TlsVersion::V1_3,
            _ => return Err("use 2 for TLS 1.2 or 3 for TLS 1.3".into()),
        };
        Ok(())
    }

    fn ignore(&mut self, name: &str) {
        let option = format!("-o {name}");
        if !self.inert.contains(&option) {
            self.inert.push(option);
        }
    }
}

fn file(value: &str) -> Result<PathBuf, String> {
    if value.is_empty() { Err("name a file after '='".into()) } else { Ok(value.into()) }
}

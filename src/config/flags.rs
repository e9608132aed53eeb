//! Every flag, under memcached's short and long names. The help, the manual page, the shell
//! completions and the `UTSUWA_*` variables all come from this one list.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, value_parser};

use super::{listeners, values};
use crate::protocol::{CounterRules, Dialects};
use crate::runtime::IoChoice;
use crate::service::Endpoint;

const ACCESS: &str = "Access";
const PROCESS: &str = "Process";
const TUNING: &str = "Tuning";
const INERT: &str = "Accepted for memcached's sake, without effect";
const LACKING: &str = "Refused, because utsuwa lacks the feature";

const EXTENDED_HELP: &str = "\
Further options, as NAME=VALUE,...
  idle_timeout=SECONDS   close connections that stay idle this long
  hashpower=12..32       size the index for 2^N keys at first
  hot_lru_pct=N          share of memory for new items
  warm_lru_pct=N         share of memory for items read again
  temporary_ttl=SECONDS  longest TTL that enters the TEMP segment
  ext_path=FILE:SIZE     keep cold values in this file on flash; may be repeated
  ext_item_size=BYTES    smallest item that goes to flash (default 512)
  ext_write_rate=SIZE    most that is written to flash a second, in MiB or with a unit
  ssl_chain_cert=FILE    certificate chain (PEM)
  ssl_key=FILE           private key (PEM or DER), unless it is in the chain's file
  ssl_ca_cert=FILE       authorities that sign client certificates
  ssl_verify_mode=0..3   client certificates: 0 no, 1 optional, 2 or 3 required
  ssl_min_version=2|3    TLS 1.2 (default) or 1.3
  ssl_ciphers=LIST       cipher suites to serve, as for `openssl ciphers`
  ssl_session_cache      let TLS 1.2 clients resume by session id too

Options that only tune memcached's insides are accepted with a notice.";

#[derive(Args, Debug)]
pub struct Flags {
    /// TCP port; 0 or -1 picks a free one
    #[arg(short, long, default_value_t = 11211, allow_negative_numbers = true)]
    #[arg(value_parser = values::port)]
    pub port: u16,

    /// Hosts or HOST:PORTs to listen on; * is every interface [default: loopback only]
    ///
    /// Prefixes give one listener a rule of its own: notls: (no TLS), btls: (TLS without client
    /// certificates), mtls: (client certificates required), proto[ascii]: and proto[binary]:.
    #[arg(short, long, value_name = "ADDRS", value_parser = listeners::endpoints)]
    pub listen: Vec<std::vec::Vec<Endpoint>>,

    /// Memory for items and their index, in MiB or with k, m, g
    #[arg(short, long, value_name = "SIZE", default_value = "64", value_parser = values::memory)]
    pub memory_limit: usize,

    /// Shards, each on a thread of its own [default: the usable cores]
    #[arg(short, long, value_name = "N", value_parser = values::threads)]
    pub threads: Option<u16>,

    /// Most clients connected at once
    #[arg(short, long, value_name = "N", default_value_t = 1024, value_parser = values::positive)]
    pub conn_limit: usize,

    /// Largest value, in bytes or with k, m, g
    #[arg(short = 'I', long, value_name = "SIZE", default_value = "1m")]
    #[arg(value_parser = values::item_size)]
    pub max_item_size: usize,

    /// Refuse new items when full, and evict nothing
    #[arg(short = 'M', long)]
    pub disable_evictions: bool,

    /// Hold more items by packing values of up to 32 KiB; `utsuwa estimate` says how many more
    #[arg(long)]
    pub compress: bool,

    /// Save the cache to this file at a stop, and load it at the next start
    #[arg(short = 'e', long, value_name = "FILE")]
    pub memory_file: Option<PathBuf>,

    /// Pass over a file that was saved longer ago, in seconds or with s, m, h
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = values::span)]
    pub memory_file_max_age: Duration,

    /// Take over from the server at this Unix socket, if there is one, and wait there for the next
    #[arg(long, value_name = "SOCKET")]
    pub handover: Option<PathBuf>,

    /// With --handover: exit at once if the running server has the same binary and settings
    #[arg(long)]
    pub if_changed: bool,

    /// How text incr and decr count: create and signed take a missing key as 0
    #[arg(long, value_name = "MODE", default_value = "memcached", ignore_case = true)]
    #[arg(value_parser = values::counters())]
    pub counters: CounterRules,

    /// Lifetime of the counters that incr and decr create [default: no expiry]
    #[arg(long, value_name = "SECONDS")]
    pub counter_ttl: Option<u32>,

    /// Serve Prometheus /metrics and /healthz on HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = listeners::metrics_endpoint)]
    pub metrics_listen: Option<Endpoint>,

    /// The key prefixes that get metrics, as in user,:1:report. /metrics shows no others
    #[arg(long, value_name = "PREFIXES", value_delimiter = ',')]
    pub metrics_prefixes: Vec<String>,

    /// Also log errors of clients; -vv logs every connection and command
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,

    /// Print the licence
    #[arg(short = 'i', long)]
    pub license: bool,

    /// Listen on this Unix socket instead of TCP
    #[arg(short = 's', long, value_name = "FILE", help_heading = ACCESS)]
    pub unix_socket: Option<PathBuf>,

    /// Permissions of the Unix socket, in octal
    #[arg(short = 'a', long, value_name = "MODE", default_value = "700", help_heading = ACCESS)]
    #[arg(value_parser = values::file_mode)]
    pub unix_mask: u32,

    /// Speak TLS; needs -o ssl_chain_cert=FILE,ssl_key=FILE
    #[arg(short = 'Z', long, help_heading = ACCESS)]
    pub enable_ssl: bool,

    /// Require a login from this file of USER:PASSWORD lines
    #[arg(short = 'Y', long, value_name = "FILE", help_heading = ACCESS)]
    pub auth_file: Option<PathBuf>,

    /// Require SASL PLAIN of binary clients, from -Y or the file in MEMCACHED_SASL_PWDB
    #[arg(short = 'S', long, help_heading = ACCESS)]
    pub enable_sasl: bool,

    /// Logins that may only run stats and watch
    #[arg(long, value_name = "NAMES", value_parser = values::user_names, help_heading = ACCESS)]
    pub monitor_users: Vec<std::vec::Vec<String>>,

    /// The only logins that may flush, reload, list keys or change settings [default: all others]
    #[arg(long, value_name = "NAMES", value_parser = values::user_names, help_heading = ACCESS)]
    pub admin_users: Vec<std::vec::Vec<String>>,

    /// Protocols that clients may speak; ascii includes meta
    #[arg(short = 'B', long, value_name = "NAME", default_value = "auto", help_heading = ACCESS)]
    #[arg(ignore_case = true, value_parser = values::dialects())]
    pub protocol: Dialects,

    /// Refuse flush_all and delete_prefix
    #[arg(short = 'F', long, help_heading = ACCESS)]
    pub disable_flush_all: bool,

    /// Refuse the commands that list keys
    #[arg(short = 'X', long, help_heading = ACCESS)]
    pub disable_dumping: bool,

    /// Refuse the watch command
    #[arg(short = 'W', long, help_heading = ACCESS)]
    pub disable_watch: bool,

    /// Allow the shutdown command
    #[arg(short = 'A', long, help_heading = ACCESS)]
    pub enable_shutdown: bool,

    /// Become this user, if started as root
    #[arg(short, long, help_heading = PROCESS)]
    pub user: Option<String>,

    /// Go into the background once serving
    #[arg(short, long, help_heading = PROCESS)]
    pub daemon: bool,

    /// Keep the process id in this file
    #[arg(short = 'P', long, value_name = "FILE", help_heading = PROCESS)]
    pub pidfile: Option<PathBuf>,

    /// Keep memory out of swap
    #[arg(short = 'k', long, help_heading = PROCESS)]
    pub lock_memory: bool,

    /// Allow core dumps as large as the system permits
    #[arg(short = 'r', long, help_heading = PROCESS)]
    pub enable_coredumps: bool,

    /// CPUs to pin the shards to, such as 0-3,8
    #[arg(long, value_name = "LIST", value_parser = values::cpus, help_heading = TUNING)]
    pub cpus: Option<std::vec::Vec<usize>>,

    /// Let the kernel move shards between CPUs
    #[arg(long, overrides_with = "cpus", help_heading = TUNING)]
    pub no_pin: bool,

    /// How sockets are served; auto takes io_uring where it works, and otherwise epoll
    #[arg(long, value_name = "DRIVER", default_value = "auto", help_heading = TUNING)]
    #[arg(ignore_case = true, value_parser = values::io_driver())]
    pub io: IoChoice,

    /// Microseconds that a core looks for work before it sleeps
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = TUNING)]
    #[arg(value_parser = value_parser!(u64).range(..=1_000_000))]
    pub spin_us: u64,

    /// Let a core run a few requests on a sleeping core's shard instead of waking it
    #[arg(long, help_heading = TUNING)]
    pub lend: bool,

    /// Memory for one core's connection buffers, with k, m or g [default: 32m, or 4 times -I]
    #[arg(long, value_name = "SIZE", value_parser = values::buffer_budget, help_heading = TUNING)]
    pub buffer_budget: Option<usize>,

    /// Commands that one connection runs before the others get a turn
    #[arg(short = 'R', long, value_name = "N", value_parser = values::positive)]
    #[arg(default_value_t = crate::shard::Settings::default().commands_per_turn)]
    #[arg(help_heading = TUNING)]
    pub max_reqs_per_event: usize,

    /// Connections that may wait to be accepted
    #[arg(short = 'b', long, value_name = "N", default_value_t = 1024, help_heading = TUNING)]
    #[arg(value_parser = values::backlog, allow_negative_numbers = true)]
    pub listen_backlog: i32,

    /// Ask for huge pages at any memory size
    #[arg(short = 'L', long, help_heading = TUNING)]
    pub enable_largepages: bool,

    /// Report every CAS value as 0
    #[arg(short = 'C', long, help_heading = TUNING)]
    pub disable_cas: bool,

    /// Count `stats detail` from the start, by key prefixes that end in CHAR
    #[arg(short = 'D', long, value_name = "CHAR", help_heading = TUNING)]
    #[arg(value_parser = values::delimiter)]
    pub prefix_delimiter: Option<u8>,

    /// Further options, as NAME=VALUE,... (--help lists them)
    #[arg(short = 'o', long, value_name = "OPTIONS", help_heading = TUNING)]
    #[arg(long_help = EXTENDED_HELP)]
    pub extended: Vec<String>,

    /// Size classes are fixed
    #[arg(short = 'f', long, value_name = "FACTOR", help_heading = INERT)]
    #[arg(value_parser = values::growth_factor)]
    pub slab_growth_factor: Option<f64>,

    /// Size classes are fixed
    #[arg(short = 'n', long, value_name = "BYTES", help_heading = INERT)]
    #[arg(value_parser = values::positive)]
    pub slab_min_size: Option<usize>,

    /// Connections are spread evenly
    #[arg(short = 'N', long, alias = "napi_ids", value_name = "N", help_heading = INERT)]
    #[arg(value_parser = values::positive)]
    pub napi_ids: Option<usize>,

    /// UDP; only -U 0, which turns it off, is accepted
    #[arg(short = 'U', long, value_name = "PORT", help_heading = LACKING)]
    #[arg(value_parser = values::port)]
    pub udp_port: Option<u16>,
}

use std::time::Duration;

use super::values::MIB;
use super::*;
use crate::protocol::{CounterRules, Dialects};
use crate::runtime::ClientCertificates;
use crate::service::{PasswordFile, Security, Settings, TlsVersion};

fn host(cpus: usize) -> HostCpus {
    HostCpus { cpus: (0..cpus).collect(), usable_cores: cpus }
}

fn configure(
    arguments: &[&str],
    variables: &[(&str, &str)],
    host: &HostCpus,
) -> Result<Settings, String> {
    let variables =
        Variables::new(variables.iter().map(|&(name, value)| (name.into(), value.into())));
    match interpret(["utsuwa"].iter().chain(arguments).map(OsString::from), variables, host)? {
        Invocation::Serve(settings) => Ok(*settings),
        _ => panic!("{arguments:?} does not serve"),
    }
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

#[track_caller]
fn flags(line: &str) -> Settings {
    configure(&words(line), &[], &host(4)).unwrap()
}

#[track_caller]
fn with_variables(line: &str, variables: &[(&str, &str)]) -> Settings {
    configure(&words(line), variables, &host(4)).unwrap()
}

#[test]
fn the_flags_are_consistent_for_clap() {
    CommandLine::command().debug_assert();
}

#[test]
fn without_flags_every_layer_gets_its_defaults() {
    let settings = configure(&[], &[], &host(1)).unwrap();
    assert_eq!(settings.shard, crate::shard::Settings::default());
    assert_eq!((settings.listen.port, settings.listen.endpoints.len()), (11211, 0));
    assert!(settings.notices.is_empty());
}

#[test]
fn each_flag_reaches_its_setting() {
    let Settings { shard, listen, spin, verbosity, .. } = flags(
        "-p 1 -m 128 -t 2 -c 7 -I 2m -M -C -F -X -A -L -R 9 -b 5 -B Binary -D / -a 0660 -vv \
         --counters SIGNED --counter-ttl 30 --spin-us 50 --buffer-budget 8m \
         -o idle_timeout=3,hashpower=20,temporary_ttl=0,hot_lru_pct=20,warm_lru_pct=40",
    );
    assert_eq!((listen.port, listen.backlog, listen.unix_mode), (1, 5, 0o660));
    assert_eq!((spin, verbosity), (Duration::from_micros(50), 2));
    assert_eq!((shard.max_connections, shard.commands_per_turn), (7, 9));
    assert_eq!((shard.memory_bytes, shard.buffer_budget_bytes), (128 * MIB, 8 * MIB));
    assert_eq!((shard.allow_flush, shard.allow_dumps, shard.allow_shutdown), (false, false, true));
    assert_eq!((shard.detail, shard.prefix_delimiter), (true, b'/'));
    assert_eq!(shard.idle_timeout, Some(Duration::from_secs(3)));
    let (store, protocol) = (shard.store, shard.protocol);
    assert_eq!((store.shards, store.limit_bytes, store.expected_items), (2, 64 * MIB, 1 << 19));
    assert_eq!((store.evict, store.cas, store.huge_pages), (false, false, true));
    assert_eq!((store.hot_percent, store.warm_percent, store.temporary_ttl_secs), (20, 40, 0));
    assert_eq!((store.max_value_bytes, protocol.max_value_bytes), (2 * MIB, 2 * MIB));
    assert_eq!((protocol.dialects, protocol.counters), (Dialects::Binary, CounterRules::Signed));
    assert_eq!(protocol.counter_ttl_secs, 30);
}

#[test]
fn long_names_are_memcacheds() {
    let short = "-a 600 -A -Z -p 1 -s /s -U 0 -m 99 -M -c 3 -k -r -v -d -l h -u u -P /p -f 2 -n 9 \
                 -t 3 -L -R 4 -C -b 5 -B auto -I 2k -S -F -X -W -Y /y -o ssl_chain_cert=/c -N 1";
    let long = "--unix-mask=600 --enable-shutdown --enable-ssl --port=1 --unix-socket=/s \
                --udp-port=0 --memory-limit=99 --disable-evictions --conn-limit=3 --lock-memory \
                --enable-coredumps --verbose --daemon --listen=h --user=u --pidfile=/p \
                --slab-growth-factor=2 --slab-min-size=9 --threads=3 --enable-largepages \
                --max-reqs-per-event=4 --disable-cas --listen-backlog=5 --protocol=auto \
                --max-item-size=2k --enable-sasl --disable-flush-all --disable-dumping \
                --disable-watch --auth-file=/y --extended=ssl_chain_cert=/c --napi-ids=1";
    assert_eq!(flags(short), flags(long));
}

#[test]
fn different_spellings_mean_the_same() {
    for (one, other) in [
        ("-m 2048", "-m 2G"),
        ("-m 2048", "-m2gb"),
        ("-m 2048", "--memory-limit 2097152k"),
        ("-m 2048", "-m 1 -m 2Gi"),
        ("-m 204", "-m 204.8"),
        ("-m 1536 -I 1536k", "-m 1.5G -I 1.5m"),
        ("-m 102 -I 4096", "-m .1g -I 4096B"),
        ("-t 2 -c 819 -p 1 -R 20 -b 5", "-t 2.5 -c 819.2 -p 1.0 -R +20 -b 5. -U 0.0"),
        ("-b 2147483647", "-b -1"),
        ("-o ext_path=/f:1536m,hashpower=20", "-o ext_path=/f:1.5g,hashpower=20.0"),
        ("-o idle_timeout=90", "-o idle_timeout=90s"),
        ("-o idle_timeout=90", "-o idle_timeout=1.5m"),
        ("-I 2097152", "-I 2048K"),
        ("-M -vv", "-vMv -M"),
        ("-c 5", "--conn=5"),
        ("-l a,b,c", "-l a -l b;c"),
        ("-o idle_timeout=2,modern", "-o idle_timeout=1 --extended=modern, -o IDLE_TIMEOUT=2"),
        ("--no-pin", "--cpus 1 --no-pin"),
        ("--metrics-listen 9150", "--metrics-listen 127.0.0.1:9150"),
        ("--metrics-listen :9150", "--metrics-listen *:9150"),
        ("-m 9", "memcached -m 9"),
        ("-m 9", "/usr/bin/memcached -m 9"),
        ("", "memcached"),
        ("-p 0", "-p -1"),
        ("-p 0 -l a:0", "--port=-1 -l a:-1"),
        ("-u memcached", "-umemcached"),
        ("-P /run/memcached", "-P/run/memcached"),
        ("-l a:1,b", "-l tag[x]:a:1,tag_y_:b"),
        ("-l proto[ascii]:a", "-l tag[x]:PROTO[Ascii]:a"),
        ("", "-U 0 -o idle_timeout=0"),
    ] {
        assert_eq!(flags(one), flags(other), "{other}");
    }
}

#[test]
fn a_flag_and_its_value_may_share_an_argument() {
    let joined = ["-m 8192", "-I  5m", "--conn-limit 9", "-vv ", "-Y /a b", "--pidfile=/c d"];
    let apart = ["-m", "8192", "-I", "5m", "-c", "9", "-vv", "-Y", "/a b", "-P", "/c d"];
    let settings = configure(&joined, &[], &host(4)).unwrap();
    assert_eq!(settings, configure(&apart, &[], &host(4)).unwrap());
}

#[test]
fn listen_addresses_take_every_form() {
    let settings =
        flags("-Z -o ssl_chain_cert=c -l a.b,1.2.3.4:5,::1,[::1],[::2]:6,fe80::1%lo,notls:*:7");
    let endpoints = settings
        .listen
        .endpoints
        .iter()
        .map(|e| (e.host.as_str(), e.port, e.security == Some(Security::Plain)));
    assert_eq!(
        endpoints.collect::<Vec<_>>(),
        [
            ("a.b", None, false),
            ("1.2.3.4", Some(5), false),
            ("::1", None, false),
            ("::1", None, false),
            ("::2", Some(6), false),
            ("fe80::1%lo", None, false),
            ("*", Some(7), true),
        ]
    );
}

#[test]
fn the_shard_count_fits_the_memory_and_says_when_it_had_to_change() {
    for (line, cpus, shards, noticed) in [
        ("", 4, 4, false),
        ("-t 9", 2, 9, false),
        ("-m 16 -t 2", 2, 2, false),
        ("-m 2", 2, 1, true),
        ("", 128, 16, true),
        ("-m 64 -I 16m -t 8", 2, 2, true),
        ("-m 32g -t 1", 2, 1, false),
        ("-m 65g -t 1", 2, 3, true),
        ("--cpus 1,3", 4, 2, false),
    ] {
        let settings = configure(&words(line), &[], &host(cpus)).unwrap();
        assert_eq!(
            (settings.cpus.len(), !settings.notices.is_empty()),
            (shards, noticed),
            "{line}"
        );
    }
}

#[test]
fn more_shards_than_cpus_get_a_warning() {
    for line in ["", "-t 4", "-t 2 --cpus 0,1"] {
        assert!(flags(line).warnings.is_empty(), "{line}");
    }
    assert!(flags("-t 5").warnings[0].starts_with("5 shards share 4 CPUs"));
    assert!(flags("-t 2 --cpus 3").warnings[0].contains("use -t 1"));
    let container = HostCpus { usable_cores: 2, ..host(64) };
    assert!(configure(&["-t4"], &[], &container).unwrap().warnings[0].contains("use -t 2"));
}

#[test]
fn shards_take_the_cpus_in_turn() {
    let sparse = HostCpus { cpus: vec![2, 5], usable_cores: 2 };
    assert_eq!(configure(&["-t3"], &[], &sparse).unwrap().cpus, [Some(2), Some(5), Some(2)]);
    assert_eq!(flags("--cpus 3,0-1,3").cpus, [Some(3), Some(0), Some(1)]);
    assert_eq!(flags("--no-pin -t 2").cpus, [None, None]);
}

#[test]
fn the_cpus_are_left_open_only_where_there_are_more_than_shards_and_no_flag_names_them() {
    assert_eq!(flags("-t 3").cpu_choices, [0, 1, 2, 3]);
    for line in ["", "-t 5", "-t 1 --cpus 2,3", "-t 1 --no-pin"] {
        assert!(flags(line).cpu_choices.is_empty(), "{line}");
    }
}

#[test]
fn memcacheds_password_variable_counts_only_with_sasl_and_without_a_password_flag() {
    for (line, file, notices) in
        [("-S", Some(("/db", true)), 0), ("-S -Y /y", Some(("/y", false)), 1), ("", None, 1)]
    {
        let settings = with_variables(line, &[("MEMCACHED_SASL_PWDB", "/db")]);
        let file = file.map(|(path, sasl)| PasswordFile {
            path: path.into(),
            sasl,
            monitor_users: vec![],
            admin_users: vec![],
        });
        assert_eq!(settings.shard.require_login, file.is_some());
        assert_eq!((settings.password_file, settings.notices.len()), (file, notices), "{line}");
    }
}

#[test]
fn a_cpu_quota_sets_the_count_and_leaves_placement_to_the_kernel() {
    let container = HostCpus { usable_cores: 2, ..host(64) };
    assert_eq!(configure(&[], &[], &container).unwrap().cpus, [None, None]);
    assert_eq!(configure(&["--cpus=9"], &[], &container).unwrap().cpus, [Some(9)]);
}

#[test]
fn one_lru_share_makes_room_for_itself() {
    for (line, shares) in [("-o hot_lru_pct=40", (40, 55)), ("-o warm_lru_pct=93", (2, 93))] {
        let store = flags(line).shard.store;
        assert_eq!((store.hot_percent, store.warm_percent), shares);
    }
}

#[test]
fn tls_options_reach_the_tls_settings() {
    let line = "-Z -o ssl_chain_cert=/c,ssl_ca_cert=/a,ssl_verify_mode=3,ssl_min_version=TLSv1.3";
    let tls = flags(line).tls.unwrap();
    assert_eq!((tls.key_file, tls.authorities_file), ("/c".into(), Some("/a".into())));
    assert_eq!(tls.client_certificates, ClientCertificates::Required);
    assert_eq!(tls.min_version, TlsVersion::V1_3);
}

#[test]
fn whatever_has_no_effect_gets_one_notice() {
    for (line, notice) in [
        ("-f 1.1 -o modern,no_lru_crawler,slab_chunk_max=2,modern", "-f, -o modern, -o no_lru_"),
        ("--extended=no_modern,no_lru_maintainer,track_sizes -n 48", "-o track_sizes"),
        ("-s /s -l 127.0.0.1", "ignoring -l"),
        ("-o ssl_chain_cert=c", "add -Z"),
        ("-Z -o ssl_chain_cert=c,ssl_ca_cert=a", "ssl_verify_mode=2"),
        ("-Z -o ssl_chain_cert=c,ssl_verify_mode=1", "no client certificates"),
        ("-U 0 >> /var/log/memcached.log 2>&1", "'>>' '/var/log/memcached.log' '2>&1'"),
        (">> /log -m 99 memcached -c 5", "'>>' '/log' 'memcached'"),
        ("--counter-ttl 5", "ignoring --counter-ttl"),
    ] {
        let notices = flags(line).notices;
        assert!(notices.len() == 1 && notices[0].contains(notice), "{line}: {notices:?}");
    }
}

#[test]
fn a_bad_flag_ends_in_one_line_with_the_cure() {
    for (line, cure) in [
        ("-t 0", "from 1 to 1024"),
        ("-c 0", "from 1"),
        ("-R 0", "from 1"),
        ("-I 1000", "1k to 1g"),
        ("-m 4096 -I 2g", "1k to 1g"),
        ("-m 8 -I 32m", "-m 8 is too small for -I 32m: use -m 64 or more"),
        ("-m 0", "1m to"),
        ("-m 99999999999999999999999g", "1m to"),
        ("-m 1.5.2", "use a number"),
        ("-m 1,024", "use a number"),
        ("-m 0.9", "1m to"),
        ("-c 10k", "whole number"),
        ("-c 1e+06", "whole number"),
        ("-o ssl_ciphers=HIGH:!CHACHA", "'!CHACHA' is not understood"),
        ("-m", "value is required"),
        ("-p 65536", "65535"),
        ("-B http", "auto, ascii, binary"),
        ("-a 999", "octal"),
        ("-f 1", "above 1"),
        ("-D ab", "one printable"),
        ("--counters redis", "memcached, create, signed"),
        ("--buffer-budget 1m", "4m to"),
        ("--cpus 4", "only 0-3"),
        ("--cpus 3-1", "rising"),
        ("--thraeds 2", "--threads"),
        ("stray", "--help"),
        ("-l [::1", "[IPV6]:PORT"),
        ("-l a:http", "HOST:PORT"),
        ("-l 11211", "HOST:PORT"),
        ("-l notls:a", "add -Z"),
        ("-l btls:a", "add -Z"),
        ("-Z -o ssl_chain_cert=c -l mtls:a", "ssl_ca_cert"),
        ("-Z -l notls:mtls:a", "only one of"),
        ("-l proto[http]:a", "proto[ascii]"),
        ("-l proto[proxy]:a", "lacks the built-in proxy"),
        ("-l tag[x]:", "HOST:PORT"),
        ("-Z -o ssl_keyformat=engine", "2 for DER"),
        ("wacth", "'watch'"),
        ("-p 11211 ping", "before its flags"),
        ("-p -2", "65535"),
        ("--metrics-listen localhost", "add a port"),
        ("-s /s --handover /s", "the same socket"),
        ("-U 11211", "UDP"),
        ("--memory-file-max-age soon", "whole number of seconds"),
        ("-o ext_path=/file", "a size with a unit"),
        ("-o ext_path=/file:100", "a size with a unit"),
        ("-o ext_path=/file:1G,ext_path=/file:2G", "named twice"),
        ("-t 4 -o ext_path=/file:4M", "give each file 5M or more"),
        ("-M -o ext_path=/file:1G", "-M does not go with"),
        ("-e /file -o ext_path=/file:1G", "the same file"),
        ("-o ext_write_rate=0", "use 1k to"),
        ("-o proxy_config=routelib", "proxy"),
        ("-o nonsense", "unknown option"),
        ("-o hashpower=11", "12 to 32"),
        ("-o idle_timeout", "whole number"),
        ("-o hot_lru_pct=50,warm_lru_pct=50", "95 or less"),
        ("-S", "-Y FILE"),
        ("-S -Y y -B ascii", "binary"),
        ("-Z", "ssl_chain_cert"),
        ("-Z -o ssl_chain_cert=c,ssl_verify_mode=2", "ssl_ca_cert"),
    ] {
        let error = configure(&words(line), &[], &host(4)).unwrap_err();
        assert!(error.contains(cure) && !error.contains('\n'), "{line}: {error}");
    }
}

#[test]
fn variables_stand_for_flags() {
    let variables = [
        ("UTSUWA_MEMORY_LIMIT", "1g\r"),
        ("UTSUWA_LISTEN", "a, b"),
        ("UTSUWA_NO_PIN", "Yes"),
        ("UTSUWA_DISABLE_CAS", "0"),
        ("UTSUWA_VERBOSE", "2"),
        ("UTSUWA_THREADS", ""),
    ];
    assert_eq!(with_variables("", &variables), flags("-m 1g -l a,b --no-pin -vv"));
}

#[test]
fn the_command_line_wins_over_variables_but_extended_options_add_up() {
    let variables = [
        ("UTSUWA_PORT", "nonsense"),
        ("UTSUWA_LISTEN", "*"),
        ("UTSUWA_EXTENDED", "idle_timeout=1,hashpower=12"),
    ];
    let expected = flags("-p 2 -l a -o idle_timeout=2,hashpower=12");
    assert_eq!(with_variables("-p 2 -l a -o idle_timeout=2", &variables), expected);
}

#[test]
fn a_bad_or_unknown_variable_is_named() {
    for (name, value) in [("UTSUWA_THREADS", "0"), ("UTSUWA_ENABLE_SSL", "maybe")] {
        assert!(configure(&[], &[(name, value)], &host(4)).unwrap_err().starts_with(name));
    }
    assert!(with_variables("", &[("UTSUWA_MEMORY", "9")]).notices[0].contains("UTSUWA_MEMORY"));
}

#[test]
fn what_kubernetes_sets_for_a_service_named_utsuwa_is_passed_over() {
    let variables = [
        ("UTSUWA_PORT", "tcp://10.0.0.1:11211"),
        ("UTSUWA_PORT_11211_TCP_PORT", "11211"),
        ("UTSUWA_SERVICE_HOST", "10.0.0.1"),
    ];
    assert_eq!(with_variables("", &variables), flags(""));
}

#[test]
fn every_flag_is_in_the_manual_the_completions_and_the_docs() {
    let manual =
        String::from_utf8(manual::page(CommandLine::command(), None)).unwrap().replace("\\-", "-");
    let completions = String::from_utf8(completions(clap_complete::Shell::Bash)).unwrap();
    for flag in CommandLine::command().get_arguments() {
        let long = format!("--{}", flag.get_long().unwrap());
        assert!(manual.contains(&long) && completions.contains(&long), "{long}");
        assert!(include_str!("../../docs/flags.md").contains(&format!("{long}`")), "{long}");
    }
}

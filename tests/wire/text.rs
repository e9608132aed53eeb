//! What the text protocol's storage and retrieval commands do.

use crate::table::{converse, on_each_shard_count, play, play_with};

const TOO_LARGE: &str = "SERVER_ERROR object too large for cache|";

#[test]
fn each_storage_command_keeps_its_condition() {
    play(&[
        ("get k|", "END|"),
        ("replace k 0 0 1|a|", "NOT_STORED|"),
        ("append k 0 0 1|a|", "NOT_STORED|"),
        ("prepend k 0 0 1|a|", "NOT_STORED|"),
        ("add k 1 0 1|a|", "STORED|"),
        ("add k 2 0 1|b|", "NOT_STORED|"),
        ("get k|", "VALUE k 1 1|a|END|"),
        ("replace k 3 0 2|cc|", "STORED|"),
        ("get k|", "VALUE k 3 2|cc|END|"),
        ("set k 4 0 0||", "STORED|"),
        ("get k|", "VALUE k 4 0||END|"),
        ("delete k|", "DELETED|"),
        ("delete k|", "NOT_FOUND|"),
        ("get k|", "END|"),
    ]);
}

#[test]
fn a_value_may_look_like_the_protocol() {
    play(&[
        ("set k 0 0 15||END|get k|\0|", "STORED|"),
        ("get k|", "VALUE k 0 15||END|get k|\0|END|"),
    ]);
}

#[test]
fn client_flags_are_32_bits_and_never_truncated() {
    play(&[
        ("set f 1 0 1|x|", "STORED|"),
        ("set f 4294967295 0 1|y|", "STORED|"),
        ("get f|", "VALUE f 4294967295 1|y|END|"),
        ("set f 4294967296 0 1|z|", "BADFMT|"),
        ("get f|", "VALUE f 4294967295 1|y|END|"),
        ("set f 0 0 1|w|", "STORED|"),
        ("get f|", "VALUE f 0 1|w|END|"),
    ]);
}

#[test]
fn concatenation_keeps_the_items_flags_and_lifetime() {
    play(&[
        ("set k 5 1000 1|b|", "STORED|"),
        ("append k 6 -1 1|c|", "STORED|"),
        ("prepend k 7 0 1|a|", "STORED|"),
        ("mg k f t v|", "VA 3 f5 t~1000|abc|"),
    ]);
}

#[test]
fn cas_stores_only_over_the_version_that_was_read() {
    play(&[
        ("cas k 0 0 1 77|b|", "NOT_FOUND|"),
        ("ms k 1 E7777777|a|", "HD|"),
        ("gets k|", "VALUE k 0 1 7777777|a|END|"),
        ("cas k 0 0 1 7777776|b|", "EXISTS|"),
        ("cas k 9 0 1 7777777|c|", "STORED|"),
        ("cas k 0 0 1 7777777|d|", "EXISTS|"),
        ("get k|", "VALUE k 9 1|c|END|"),
    ]);
}

#[test]
fn touching_keeps_the_cas_and_appending_changes_it() {
    play(&[
        ("ms k 1 E7777777|a|", "HD|"),
        ("touch k 100|", "TOUCHED|"),
        ("gats 200 k|", "VALUE k 0 1 7777777|a|END|"),
        ("gets k|", "VALUE k 0 1 7777777|a|END|"),
        ("append k 0 0 1|b|", "STORED|"),
        ("cas k 0 0 1 7777777|c|", "EXISTS|"),
    ]);
}

#[test]
fn cas_zero_is_a_wildcard_only_for_meta_arithmetic() {
    play(&[
        ("set k 0 0 1|1|", "STORED|"),
        ("cas k 0 0 1 0|2|", "EXISTS|"),
        ("ms k 1 C0|3|", "EX|"),
        ("md k C0|", "EX|"),
        ("ma k C0 v|", "VA 1|2|"),
    ]);
}

#[test]
fn delete_ignores_a_time() {
    play(&[
        ("set k 0 0 1|a|delete k 0|", "STORED|DELETED|"),
        ("set k 0 0 1|a|delete k 5|", "STORED|DELETED|"),
        ("set k 0 0 1|a|delete k 0 noreply|get k|", "STORED|END|"),
    ]);
}

#[test]
fn noreply_commands_run_in_silence() {
    play(&[
        ("set b 0 0 1 noreply|x|add b 0 0 1 noreply|y|get b|", "VALUE b 0 1|x|END|"),
        ("replace b 0 0 1 noreply|2|", ""),
        ("append b 0 0 1 noreply|3|", ""),
        ("prepend b 0 0 1 noreply|1|", ""),
        ("incr b 10 noreply|decr b 1 noreply|", ""),
        ("cas b 0 0 1 0 noreply|z|", ""),
        ("touch b 1000 noreply|", ""),
        ("mg b t v|", "VA 3 t~1000|132|"),
        ("verbosity 0 noreply|flush_all noreply|get b|", "END|"),
    ]);
}

#[test]
fn a_multiget_answers_in_request_order_and_repeats_duplicates() {
    play(&[
        ("set a 1 0 1|A|set b 2 0 1|B|set c 3 0 1|C|", "STORED|STORED|STORED|"),
        ("get c x a c b y|", "VALUE c 3 1|C|VALUE a 1 1|A|VALUE c 3 1|C|VALUE b 2 1|B|END|"),
        ("gets b a|", "VALUE b 2 1 #|B|VALUE a 1 1 #|A|END|"),
        ("gat 100 b x a|", "VALUE b 2 1|B|VALUE a 1 1|A|END|"),
        ("gats 100 c c|", "VALUE c 3 1 #|C|VALUE c 3 1 #|C|END|"),
        ("get x y z|", "END|"),
    ]);
}

#[test]
fn a_too_large_set_deletes_the_old_value_and_other_commands_keep_it() {
    let data = format!("1025|{}|", "x".repeat(1025));
    play_with(
        &["-I", "1k"],
        &[
            ("set k 0 0 1|a|", "STORED|"),
            (&format!("add k 0 0 {data}"), TOO_LARGE),
            (&format!("replace k 0 0 {data}"), TOO_LARGE),
            (&format!("append k 0 0 {data}"), TOO_LARGE),
            (&format!("cas k 0 0 {}", data.replacen('|', " 1|", 1)), TOO_LARGE),
            ("get k|", "VALUE k 0 1|a|END|"),
            (&format!("set k 0 0 {data}"), TOO_LARGE),
            ("get k|", "END|"),
            ("set k 0 0 1|a|", "STORED|"),
            (&format!("ms k {}", data.replacen('|', " ME|", 1)), TOO_LARGE),
            ("get k|", "END|"),
            ("set k 0 0 1|a|", "STORED|"),
            (&format!("set k 0 0 {}", data.replacen('|', " noreply|", 1)), ""),
            ("get k|", "END|"),
        ],
    );
}

#[test]
fn a_value_of_a_whole_mebibyte_fits_under_the_longest_key() {
    let key = "k".repeat(250);
    let value = "0123456789abcdef".repeat(1 << 16);
    on_each_shard_count(&[], |server| {
        converse(
            &mut server.connect(),
            &[
                (&format!("set {key} 1 0 1048576|{value}|"), "STORED|"),
                (&format!("append {key} 0 0 1|x|"), "NOT_STORED|"),
                (&format!("get {key}|"), &format!("VALUE {key} 1 1048576|{value}|END|")),
                (&format!("set {key} 1 0 1048577|{value}x|"), TOO_LARGE),
                (&format!("get {key}|"), "END|"),
            ],
        );
    });
}

#[test]
fn values_of_every_magnitude_come_back_whole() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = vec![0; 1 << 20];
    random.fill(&mut noise);
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        for len in (0..20).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]) {
            let key = format!("k{len}");
            client.set(&key, &noise[..len]);
            client.check(format!("prepend {key} 0 0 1\r\n<\r\n"), "STORED\r\n");
            client.check(format!("append {key} 0 0 1\r\n>\r\n"), "STORED\r\n");
            let whole = [b"<", &noise[..len], b">"].concat();
            assert!(client.get(&key) == Some(whole), "{len} bytes came back changed");
        }
    });
}

//! How text lines are read: what is tolerated, which error bad input gets, and where reading resumes.

use crate::table::{converse, on_each_shard_count, play, play_until_closed};

const HIT: &str = "VALUE k 0 1|a|END|";
const SET: (&str, &str) = ("set k 0 0 1|a|", "STORED|");

#[test]
fn noreply_hides_errors_once_the_line_is_understood() {
    play(&[
        SET,
        ("incr k 1 noreply|", ""),
        ("touch k x noreply|", ""),
        ("bogus noreply|", ""),
        ("set k 0 0 x noreply|", "BADFMT|"),
        ("get k|", HIT),
    ]);
}

#[test]
fn noreply_is_a_key_to_get_and_nothing_to_version() {
    play(&[
        ("set noreply 0 0 1|n|", "STORED|"),
        ("get k noreply|", "VALUE noreply 0 1|n|END|"),
        ("version noreply|", "VERSION 1.6.45|"),
    ]);
}

#[test]
fn a_data_block_is_exactly_its_length_and_a_crlf() {
    play(&[
        SET,
        ("set k 0 0 1|abcde|", "CLIENT_ERROR bad data chunk|ERROR|"),
        ("ms k 1|abcde|", "CLIENT_ERROR bad data chunk|ERROR|"),
        ("set k 0 0 1\nb\n\n", "CLIENT_ERROR bad data chunk|"),
        ("get k\n", HIT),
        ("set k 0 0 1\nb|get k\n", "STORED|VALUE k 0 1|b|END|"),
    ]);
}

#[test]
fn a_bad_header_with_a_good_length_swallows_its_data() {
    let long = "L".repeat(251);
    play(&[
        SET,
        ("set k x 0 8|delete k|", "BADFMT|"),
        ("set k 0 x 8|delete k|", "BADFMT|"),
        ("cas k 0 0 8 x|delete k|", "BADFMT|"),
        (&format!("set {long} 0 0 8|delete k|"), "BADFMT|"),
        (&format!("ms {long} 8|delete k|"), "BADFMT|"),
        ("get k|", HIT),
    ]);
}

#[test]
fn a_bad_length_swallows_nothing() {
    play(&[
        SET,
        ("set k 0 0 -1|", "BADFMT|"),
        ("set k 0 0 2147483646|", "BADFMT|"),
        ("set k 0 0 18446744073709551616|", "BADFMT|"),
        ("ms k 2147483646|", "BADFMT|"),
        ("ms k x|", "BADFMT|"),
        ("get k|", HIT),
    ]);
}

#[test]
fn doubled_and_trailing_spaces_are_fine() {
    play(&[
        ("set  k  0  0  1 |a|", "STORED|"),
        ("set k 0 0 1 junk|a|", "STORED|"),
        ("get  x  k |", HIT),
        ("mg  k  v |", "VA 1|a|"),
        ("delete k |", "DELETED|"),
        ("flush_all |", "OK|"),
    ]);
}

#[test]
fn a_command_is_lower_case_and_first_on_its_line() {
    play(&[
        SET,
        (" get k|", "ERROR|"),
        ("get\tk|", "ERROR|"),
        ("GET k|", "ERROR|"),
        ("xx|", "ERROR|"),
        ("mz k|", "ERROR|"),
    ]);
}

#[test]
fn a_short_line_is_a_bad_format() {
    play(&[
        ("|", "BADFMT|"),
        ("x|", "BADFMT|"),
        ("mn\n", "BADFMT|"),
        ("get|", "BADFMT|"),
        ("incr k|", "BADFMT|"),
        ("set k 0 0|", "BADFMT|"),
        ("mg|", "BADFMT|"),
    ]);
}

#[test]
fn a_key_is_up_to_250_of_almost_any_bytes() {
    let (longest, long) = ("K".repeat(250), "L".repeat(251));
    play(&[
        (&format!("set {longest} 0 0 1|a|"), "STORED|"),
        (&format!("get {longest}|"), &format!("VALUE {longest} 0 1|a|END|")),
        ("set \x01\té\0\x7f 0 0 1|b|", "STORED|"),
        ("get \x01\té \x01\té\0\x7f|", "VALUE \x01\té\0\x7f 0 1|b|END|"),
        (&format!("delete {long}|"), "BADFMT|"),
        (&format!("incr {long} 1|"), "BADFMT|"),
        (&format!("touch {long} 1|"), "BADFMT|"),
        (&format!("mg {long}|"), "BADFMT|"),
    ]);
}

#[test]
fn one_long_key_fails_its_whole_multiget_and_spares_earlier_replies() {
    let long = "L".repeat(251);
    play(&[
        SET,
        ("get k|", HIT),
        (&format!("get {long}|"), "BADFMT|"),
        (&format!("get k {long} k|"), "BADFMT|"),
        (&format!("gat 0 {}{long}|", "k ".repeat(3900)), "BADFMT|"),
        ("mn|", "MN|"),
    ]);
}

#[test]
fn a_retrieval_line_of_any_length_streams() {
    let misses = format!(" {}", "m".repeat(199)).repeat(500);
    let both = "VALUE k 0 1|a|VALUE k 0 1|a|END|";
    let both_with_cas = "VALUE k 0 1 #|a|VALUE k 0 1 #|a|END|";
    play(&[
        SET,
        (&format!("get k{misses}{misses} k|"), both),
        (&format!("gets k{misses} k |"), both_with_cas),
        (&format!("gat 1000 k{misses} k|"), both),
        (&format!("gats 2000{misses} k k\n"), both_with_cas),
        ("mg k t|", "HD t~2000|"),
    ]);
}

#[test]
fn a_long_key_in_a_streamed_line_ends_it_with_an_error() {
    let (misses, long) = (format!(" {}", "m".repeat(199)).repeat(100), "L".repeat(251));
    play(&[SET, (&format!("get{misses} {long} k{misses} k|"), "BADFMT|"), ("get k|", HIT)]);
}

#[test]
fn any_other_line_needs_its_newline_within_2049_bytes() {
    let padded = |len: usize| format!("{:1$}\r\n", "delete k", len - 2);
    play_until_closed(&[SET, (&padded(2049), "DELETED|"), (&padded(2050), "")]);
    play_until_closed(&[SET, (&"x".repeat(2049), "")]);
}

#[test]
fn an_http_request_is_hung_up_on() {
    play_until_closed(&[("GET / HTTP/1.1|", "")]);
}

#[test]
fn quit_sends_the_pending_replies_first() {
    play_until_closed(&[SET, ("get k|", HIT), ("quit|", "")]);
}

#[test]
fn nothing_after_quit_runs() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        converse(&mut client, &[("set k 0 0 1|a|quit|delete k|", "STORED|")]);
        client.expect_closed();
        converse(&mut server.connect(), &[("get k|", HIT)]);
    });
}

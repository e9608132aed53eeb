//! Text `incr` and `decr` in each mode of `--counters`.

use crate::common::Server;
use crate::common::binary::{INCR, Packet};
use crate::table::{converse, play, play_with};

const NOT_NUMERIC: &str = "CLIENT_ERROR cannot increment or decrement non-numeric value|";
const BAD_DELTA: &str = "CLIENT_ERROR invalid numeric delta argument|";

#[test]
fn by_default_a_counter_must_exist() {
    play(&[
        ("incr k 1|decr k 1|get k|", "NOT_FOUND|NOT_FOUND|END|"),
        ("set k 7 1000 1|9|", "STORED|"),
        ("incr k 91|", "100|"),
        ("decr k 1|", "99|"),
        // No padding is left where the third digit was.
        ("get k|", "VALUE k 7 2|99|END|"),
        ("mg k t|", "HD t~1000|"),
    ]);
}

#[test]
fn incr_wraps_and_decr_stops_at_zero() {
    play(&[
        ("set k 0 0 20|18446744073709551615|", "STORED|"),
        ("incr k 2|", "1|"),
        ("decr k 2|", "0|"),
        ("incr k 18446744073709551615|", "18446744073709551615|"),
    ]);
}

#[test]
fn a_number_may_have_space_and_a_sign_around_it() {
    play(&[
        ("set k 0 0 2| 5|incr k 1|", "STORED|6|"),
        ("set k 0 0 2|+5|incr k 1|", "STORED|6|"),
        ("set k 0 0 3|007|incr k 1|", "STORED|8|"),
        ("set k 0 0 3|5 x|incr k 1|", "STORED|6|"),
        ("set k 0 0 2|-0|incr k 1|", "STORED|1|"),
    ]);
}

#[test]
fn any_other_value_is_refused_and_kept() {
    play(&[
        ("set k 0 0 0 noreply||incr k 1|", NOT_NUMERIC),
        ("set k 0 0 2 noreply|-1|incr k 1|", NOT_NUMERIC),
        ("set k 0 0 20 noreply|18446744073709551616|incr k 1|", NOT_NUMERIC),
        ("set k 0 0 2 noreply|5x|decr k 1|", NOT_NUMERIC),
        ("get k|", "VALUE k 0 2|5x|END|"),
    ]);
}

#[test]
fn a_bad_delta_is_refused_even_on_a_missing_key() {
    play(&[
        ("incr k -1|", BAD_DELTA),
        ("incr k +1|", BAD_DELTA),
        ("decr k x|", BAD_DELTA),
        ("incr k 18446744073709551616|", BAD_DELTA),
    ]);
}

#[test]
fn create_mode_counts_a_missing_or_expired_key_from_zero() {
    play_with(
        &["--counters", "create"],
        &[
            ("incr up 5|incr up 5|mg up f t v|", "5|10|VA 2 f0 t-1|10|"),
            ("decr down 5|get down|", "0|VALUE down 0 1|0|END|"),
            ("set old 0 -1 2|50|incr old 1|", "STORED|1|"),
            ("incr quiet 3 noreply|get quiet|", "VALUE quiet 0 1|3|END|"),
            ("incr up 18446744073709551615|", "9|"),
            ("incr none -1|", BAD_DELTA),
            ("get none|", "END|"),
            ("set word 0 0 1 noreply|x|incr word 1|", NOT_NUMERIC),
        ],
    );
}

#[test]
fn signed_mode_goes_below_zero_and_takes_negative_deltas() {
    play_with(
        &["--counters", "signed"],
        &[
            ("decr k 1|get k|", "-1|VALUE k 0 2|-1|END|"),
            ("incr k 11|", "10|"),
            ("incr k -15|", "-5|"),
            ("decr k -7|", "2|"),
            ("incr fresh -3|", "-3|"),
            ("set k 0 0 3|-40|incr k 1|", "STORED|-39|"),
            ("incr k x|", BAD_DELTA),
            ("set k 0 0 19 noreply|9223372036854775808|decr k 1|", NOT_NUMERIC),
        ],
    );
}

#[test]
fn signed_overflow_is_an_error_that_leaves_the_value() {
    let server = Server::with_shards(2, &["--counters", "signed"]);
    let mut client = server.connect();
    let (most, least) = (i64::MAX.to_string(), i64::MIN.to_string());
    for (value, command) in [
        (&*most, "incr k 1"),
        (&*most, "decr k -1"),
        (&*least, "decr k 1"),
        (&*least, "incr k -1"),
        ("0", "decr k -9223372036854775808"),
    ] {
        client.set("k", value);
        let refusal = "CLIENT_ERROR increment or decrement would overflow";
        assert_eq!(client.ask(command), refusal, "{command} on {value}");
        assert_eq!(client.get("k").unwrap(), value.as_bytes());
    }
    assert_eq!(client.ask(&format!("incr k {least}")), least);
}

#[test]
fn counter_ttl_applies_only_to_a_counter_that_counting_created() {
    for mode in ["create", "signed"] {
        play_with(
            &["--counters", mode, "--counter-ttl", "1000"],
            &[
                ("incr new 1|mg new t|", "1|HD t~1000|"),
                ("touch new 5000|incr new 1|mg new t|", "TOUCHED|2|HD t~5000|"),
                ("set own 0 0 1|1|incr own 1|mg own t|", "STORED|2|HD t-1|"),
            ],
        );
    }
}

#[test]
fn a_counter_ttl_past_30_days_is_still_a_duration() {
    let server = Server::start(&["--counters", "create", "--counter-ttl", "3000000"]);
    converse(&mut server.connect(), &[("incr k 1|mg k t|", "1|HD t~3000000|")]);
}

#[test]
fn the_modes_leave_meta_and_binary_counting_alone() {
    for mode in ["create", "signed"] {
        let server = Server::start(&["--counters", mode]);
        converse(&mut server.connect(), &[("ma k|ma n N0 J1|ma n MD D5 v|", "NF|HD|VA 1|0|")]);
        let never_create = [&[0; 16][..], &[0xff; 4]].concat();
        let reply = server.connect().call(Packet::new(INCR).extras(never_create).key("k"));
        assert_eq!(reply.status, 1);
    }
}

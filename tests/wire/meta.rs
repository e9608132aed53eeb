//! The meta protocol. `E` gives items a known CAS, so that the tables can name it.

use crate::table::play;

const SET: (&str, &str) = ("ms k 1|a|", "HD|");
const BAD_TOKEN: &str = "CLIENT_ERROR bad token in command line format|";

#[test]
fn mg_returns_what_is_asked_for_in_the_order_asked() {
    play(&[
        ("mg k v|", "EN|"),
        ("ms k 2 F9 T1000 E77|ab|", "HD|"),
        ("mg k|", "HD|"),
        ("mg k s f c t k O1 l v|", "VA 2 s2 f9 c77 t~1000 kk O1 l#|ab|"),
        ("mg k v O1 k c f s|", "VA 2 O1 kk c77 f9 s2|ab|"),
        ("mg k Ppath Lroute s|", "HD s2|"),
        ("mg x s k t v O9 c|", "EN kx O9|"),
    ]);
}

#[test]
fn flags_act_from_left_to_right() {
    play(&[
        SET,
        ("mg k t T1000|", "HD t-1|"),
        ("mg k T2000 t|", "HD t~2000|"),
        ("mg k R1000 T500|", "HD|"),
        ("mg k T2000 R1000|", "HD|"),
        ("mg k T500 R1000|", "HD W|"),
    ]);
}

#[test]
fn q_hides_only_the_dull_reply() {
    play(&[
        ("mg k v q|", ""),
        ("md k q|ma k q|ms k 1 q MR|1|", "NF|NF|NS|"),
        ("ms k 1 q|1|ma k q v|", ""),
        ("mg k v q|mg k q|", "VA 1|2|HD|"),
        ("ms k 1 q C0|3|md k q C0|", "EX|EX|"),
        ("mg k q z|", "CLIENT_ERROR invalid flag|"),
        ("md k q|mg k q|mn|", "MN|"),
    ]);
}

#[test]
fn h_is_the_state_before_the_read_and_u_leaves_it_alone() {
    play(&[
        SET,
        ("mg k h u|", "HD h0|"),
        ("me k|", "ME k exp=-1 la=# cas=# fetch=no cls=# size=#|"),
        ("mg k h|", "HD h0|"),
        ("mg k h|", "HD h1|"),
        ("me k|", "ME k exp=-1 la=# cas=# fetch=yes cls=# size=#|"),
        SET,
        ("mg k h|", "HD h0|"),
    ]);
}

#[test]
fn me_describes_an_item() {
    play(&[
        ("me k|", "EN|"),
        ("ms k 1 T1000 E77|a|", "HD|"),
        ("me k|", "ME k exp=~1000 la=# cas=77 fetch=no cls=# size=#|"),
        ("ms YSBi 1 b E78|a|", "HD|"),
        ("me YSBi b|", "ME YSBi exp=-1 la=# cas=78 fetch=no cls=# size=#|"),
    ]);
}

#[test]
fn an_opaque_of_up_to_31_bytes_is_echoed_by_every_command() {
    let most = "o".repeat(31);
    play(&[
        ("ms k 1 Oa k|1|", "HD Oa kk|"),
        ("ms k 1 ME k Ob|1|", "NS kk Ob|"),
        ("ma k Oc k|ma x Od k|", "HD Oc kk|NF Od kx|"),
        ("md k Oe k|md k Of k|", "HD Oe kk|NF Of kk|"),
        (&format!("mg k O{most}|"), &format!("EN O{most}|")),
        (&format!("mg k O{most}o|"), "CLIENT_ERROR opaque token too long|"),
    ]);
}

#[test]
fn a_base64_key_is_shown_as_it_was_stored() {
    play(&[
        ("ms aw== 1 b k|1|", "HD kaw== b|"),
        ("mg k k v|", "VA 1 kaw== b|1|"),
        SET,
        ("mg aw== b k|", "HD kk|"),
        ("ms aw== 1 b|1|ms aw== 1 b MA|2|mg aw== b k|", "HD|HD|HD kk|"),
        ("mg eA== b k|", "EN keA== b|"),
        // A space and a CRLF.
        ("ms IA0K 1 b|1|ma IA0K b v|md IA0K b|mg IA0K b|", "HD|VA 1|2|HD|EN|"),
        ("mg a b|", "CLIENT_ERROR error decoding key|"),
    ]);
}

#[test]
fn a_miss_with_n_creates_a_real_item_and_one_winner() {
    play(&[
        ("mg k v t N1000|", "VA 0 t-1 W||"),
        ("mg k v t N1000|", "VA 0 t~1000 Z||"),
        ("get k|add k 0 0 1|a|", "VALUE k 0 0||END|NOT_STORED|"),
        SET,
        ("mg k v N1000|", "VA 1|a|"),
        ("mg n N1000 t E77 c|", "HD t~1000 c77 W|"),
    ]);
}

#[test]
fn r_gives_one_winner_once_the_lifetime_is_short() {
    play(&[
        SET,
        ("mg k R1000|", "HD|"),
        ("ms k 1 T500|a|", "HD|"),
        ("mg k R100|", "HD|"),
        ("mg k R1000|", "HD W|"),
        ("mg k R1000|mg k|", "HD Z|HD Z|"),
    ]);
}

#[test]
fn an_invalidated_item_is_served_stale_until_it_is_stored_afresh() {
    play(&[
        SET,
        ("md k I T1000 E50|", "HD|"),
        ("get k|", "VALUE k 0 1|a|END|"),
        ("mg k t c v|", "VA 1 t~1000 c50 X W|a|"),
        ("mg k t v|", "VA 1 t~1000 Z X|a|"),
        ("ms k 1 I C51|b|", "EX|"),
        ("ms k 1 I C49 T9000|b|", "HD|"),
        ("mg k t v|", "VA 1 t~1000 Z X|b|"),
        ("md k I E60|mg k|", "HD|HD X W|"),
        ("ms k 1 I C60|c|mg k t v|", "HD|VA 1 t-1|c|"),
        ("md x I|", "NF|"),
    ]);
}

#[test]
fn the_client_may_choose_and_compare_the_cas() {
    play(&[
        ("ms k 1 C77 c|1|", "NF c0|"),
        ("ms k 1 E77 c|1|", "HD c77|"),
        ("mg k c v C77|", "HD c77|"),
        ("mg k c v C76|", "VA 1 c77|1|"),
        ("ms k 1 C76|2|ms k 1 MA C76|2|ma k C76|md k C76|", "EX|EX|EX|EX|"),
        ("ms k 1 C77 E78|2|", "HD|"),
        ("ms k 1 MA C78 E79|0|", "HD|"),
        ("ma k C79 E80 c v|", "VA 2 c80|21|"),
        ("md k C80|mg k|", "HD|EN|"),
    ]);
}

#[test]
fn ms_has_a_mode_for_each_storage_command() {
    play(&[
        ("ms k 1 MR c|a|ms k 1 MA|a|ms k 1 MP|a|", "NS c0|NS|NS|"),
        ("ms k 1 ME|a|ms k 1 ME|b|", "HD|NS|"),
        ("ms k 1 MR F3 T1000|c|", "HD|"),
        ("ms k 1 MA F4 T9 s|d|ms k 1 MP s|b|", "HD s2|HD s3|"),
        ("mg k f t v|", "VA 3 f3 t~1000|bcd|"),
        ("ms k 0 MS||mg k f t v|", "HD|VA 0 f0 t-1||"),
        ("ms n 1 MA N1000 s|a|mg n t v|", "HD s1|VA 1 t~1000|a|"),
        ("ms k 1 MX|a|", "CLIENT_ERROR invalid mode for ms M token|"),
    ]);
}

#[test]
fn md_with_x_leaves_an_empty_item() {
    play(&[
        ("md k x|", "NF|"),
        SET,
        ("md k x|mg k v|", "HD|VA 0||"),
        SET,
        ("md k x I T1000|mg k t v|", "HD|VA 0 t~1000 X W||"),
    ]);
}

#[test]
fn ma_counts_both_ways_and_creates_without_the_delta() {
    play(&[
        ("ma k|", "NF|"),
        ("ma k N0 J10 D5 v|", "VA 2|10|"),
        ("ma k N0 J10 D5 v t|", "VA 2 t-1|15|"),
        ("ma k|ma k MI v|ma k M+ v|", "HD|VA 2|17|VA 2|18|"),
        ("ma k MD v|ma k M- D100 v|", "VA 2|17|VA 1|0|"),
        ("ma n N1000 t v|", "VA 1 t~1000|0|"),
        SET,
        ("ma k|", "CLIENT_ERROR cannot increment or decrement non-numeric value|"),
    ]);
}

#[test]
fn ma_sets_the_lifetime_even_when_the_number_grows_a_digit() {
    play(&[
        ("ms k 1|9|", "HD|"),
        ("ma k T1000 t v|", "VA 2 t~1000|10|"),
        ("mg k t|", "HD t~1000|"),
    ]);
}

#[test]
fn a_bad_flag_is_named_and_changes_nothing() {
    play(&[
        SET,
        ("mg k z|", "CLIENT_ERROR invalid flag|"),
        ("mg k v v|", "CLIENT_ERROR duplicate flag|"),
        ("mg k Tx|", BAD_TOKEN),
        ("ms k 1 Tx|b|", BAD_TOKEN),
        ("ms k 1 z|b|", "CLIENT_ERROR invalid flag|"),
        ("ma k z|", "CLIENT_ERROR invalid or duplicate flag|"),
        ("ma k v v|", "CLIENT_ERROR invalid or duplicate flag|"),
        ("ma k MX|", "CLIENT_ERROR invalid mode for ma M token|"),
        ("mg k t v|", "VA 1 t-1|a|"),
    ]);
}

#[test]
fn a_flag_without_its_number_is_refused() {
    play(&[
        ("ms k 1 T1000|1|", "HD|"),
        ("mg k T|", BAD_TOKEN),
        ("mg k N v|", BAD_TOKEN),
        ("mg k R|", BAD_TOKEN),
        ("mg k C v|", BAD_TOKEN),
        ("ms k 1 T F1|2|", BAD_TOKEN),
        ("ms k 1 F|2|", "BADFMT|"),
        ("ma k D v|", "CLIENT_ERROR invalid or duplicate flag|"),
        ("mg k t v|", "VA 1 t~1000|1|"),
    ]);
}

#[test]
fn an_mg_that_is_refused_for_its_opaque_still_counts_as_a_read() {
    let (opaque, refusal) = ("o".repeat(32), "CLIENT_ERROR opaque token too long|");
    play(&[
        SET,
        (&format!("mg k u O{opaque}|"), refusal),
        ("mg k h u|", "HD h0|"),
        (&format!("mg k v q O{opaque}|"), refusal),
        ("mg k h|", "HD h1|"),
        (&format!("mg missing q O{opaque}|"), refusal),
    ]);
}

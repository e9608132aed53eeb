//! From what the user asks and the servers answer to figures and verdicts.

use std::time::{Duration, Instant};
use std::{process, thread};

use clap::Parser;

use crate::cpus::CpuList;
use crate::driver::{Sample, memtier_report};
use crate::load::Report;
use crate::process::Process;
use crate::server::require_current_memcached;
use crate::soak::judge_rss;
use crate::soak::model::Model;
use crate::speed::contestants::Contestants;
use crate::speed::results::{self, Outcome, PER_CPU_SEC, Spread};
use crate::speed::scenarios;
use crate::speed::steal::{Ticks, calmest};
use crate::summary::{self, rows};
use crate::{Result, trace};

#[test]
fn ratios_are_taken_within_rounds() {
    let sample = |per_cpu_sec| Sample { per_cpu_sec, ..Sample::default() };
    let outcome = Outcome {
        subject: [10.0, 20.0, 90.0, 8.0].map(sample).into(),
        peer: [20.0, 5.0, 30.0, 4.0].map(sample).into(),
        ..Outcome::default()
    };
    assert_eq!(outcome.ratio(PER_CPU_SEC), Spread { min: 0.5, median: 2.5, max: 4.0 });
}

#[test]
fn a_spoiled_row_is_named_but_has_no_figures() {
    let row = |label: &str, per_cpu_sec, steal| {
        let samples = vec![Sample { per_cpu_sec, ..Sample::default() }];
        let (label, subject, peer) = (label.to_owned(), samples.clone(), samples);
        Outcome { label, peer_name: "peer", subject, peer, steal, ..Outcome::default() }
    };
    let report = results::report(&[row("calm", 111.0, 0.01), row("rough", 777.0, 0.2)]);
    assert!(report.contains("111 / 111") && !report.contains("777"), "{report}");
    assert!(report.contains("Spoiled by 20.0% steal, and left out: rough / peer"), "{report}");
}

#[test]
fn every_variant_meets_every_peer_and_plain_utsuwa() {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        contestants: Contestants,
    }
    let Flags { contestants } =
        Flags::parse_from(["speed", "--variant", "--io epoll", "--pogocache", "pogo"]);
    let programs = contestants.programs();
    let names = contestants.pairings().into_iter().map(|pairing| {
        (programs[pairing.subject].name, pairing.variant, programs[pairing.peer].name)
    });
    let expected = [
        ("utsuwa", "", "memcached"),
        ("utsuwa", "--io epoll", "memcached"),
        ("utsuwa", "", "pogocache"),
        ("utsuwa", "--io epoll", "pogocache"),
        ("utsuwa", "--io epoll", "utsuwa"),
    ];
    assert_eq!(names.collect::<Vec<_>>(), expected);
}

#[test]
fn every_row_of_the_summary_names_one_scenario() {
    for row in rows::all() {
        let groups =
            scenarios::select(scenarios::all(2, 50), std::slice::from_ref(&row.scenario)).unwrap();
        let names = groups.iter().flat_map(|group| &group.scenarios).map(|s| &s.name);
        assert_eq!(names.collect::<Vec<_>>(), [&row.scenario]);
    }
}

#[test]
fn a_difference_counts_only_if_the_rounds_agree() {
    let (mostly_up, mixed) = ([1.2, 1.1, 0.9, 1.3, 1.2, 1.1], [1.2, 0.8, 0.9, 1.3, 1.2, 1.1]);
    assert_eq!(rows::verdict(&mostly_up, false), "ahead");
    assert_eq!(rows::verdict(&mostly_up, true), "**behind**");
    assert_eq!(rows::verdict(&mixed, false), "level");
}

#[test]
fn the_pages_have_a_place_for_the_summary() {
    for page in [include_str!("../../../docs/performance.md"), include_str!("../../../README.md")] {
        let page = summary::replace_figures(page, "@old").unwrap();
        assert_eq!(summary::replace_figures(&page, "@new").unwrap(), page.replace("@old", "@new"));
    }
}

#[test]
fn the_kinds_are_listed_from_the_best_to_the_worst() {
    let outcome = |(label, ratio): (&str, f64)| {
        let samples = |per_cpu_sec| vec![Sample { per_cpu_sec, ..Sample::default() }];
        let (subject, peer) = (samples(ratio), samples(1.0));
        Outcome { label: label.to_owned(), subject, peer, ..Outcome::default() }
    };
    let on_one = [("kind-get", 9.0), ("kind-gat32", 3.0)].map(outcome);
    let on_two = [("kind-get", 0.5), ("kind-gat32", 2.0)].map(outcome);
    let table = rows::kinds_table([&on_one, &on_two]).to_string();
    let last: Vec<_> = table.lines().rev().take(2).collect();
    assert!(last[0].contains("`kind-get`") && last[0].contains("**0.50 "), "{table}");
    assert!(last[1].contains("`kind-gat32`") && !last[1].contains("**"), "{table}");
}

#[test]
fn every_sleep_counts_as_a_wake_up() {
    // Threads of other tests take their counts with them as they end, so only the total is sure.
    (0..200).for_each(|_| thread::sleep(Duration::from_micros(500)));
    assert!(Process(process::id()).usage().unwrap().wake_ups >= 150);
}

#[test]
fn steal_is_a_share_of_all_ticks_but_the_guests() {
    let start = Ticks::parse("cpu  10 0 10 10 0 0 0 5 7 0\ncpu0 1 1 1 1 1 1 1 1 1 1").unwrap();
    let end = Ticks::parse("cpu  40 0 30 30 0 0 5 30 99 0\n").unwrap();
    assert_eq!(end.stolen_since(start), 0.25);
}

#[test]
fn disturbed_rounds_are_run_again_but_not_for_ever() {
    let kept = |steals: &[f64]| -> Vec<usize> {
        let rounds = calmest(2, 6, |number| Ok((steals[number], number))).unwrap();
        rounds.into_iter().map(|(_, number)| number).collect()
    };
    assert_eq!(kept(&[0.0, 0.0]), [0, 1]);
    assert_eq!(kept(&[0.3, 0.0, 0.2, 0.01]), [1, 3]);
    assert_eq!(kept(&[0.5, 0.4, 0.1, 0.6, 0.3, 0.7]), [2, 4]);
    assert_eq!(kept(&[0.5, 0.4, 0.03, 0.6, 0.3, 0.7]), [2]);
}

#[test]
fn a_whole_name_selects_one_scenario_and_a_prefix_many() {
    let select = |word: &str| -> Result<Vec<String>> {
        let groups = scenarios::select(scenarios::all(2, 50), &[word.to_owned()])?;
        Ok(groups.into_iter().flat_map(|group| group.scenarios).map(|s| s.name).collect())
    };
    assert_eq!(select("ping-pong").unwrap(), ["ping-pong"]);
    assert_eq!(select("Ping").unwrap(), ["ping-pong", "ping-pong-spin"]);
    assert!(select("pong").is_err());
}

#[test]
fn an_old_or_unknown_memcached_is_refused() {
    for version in ["memcached 1.6.45", "memcached 1.6.100", "memcached 1.7.0_3_gabc"] {
        assert!(require_current_memcached(version).is_ok(), "{version}");
    }
    for version in ["memcached 1.6.18", "memcached 1.6.9", "memcached UNKNOWN", "utsuwa 2.0.0", ""]
    {
        assert!(require_current_memcached(version).is_err(), "{version}");
    }
}

#[test]
fn the_load_gets_the_free_cpus_or_else_shares() {
    let list = |text: &str| text.parse::<CpuList>().unwrap();
    assert_eq!(list("8, 0-3").beside(&list("0-3").first(2)).to_string(), "2-3,8");
    assert_eq!(list("0-1").beside(&list("0-1")).to_string(), "0-1");
    assert!(["", "3-1", "a", "0-99999"].iter().all(|text| text.parse::<CpuList>().is_err()));
}

#[test]
fn memtiers_rates_follow_its_count_and_its_latencies_are_in_microseconds() {
    let table =
        "Gets 1 2 3 4 5 6 7 8\nTotals  220.5  32.0  3.0  0.08  0.125  0.25  0.5  21962.98 \n";
    let log = "[RUN #1] 2 conns: 9 ops, 9 ops/sec\r[RUN #1] 2 conns:  882 ops, 9 (avg: 9) ops/sec";
    let read = |table| memtier_report(table, log, Duration::from_secs(2));
    let Report { ops_per_sec, misses_per_sec, p50_us, p99_us, p999_us, .. } = read(table).unwrap();
    assert_eq!(
        [ops_per_sec, misses_per_sec, p50_us, p99_us, p999_us],
        [441.0, 6.0, 125.0, 250.0, 500.0]
    );
    assert_eq!(read("Totals 0.00 --- ---"), None);
}

#[test]
fn a_trace_may_have_crlf_and_blank_lines_and_a_bad_line_is_named() {
    let read = |text: &str| trace::requests(text.as_bytes()).collect::<Result<Vec<_>>>();
    let request =
        |key: &str, value_bytes| trace::Request { key: format!("{key:0>20}"), value_bytes };
    assert_eq!(read("\u{feff}7 120\r\n\r\nab\t3").unwrap(), [request("7", 100), request("ab", 1)]);
    assert!(read("7 120\n\n7,120\n").unwrap_err().to_string().starts_with("line 3 "));
}

#[test]
fn the_soak_accepts_only_the_last_write_or_a_miss() {
    let (mut model, now) = (Model::new(0, 2), Instant::now());
    let [old, new, more, foreign] = [5; 4].map(|bytes| model.new_piece(bytes));
    model.stored(0, old, 0, now);
    model.stored(0, new, 10, now);
    model.stored(1, foreign, 0, now);
    model.appended(0, more).unwrap();
    let right = [new.bytes(), more.bytes()].concat();
    assert!(model.read(0, Some(&right), now).is_ok());
    for wrong in [old.bytes(), new.bytes(), foreign.bytes(), right[1..].to_vec()] {
        assert!(model.read(0, Some(&wrong), now).is_err());
    }
    assert!(model.read(0, Some(&right), now + Duration::from_secs(13)).is_err(), "expired");
    assert!(model.read(0, None, now).is_ok());
    assert!(model.read(0, Some(&right), now).is_err(), "back from the dead");
    assert!(model.appended(0, more).is_err());
}

#[test]
fn the_soak_fails_on_creeping_rss_but_not_on_warming_up_or_a_spike() {
    let judge = |rss: fn(u64) -> u64| judge_rss(&(0..20).map(rss).collect::<Vec<_>>());
    assert!(judge(|sample| 1000 + 5 * sample).is_err());
    assert!(judge(|sample| 1000 + 100 * sample.min(4)).is_ok());
    assert!(judge(|sample| if sample == 18 { 2000 } else { 1000 }).is_ok());
}

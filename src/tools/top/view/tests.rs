use std::time::{Duration, Instant};

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Cell;

use ratatui::crossterm::event::KeyCode;

use super::*;
use crate::client::Stats;
use crate::client::prefixes::{Breakdown, Prefix};
use crate::tools::top::{Error, StatsSample};

/// Three seconds of a server whose last shard runs 9,000 requests a second, and the others 1,000.
fn timeline(shards: u32) -> Timeline {
    let (start, interval) = (Instant::now(), Duration::from_secs(1));
    let sample = |secs: u32| {
        let requests = |id| secs * if id + 1 == shards { 9000 } else { 1000 };
        let shard = |id| (id, Stats::of(&format!("requests={}", requests(id))));
        StatsSample {
            taken: Some(start + interval * secs),
            general: Stats::of(&format!("get_hits={} get_misses={secs} bytes=2048", 3 * secs)),
            settings: Stats::of("io_driver=epoll"),
            shards: (0..shards).map(shard).collect(),
            hot_keys: Some(vec![Stats::of("key=user%3A42 requests_per_sec=8000 shard=3")]),
            prefixes: Some(Breakdown {
                prefixes: vec![Prefix {
                    name: "batch".to_owned(),
                    figures: Stats::of("bytes=1024 gets_per_sec=8 misses_per_sec=6"),
                }],
                ..Breakdown::default()
            }),
            connections: Some(
                Stats::of(&format!(
                    "7:addr=tcp:10.0.0.7:1 7:requests={} 8:addr=tcp:10.0.0.7:2 8:requests={secs} \
                     9:addr=tcp:10.0.0.9:{secs} 9:requests=77",
                    500 * secs
                ))
                .rows(),
            ),
            latency: Stats::of(&format!(
                "reads:p99_us=1500 reads:le_100=0 reads:le_200={secs} reads:count={secs} 1:key=slow"
            )),
            sizing: Stats::of(&format!(
                "100:gets=1 200:gets={} 200:misses={} eviction_age:le_60=5 eviction_age:count=8",
                100 + 10 * secs,
                100 + secs
            )),
            ..StatsSample::default()
        }
    };
    let mut timeline = Timeline::new("cache".parse().unwrap(), interval, Ok(sample(0)));
    (1..=3).for_each(|secs| timeline.record(Ok(sample(secs))));
    timeline
}

fn screen(timeline: &Timeline, width: u16, height: u16) -> String {
    screen_after(&[], std::slice::from_ref(timeline), width, height)
}

fn screen_after(keys: &[KeyCode], servers: &[Timeline], width: u16, height: u16) -> String {
    let mut selection = Selection::new(servers.len(), String::new());
    keys.iter().for_each(|key| selection.press(*key, servers));
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw(frame, servers, &selection)).unwrap();
    let cells = terminal.backend().buffer().content().chunks(width.max(1).into());
    cells.flat_map(|row| row.iter().map(Cell::symbol).chain(["\n"])).collect()
}

#[test]
fn the_main_figures_and_the_busiest_shard_show_in_small_and_large_terminals() {
    for shards in [2, 4, 24, 128] {
        let requests = units::count(Some(f64::from(shards + 8) * 1000.0)) + "/s";
        let busiest = format!("#{} at", shards - 1);
        for (width, height) in [(40, 17), (80, 12), (80, 24), (200, 60)] {
            let screen = screen(&timeline(shards), width, height);
            for figure in [&requests, "75.0%", "2.00 KiB", &busiest, "user:42", "8.00k"] {
                assert!(screen.contains(figure), "no {figure} in\n{screen}");
            }
        }
    }
}

#[test]
fn each_digit_opens_a_view_with_its_figures() {
    for (digit, figures) in [
        ('2', &["Heavy keys", "user:42"][..]),
        ('3', &["batch", "1.00 KiB", "50.0%", "25.0%"]),
        // A host's connections add up, and a reused descriptor starts from nothing.
        ('4', &["10.0.0.7:1", " 500 ", " 501 ", " 77 "]),
        ('5', &["Read p99 199 µs", "1.50 ms", "slow"]),
        ('6', &["estimates", "10.0%", "79.2%", "up to 1m 0s", "62.5%", "over 1m 0s"]),
        ('7', &["Hit ratio", "epoll"]),
    ] {
        let screen = screen_after(&[KeyCode::Char(digit)], &[timeline(2)], 80, 24);
        figures
            .iter()
            .for_each(|figure| assert!(screen.contains(figure), "no {figure} in\n{screen}"));
    }
}

#[test]
fn a_pool_adds_up_the_servers_that_answer_and_opens_the_chosen_one() {
    let down = Timeline::new("gone".parse().unwrap(), Duration::ZERO, Err(Error("no".to_owned())));
    let servers = [timeline(2), timeline(4), down];
    let screen = screen_after(&[], &servers, 80, 24);
    for figure in ["gone:11211", "down", "2/3", "22.0k", "4.00 KiB"] {
        assert!(screen.contains(figure), "no {figure} in\n{screen}");
    }
    assert!(screen_after(&[KeyCode::Down, KeyCode::Enter], &servers, 80, 24).contains("Shards 4"));
}

#[test]
fn no_terminal_is_too_small_to_draw_in() {
    let servers = [0, 1, 128].map(timeline);
    let views = ('1'..='7').map(|digit| vec![KeyCode::Char(digit), KeyCode::Down]);
    let overviews = [vec![KeyCode::Enter], vec![KeyCode::Enter, KeyCode::Up]];
    for keys in views.chain(overviews) {
        for width in [0, 1, 4, 5, 9, 30, WIDE] {
            for height in [0, 1, 3, 8, 9, 10, 14, 21] {
                let screen = screen_after(&keys, &servers, width, height);
                assert_eq!(screen.is_empty(), width == 0 || height == 0);
            }
        }
    }
}

#[test]
fn an_outage_shows_its_cause_and_no_stale_rates() {
    let mut timeline = timeline(4);
    assert!(screen(&timeline, 80, 24).contains("12.0k/s"));
    timeline.record(Err(Error("connection refused".to_owned())));
    let screen = screen(&timeline, 80, 24);
    assert!(screen.contains("reconnecting") && screen.contains("connection refused"), "{screen}");
    assert!(!screen.contains("12.0k/s") && !screen.contains("user:42"), "{screen}");
}

#[test]
fn compression_gets_a_panel_with_the_bytes_saved() {
    let mut timeline = timeline(2);
    assert!(!screen(&timeline, 100, 40).contains("Compression"));
    timeline.latest.general = Stats::of("compress_saved_bytes=3145728 compress_items=77");
    let screen = screen(&timeline, 100, 40);
    for text in ["Compression", &units::bytes(Some(3145728.0)), "77"] {
        assert!(screen.contains(text), "{text}\n{screen}");
    }
}

#[test]
fn a_flash_tier_gets_a_panel_that_says_when_it_is_off() {
    let mut timeline = timeline(2);
    assert!(!screen(&timeline, 100, 40).contains("Flash"));
    timeline.latest.general = Stats::of(
        "extstore_limit_maxbytes=1073741824 extstore_objects_used=77 extstore_shards_off=1",
    );
    let screen = screen(&timeline, 100, 40);
    for text in ["Flash", &units::bytes(Some(1073741824.0)), "77", "turned OFF"] {
        assert!(screen.contains(text), "{text}\n{screen}");
    }
}

#[test]
fn following_gets_a_panel_while_it_lasts_and_a_notice_if_it_fails() {
    let mut timeline = timeline(2);
    for (fields, has_panel, has_notice) in [
        ("following=0 follow_failures=0", false, false),
        ("following=1 follow_failures=1", true, false),
        ("following=0 follow_failures=1", false, true),
    ] {
        timeline.latest.general = Stats::of(&format!("{fields} follow_copied=4321"));
        let screen = screen(&timeline, 80, 24);
        let shown = ["4.32k", "ended in a failure"].map(|text| screen.contains(text));
        assert_eq!(shown, [has_panel, has_notice], "{screen}");
    }
}

#[test]
fn a_notice_keeps_its_cure_in_a_narrow_terminal() {
    let mut timeline = timeline(2);
    for (fields, last_words) in [
        ("wake_ups_dominate=1 cpu_waits_dominate=0", "(-t)."),
        ("wake_ups_dominate=0 cpu_waits_dominate=1", "--cpus."),
        ("last_reload_failed=1", "log."),
        ("memory_file_usable=0", "log."),
    ] {
        timeline.latest.general = Stats::of(fields);
        assert_eq!(tables::notices(&timeline).rows.len(), 1, "{fields}");
        assert!(screen(&timeline, 40, 17).contains(last_words), "{fields}");
    }
}

#[test]
fn the_real_size_alone_is_not_called_an_estimate() {
    let mut timeline = timeline(2);
    timeline.latest.sizing = Stats::of("100:gets=10 100:misses=2");
    let screen = screen_after(&[KeyCode::Char('6')], &[timeline], 80, 24);
    assert!(screen.contains("20.0%") && screen.contains("no estimate"), "{screen}");
}

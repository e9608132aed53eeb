use std::time::{Duration, Instant};

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Cell;

use super::*;
use crate::monitor::Stats;
use crate::monitor::top::{Error, Sample};

/// Three seconds of a server whose last shard runs 9,000 requests a second, and the others 1,000.
fn history(shards: u32) -> History {
    let (start, interval) = (Instant::now(), Duration::from_secs(1));
    let sample = |secs: u32| {
        let requests = |id| secs * if id + 1 == shards { 9000 } else { 1000 };
        let shard = |id| (id, Stats::of(&format!("requests={}", requests(id))));
        Sample {
            taken: start + interval * secs,
            general: Stats::of(&format!("get_hits={} get_misses={secs} bytes=2048", 3 * secs)),
            shards: (0..shards).map(shard).collect(),
            hot_keys: Some(vec![Stats::of("key=user%3A42 requests_per_sec=8000 shard=3")]),
        }
    };
    let mut history = History::new(interval, sample(0));
    (1..=3).for_each(|secs| history.record(Ok(sample(secs))));
    history
}

fn screen(history: &History, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw(frame, &"cache".parse().unwrap(), history)).unwrap();
    let cells = terminal.backend().buffer().content().chunks(width.max(1).into());
    cells.flat_map(|row| row.iter().map(Cell::symbol).chain(["\n"])).collect()
}

#[test]
fn the_main_figures_and_the_busiest_shard_show_in_small_and_large_terminals() {
    for shards in [2, 4, 24, 128] {
        let requests = units::count(Some(f64::from(shards + 8) * 1000.0)) + "/s";
        let busiest = format!("#{} at", shards - 1);
        for (width, height) in [(40, 16), (80, 12), (80, 24), (200, 60)] {
            let screen = screen(&history(shards), width, height);
            for figure in [&requests, "75.0%", "2.00 KiB", &busiest, "user:42", "8.00k"] {
                assert!(screen.contains(figure), "no {figure} in\n{screen}");
            }
        }
    }
}

#[test]
fn no_terminal_is_too_small_to_draw_in() {
    for history in [0, 1, 128].map(history) {
        for width in [0, 1, 4, 5, 9, 30, WIDE] {
            for height in [0, 1, 3, 8, 9, 10, 14, 20] {
                assert_eq!(screen(&history, width, height).is_empty(), width == 0 || height == 0);
            }
        }
    }
}

#[test]
fn an_outage_shows_its_cause_and_no_stale_rates() {
    let mut history = history(4);
    assert!(screen(&history, 80, 24).contains("12.0k/s"));
    history.record(Err(Error("connection refused".to_owned())));
    let screen = screen(&history, 80, 24);
    assert!(screen.contains("reconnecting") && screen.contains("connection refused"), "{screen}");
    assert!(!screen.contains("12.0k/s") && !screen.contains("user:42"), "{screen}");
}

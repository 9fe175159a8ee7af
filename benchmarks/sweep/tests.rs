use std::time::Duration;

use datafusion_readahead::{Policy, ReadAhead, Tables};

use super::*;
use crate::run::Run;

/// Shares no factor with the grid's sides, so the points spread over latencies and links.
const QUICK_STRIDE: usize = 23;

fn point(arguments: &str) -> Point {
    let words = ["sweep", "point"].into_iter().chain(arguments.split(' '));
    match Cli::try_parse_from(words).unwrap().command {
        Some(Command::Point(point)) => point,
        None => unreachable!(),
    }
}

fn off_at(point: Point) -> Run {
    let files = Files::for_points(&[point]).unwrap();
    Run::of(
        &point,
        ReadAhead::new()
            .with_policy(Policy::Off)
            .with_tables(Tables::Stock),
        &files,
    )
}

fn assert_no_miss(points: &[Point]) {
    let trials = trial::run_all(points, 1).unwrap();
    let has = |wanted: fn(&Verdict) -> bool| trials.iter().any(|trial| wanted(&trial.verdict()));
    assert!(!has(Verdict::is_miss), "see the misses above");
    assert!(has(|verdict| *verdict == Verdict::Holds));
}

#[test]
fn the_default_keeps_up_with_off_on_a_part_of_the_sweep() {
    let points = grid::whole(0, 1).into_iter().skip(QUICK_STRIDE);
    assert_no_miss(&Vec::from_iter(points.step_by(QUICK_STRIDE)));
}

#[test]
fn a_large_server_fills_its_link() {
    assert_no_miss(&[grid::large_server(0)]);
}

#[test]
fn a_point_is_given_again_by_the_arguments_that_it_prints() {
    for drawn in grid::whole(7, 1) {
        assert_eq!(point(&drawn.to_string()), drawn);
    }
}

#[test]
fn a_latency_below_a_tick_is_kept() {
    let run = off_at(point("limit --latency 0.2 --link 100000 --partitions 1"));
    let request = run.requests.last().unwrap();
    let micros = (request.finished.unwrap() - request.sent).as_micros();
    assert!((200..=300).contains(&micros), "{micros}");
}

#[test]
fn a_spill_takes_no_time() {
    let sort = "spilling_sort --latency 50 --link 1000 --partitions 1";
    let in_memory = off_at(point(sort));
    let spilled = off_at(point(&format!("{sort} --pool 20")));
    assert!(in_memory.spills == 0 && spilled.spills > 0);
    assert_eq!((spilled.error, spilled.query), (None, in_memory.query));
}

#[test]
fn the_default_is_allowed_five_percent_and_a_round_trip() {
    let taking = |ms| Run {
        query: Duration::from_millis(ms),
        ..Run::default()
    };
    let failed = || Run {
        error: Some("timed out".to_owned()),
        ..Run::default()
    };
    for (off, default, rows_agree, verdict) in [
        (taking(1000), taking(1100), true, Verdict::Holds),
        (taking(1000), taking(1102), true, Verdict::Slower),
        (taking(1000), taking(100), false, Verdict::WrongRows),
        (taking(1000), failed(), false, Verdict::Fails),
        (failed(), taking(100), false, Verdict::OffFails),
    ] {
        let trial = Trial {
            point: point("limit --latency 50 --link 1000 --partitions 1"),
            off,
            default,
            rows_agree,
        };
        assert_eq!(trial.verdict(), verdict);
        let svg = heat_map::draw(&[trial]).unwrap();
        assert_eq!(svg.contains("#d55e00"), verdict.is_miss());
    }
}

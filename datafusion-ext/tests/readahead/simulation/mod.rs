//! Random statements in random worlds, each run determined by one seed: if `off` passes, we must.
//!
//! | Variable | Values |
//! |---|---|
//! | `READAHEAD_SEEDS` | A count, or a range such as `1000..2000`. One seed alone prints its requests. |
//! | `READAHEAD_FAULTS` | `all`, or `no-pressure` to leave out thin links and limits on a crowd. |

mod client;
mod lake;
mod peaks;
mod queries;
mod scenario;
mod verdict;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::prelude::*;

use lake::Lake;
use scenario::Scenario;
use verdict::{Ending, Judge};

/// So many seeds reach every ending.
const ENOUGH_SEEDS: usize = 400;
const MAX_FAILURES: usize = 10;

fn any<T: Copy>(rng: &mut StdRng, options: &[T]) -> T {
    *options.choose(rng).unwrap()
}

fn seeds() -> Range<u64> {
    let text = std::env::var("READAHEAD_SEEDS").unwrap_or("500".into());
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    let parse = |number: &str| number.parse().expect("READAHEAD_SEEDS is N or FROM..TO");
    parse(start)..parse(end)
}

fn has_pressure() -> bool {
    match std::env::var("READAHEAD_FAULTS").as_deref() {
        Err(_) | Ok("all") => true,
        Ok("no-pressure") => false,
        Ok(other) => panic!("READAHEAD_FAULTS is all or no-pressure, not {other}"),
    }
}

#[test]
fn every_run_passes_if_off_does_or_else_fails_clearly_and_leaves_nothing() {
    let (seeds, has_pressure) = (seeds(), has_pressure());
    let count = seeds.clone().count();
    assert!(count > 0, "READAHEAD_SEEDS has no seed");
    let lake = Lake::new();
    let mut judge = Judge::new(&lake, count == 1);
    let (mut endings, mut failed) = (BTreeMap::<Ending, usize>::new(), vec![]);
    for seed in seeds.clone() {
        let scenario = Scenario::new(seed, &lake, has_pressure);
        let ending = catch_unwind(AssertUnwindSafe(|| judge.try_case(&scenario)));
        if ending.is_err() || count == 1 {
            eprintln!("{scenario:?}\n");
        }
        match ending {
            Ok(ending) => *endings.entry(ending).or_default() += 1,
            Err(_) => failed.push(seed),
        }
        if failed.len() == MAX_FAILURES {
            break;
        }
    }
    println!("seeds {seeds:?}: {endings:?}");
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    if count >= ENOUGH_SEEDS {
        assert!(
            endings.keys().eq(&Ending::ALL),
            "some endings were never reached"
        );
        assert!(
            endings[&Ending::ReadAhead] > count / 10,
            "read-ahead seldom ran"
        );
    }
}

//! A request far slower than its peers is sent again.

use std::time::Duration;

use datafusion_readahead::Policy;
use readahead_sim::{Fault, Outcome, Request};

use crate::support::*;

const SLOW: Duration = Duration::from_secs(5);

/// Runs a scan of some 130 requests, on a store that it has seen at its usual speed.
async fn scan(
    is_slow: impl Fn(&Request) -> bool + Send + Sync + 'static,
) -> (Answer, Vec<Request>) {
    let rig = Rig::new(Policy::Adaptive).with("readahead.max_request_size", 260_000);
    let rig = rig.with_budget(8 * MB).with_file(&GROUPS).await;
    let usual = rig.run(AGGREGATE).await;
    assert_eq!(usual.metrics.hedges, 0);
    rig.store.reset();
    rig.store
        .set_faults(move |get| is_slow(get).then_some(Fault::Delay(SLOW)));
    let answer = rig.run(AGGREGATE).await;
    assert_eq!(answer.rows, usual.rows);
    rig.assert_idle().await;
    (answer, rig.store.requests())
}

fn repeats(log: &[Request]) -> usize {
    let is_repeat = |get: &&Request| {
        log[..get.index]
            .iter()
            .any(|e| overlap(&e.range, &get.range) > 0)
    };
    log.iter().filter(is_repeat).count()
}

#[tokio::test(start_paused = true)]
async fn a_straggler_is_sent_again_and_the_first_answer_wins() {
    let (answer, log) = scan(|get| get.index == 60).await;
    assert_eq!((answer.metrics.hedges, repeats(&log)), (1, 1));
    assert_eq!(log[60].outcome, Outcome::Aborted);
    assert!(answer.elapsed < SLOW / 2, "{answer:?}");
}

#[tokio::test(start_paused = true)]
async fn at_most_one_request_in_ten_is_a_hedge() {
    let (_, log) = scan(|get| get.index % 4 == 3).await;
    // The first scan, of as many requests, has earned some too.
    assert!(
        (1..=2 * log.len() / 10).contains(&repeats(&log)),
        "{} of {}",
        repeats(&log),
        log.len()
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_is_hedged_while_the_store_is_slow_for_all() {
    let (answer, log) = scan(|_| true).await;
    assert_eq!((answer.metrics.hedges, repeats(&log)), (0, 0));
}

//! A policy of the user's own gets the whole engine, and every scan says what held it back.

use std::sync::Arc;
use std::time::Duration;

use datafusion_readahead::{Bound, Policy, ReadAhead, Situation, Strategy};
use readahead_sim::Fault;

use crate::support::*;

#[derive(Debug)]
struct Greedy;

impl Strategy for Greedy {
    fn window(&self, _: &Situation, _: u64) -> u64 {
        u64::MAX
    }
}

#[tokio::test(start_paused = true)]
async fn a_strategy_gets_the_budget_the_limits_the_retries_and_the_metrics() {
    let read_ahead = ReadAhead::new().with_strategy(Greedy);
    let rig = Rig::build(Some(read_ahead), Arc::new(store()), Arc::default());
    let rig = rig
        .with_budget(20 * MB)
        .with("readahead.max_requests", 8)
        .with_file(&GROUPS)
        .await;
    rig.store
        .set_faults(|get| (get.index == 3).then_some(Fault::Fail));
    let Answer { rows, metrics, .. } = rig.run(SCAN).await;
    assert_eq!(
        (rows, metrics.policy),
        (expected(SCAN).await, Some(Policy::Custom))
    );
    assert!(
        (10 * MB..=20 * MB).contains(&(metrics.peak_staged_bytes as u64)),
        "{metrics:?}"
    );
    assert!((6..=8).contains(&rig.store.stats().peak_in_flight));
}

#[tokio::test(start_paused = true)]
async fn the_policy_custom_without_a_strategy_is_an_error() {
    let rig = Rig::new(Policy::Custom).with_file(&GROUPS).await;
    let plan = rig.plan(SCAN).await.unwrap();
    let error = plan.execute(0, rig.ctx.task_ctx()).err().unwrap();
    assert!(error.to_string().contains("with_strategy"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn the_metrics_say_what_held_a_scan_back() {
    let (rig, small) = (
        |store| Rig::on(store, Policy::Adaptive),
        ("readahead.max_request_size", 100_000),
    );
    for (rig, bound) in [
        (rig(store()), Bound::Latency),
        (rig(store().with_link_bandwidth(Some(5 * MB))), Bound::Link),
        (rig(store()).with_budget(3 * MB), Bound::Memory),
        (
            rig(store()).with("readahead.max_requests", 3),
            Bound::RequestLimit,
        ),
        (
            rig(store().with_throttle(8)).with(small.0, small.1),
            Bound::Throttling,
        ),
    ] {
        let rig = rig
            .with_table(
                "t",
                &Layout::megabytes(if bound == Bound::Latency { 2 } else { 32 }).files(1),
            )
            .await;
        let metrics = rig.run(AGGREGATE).await.metrics;
        assert_eq!(
            (metrics.bound, metrics.latency),
            (Some(bound), LATENCY),
            "{metrics:?}"
        );
        assert!(
            bound != Bound::Link || (4 * MB..6 * MB).contains(&metrics.bandwidth),
            "{metrics:?}"
        );
    }

    let rig = rig(store()).with_file(&GROUPS).await;
    let mut query = rig.start(SCAN).await;
    while query.next().await.unwrap().is_some() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(
        query.finish().await.unwrap().metrics.bound,
        Some(Bound::Cpu)
    );
}

#[tokio::test(start_paused = true)]
async fn the_default_limits_never_fall_below_what_stock_has_in_flight() {
    let files = Layout::small(2).files(600);
    let peak = async |policy| {
        let rig = Rig::new(policy)
            .with_partitions(600)
            .with_table("t", &files)
            .await;
        let elapsed = rig.run(AGGREGATE).await.elapsed;
        (rig.store.stats().peak_in_flight, elapsed)
    };
    let (off, ours) = (peak(Policy::Off).await, peak(Policy::Adaptive).await);
    assert!(
        off.0 == 600 && ours.0 >= 600 && ours.1 <= off.1,
        "{ours:?} against {off:?}"
    );
}

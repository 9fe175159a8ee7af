//! Read-ahead does not overload a store, or run into its timeouts.

use std::sync::Arc;
use std::time::Duration;

use datafusion_readahead::Policy;
use parking_lot::Mutex;
use readahead_sim::{Fault, Outcome, Request};
use tokio::time::Instant;

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

/// A scan of some 300 requests, 32 at a time.
async fn many_requests(policy: Policy) -> Rig {
    let rig = Rig::new(policy).with("readahead.max_request_size", 100_000);
    rig.with("readahead.max_requests", 32)
        .with_file(&GROUPS)
        .await
}

async fn assert_recovers(rig: &Rig, policy: Policy) {
    rig.store.clear_faults();
    rig.store.reset();
    rig.run(AGGREGATE).await;
    assert!(
        rig.store.stats().peak_in_flight >= 24,
        "{policy}: {:?}",
        rig.store.stats()
    );
}

/// The most requests in flight during the last third of a log.
fn late_peak(log: &[Request]) -> usize {
    let late = log[log.len() * 2 / 3..].iter();
    late.map(|get| in_flight_at(log, get.sent).count())
        .max()
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn max_requests_holds_over_partitions_and_queries() {
    for policy in policies() {
        for max in [1, 3, 8] {
            let rig = Rig::new(policy)
                .with_partitions(8)
                .with("readahead.max_requests", max);
            let rig = rig.with_file(&GROUPS).await;
            tokio::join!(rig.run(AGGREGATE), rig.run(AGGREGATE));
            assert_eq!(rig.store.stats().peak_in_flight, max, "{policy}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_query_does_not_starve_another() {
    for policy in CONCURRENT {
        let rig = many_requests(policy)
            .await
            .with("readahead.max_requests", 4);
        let rig = rig
            .with_partitions(4)
            .with_table("small", &Layout::small(1).files(1))
            .await;
        let small = async {
            tokio::time::sleep(LATENCY * 5).await;
            rig.run("SELECT * FROM small").await
        };
        let (large, small) = tokio::join!(rig.run(AGGREGATE), small);
        assert!(large.elapsed > LATENCY * 50, "{policy}: {large:?}");
        assert!(small.elapsed < LATENCY * 8, "{policy}: {small:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn errors_lower_concurrency_and_it_recovers() {
    let expected = expected(AGGREGATE).await;
    for policy in CONCURRENT {
        let rig = many_requests(policy).await;
        let store = Arc::downgrade(&rig.store);
        let is_crowded = move || store.upgrade().unwrap().stats().in_flight > 6;
        rig.store
            .set_faults(move |_| is_crowded().then_some(Fault::Fail));
        assert_eq!(rig.run(AGGREGATE).await.rows, expected, "{policy}");
        let log = rig.store.requests();
        let failed = log
            .iter()
            .filter(|get| get.outcome == Outcome::Failed)
            .count();
        assert!(
            (1..log.len() / 3).contains(&failed),
            "{policy}: {failed} of {}",
            log.len()
        );
        assert!(late_peak(&log) <= 12, "{policy}: {}", late_peak(&log));

        assert_recovers(&rig, policy).await;
    }
}

#[tokio::test(start_paused = true)]
async fn slow_answers_lower_concurrency_and_it_recovers() {
    for policy in CONCURRENT {
        let rig = many_requests(policy).await;
        rig.run(AGGREGATE).await;
        let usual = rig.store.stats().peak_in_flight;
        assert!(usual >= 24, "{policy}: {usual}");

        // All that shows of the 503s that a client retries by itself.
        let served = Mutex::new(vec![]);
        rig.store.set_faults(move |_| {
            let mut served = served.lock();
            served.retain(|since: &Instant| since.elapsed() < LATENCY);
            let has_room = served.len() < 8;
            served.extend(has_room.then(Instant::now));
            (!has_room).then_some(Fault::Delay(SECOND))
        });
        rig.store.reset();
        rig.run(AGGREGATE).await;
        let log = rig.store.requests();
        let later = log[2 * usual..log.len() - usual].iter();
        let lowest = later
            .map(|get| in_flight_at(&log, get.sent).count())
            .min()
            .unwrap();
        assert!(lowest <= usual * 2 / 3, "{policy}: {lowest} of {usual}");

        // The store has turned a probe away too, and the next comes after a pause.
        settle().await;
        assert_recovers(&rig, policy).await;
    }
}

#[tokio::test(start_paused = true)]
async fn sixteen_partitions_pass_on_a_store_that_refuses_a_33rd_request() {
    let files = Layout::small(32).files(16);
    let run = async |policy| {
        let rig = Rig::on(store().with_max_concurrent(32), policy).with_partitions(16);
        let rig = rig
            .with("readahead.max_request_size", 20_000)
            .with_table("t", &files)
            .await;
        let rows = rig.run(AGGREGATE).await.rows;
        (
            rows,
            rig.store
                .requests()
                .iter()
                .any(|get| get.outcome == Outcome::Failed),
        )
    };
    let (expected, _) = run(Policy::Off).await;
    for policy in policies() {
        let (rows, was_refused) = run(policy).await;
        assert_eq!(rows, expected, "{policy}");
        assert!(was_refused || !CONCURRENT.contains(&policy), "{policy}");
    }
}

#[tokio::test(start_paused = true)]
async fn slow_connections_do_not_time_out_under_a_large_budget() {
    let expected = expected(AGGREGATE).await;
    for &policy in Policy::ALL {
        // In the second, all connections share what one could carry.
        for link in [1000 * MB, 2 * MB] {
            let store = store()
                .with_connection_bandwidth(Some(2 * MB))
                .with_link_bandwidth(Some(link));
            let rig = Rig::on(store.with_timeout(2 * SECOND), policy).with_budget(100 * MB);
            let answer = rig.with_file(&GROUPS).await.try_run(AGGREGATE).await;
            assert_eq!(
                answer
                    .unwrap_or_else(|error| panic!("{policy}, {link} B/s: {error}"))
                    .rows,
                expected
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn requests_finish_while_the_consumer_pauses() {
    let expected = expected(SCAN).await;
    for policy in policies() {
        let rig = Rig::on(store().with_timeout(SECOND), policy).with_budget(8 * MB);
        let rig = rig.with_file(&GROUPS).await;
        let mut query = rig.start(SCAN).await;
        for _ in 0..8 {
            query.take(9).await.unwrap();
            tokio::time::sleep(3 * SECOND).await;
            assert_eq!(rig.store.stats().in_flight, 0, "{policy}");
        }
        let answer = query.finish().await.unwrap();
        assert_eq!(answer.rows, expected, "{policy}");
        assert!(answer.metrics.bytes_ahead > 0, "{policy}");
        assert!(
            rig.store
                .requests()
                .iter()
                .all(|get| get.outcome == Outcome::Done),
            "{policy}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_object_slows_no_other_table() {
    let (files, healthy) = (
        Layout::small(20).files(40),
        "SELECT max(payload) FROM healthy",
    );
    // The footer is forbidden too, or only the data; which the last query ends before it needs.
    for (end, sql) in [
        (u64::MAX, AGGREGATE),
        (1000, AGGREGATE),
        (1000, "SELECT * FROM t WHERE id % 2 = 0 LIMIT 550"),
    ] {
        let mut times = vec![];
        for is_forbidden in [false, true] {
            let rig = Rig::new(Policy::Adaptive).with_table("t", &files).await;
            let rig = rig.with_table("healthy", &files).await;
            rig.put("t", &files).await;
            rig.store.set_faults(move |get| {
                let is_hit = get.path.as_ref() == "t/00006.parquet" && get.range.start < end;
                (is_hit && is_forbidden).then_some(Fault::Fail)
            });
            let has_failed = rig.try_run(sql).await.is_err();
            assert_eq!(has_failed, is_forbidden && sql == AGGREGATE);
            settle().await;
            let log = rig.store.requests();
            assert_eq!(
                log.iter().any(|get| get.outcome == Outcome::Failed),
                is_forbidden
            );
            times.push(rig.cost(healthy).await.time);
        }
        assert!(times[1] <= times[0], "{end}, {sql}: {times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn opening_a_table_keeps_to_what_a_throttling_store_takes() {
    let files = vec![Layout::small(1).file(); 800];
    for (name, store) in [
        ("503", store().with_throttle(20)),
        ("403", store().with_forbidden_beyond(20)),
    ] {
        let rig = Rig::on(store, Policy::Adaptive);
        rig.put("t", &files).await;
        rig.store.reset();
        let start = Instant::now();
        rig.open("t", "t/").await;
        assert_eq!(rig.run("SELECT count(*) FROM t").await.rows.text(), "8000");
        let (log, time) = (rig.store.requests(), start.elapsed());
        let refused = log.iter().filter(|get| get.outcome == Outcome::Failed);
        let (early, late): (Vec<_>, Vec<&Request>) =
            refused.partition(|get| get.sent < LATENCY * 8);
        let context = format!(
            "{name}: {} and {} refusals in {time:?}",
            early.len(),
            late.len()
        );
        assert!(early.len() <= 200 && late.len() <= 40, "{context}");
        assert!(time < LATENCY * 60, "{context}");
    }
}

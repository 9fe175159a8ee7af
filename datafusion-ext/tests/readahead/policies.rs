//! The requests that each policy sends, and the answers that it leaves alone.

use std::fmt::Write;
use std::time::Duration;

use datafusion_readahead::Policy;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn request_patterns() {
    let file = Layout::megabytes(12).file();
    for &policy in Policy::ALL {
        let rig = Rig::new(policy)
            .with_budget(4_200_000)
            .with_file(&file)
            .await;
        let plan = rig.plan(SCAN).await.unwrap();
        rig.store.reset();
        let query = Running::new(plan, rig.ctx.task_ctx());
        query.finish().await.unwrap();
        let mut pattern = String::new();
        for request in rig.store.requests() {
            let (sent, ended) = (
                request.sent.as_millis(),
                request.finished.unwrap().as_millis(),
            );
            let [from, to] = [request.range.start, request.range.end].map(|at| at as f64 / 1e6);
            writeln!(
                pattern,
                "{sent:3} to {ended:3} ms: {from:5.2} to {to:5.2} MB"
            )
            .unwrap();
        }
        insta::assert_snapshot!(
            policy.to_string(),
            pattern,
            "12 row groups of 1 MB, 4.2 MB budget"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_policy_gives_the_answers_of_off() {
    let files = Layout::small(12).files(3);
    let queries = [
        SCAN,
        AGGREGATE,
        "SELECT payload FROM t WHERE id BETWEEN 37 AND 290",
        "SELECT id, payload FROM t WHERE key % 3 = 0",
        "SELECT * FROM t ORDER BY key DESC LIMIT 7",
        "SELECT * FROM t ORDER BY id DESC LIMIT 45",
        "SELECT a.id, b.payload FROM t a JOIN t b ON a.id = b.id + 100 WHERE a.key < 90000",
    ];
    for (partitions, pushdown, budget) in [(1, false, 50_000), (1, true, MB), (4, true, 25_000)] {
        let rig = |policy| {
            let rig = Rig::new(policy)
                .with_partitions(partitions)
                .with_pushdown(pushdown);
            rig.with_budget(budget).with_table("t", &files)
        };
        let (off, mut expected) = (rig(Policy::Off).await, vec![]);
        for sql in queries {
            expected.push(off.run(sql).await.rows.sorted());
        }
        for policy in policies() {
            let (rig, mut bytes_ahead) = (rig(policy).await, 0);
            for (sql, expected) in queries.iter().zip(&expected) {
                let Answer { rows, metrics, .. } = rig.run(sql).await;
                assert_eq!(
                    rows.sorted(),
                    *expected,
                    "{policy}, {partitions} partitions: {sql}"
                );
                assert_eq!(metrics.policy, Some(policy));
                bytes_ahead += metrics.bytes_ahead;
            }
            assert!(bytes_ahead > 0, "{policy}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_batch_of_adaptive_is_no_later_than_that_of_off() {
    let one_group = Layout {
        group_rows: 3200,
        ..Layout::megabytes(1)
    };
    let tables = [
        vec![GROUPS.clone()],
        vec![one_group.file()],
        Layout::small(2).files(50),
    ];
    for (table, files) in tables.iter().enumerate() {
        // In the last, read-ahead would take the first request's share of the link.
        for (latency, link) in [(3, 1000 * MB), (50, 1000 * MB), (50, 90 * MB)] {
            let first_batch = async |policy| {
                let store =
                    store_with(Duration::from_millis(latency)).with_link_bandwidth(Some(link));
                let rig = Rig::on(store, policy).with_table("t", files).await;
                rig.start(SCAN).await.take(1).await.unwrap()
            };
            let (off, adaptive) = (
                first_batch(Policy::Off).await,
                first_batch(Policy::Adaptive).await,
            );
            assert!(
                adaptive <= off,
                "table {table}, {latency} ms, {link} B/s: {adaptive:?} > {off:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_policies_overlap_their_requests() {
    let off = Rig::new(Policy::Off).with_file(&GROUPS).await;
    let serial = off.run(AGGREGATE).await.elapsed;
    assert_eq!(off.store.stats().peak_in_flight, 1);
    for policy in CONCURRENT {
        let rig = Rig::new(policy).with_file(&GROUPS).await;
        let elapsed = rig.run(AGGREGATE).await.elapsed;
        assert!(
            rig.store.stats().peak_in_flight >= 4,
            "{policy}: {:?}",
            rig.store.stats()
        );
        assert!(
            elapsed * 5 <= serial,
            "{policy}: {elapsed:?} against {serial:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_chunk_is_split_over_connections() {
    let layout = Layout {
        group_rows: 1600,
        ..Layout::megabytes(1)
    };
    let file = layout.file();
    for policy in CONCURRENT {
        let rig = Rig::new(policy).with("readahead.max_request_size", MB);
        let rig = rig.with_file(&file).await;
        rig.run(AGGREGATE).await;
        let log = rig.store.requests();
        assert!(
            log.iter().all(|get| get.range.end - get.range.start <= MB),
            "{policy}: {log:#?}"
        );
        assert!(rig.store.stats().peak_in_flight >= 4, "{policy}: {log:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_metrics_agree_with_the_store() {
    for policy in policies() {
        let rig = Rig::new(policy)
            .with_budget(8 * MB)
            .with_file(&GROUPS)
            .await;
        let metrics = rig.run(AGGREGATE).await.metrics;
        let stats = rig.store.stats();
        let context = format!("{metrics:?}, {stats:?}");
        assert_eq!(metrics.requests, stats.gets, "{context}");
        assert!(
            (20 * MB..=stats.bytes).contains(&(metrics.bytes_ahead as u64)),
            "{context}"
        );
        assert_eq!(metrics.bytes_wasted, 0, "{context}");
        assert!(stats.bytes <= GROUPS.len() as u64, "{context}");
        assert!(metrics.stall_time > Duration::ZERO, "{context}");
        assert_eq!((metrics.pool_refusals, metrics.hedges), (0, 0), "{context}");
    }
}

#[tokio::test(start_paused = true)]
async fn explain_analyze_shows_the_policy_and_its_metrics() {
    for policy in policies() {
        let rig = Rig::new(policy).with_file(&GROUPS).await;
        let plan = rig
            .run(&format!("EXPLAIN ANALYZE {AGGREGATE}"))
            .await
            .rows
            .text();
        assert!(
            plan.contains(&format!("readahead_policy={policy}")),
            "{plan}"
        );
        let names =
            "fallback requests bytes wasted_bytes peak_staged_bytes stall_time pool_refusals";
        for name in names.split(' ') {
            assert!(
                plan.contains(&format!("readahead_{name}=")),
                "no {name} in {plan}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_gap_that_stock_reads_too_is_not_called_waste() {
    let (file, sql) = (Layout::small(40).file(), "SELECT id, payload FROM t");
    let key = footer(&file).row_group(39).column(1).byte_range().0;
    for policy in policies() {
        let rig = Rig::new(policy).with_file(&file).await;
        let metrics = rig.run(sql).await.metrics;
        let mut gets = rig.store.requests().into_iter();
        assert!(gets.any(|get| get.range.contains(&key)), "{policy}");
        assert_eq!(
            (metrics.bytes_wasted, metrics.bytes_ahead > 0),
            (0, true),
            "{policy}"
        );
    }
}

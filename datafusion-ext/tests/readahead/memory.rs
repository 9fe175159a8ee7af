//! Operators' memory comes first.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::file::metadata::KeyValue;
use datafusion_readahead::{Policy, ReadAhead, guard_memory_pool};

use crate::support::*;

const LIMIT: usize = 16 << 20;

/// A scan that has stopped with read-ahead in the pool.
async fn paused_scan(rig: &Rig) -> Running {
    let mut query = rig.start(SCAN).await;
    while rig.pool().reserved() == 0 {
        let elapsed = query.take(1).await.unwrap();
        assert!(elapsed.as_secs() < 600, "nothing was read ahead");
        settle().await;
    }
    query
}

/// Takes every byte of the pool, as an operator might, and finishes `query` meanwhile.
async fn finish_without_memory(query: Running, pool: &Arc<dyn MemoryPool>) -> Answer {
    let operator = MemoryConsumer::new("operator").register(pool);
    operator.try_grow(LIMIT).unwrap();
    query.finish().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_operator_gets_the_bytes_that_read_ahead_holds() {
    let expected = expected(SCAN).await;
    for policy in policies() {
        for pool in pools(LIMIT) {
            let rig = Rig::in_pool(Arc::clone(&pool), policy)
                .with_file(&GROUPS)
                .await;
            let answer = finish_without_memory(paused_scan(&rig).await, &rig.pool()).await;
            assert_eq!(answer.rows, expected, "{policy}, {pool}");
            assert!(
                answer.metrics.bytes_wasted > 0,
                "{policy}, {pool}: {answer:?}"
            );
            rig.assert_idle().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn so_does_an_operator_in_another_session() {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(LIMIT, 1.0)
        .build_arc()
        .unwrap();
    let (read_ahead, store) = (ReadAhead::new(), Arc::new(store()));
    let session = || {
        Rig::build(
            Some(read_ahead.clone()),
            Arc::clone(&store),
            Arc::clone(&runtime),
        )
    };
    let (scanning, other) = (session().with_file(&GROUPS).await, session());
    let answer = finish_without_memory(paused_scan(&scanning).await, &other.pool()).await;
    assert_eq!(answer.rows, expected(SCAN).await);
}

#[tokio::test(start_paused = true)]
async fn a_full_pool_stops_read_ahead_but_not_the_scan() {
    let expected = expected(SCAN).await;
    for policy in policies() {
        for pool in pools(LIMIT) {
            let rig = Rig::in_pool(Arc::clone(&pool), policy)
                .with_file(&GROUPS)
                .await;
            let operator = MemoryConsumer::new("operator").register(&rig.pool());
            operator.try_grow(LIMIT).unwrap();
            let Answer { rows, metrics, .. } = rig.run(SCAN).await;
            assert_eq!(rows, expected, "{policy}, {pool}");
            assert!(metrics.pool_refusals > 0, "{policy}, {pool}: {metrics:?}");
            assert_eq!(metrics.peak_staged_bytes, 0, "{policy}, {pool}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn read_ahead_resumes_when_the_operator_is_done() {
    for policy in policies() {
        let pool = Arc::new(GreedyMemoryPool::new(LIMIT));
        let rig = Rig::in_pool(pool, policy).with_file(&GROUPS).await;
        let mut query = paused_scan(&rig).await;
        let operator = MemoryConsumer::new("operator").register(&rig.pool());
        operator.try_grow(LIMIT).unwrap();
        drop(operator);
        assert_eq!(rig.pool().reserved(), 0, "{policy}");
        let mut most = 0;
        for _ in 0..12 {
            query.take(1).await.unwrap();
            most = most.max(rig.pool().reserved());
        }
        assert!(most > 0, "{policy}");
    }
}

async fn with_replaced_pool(policy: Policy) -> Rig {
    let rig = Rig::new(policy).with_file(&GROUPS).await;
    rig.run("SET datafusion.runtime.memory_limit = '16M'").await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_cannot_reclaim_gets_a_small_share_and_a_note() {
    for policy in policies() {
        let metrics = with_replaced_pool(policy)
            .await
            .run(AGGREGATE)
            .await
            .metrics;
        assert!(
            (1..=LIMIT / 8).contains(&metrics.peak_staged_bytes),
            "{metrics:?}"
        );
        assert!(
            metrics.fallbacks.concat().contains("cannot reclaim"),
            "{metrics:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_replaced_pool_can_be_guarded_again() {
    for policy in policies() {
        let rig = with_replaced_pool(policy).await;
        guard_memory_pool(&rig.ctx);
        let answer = finish_without_memory(paused_scan(&rig).await, &rig.pool()).await;
        assert!(
            !answer.metrics.fallbacks.concat().contains("cannot reclaim"),
            "{answer:?}"
        );
    }
}

/// Nothing spills, so that one byte decides between an answer and an error.
async fn without_disk(pool: Arc<dyn MemoryPool>, policy: Policy, file: &Bytes) -> Rig {
    let runtime = RuntimeEnvBuilder::new()
        .with_disk_manager_builder(
            DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
        )
        .with_memory_pool(pool);
    let read_ahead = read_ahead(policy);
    Rig::build(
        Some(read_ahead),
        Arc::new(store()),
        runtime.build_arc().unwrap(),
    )
    .with("datafusion.execution.sort_spill_reservation_bytes", 0)
    // Views would be charged for whichever buffer they point into.
    .with(
        "datafusion.execution.parquet.schema_force_view_types",
        false,
    )
    .with_file(file)
    .await
}

#[tokio::test(start_paused = true)]
async fn operators_pass_at_the_smallest_limit_at_which_they_do_under_off() {
    let layout = Layout {
        group_rows: 25,
        ..Layout::small(16)
    };
    let file = layout.file();
    for sql in [
        "SELECT * FROM t ORDER BY key",
        "SELECT max(a.payload), max(b.payload) FROM t a JOIN t b ON a.id = b.id",
        "SELECT payload, sum(id) FROM t GROUP BY payload",
    ] {
        for kind in 0..pools(0).len() {
            let run = async |policy, limit| {
                let pool = Arc::clone(&pools(limit)[kind]);
                without_disk(pool, policy, &file).await.try_run(sql).await
            };
            // To within a third of a row group.
            let (mut fails, mut passes) = (0, 4 << 20);
            while passes - fails > 8 << 10 {
                let limit = (fails + passes) / 2;
                match run(Policy::Off, limit).await {
                    Ok(_) => passes = limit,
                    Err(_) => fails = limit,
                }
            }
            assert!(fails > 0, "{sql} needs no memory");
            let expected = run(Policy::Off, passes).await.unwrap().rows.sorted();
            for policy in policies() {
                let context = format!("{policy}, pool {kind} of {passes} bytes: {sql}");
                let answer = run(policy, passes).await.expect(&context);
                assert_eq!(answer.rows.sorted(), expected, "{context}");
                assert!(answer.metrics.bytes_ahead > 0, "{context}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn footers_in_flight_and_kept_are_within_max_memory_and_the_pool() {
    let (layout, footer) = (Layout::small(1), 200_000);
    let note = KeyValue::new("note".into(), "x".repeat(footer));
    let properties = layout.properties().set_key_value_metadata(Some(vec![note]));
    let files = vec![write(&layout.rows(), properties); 200];
    for (max_memory, pool_limit) in [(4 * MB, 1000 * MB), (1000 * MB, 8 * MB)] {
        let pool = Arc::new(GreedyMemoryPool::new(pool_limit as usize));
        let rig = Rig::in_pool(pool, Policy::Adaptive).with("readahead.max_memory", max_memory);
        let rig = rig.with("datafusion.execution.meta_fetch_concurrency", 2);
        rig.put("t", &files).await;
        let create = "CREATE EXTERNAL TABLE t (id BIGINT) STORED AS PARQUET LOCATION";
        rig.run(&format!("{create} '{STORE}/t/'")).await;
        let plan = rig.plan("SELECT sum(id) FROM t").await.unwrap();

        let log = rig.store.requests();
        let bytes_at = |time| in_flight_at(&log, time).map(|get| get.range.end - get.range.start);
        let peak = log.iter().map(|get| bytes_at(get.sent).sum::<u64>()).max();
        assert!((MB..3 * MB).contains(&peak.unwrap()), "{peak:?}");
        let kept = rig.pool().reserved() as u64;
        assert!((MB..=2 * MB).contains(&kept), "{kept}");

        let operator = MemoryConsumer::new("operator").register(&rig.pool());
        operator.try_grow(pool_limit as usize).unwrap();
        operator.free();
        let answer = Running::new(plan, rig.ctx.task_ctx()).finish().await;
        assert_eq!(answer.unwrap().rows.text(), "9000");
        rig.assert_idle().await;
    }
}

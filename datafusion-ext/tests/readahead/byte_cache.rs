//! A later query fetches only what no earlier one has, and never sees another version for it.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_readahead::Policy;
use object_store::memory::InMemory;
use readahead_sim::{Fault, Profile, Quirk, SimStore};

use crate::support::*;

fn cached(rig: Rig) -> Rig {
    rig.with("readahead.cache", 100 * MB)
}

fn file() -> Bytes {
    Layout::megabytes(6).file()
}

/// The rows, and the bytes of the GETs for them.
async fn fetch(rig: &Rig, sql: &str) -> (Rows, u64) {
    rig.store.reset();
    let rows = rig.run(sql).await.rows;
    (rows, bytes_requested(&rig.store.requests()))
}

#[tokio::test(start_paused = true)]
async fn the_second_query_sends_no_get() {
    for tables in ["lake", "stock"] {
        for policy in policies() {
            let rig = cached(Rig::new(policy)).with("readahead.tables", tables);
            let rig = rig.with_file(&file()).await;
            let first = rig.run(AGGREGATE).await;
            rig.store.reset();
            let second = rig.run(AGGREGATE).await;
            let (context, metrics) = (format!("{policy}, {tables}"), second.metrics);
            assert_eq!(second.rows, first.rows, "{context}");
            assert_eq!(
                (rig.store.stats().gets, metrics.requests),
                (0, 0),
                "{context}"
            );
            assert!(metrics.bytes_cached as u64 > 6 * MB * 99 / 100, "{context}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_kept_by_default_under_off_or_without_a_version() {
    let unversioned = SimStore::new(Arc::new(InMemory::new()), Profile::Upstream);
    for rig in [
        Rig::new(Policy::Adaptive),
        cached(Rig::new(Policy::Off)).with("readahead.tables", "lake"),
        cached(Rig::on(unversioned, Policy::Adaptive)),
        // Its answers may be of an older version than it lists.
        cached(Rig::on(
            store().with_quirk(Quirk::ListedEtagDiffers),
            Policy::Adaptive,
        )),
    ] {
        let rig = rig.with_file(&file()).await;
        rig.run(AGGREGATE).await;
        assert!(fetch(&rig, AGGREGATE).await.1 > 5 * MB, "{}", rig.store);
    }
}

#[tokio::test(start_paused = true)]
async fn the_size_may_be_automatic_and_zero_empties_it() {
    let rig = Rig::new(Policy::Adaptive).with_file(&file()).await;
    for (size, is_hit) in [
        ("auto", false),
        ("auto", true),
        ("0", false),
        ("1GB", false),
    ] {
        rig.run(&format!("SET readahead.cache = '{size}'")).await;
        assert_eq!(fetch(&rig, AGGREGATE).await.1 == 0, is_hit, "{size}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_missing_part_of_a_request_is_fetched() {
    let layout = Layout {
        group_rows: 200,
        ..Layout::megabytes(4)
    };
    let off = Rig::new(Policy::Off).with_file(&layout.file()).await;
    let expected = off.run(SCAN).await.rows;
    for policy in policies() {
        let rig = cached(Rig::new(policy)).with_file(&layout.file()).await;
        let some = "SELECT max(payload) FROM t WHERE id BETWEEN 200 AND 599";
        let (first, (rows, second)) = (fetch(&rig, some).await.1, fetch(&rig, SCAN).await);
        assert_eq!(rows, expected, "{policy}");
        assert!(
            first > 3 * MB && second < 4 * MB + MB / 10,
            "{policy}: {second}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_replaced_file_is_fetched_again() {
    let layout = Layout::megabytes(2);
    let (mut files, sql) = (layout.files(3), "SELECT min(payload), max(payload) FROM t");
    let store = store().with_quirk(Quirk::FrozenTimes);
    let rig = cached(Rig::on(store, Policy::Adaptive));
    let rig = rig.with_table("t", &files).await;
    let old = rig.run(sql).await.rows;
    files[0] = layout.replacement(Difference::Payload);
    rig.put("t", &files[..1]).await;
    let (rows, bytes) = fetch(&rig, sql).await;
    let off = Rig::new(Policy::Off).with_table("t", &files).await;
    assert!(rows != old && rows == off.run(sql).await.rows);
    assert!(bytes < 3 * MB, "{bytes}");
}

#[tokio::test(start_paused = true)]
async fn cached_bytes_are_not_mixed_with_a_replacement_that_the_listing_missed() {
    let layout = Layout::megabytes(6);
    for tables in ["lake", "stock"] {
        let rig = cached(Rig::new(Policy::Adaptive)).with("readahead.tables", tables);
        let rig = rig.with_file(&layout.file()).await;
        rig.run("SELECT * FROM t WHERE id < 200").await;
        let plan = rig.plan(SCAN).await.unwrap();
        let new = layout.replacement(Difference::Payload);
        rig.put("t", std::slice::from_ref(&new)).await;
        let error = Running::new(plan, rig.ctx.task_ctx()).finish().await;
        assert!(
            error.unwrap_err().to_string().contains("replaced"),
            "{tables}"
        );
        let off = Rig::new(Policy::Off).with_file(&new).await;
        assert_eq!(
            rig.run(SCAN).await.rows,
            off.run(SCAN).await.rows,
            "{tables}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_with_other_credentials_gets_nothing_from_it() {
    let objects = Arc::new(InMemory::new());
    let client = || SimStore::new(Arc::clone(&objects) as _, Profile::Fixed(LATENCY));
    for tables in ["lake", "stock"] {
        let shared = read_ahead(Policy::Adaptive).with_cache(100 * MB).unwrap();
        let session = || {
            let rig = Rig::build(Some(shared.clone()), client().into(), Arc::default());
            rig.with("readahead.tables", tables)
        };
        let (owner, stranger) = (session().with_file(&file()).await, session());
        owner.run(AGGREGATE).await;
        stranger.open("t", "t/").await;
        (stranger.store).set_faults(|get| (!get.range.is_empty()).then_some(Fault::Fail));
        stranger.try_run(AGGREGATE).await.expect_err(tables);
        assert_eq!(fetch(&owner, AGGREGATE).await.1, 0, "{tables}");
    }
}

#[tokio::test(start_paused = true)]
async fn scans_at_the_same_time_share_their_requests() {
    for policy in policies() {
        let rig = cached(Rig::new(policy)).with_file(&file()).await;
        let (a, b) = tokio::join!(rig.run(AGGREGATE), rig.run(AGGREGATE));
        assert_eq!(a.rows, b.rows, "{policy}");
        let bytes = bytes_requested(&rig.store.requests());
        assert!(bytes <= file().len() as u64, "{policy}: {bytes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shared_request_that_goes_wrong_or_is_dropped_fails_no_other_scan() {
    let expected = expected(AGGREGATE).await;
    for fault in [Fault::Fail, Fault::Hang] {
        for is_dropped in [false, true] {
            let rig = cached(Rig::new(Policy::Adaptive)).with_file(&GROUPS).await;
            let byte = row_group(&GROUPS, 3).start;
            let is_first = std::sync::atomic::AtomicBool::new(true);
            rig.store.set_faults(move |get| {
                let ordering = std::sync::atomic::Ordering::SeqCst;
                (get.range.contains(&byte) && is_first.swap(false, ordering)).then_some(fault)
            });
            let mut first = Some(rig.start(SCAN).await);
            first.as_mut().unwrap().take(1).await.unwrap();
            let (second, ()) = tokio::join!(rig.run(AGGREGATE), async {
                tokio::time::sleep(LATENCY * 2).await;
                first.take_if(|_| is_dropped);
            });
            assert_eq!(second.rows, expected, "{fault:?}, {is_dropped}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_large_scan_flushes_nothing_that_is_used_often() {
    let rig = Rig::new(Policy::Adaptive).with("readahead.cache", 12 * MB);
    let rig = rig.with_file(&file()).await;
    let rig = rig.with_table("large", std::slice::from_ref(&GROUPS)).await;
    let large = "SELECT max(payload) FROM large";
    for sql in [AGGREGATE, AGGREGATE, large] {
        rig.run(sql).await;
    }
    assert_eq!(fetch(&rig, AGGREGATE).await.1, 0);
    assert!(fetch(&rig, large).await.1 > 25 * MB);
}

#[tokio::test(start_paused = true)]
async fn hits_do_not_make_the_store_look_fast() {
    let rig = cached(Rig::new(Policy::Adaptive)).with_file(&file()).await;
    let rig = rig.with_table("cold", std::slice::from_ref(&GROUPS)).await;
    for _ in 0..30 {
        rig.run(AGGREGATE).await;
    }
    let cold = rig.run("SELECT max(payload) FROM cold").await;
    assert!(cold.elapsed < 4 * LATENCY, "{cold:?}");
}

#[tokio::test(start_paused = true)]
async fn it_is_reserved_in_a_limited_pool_and_gives_all_of_it_back() {
    let limit = 20 * MB as usize;
    for pool in pools(limit) {
        let rig = cached(Rig::in_pool(Arc::clone(&pool), Policy::Adaptive));
        let rig = rig.with_file(&file()).await;
        rig.run(AGGREGATE).await;
        assert!(pool.reserved() as u64 > 5 * MB, "{pool}");
        assert_eq!(fetch(&rig, AGGREGATE).await.1, 0, "{pool}");
        let operator = MemoryConsumer::new("operator").register(&rig.pool());
        operator.try_grow(limit).unwrap();
        operator.free();
        rig.assert_idle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn it_keeps_nothing_in_a_pool_that_could_not_take_it_back() {
    let mut rig = cached(Rig::new(Policy::Adaptive));
    let pool = Arc::new(GreedyMemoryPool::new(100 * MB as usize));
    let runtime = RuntimeEnvBuilder::from_runtime_env(&rig.ctx.runtime_env());
    let state = datafusion::execution::SessionStateBuilder::from(rig.ctx.state());
    let state = state.with_runtime_env(runtime.with_memory_pool(pool).build_arc().unwrap());
    rig.ctx = state.build().into();
    let rig = rig.with_file(&file()).await;
    rig.run(AGGREGATE).await;
    rig.assert_idle().await;
    assert!(fetch(&rig, AGGREGATE).await.1 > 5 * MB);
}

#[tokio::test(start_paused = true)]
async fn one_get_brings_a_small_file_with_its_footer_at_planning_or_in_the_scan() {
    let files = Layout::small(6).files(20);
    for size in [0, 100 * MB] {
        for collects_statistics in [true, false] {
            let rig = Rig::new(Policy::Adaptive).with("readahead.cache", size);
            let rig = rig.with(
                "datafusion.execution.collect_statistics",
                collects_statistics,
            );
            rig.put("t", &files).await;
            let create = "CREATE EXTERNAL TABLE t (payload BYTEA) STORED AS PARQUET LOCATION";
            rig.run(&format!("{create} '{STORE}/t/'")).await;
            rig.run("SELECT max(payload) FROM t").await;
            assert_eq!(rig.store.stats().gets, 20, "{size}, {collects_statistics}");
        }
    }
}

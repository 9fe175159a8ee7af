//! How much a scan holds ahead of its decoder, and that it lets go of it.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, BinaryArray, Int64Array, RecordBatch};
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::parquet::file::properties::EnabledStatistics;
use datafusion_readahead::{Policy, ScanMetrics};
use object_store::chunked::ChunkedStore;
use object_store::memory::InMemory;
use readahead_sim::{Fault, Outcome, Profile, SimStore};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn staged_bytes_never_pass_the_budget() {
    for policy in policies() {
        for budget in [0, 600_000, 3 * MB, 20 * MB] {
            let rig = Rig::new(policy)
                .with_budget(budget)
                .with_file(&GROUPS)
                .await;
            let peak = rig.run(AGGREGATE).await.metrics.peak_staged_bytes as u64;
            assert!(peak <= budget, "{policy}: {peak} of {budget}");
            assert!(
                budget < 3 * MB || peak >= budget / 4,
                "{policy}: {peak} of {budget}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn fetching_stops_at_the_budget_when_the_consumer_does() {
    let (file, budget) = (Layout::megabytes(256).file(), 20 * MB);
    for policy in policies() {
        // After one batch, and once the window has had time to grow.
        for row_groups in [0, 64] {
            let rig = Rig::new(policy).with_budget(budget).with_file(&file).await;
            let mut query = rig.start(SCAN).await;
            query.take(row_groups * 4 + 1).await.unwrap();
            settle().await;
            let ahead = bytes_requested(&rig.store.requests()) - row_group(&file, row_groups).start;
            assert!(ahead <= MB + budget, "{policy}: {ahead}");
            assert!(row_groups == 0 || ahead > 2 * MB, "{policy}: {ahead}");
            assert_eq!(rig.store.stats().in_flight, 0, "{policy}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn max_memory_holds_over_partitions_and_queries() {
    for policy in policies() {
        let pool = Arc::new(OwnPool::new(usize::MAX));
        let rig = Rig::in_pool(Arc::clone(&pool) as _, policy).with_partitions(4);
        let rig = rig
            .with("readahead.max_memory", 6 * MB)
            .with_file(&GROUPS)
            .await;
        tokio::join!(rig.run(AGGREGATE), rig.run(AGGREGATE));
        let peak = pool.peak_read_ahead() as u64;
        assert!((2 * MB..=6 * MB).contains(&peak), "{policy}: {peak}");
        assert_eq!(pool.reserved(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_a_stream_aborts_its_requests_and_returns_every_byte() {
    let slow_from = row_group(&GROUPS, 12).start;
    for policy in policies() {
        let rig = Rig::new(policy)
            .with_budget(8 * MB)
            .with_file(&GROUPS)
            .await;
        let slow = Fault::Delay(Duration::from_secs(60));
        rig.store
            .set_faults(move |get| (get.range.end > slow_from).then_some(slow));
        let mut query = rig.start(SCAN).await;
        let stuck = tokio::time::timeout(Duration::from_secs(2), query.take(usize::MAX)).await;
        assert!(
            stuck.is_err() && rig.store.stats().in_flight > 0,
            "{policy}"
        );
        assert!(rig.pool().reserved() > 0, "{policy}");

        let plan = Arc::clone(&query.plan);
        drop(query);
        rig.assert_idle().await;
        let log = rig.store.requests();
        assert!(
            log.iter().any(|get| get.outcome == Outcome::Aborted),
            "{policy}"
        );
        assert!(ScanMetrics::of(plan.as_ref()).bytes_wasted > 0, "{policy}");
        settle().await;
        assert_eq!(rig.store.requests(), log, "{policy}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_never_polled_leaves_nothing() {
    for policy in policies() {
        let rig = Rig::new(policy).with_file(&GROUPS).await;
        let query = rig.start(AGGREGATE).await;
        tokio::time::sleep(LATENCY / 2).await;
        drop(query);
        rig.assert_idle().await;
    }
}

/// Sixteen row groups in which three columns of 8 KB lie between ones of 900 KB.
fn narrow_between_wide() -> bytes::Bytes {
    let rows = 16 * 1024;
    let narrow: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows));
    let wide: ArrayRef = Arc::new(BinaryArray::from_iter_values((0..rows).map(|_| [7; 876])));
    let columns = [
        ("a", &narrow),
        ("x", &wide),
        ("b", &narrow),
        ("y", &wide),
        ("c", &narrow),
        ("z", &wide),
    ];
    let batch = RecordBatch::try_from_iter(columns.map(|(name, array)| (name, Arc::clone(array))));
    let properties = properties(1024, 1024).set_statistics_enabled(EnabledStatistics::None);
    write(&batch.unwrap(), properties)
}

/// The heap that a paused scan of the narrow columns holds, and the bytes that it has reserved.
fn held_after(batches: usize, file: &bytes::Bytes, policy: Policy, budget: u64) -> (u64, u64) {
    let runtime = paused_runtime();
    let rig = runtime.block_on(async {
        // Copies each body, as a network does; `InMemory` would hand out slices of the file.
        let copying = ChunkedStore::new(Arc::new(InMemory::new()), 4096);
        let store = SimStore::new(Arc::new(copying), Profile::Fixed(LATENCY));
        let rig = Rig::on(store, policy).with("datafusion.execution.batch_size", 1024);
        rig.with_budget(budget).with_file(file).await
    });
    let mut query = runtime.block_on(rig.start("SELECT a, b, c FROM t"));
    let heap = allocation_counter::measure(|| {
        runtime.block_on(async {
            query.take(batches).await.unwrap();
            settle().await;
        });
    });
    let held = (heap.bytes_current as u64, rig.pool().reserved() as u64);
    runtime.block_on(async move { drop(query) });
    held
}

#[test]
fn merged_gaps_count_against_the_budget() {
    let (file, budget) = (narrow_between_wide(), 8 * MB);
    // Stock holds this much, uncharged, while it decodes.
    let decoding = row_group(&file, 0).end;
    for policy in policies() {
        let mut most_reserved = 0;
        for batches in [1, 3, 8] {
            let (heap, reserved) = held_after(batches, &file, policy, budget);
            assert!(reserved <= budget, "{policy}: {reserved} reserved");
            assert!(
                heap <= reserved + decoding,
                "{policy}, batch {batches}: {heap} held, {reserved} reserved"
            );
            most_reserved = most_reserved.max(reserved);
        }
        assert!(most_reserved > 0, "{policy}");
    }
}

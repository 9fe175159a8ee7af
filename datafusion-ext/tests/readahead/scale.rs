//! Many files, row groups, columns and pages.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_readahead::Policy;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn stopping_early_in_10_000_files_takes_few_requests() {
    let files = vec![Layout::small(1).file(); 10_000];
    // Or opening the table would read every footer.
    let rig = Rig::new(Policy::Off).with("datafusion.execution.collect_statistics", false);
    let mut rig = rig.with_partitions(4);
    rig.put("t", &files).await;
    let table = format!("t (id BIGINT, payload BYTEA) STORED AS PARQUET LOCATION '{STORE}/t/'");
    rig.run(&format!("CREATE EXTERNAL TABLE {table}")).await;
    for policy in policies() {
        rig = rig.with("readahead.policy", policy);
        for (sql, most) in [("SELECT * FROM t LIMIT 1", 32), (SCAN, 256)] {
            rig.store.reset();
            let mut query = rig.start(sql).await;
            query.take(1).await.unwrap();
            settle().await;
            drop(query);
            rig.assert_idle().await;
            let gets = rig.store.stats().gets;
            assert!(
                (1..=most).contains(&gets),
                "{policy}: {gets} GETs for {sql}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_index_too_large_for_the_cache_is_read_at_most_once() {
    let layout = Layout {
        group_rows: 200,
        page_rows: 1,
        payload_bytes: 64,
        ..Layout::small(8)
    };
    let file = layout.file();
    let last_chunk = footer(&file).row_group(7).column(2).clone();
    let index = row_group(&file, 7).end..last_chunk.offset_index_range().unwrap().end;
    let size = index.end - index.start;
    for sql in [
        "SELECT max(payload) FROM t",
        "SELECT sum(key) FROM t WHERE key > 100",
    ] {
        for policy in policies() {
            let runtime = RuntimeEnvBuilder::new().with_metadata_cache_limit(size as usize / 2);
            let read_ahead = read_ahead(policy);
            let rig = Rig::build(
                Some(read_ahead),
                store().into(),
                runtime.build_arc().unwrap(),
            )
            .with("datafusion.execution.parquet.metadata_size_hint", 8)
            .with("readahead.max_request_size", 4096)
            .with_budget(if CONCURRENT.contains(&policy) {
                16_000
            } else {
                200_000
            });
            let rig = rig.with_file(&file).await;
            assert!(
                rig.run(sql).await.metrics.bytes_ahead > 0,
                "{policy}: {sql}"
            );
            let read: u64 = rig
                .store
                .requests()
                .iter()
                .map(|get| overlap(&get.range, &index))
                .sum();
            assert!(
                read <= size,
                "{policy} read {read} bytes of an index of {size}: {sql}"
            );
        }
    }
}

fn integers(columns: usize, row_groups: usize, pages: usize) -> Bytes {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(
        0..(row_groups * pages * 5) as i64,
    ));
    let columns = (0..columns).map(|n| (format!("c{n}"), Arc::clone(&values)));
    write(
        &RecordBatch::try_from_iter(columns).unwrap(),
        properties(pages * 5, 5),
    )
}

/// What a scan allocates: unlike its time, that is the same in every run.
fn allocations(policy: Policy, files: &[Bytes]) -> allocation_counter::AllocationInfo {
    let runtime = paused_runtime();
    let rig = Rig::new(policy)
        .with_budget(20_000)
        // Each request in flight has a reader, with metrics of its own.
        .with("readahead.max_requests", 8)
        .with("readahead.max_request_size", 4096);
    let rig = runtime.block_on(rig.with_table("t", files));
    let plan = runtime.block_on(rig.plan(SCAN)).unwrap();
    allocation_counter::measure(|| {
        runtime.block_on(async {
            let mut query = Running::new(plan, rig.ctx.task_ctx());
            while query.next().await.unwrap().is_some() {}
        });
    })
}

#[test]
fn ten_times_the_size_takes_ten_times_the_work_and_little_more_memory() {
    let tables = |n: usize| {
        [
            ("files", vec![integers(2, 1, 2); 40 * n]),
            ("row groups", vec![integers(2, 100 * n, 2)]),
            ("columns", vec![integers(100 * n, 2, 2)]),
            ("pages", vec![integers(2, 1, 500 * n)]),
        ]
    };
    for ((what, usual), (_, tenfold)) in tables(1).iter().zip(&tables(10)) {
        let off = allocations(Policy::Off, tenfold);
        for policy in policies() {
            let (small, large) = (allocations(policy, usual), allocations(policy, tenfold));
            let context = format!("{policy}, {what}: {small:?}, tenfold {large:?}, off {off:?}");
            assert!(large.count_total <= 13 * small.count_total, "{context}");
            assert!(large.bytes_total <= 15 * small.bytes_total, "{context}");
            assert!(large.bytes_max <= 2 * off.bytes_max + MB, "{context}");
        }
    }
}

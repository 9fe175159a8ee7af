//! A row group that is decoded while it arrives gives stock's rows, in no more memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::parquet::file::properties::EnabledStatistics;
use datafusion_readahead::{Policy, ScanMetrics};
use rand::prelude::*;
use readahead_sim::Fault;

use crate::support::*;

const ROWS: usize = 20_000;
const BATCH_SIZE: &str = "datafusion.execution.batch_size";

/// One row group of `id`, `s` and a random `k`, which is 0 only in the middle row.
fn strings(text: impl Fn(usize) -> String, has_dictionary: bool) -> Bytes {
    let mut rng = StdRng::seed_from_u64(0);
    let k = |row| rng.random_range(1..1 << 40) * i64::from(row != ROWS / 2);
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..ROWS as i64));
    let keys = Arc::new(Int64Array::from_iter_values((0..ROWS).map(k)));
    let texts = Arc::new(StringArray::from_iter_values((0..ROWS).map(text)));
    let rows = RecordBatch::try_from_iter([("id", ids), ("k", keys), ("s", texts)]);
    let properties = properties(ROWS, 500)
        .set_column_dictionary_enabled("s".into(), has_dictionary)
        .set_column_statistics_enabled("s".into(), EnabledStatistics::None);
    write(&rows.unwrap(), properties)
}

fn name(row: usize) -> String {
    format!("a-customer-name-{row:084}")
}

fn middle_string(file: &[u8]) -> usize {
    let name = name(ROWS / 2);
    let mut windows = file.windows(name.len());
    windows.position(|bytes| bytes == name.as_bytes()).unwrap()
}

async fn filtering(policy: Policy, file: &Bytes, batch_size: usize) -> Rig {
    let rig = Rig::new(policy).with_pushdown(true);
    let rig = rig.with("readahead.max_request_size", "64KB");
    rig.with(BATCH_SIZE, batch_size).with_file(file).await
}

fn was_handed_over(metrics: &ScanMetrics) -> bool {
    let mut notes = metrics.fallbacks.iter();
    notes.any(|note| note.contains("streaming it failed"))
}

/// Filters that tighten far, that tighten until a mask would pay, and that stay as they are.
const FILTERED: [&str; 5] = [
    "SELECT id, s FROM t WHERE k > 0 ORDER BY k DESC LIMIT 3",
    "SELECT id, s FROM t WHERE k > 0 ORDER BY k DESC LIMIT 2000",
    "SELECT id, s FROM t WHERE k > 0 AND id > 1700 ORDER BY k LIMIT 40",
    "SELECT id, s FROM t WHERE k > 0 AND id % 150 <> 7",
    "SELECT id, s FROM t WHERE k > 0 AND id % 150 <> 7 LIMIT 15000",
];

#[tokio::test(start_paused = true)]
async fn a_bad_string_in_a_dropped_row_changes_no_row() {
    let mut file = strings(name, false).to_vec();
    let middle = middle_string(&file);
    file[middle] = 0xff;
    let file = file.into();
    for sql in FILTERED {
        let off = filtering(Policy::Off, &file, 400).await.run(sql).await;
        let rig = filtering(Policy::Streaming, &file, 400).await;
        let answer = rig.run(sql).await;
        assert_eq!(answer.rows, off.rows, "{sql}");
        // A tight filter may have emptied the string's batch.
        assert!(
            was_handed_over(&answer.metrics) || sql.ends_with(" 3"),
            "{sql}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn requests_that_fail_in_the_middle_of_a_row_group_change_no_row() {
    let file = strings(name, false);
    let middle = middle_string(&file) as u64;
    for sql in FILTERED {
        let off = filtering(Policy::Off, &file, 400).await.run(sql).await;
        let rig = filtering(Policy::Streaming, &file, 400).await;
        // Without read-ahead, both failures are of a request that the decoder waits for.
        let (rig, hits) = (rig.with_budget(0), AtomicUsize::new(0));
        rig.store.set_faults(move |get| {
            let is_late = get.range.start >= middle && get.range.end < middle * 3 / 2;
            (is_late && hits.fetch_add(1, SeqCst) < 2).then_some(Fault::Fail)
        });
        let answer = rig.run(sql).await;
        assert_eq!(answer.rows, off.rows, "{sql}");
        assert!(was_handed_over(&answer.metrics), "{sql}");
    }
}

/// As operators count it: with the buffers that batches share taken once, and each time.
async fn weights(rig: &Rig, sql: &str) -> ([usize; 2], ScanMetrics) {
    let (mut query, mut batches) = (rig.start(sql).await, vec![]);
    while let Some(batch) = query.next().await.unwrap() {
        batches.push(batch);
    }
    let mut counter = RecordBatchMemoryCounter::new();
    let shared = batches.iter().map(|batch| counter.count_batch(batch)).sum();
    let alone = batches.iter().map(RecordBatch::get_array_memory_size).sum();
    ([shared, alone], ScanMetrics::of(query.plan.as_ref()))
}

#[tokio::test(start_paused = true)]
async fn filtered_batches_weigh_no_more_than_stocks() {
    const VIEWS: &str = "datafusion.execution.parquet.schema_force_view_types";
    let (plain, dictionary) = (strings(name, false), strings(|row| name(row % 3000), true));
    for (file, has_views) in [(&dictionary, true), (&plain, true), (&plain, false)] {
        for batch_size in [100, 4096] {
            let session = async |policy| {
                let rig = Rig::new(policy).with_pushdown(true).with(VIEWS, has_views);
                rig.with(BATCH_SIZE, batch_size).with_file(file).await
            };
            let (off, ours) = (session(Policy::Off).await, session(Policy::Streaming).await);
            for filter in [
                "k % 5 = 1",
                "k % 4000 = 1",
                "k % 9 > 0",
                "k % 2 = 0 LIMIT 7",
            ] {
                let sql = format!("SELECT * FROM t WHERE {filter}");
                let ((stock, _), (weights, metrics)) =
                    (weights(&off, &sql).await, weights(&ours, &sql).await);
                assert_eq!(metrics.streamed_row_groups, 1, "{sql}");
                assert!(
                    weights[0] <= stock[0] && weights[1] <= stock[1],
                    "{sql} in batches of {batch_size}: {weights:?} against {stock:?}"
                );
            }
        }
    }
}

/// One row group of 600 columns, which take little room until they are decoded.
fn wide() -> Bytes {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..4096));
    let flags: ArrayRef = Arc::new(Int64Array::from_iter_values((0..4096).map(|id| id % 2)));
    let columns = (0..600).map(|n| (format!("c{n}"), Arc::clone(&flags)));
    let rows = RecordBatch::try_from_iter(columns.chain([("id".into(), ids)]));
    let properties = properties(4096, 4096).set_dictionary_enabled(true);
    write(&rows.unwrap(), properties)
}

fn peak_heap(policy: Policy, file: &Bytes, sql: &str) -> u64 {
    let runtime = paused_runtime();
    let rig = runtime.block_on(filtering(policy, file, 1024));
    let mut query = runtime.block_on(rig.start(sql));
    let heap = allocation_counter::measure(|| {
        runtime.block_on(async { while query.next().await.unwrap().is_some() {} });
    });
    let streamed = ScanMetrics::of(query.plan.as_ref()).streamed_row_groups;
    assert_eq!(streamed > 0, policy == Policy::Streaming);
    heap.bytes_max
}

#[test]
fn a_wide_row_group_is_decoded_in_little_more_heap_than_stocks() {
    let file = wide();
    let filters = ["true", "id % 500 = 1", "id % 2 = 1", "id % 500 <> 1"];
    let peaks = filters.map(|filter| {
        let sql = format!("SELECT * FROM t WHERE {filter}");
        [Policy::Off, Policy::Streaming].map(|policy| peak_heap(policy, &file, &sql))
    });
    let is_close = |[off, ours]: &[u64; 2]| *ours <= off + off / 4;
    assert!(peaks.iter().all(is_close), "{filters:?}: {peaks:?}");
}

//! `off` with `stock` tables is stock DataFusion. Every ratio in the benchmarks rests on that.

use std::sync::Arc;

use datafusion_readahead::{Policy, ReadAhead};
use readahead_sim::Request;

use crate::support::*;

const QUERIES: [&str; 6] = [
    "SELECT * FROM folder",
    "SELECT max(payload) FROM file WHERE key = 15838",
    "SELECT payload FROM folder WHERE id BETWEEN 25 AND 95",
    "SELECT * FROM folder LIMIT 15",
    "SELECT * FROM folder ORDER BY key LIMIT 3",
    "SELECT max(a.payload) FROM file a JOIN file b ON a.id = b.key JOIN folder c ON a.id = c.id",
];

/// Stock, `off` from the start, and `off` by `SET`.
async fn sessions() -> [Rig; 3] {
    let rig = |read_ahead| Rig::build(read_ahead, Arc::new(store()), Arc::default());
    let by_set = rig(Some(ReadAhead::new()));
    by_set.run("SET readahead.policy = 'off'").await;
    by_set.run("SET readahead.tables = 'stock'").await;
    [rig(None), Rig::new(Policy::Off), by_set]
}

async fn open_tables(rig: &Rig) {
    let layout = Layout::small(6);
    let with_bloom_filters = layout.properties().set_bloom_filter_max_ndv(10);
    rig.put("file", &[write(&layout.rows(), with_bloom_filters)])
        .await;
    rig.put("folder", &layout.files(3)).await;
    rig.store.reset();
    rig.open("file", "file/00000.parquet").await;
    rig.open("folder", "folder/").await;
}

#[tokio::test(start_paused = true)]
async fn off_sends_the_requests_of_stock_at_the_same_times() {
    for pushdown in [false, true] {
        let mut logs: Vec<Vec<Request>> = vec![];
        for rig in sessions().await {
            let rig = rig.with_pushdown(pushdown);
            open_tables(&rig).await;
            for sql in QUERIES {
                assert_eq!(rig.run(sql).await.metrics, Default::default());
            }
            logs.push(rig.store.requests());
        }
        assert!(logs[0].len() > 50);
        assert_eq!(logs[1], logs[0]);
        assert_eq!(logs[2], logs[0]);
    }
}

/// Blanks the values that end in a unit of time.
fn without_timings(plan: &str) -> String {
    let is_time =
        |value: &str| value.starts_with(|c: char| c.is_ascii_digit()) && value.ends_with('s');
    let parts = plan
        .split([',', '[', ']'])
        .map(|part| match part.split_once('=') {
            Some((name, value)) if is_time(value) => name,
            _ => part,
        });
    parts.collect::<Vec<_>>().join(",")
}

#[tokio::test(start_paused = true)]
async fn off_has_the_explain_analyze_of_stock() {
    let mut outputs = vec![];
    for rig in sessions().await {
        open_tables(&rig).await;
        let mut output = String::new();
        for sql in QUERIES {
            output += &rig.run(&format!("EXPLAIN ANALYZE {sql}")).await.rows.text();
        }
        outputs.push(without_timings(&output));
    }
    assert!(outputs[0].contains("bytes_scanned="), "{}", outputs[0]);
    assert_eq!(outputs[1], outputs[0]);
    assert_eq!(outputs[2], outputs[0]);
}

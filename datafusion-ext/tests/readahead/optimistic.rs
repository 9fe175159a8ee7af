//! A query may start before its files are confirmed, but its answer is of the files as they are.

use std::sync::Arc;

use datafusion_readahead::{Policy, ReadAhead};
use object_store::ObjectStoreExt;
use tokio::time::Instant;

use crate::support::*;

const PATH: &str = "t/00000.parquet";

async fn opened(read_ahead: ReadAhead) -> Rig {
    let rig = Rig::build(Some(read_ahead), Arc::new(store()), Arc::default());
    rig.put("t", &Layout::small(4).files(1)).await;
    rig.open("t", PATH).await;
    rig.store.reset();
    rig
}

fn optimistic() -> ReadAhead {
    ReadAhead::new().with_optimistic_planning()
}

#[tokio::test(start_paused = true)]
async fn the_head_request_overlaps_the_first_get() {
    for (read_ahead, round_trips) in [(ReadAhead::new(), 2), (optimistic(), 1)] {
        let rig = opened(read_ahead).await.with_partitions(4);
        let start = Instant::now();
        assert_eq!(rig.run(SCAN).await.rows.0.len(), 40);
        assert_eq!(
            start.elapsed().as_millis() / LATENCY.as_millis(),
            round_trips
        );
        assert_eq!(rig.store.stats().heads, 1);
        rig.assert_idle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_was_replaced_since_the_last_query_gives_its_new_rows() {
    // Statistics alone answer the first two, or prune the whole file.
    for sql in [
        "SELECT count(*), max(id) FROM t",
        "SELECT id FROM t WHERE id > 1000",
        AGGREGATE,
        SCAN,
    ] {
        for row_groups in [1, 4, 9] {
            let new = Layout {
                first_id: 1000,
                ..Layout::small(row_groups)
            }
            .files(1);
            let expected = Rig::new(Policy::Off)
                .with_table("t", &new)
                .await
                .run(sql)
                .await;
            let rig = opened(optimistic()).await;
            rig.put("t", &new).await;
            let query = rig.start(sql).await;
            assert_eq!(query.plan.name(), "ConfirmFilesExec");
            assert_eq!(query.finish().await.unwrap().rows, expected.rows, "{sql}");
            rig.assert_idle().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_was_deleted_ends_the_query_as_under_off() {
    let outcome = async |policy| {
        let rig = opened(read_ahead(policy).with_optimistic_planning()).await;
        rig.store.delete(&PATH.into()).await.unwrap();
        let answer = rig.try_run("SELECT count(*) FROM t").await;
        answer
            .map(|answer| answer.rows)
            .map_err(|error| error.to_string())
    };
    assert_eq!(outcome(Policy::Adaptive).await, outcome(Policy::Off).await);
}

#[tokio::test(start_paused = true)]
async fn statements_that_write_or_explain_wait_for_the_store() {
    let rig = opened(optimistic()).await;
    for sql in [
        format!("COPY ({SCAN}) TO '{STORE}/copy.parquet'"),
        format!("EXPLAIN ANALYZE {SCAN}"),
    ] {
        rig.store.reset();
        assert_ne!(rig.plan(&sql).await.unwrap().name(), "ConfirmFilesExec");
        assert_eq!(rig.store.stats().heads, 1);
    }
}

//! Plans in which a careless scheduler deadlocks.

use std::sync::Arc;

use datafusion::physical_plan::displayable;
use datafusion_readahead::Policy;
use object_store::limit::LimitStore;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn self_joins_and_unions_finish_with_one_permit_and_less_than_a_page() {
    let files = Layout::small(4).files(2);
    for sql in [
        "SELECT a.id, b.payload FROM t a JOIN t b ON a.id = b.id",
        "SELECT * FROM t UNION ALL SELECT * FROM t",
        "SELECT * FROM t UNION SELECT * FROM t",
    ] {
        let expected = Rig::new(Policy::Off)
            .with_table("t", &files)
            .await
            .run(sql)
            .await
            .rows
            .sorted();
        for policy in policies() {
            for (partitions, budget) in [(1, 100), (4, 100), (4, MB)] {
                let rig = Rig::new(policy)
                    .with_partitions(partitions)
                    .with_budget(budget);
                let rig = rig
                    .with("readahead.max_requests", 1)
                    .with_table("t", &files)
                    .await;
                let Answer { rows, metrics, .. } = rig.run(sql).await;
                assert_eq!(rows.sorted(), expected, "{policy}: {sql}");
                assert!(metrics.requests > 0, "{policy}: {sql}");
                assert_eq!(rig.store.stats().peak_in_flight, 1, "{policy}: {sql}");
            }
        }
    }
}

/// The merge leaves 63 inputs unpolled while it drains one.
#[tokio::test(start_paused = true)]
async fn a_64_way_merge_finishes_on_a_store_with_one_connection() {
    let files = Layout::small(6).files(64);
    let sql = "SELECT id, payload FROM t ORDER BY id";
    let mut expected = None;
    for &policy in Policy::ALL {
        let rig = Rig::new(policy).with_partitions(64).with_budget(25_000);
        let rig = rig.with("datafusion.execution.batch_size", 10);
        let limited = Arc::new(LimitStore::new(Arc::clone(&rig.store), 1));
        rig.ctx
            .register_object_store(&STORE.parse().unwrap(), limited);
        rig.put("t", &files).await;
        let table = format!("t STORED AS PARQUET WITH ORDER (id) LOCATION '{STORE}/t/'");
        rig.run(&format!("CREATE EXTERNAL TABLE {table}")).await;

        let query = rig.start(sql).await;
        let plan = displayable(query.plan.as_ref()).indent(false).to_string();
        assert!(
            plan.contains("SortPreservingMergeExec") && plan.contains("64 groups"),
            "{plan}"
        );
        assert!(!plan.contains("SortExec"), "{plan}");
        let Answer { rows, metrics, .. } = query.finish().await.unwrap();
        assert_eq!(
            rows,
            *expected.get_or_insert_with(|| rows.clone()),
            "{policy}"
        );
        assert_eq!(metrics.bytes_ahead > 0, policy != Policy::Off, "{policy}");
    }
}

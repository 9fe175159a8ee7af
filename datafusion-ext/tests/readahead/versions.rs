//! A scan reads one version of a file, and a query sees none older than stock would.

use bytes::Bytes;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_readahead::{Policy, ReadAhead};

use crate::support::*;

/// Versions differ in every row, and in size only by `padding`.
fn version(first_id: i64, padding: usize) -> [Bytes; 1] {
    let layout = Layout {
        first_id,
        ..Layout::small(32)
    };
    [write(
        &layout.rows(),
        layout.properties().set_created_by("x".repeat(padding)),
    )]
}

#[tokio::test(start_paused = true)]
async fn a_file_replaced_in_mid_scan_is_an_error_and_the_next_query_sees_it() {
    let old = version(0, 30);
    for (new, shorter_by) in [(version(1000, 30), 0), (version(1000, 8), 22)] {
        assert_eq!(old[0].len() - new[0].len(), shorter_by);
        let expected = Rig::new(Policy::Off)
            .with_table("t", &new)
            .await
            .run(SCAN)
            .await
            .rows;
        for policy in policies() {
            for location in ["t/", "t/00000.parquet"] {
                let rig = Rig::new(policy).with_budget(50_000);
                rig.put("t", &old).await;
                rig.open("t", location).await;
                let mut query = rig.start(SCAN).await;
                query.take(1).await.unwrap();
                rig.put("t", &new).await;

                let error = query.finish().await.unwrap_err().to_string();
                let context = format!("{policy} on {location}: {error}");
                assert!(
                    error.contains("t/00000.parquet") && error.contains("replaced"),
                    "{context}"
                );
                rig.assert_idle().await;
                assert_eq!(rig.run(SCAN).await.rows, expected, "{context}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_query_sees_the_files_as_they_are_when_it_starts() {
    let sql = "SELECT sum(id) FROM (SELECT id FROM t UNION ALL SELECT id FROM t)";
    for location in ["t/00000.parquet", "t/"] {
        // Stock keeps a folder's listing for good, unless its cache is off.
        let runtime = RuntimeEnvBuilder::new().with_object_list_cache_limit(0);
        let rig = Rig::build(
            Some(ReadAhead::new()),
            store().into(),
            runtime.build_arc().unwrap(),
        );
        rig.put("t", &version(0, 30)).await;
        rig.open("t", location).await;
        for first_id in [1000, 2000] {
            rig.put("t", &version(first_id, 30)).await;
            let sum = 2 * (first_id..first_id + 320).sum::<i64>();
            assert_eq!(
                rig.run(sql).await.rows.text(),
                sum.to_string(),
                "{location}"
            );
        }
    }
}

//! A folder that a log governs is never read as plain files.

use super::*;

#[tokio::test(start_paused = true)]
async fn every_way_in_names_the_format() {
    for (key, format) in [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/00001-a.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "_spark_metadata"),
    ] {
        let folder = if format == "Iceberg" {
            "data/d=1"
        } else {
            "d=1"
        };
        for path in ["t/".into(), "t/**/*.parquet".into(), format!("t/{folder}/")] {
            for way in Way::ALL {
                let rig = digits(&[&format!("{folder}/0.parquet")]).await;
                let rig = rig.with(
                    "datafusion.execution.listing_table_ignore_subdirectory",
                    false,
                );
                put(&rig.store, &format!("t/{key}"), &"{}".into()).await;
                let error = way.select(&rig, "count(*)", &path).await.unwrap_err();
                assert!(
                    error.to_string().contains(format),
                    "{way:?}, {path}: {error}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_is_found_past_the_first_page_and_after_the_table_was_created() {
    let paths = (0..2500).map(|n| format!("t/A={:02}/{n}.parquet", n / 100));
    let rig = session(store(), Policy::Adaptive);
    for path in paths {
        put(&rig.store, &path, &tiny()).await;
    }
    let table = "t (id BIGINT, \"A\" VARCHAR) STORED AS PARQUET PARTITIONED BY (A)";
    rig.run(&format!(
        "CREATE EXTERNAL TABLE {table} LOCATION '{STORE}/t/'"
    ))
    .await;
    put(
        &rig.store,
        "t/_delta_log/00000000000000000000.json",
        &"{}".into(),
    )
    .await;
    for table in ["t".into(), format!("'{STORE}/t/'")] {
        let sql = format!("SELECT count(*) FROM {table} WHERE \"A\" = '01'");
        assert_names(ask(&rig, &sql).await, &["Delta"]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_files_of_committed_jobs_count() {
    let name = |job| format!("part-00000-tid-{job}-aa-1-c000.snappy.parquet");
    for way in Way::ALL {
        let rig = digits(&[&name(1), &name(2), &name(3)]).await;
        for job in 1..=3 {
            put(&rig.store, &format!("t/_started_{job}"), &Bytes::new()).await;
        }
        for (job, removed) in [(1, vec![]), (2, vec![name(1)])] {
            let commit = format!(r#"{{"added": [{:?}], "removed": {removed:?}}}"#, name(job));
            put(&rig.store, &format!("t/_committed_{job}"), &commit.into()).await;
        }
        assert_eq!(
            way.select(&rig, "sum(id)", "t/").await.unwrap(),
            "10",
            "{way:?}"
        );
    }
}

//! Lakes as their writers leave them, and globs.

use super::*;

async fn with_files(policy: Policy, others: &[(&str, Bytes)]) -> Rig {
    let rig = session(store(), policy);
    for path in [
        "t/d=1/part-0.parquet",
        "t/d=2/part-0.parquet",
        "t/d=2/part-1.parquet",
    ] {
        put(&rig.store, path, &tiny()).await;
    }
    for (path, file) in others {
        put(&rig.store, path, file).await;
    }
    rig
}

#[tokio::test(start_paused = true)]
async fn what_spark_and_hive_leave_beside_the_data_is_not_data() {
    let junk = Bytes::from("no Parquet at all");
    let leftovers = [
        ("t/_SUCCESS", Bytes::new()),
        ("t/_committed_1", junk.clone()),
        ("t/_common_metadata", tiny()),
        ("t/.DS_Store", junk.clone()),
        ("t/d=1_$folder$", Bytes::new()),
        ("t/d=1/.part-0.parquet.crc", junk.clone()),
        ("t/d=1/._part-0.parquet", junk),
        ("t/_temporary/0/d=3/part-0.parquet", tiny()),
    ];
    for way in Way::ALL {
        for ignores in [true, false] {
            let rig = with_files(Policy::Adaptive, &leftovers).await;
            let rig = rig.with(
                "datafusion.execution.listing_table_ignore_subdirectory",
                ignores,
            );
            assert_eq!(
                way.select(&rig, "sum(id)", "t/").await.unwrap(),
                "135",
                "{way:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_hidden_file_that_stock_reads_is_still_read() {
    let hidden = [("t/d=1/_part-1.parquet", tiny()), ("t/d=2/.part-2", tiny())];
    for policy in [Policy::Off, Policy::Adaptive] {
        let rig = with_files(policy, &hidden).await;
        assert_eq!(
            Way::Create.select(&rig, "sum(id)", "t/").await.unwrap(),
            "225",
            "{policy}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn any_other_file_that_is_no_parquet_is_named_and_can_be_removed() {
    for way in Way::ALL {
        for junk in ["x", "an upload that broke off"] {
            let rig = with_files(Policy::Adaptive, &[("t/d=2/stray.parquet", junk.into())]).await;
            let error = way
                .select(&rig, "sum(id)", "t/")
                .await
                .unwrap_err()
                .to_string();
            assert!(error.contains("t/d=2/stray.parquet"), "{way:?}: {error}");
            rig.store
                .delete(&"t/d=2/stray.parquet".into())
                .await
                .unwrap();
            assert_eq!(
                way.select(&rig, "sum(id)", "t/").await.unwrap(),
                "135",
                "{way:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_glob_takes_files_and_folders_and_lists_from_its_fixed_prefix() {
    let globs = [
        ("t/d=2/*.parquet", "t/d=2", 2),
        ("t/*/part-?.parquet", "t", 3),
        ("t/d=[13]/", "t", 1),
        ("t/**/*-1.parquet", "t", 1),
    ];
    for way in Way::ALL {
        for (glob, prefix, files) in globs {
            let rig = with_files(Policy::Adaptive, &[]).await;
            let sum = way.select(&rig, "sum(id)", glob).await;
            assert_eq!(sum.unwrap(), (45 * files).to_string(), "{way:?}, {glob}");
            let mut lists = rig
                .store
                .requests()
                .into_iter()
                .filter(|r| r.kind == Kind::List);
            let is_log = |path: &Path| path.filename().unwrap().starts_with(['_', '.']);
            assert!(
                lists.all(|list| list.path.prefix_matches(&prefix.into()) || is_log(&list.path)),
                "{way:?}, {glob}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_glob_over_folders_keeps_their_partitions_and_takes_no_insert() {
    let rig = with_files(Policy::Adaptive, &[]).await;
    assert_eq!(
        Way::Create
            .select(&rig, "sum(id) FILTER (WHERE d = '2')", "t/*/*.parquet")
            .await
            .unwrap(),
        "90"
    );
    let error = rig
        .try_run("INSERT INTO t VALUES (1, '3')")
        .await
        .unwrap_err();
    assert!(error.to_string().contains("glob"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_name_that_looks_like_a_glob_is_a_name_first() {
    let rig = with_files(Policy::Adaptive, &[("t/d=2/part-[01].parquet", tiny())]).await;
    assert_eq!(
        Way::Create
            .select(&rig, "sum(id)", "t/d=2/part-[01].parquet")
            .await
            .unwrap(),
        "45"
    );
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_looks_like_a_glob_stays_a_folder_after_an_empty_result() {
    let paths = ["t[1]/d=1/0.parquet", "t1/d=2/0.parquet"];
    let rig = lake(Policy::Adaptive, paths.map(String::from)).await;
    rig.run("SET datafusion.runtime.list_files_cache_limit = '0K'")
        .await;
    Way::Create.open(&rig, "t[1]/").await.unwrap();
    for (day, rows) in [(2, "0"), (1, "10")] {
        let sql = format!("SELECT count(*) FROM t WHERE d = '{day}'");
        assert_eq!(rig.run(&sql).await.rows.text(), rows);
    }
}

#[tokio::test(start_paused = true)]
async fn a_glob_may_pass_through_plain_folders_above_the_partitions() {
    let paths = [
        "t/eu/d=1/a.parquet",
        "t/eu2/d=1/b.parquet",
        "t/us/d=2/c.parquet",
    ];
    for way in [Way::Create, Way::Url] {
        for glob in ["t/*/*/*.parquet", "t/**/*.parquet"] {
            let rig = lake(Policy::Adaptive, paths.map(String::from)).await;
            let table = way.open(&rig, glob).await.unwrap();
            for (filter, rows) in [("", "30"), ("WHERE d = '1'", "20")] {
                let count = ask(&rig, &format!("SELECT count(*) FROM {table} {filter}")).await;
                assert_eq!(count.unwrap(), rows, "{way:?}, {glob} {filter}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_question_mark_is_a_wildcard_also_after_a_folders_name() {
    let paths = ["t/1.parquet", "t/10.parquet", "t/11.parquet"];
    for way in Way::ALL {
        let rig = lake(Policy::Adaptive, paths.map(String::from)).await;
        let count = way.select(&rig, "count(*)", "t/??.parquet").await;
        assert_eq!(count.unwrap(), "20", "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_value_that_prints_otherwise_is_found_as_in_stock() {
    for policy in [Policy::Off, Policy::Adaptive] {
        let paths = ["t/rate=1.0/a.parquet", "t/rate=10.0/b.parquet"];
        let rig = lake(policy, paths.map(String::from)).await;
        let table = "t (id BIGINT, rate DOUBLE) STORED AS PARQUET PARTITIONED BY (rate)";
        rig.run(&format!(
            "CREATE EXTERNAL TABLE {table} LOCATION '{STORE}/t/'"
        ))
        .await;
        rig.run("SELECT count(*) FROM t").await;
        let count = rig.run("SELECT count(*) FROM t WHERE rate = 1.0").await;
        assert_eq!(count.rows.text(), "10", "{policy}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_wrote_nothing_leaves_a_table_without_rows() {
    for policy in [Policy::Off, Policy::Adaptive] {
        let rig = session(store(), policy);
        put(&rig.store, "t/_SUCCESS", &Bytes::new()).await;
        let count = Way::Create.select(&rig, "count(*)", "t/").await;
        assert_eq!(count.unwrap(), "0", "{policy}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_glob_takes_a_hidden_folder_only_by_its_name() {
    for way in Way::ALL {
        for (glob, sum) in [("t/*/_r*/*.parquet", "1"), ("t/*/*/*.parquet", "10")] {
            let rig = digits(&["a/_raw/0.parquet", "a/done/0.parquet"]).await;
            let found = way.select(&rig, "sum(id)", glob).await;
            assert_eq!(found.unwrap(), sum, "{way:?}, {glob}");
        }
    }
}

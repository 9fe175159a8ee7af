//! What the names of files and folders mean.

use super::*;

#[tokio::test(start_paused = true)]
async fn partition_values_are_compared_as_values() {
    let names = [
        "slot=08%3A30/f.parquet",
        "slot=k%3Dv/f.parquet",
        "slot=R%26D/f.parquet",
        "slot=a b/f.parquet",
    ];
    for way in [Way::Create, Way::Url, Way::PlainUrl, Way::RegisterParquet] {
        let rig = digits(&names).await;
        let table = match way {
            Way::RegisterParquet => {
                let columns = vec![("slot".into(), datafusion::arrow::datatypes::DataType::Utf8)];
                let options = ParquetReadOptions::new().table_partition_cols(columns);
                (rig.ctx
                    .register_parquet("t", format!("{STORE}/t/"), options))
                .await
                .unwrap();
                "t".into()
            }
            _ => way.open(&rig, "t/").await.unwrap(),
        };
        for (value, sum) in [
            ("08:30", "1"),
            ("k=v", "10"),
            ("R&D", "100"),
            ("a b", "1000"),
        ] {
            let sql = format!("SELECT sum(id) FROM {table} WHERE slot = '{value}'");
            assert_eq!(way.run(&rig, &sql).await.unwrap(), sum, "{way:?}, {value}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_declared_partition_column_is_parsed_and_an_inferred_one_is_text() {
    let rig = digits(&["hour=00/f.parquet", "hour=07/f.parquet", "hour=7/f.parquet"]).await;
    let table = "t (id BIGINT, hour INT) STORED AS PARQUET PARTITIONED BY (hour)";
    rig.run(&format!(
        "CREATE EXTERNAL TABLE {table} LOCATION '{STORE}/t/'"
    ))
    .await;
    assert_eq!(
        ask(&rig, "SELECT sum(id) FROM t WHERE hour = 7")
            .await
            .unwrap(),
        "110"
    );
    let sql = format!("SELECT sum(id) FROM '{STORE}/t/' WHERE hour = '07'");
    assert_eq!(ask(&rig, &sql).await.unwrap(), "10");
}

#[tokio::test(start_paused = true)]
async fn files_with_no_extension_count() {
    for way in Way::ALL {
        let rig = digits(&["000000_0", "20260309_083000_00001_abcde", "part-0.parquet"]).await;
        put(&rig.store, "t/README", &"notes".into()).await;
        assert_eq!(
            way.select(&rig, "sum(id)", "t/").await.unwrap(),
            "111",
            "{way:?}"
        );
    }
    let rig = digits(&["000000_0", "data"]).await;
    for (path, sum) in [("t/", "11"), ("t/000000_0", "1"), ("t/data", "10")] {
        assert_eq!(Way::Url.select(&rig, "sum(id)", path).await.unwrap(), sum);
    }
}

#[tokio::test(start_paused = true)]
async fn folder_markers_are_no_files() {
    for marker in ["t", "t/day=1", "t/day=2_$folder$"] {
        for (way, path) in [(Way::Create, "t/"), (Way::Url, "t/"), (Way::Url, "t")] {
            let rig = digits(&["day=1/f.parquet", "day=2/f.parquet"]).await;
            put(&rig.store, marker, &Bytes::new()).await;
            let sum = way
                .select(&rig, "sum(id) FILTER (WHERE day = '2')", path)
                .await;
            assert_eq!(sum.unwrap(), "10", "{way:?}, {marker}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_glob_that_matches_nothing_says_so() {
    for way in Way::ALL {
        let rig = digits(&["100.parquet", "101.parquet"]).await;
        let says = if way == Way::PlainUrl {
            "not found"
        } else {
            "No file matches"
        };
        assert_names(way.select(&rig, "sum(id)", "t/??.parquet").await, &[says]);
    }
}

#[tokio::test(start_paused = true)]
async fn plain_subfolders_follow_datafusions_setting() {
    for way in Way::ALL {
        for (ignores, sum) in [(true, "1"), (false, "11")] {
            let rig = digits(&["0.parquet", "HIVE_UNION_SUBDIR_1/0.parquet"]).await;
            let rig = rig.with(
                "datafusion.execution.listing_table_ignore_subdirectory",
                ignores,
            );
            assert_eq!(
                way.select(&rig, "sum(id)", "t/").await.unwrap(),
                sum,
                "{way:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_url_that_opens_no_table_says_why() {
    let rig = digits(&["f.parquet"]).await;
    put(&rig.store, "notes.xlsx", &"no Parquet at all".into()).await;
    assert_names(
        Way::Url.select(&rig, "*", "tt/").await,
        &["No files found", "sim://store/tt/"],
    );
    assert_names(
        Way::Url.select(&rig, "*", "notes.xlsx").await,
        &["notes.xlsx", "STORED AS"],
    );
    // A name like a file's is free for a table.
    ask(&rig, r#"CREATE TABLE "a.b" AS SELECT 1"#)
        .await
        .unwrap();
    assert_eq!(ask(&rig, r#"SELECT * FROM "a.b""#).await.unwrap(), "1");
}

#[tokio::test(start_paused = true)]
async fn rows_do_not_depend_on_the_policy() {
    for &policy in Policy::ALL {
        let rig = digits(&[
            "slot=a%3Ab/000000_0",
            "slot=a%3Ab/f.parquet",
            "_temporary/f.parquet",
        ])
        .await;
        let rig = rig.with("readahead.policy", policy);
        let sql = format!("SELECT sum(id) FROM '{STORE}/t/' WHERE slot = 'a:b'");
        assert_eq!(ask(&rig, &sql).await.unwrap(), "11", "{policy}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_outside_the_partition_folders_is_null_in_their_columns() {
    for way in [Way::Create, Way::Url] {
        let rig = digits(&["a.parquet", "d=1/a.parquet", "d=1/h=1/a.parquet"]).await;
        let table = way.open(&rig, "t/").await.unwrap();
        for (filter, sum) in [
            ("true", "111"),
            ("d = '1'", "110"),
            ("d IS NULL", "1"),
            ("d = '1' AND h IS NULL", "10"),
            ("h <> '2'", "100"),
        ] {
            let sql = format!("SELECT sum(id) FROM {table} WHERE {filter}");
            assert_eq!(ask(&rig, &sql).await.unwrap(), sum, "{way:?}, {filter}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn null_never_hides_a_value_of_a_file_outside_the_partition_folders() {
    for way in [Way::Create, Way::Url] {
        let rig = digits(&["d=1/a.parquet"]).await;
        let old = file_of(&[("id", int(10)), ("d", int(1))]);
        put(&rig.store, "t/old.parquet", &old).await;
        let table = way.open(&rig, "t/").await.unwrap();
        let sum = format!("SELECT sum(id) FROM {table}");
        assert_eq!(ask(&rig, &sum).await.unwrap(), "11", "{way:?}");
        for rest in ["WHERE d = '1'", "GROUP BY d"] {
            let outcome = ask(&rig, &format!("{sum} {rest}")).await;
            assert_names(outcome, &["t/old.parquet", "d=…"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_names_no_value_of_the_declared_type_is_null_or_named() {
    let rig = digits(&["h=1/a.parquet", "h=NULL/a.parquet", "h=/a.parquet"]).await;
    let table = "t (id BIGINT, h INT) STORED AS PARQUET PARTITIONED BY (h)";
    let create = format!("CREATE EXTERNAL TABLE {table} LOCATION '{STORE}/t/'");
    rig.run(&create).await;
    let sum = |filter: &str| format!("SELECT sum(id) FROM t WHERE {filter}");
    assert_eq!(ask(&rig, &sum("h IS NULL")).await.unwrap(), "110");
    put(&rig.store, "t/h=late/a.parquet", &row(1000)).await;
    assert_eq!(ask(&rig, &sum("h = 1")).await.unwrap(), "1");
    assert_names(ask(&rig, &sum("h > 0")).await, &["t/h=late/"]);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_a_url_must_escape_says_how() {
    let rig = digits(&["a#1/f.parquet", "a/f.parquet", "8%3A30/f.parquet"]).await;
    for way in [Way::Create, Way::Url] {
        assert_names(way.select(&rig, "sum(id)", "t/a#1/").await, &["%23"]);
    }
    assert_names(Way::Url.select(&rig, "id", "t/8%3A30/").await, &["%25"]);
    for (path, id) in [("t/a%231/", "1"), ("t/8%253A30/", "100")] {
        assert_eq!(Way::Url.select(&rig, "id", path).await.unwrap(), id);
    }
}

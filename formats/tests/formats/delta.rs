//! What a Delta log says is what is read, or the table is refused.

use readahead_table_writer::{Checkpoint, DeltaWriter, Place, delta_fields, parquet};
use serde_json::{Value, json};

use crate::lake::*;

fn create(name: &str, options: &str) -> String {
    format!("CREATE EXTERNAL TABLE {name} STORED AS DELTA LOCATION {{t}} OPTIONS ({options})")
}

#[tokio::test]
async fn each_statement_sees_the_latest_commit_and_reads_only_the_new_ones() {
    let mut table = delta_table(&[]);
    add_to_delta(&mut table, 0..10);
    let lake = Lake::with(table.commit()).await;
    lake.run("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION {t}")
        .await;
    let queries = [COUNT_AND_SUM, "SELECT count(*), sum(id) FROM t"];
    for sql in queries {
        assert_eq!(lake.run(sql).await, count_and_sum(0..10));
    }

    table.remove("data-0.parquet");
    add_to_delta(&mut table, 10..15);
    lake.put(table.commit()).await;
    for sql in queries {
        assert_eq!(lake.run(sql).await, count_and_sum(10..15));
        assert_eq!(lake.read("_log"), ["_delta_log/00000000000000000001.json"]);
        assert_eq!(lake.run(sql).await, count_and_sum(10..15));
        assert!(lake.read("_log").is_empty());
    }
}

#[tokio::test]
async fn a_table_that_was_made_anew_is_not_taken_for_the_old_one() {
    let lake = Lake::with(vec![]).await;
    for range in [0..10, 20..25] {
        let mut table = delta_table(&[]);
        add_to_delta(&mut table, range.clone());
        lake.put(table.commit()).await;
        assert_eq!(lake.run(COUNT_AND_SUM).await, count_and_sum(range));
    }
}

#[tokio::test]
async fn a_checkpoint_stands_for_the_commits_before_it() {
    for kind in [Checkpoint::Classic, Checkpoint::Parts(3), Checkpoint::V2] {
        let (mut table, mut files) = (delta_table(&["deletionVectors", "v2Checkpoint"]), vec![]);
        for first in [0, 10, 20, 30] {
            add_to_delta(&mut table, first..first + 10);
            files.extend(table.commit());
        }
        table.delete_rows("data-10.parquet", &[0, 1], Place::File);
        files.extend(table.commit());
        files.retain(|(name, _)| !name.ends_with(".json") || name.ends_with("4.json"));
        files.extend(table.checkpoint(kind));
        table.remove("data-0.parquet");
        files.extend(table.commit());
        let lake = Lake::with(files).await;
        assert_eq!(
            lake.run(COUNT_AND_SUM).await,
            count_and_sum(12..40),
            "{kind:?}"
        );
    }
}

#[tokio::test]
async fn an_earlier_version_is_chosen_by_its_number_or_its_time() {
    let (mut table, mut files) = (delta_table(&["deletionVectors"]), vec![]);
    table.add_writer_feature("inCommitTimestamp");
    table.set_property("delta.enableInCommitTimestamps", "true");
    for day in 0..3 {
        add_to_delta(&mut table, day * 10..day * 10 + 10);
        files.extend(table.commit_at((day + 1) * 86_400_000));
    }
    let lake = Lake::with(files).await;
    lake.run(&create("numbered", "'version' '0'")).await;
    lake.run(&create("dated", "'timestamp' '1970-01-03 12:00:00'"))
        .await;
    assert_eq!(lake.run("SELECT max(id + 0) FROM numbered").await, "9");
    assert_eq!(lake.run("SELECT max(id + 0) FROM dated").await, "19");
    for (options, words) in [
        ("'version' '7'", "no version 7: the latest is 2"),
        ("'version' 'last'", "'version' cannot be 'last'"),
        ("'timestamp' 'noon'", "'timestamp' cannot be 'noon'"),
        ("'timestamp' '1970-01-01'", "imestamp"),
        ("'version' '1', 'timestamp' '1970-01-03'", "not both"),
        ("'verison' '1'", "Unknown option 'verison'"),
    ] {
        lake.assert_refused(&create("wrong", options), &[words])
            .await;
    }
}

#[tokio::test]
async fn partition_values_come_from_the_log_with_their_types() {
    let fields = delta_fields(&[("id", "long"), ("day", "date"), ("city", "string")]);
    let mut table = DeltaWriter::new(fields, &["day", "city"], &[]);
    for (id, city) in (0..).zip([Some("São Paulo"), Some("a/b=c%20"), None]) {
        let partition = json!({"day": format!("2026-03-0{}", id + 1), "city": city});
        let name = format!("city=100% wrong/data-{id}.parquet");
        table.add(&name, ids(id..id + 1), partition, Value::Null);
    }
    let lake = Lake::with(table.commit()).await;
    assert_eq!(
        lake.run("SELECT id, day + 1, city FROM {t} ORDER BY id")
            .await,
        "0,2026-03-02,São Paulo; 1,2026-03-03,a/b=c%20; 2,2026-03-04,NULL"
    );
    assert_eq!(lake.run("SELECT id FROM {t} WHERE city IS NULL").await, "2");
    assert_eq!(
        lake.run("SELECT id FROM {t} WHERE day < '2026-03-02'")
            .await,
        "0"
    );
    assert_eq!(lake.read("data-").len(), 1);
}

fn mapped(name: &str, kind: Value, id: i32) -> Value {
    json!({"name": name, "type": kind, "nullable": true, "metadata": {
        "delta.columnMapping.id": id, "delta.columnMapping.physicalName": format!("col{id}"),
    }})
}

#[tokio::test]
async fn mapped_columns_are_found_by_their_physical_name_or_their_id() {
    // By id, the names in the file say nothing. These are those of other columns.
    for (mode, [a, point, x]) in [
        ("name", ["col1", "col2", "col3"]),
        ("id", ["col4", "col1", "x"]),
    ] {
        let inner = json!({"type": "struct", "fields": [mapped("east", "long".into(), 3)]});
        let fields = json!([
            mapped("renamed", "long".into(), 1),
            mapped("point", inner, 2),
            mapped("added", "long".into(), 4),
        ]);
        let mut table = DeltaWriter::new(fields, &[], &["columnMapping"]);
        table.set_property("delta.columnMapping.mode", mode);
        table.set_property("delta.columnMapping.maxColumnId", "4");
        let stored = format!(
            "optional int64 {a} = 1; optional group {point} = 2 {{ optional int64 {x} = 3; }}"
        );
        let file = parquet(&stored, (1..4).map(|n| json!({a: n, point: {x: n * 10}})));
        table.add("data.parquet", file, json!({}), Value::Null);
        let lake = Lake::with(table.commit()).await;
        let sql = "SELECT * FROM {t} WHERE renamed > 1 AND point.east < 30";
        assert_eq!(lake.run(sql).await, "2,{east: 20},NULL", "{mode}");
    }
}

#[tokio::test]
async fn a_widened_column_reads_the_files_from_before() {
    let mut table = DeltaWriter::new(delta_fields(&[("id", "integer")]), &[], &["typeWidening"]);
    let narrow = parquet("optional int32 id;", [json!({"id": 7})]);
    table.add("narrow.parquet", narrow, json!({}), Value::Null);
    let mut files = table.commit();
    table.set_fields(delta_fields(&[("id", "long")]));
    add_to_delta(&mut table, 1 << 40..(1 << 40) + 1);
    files.extend(table.commit());
    let lake = Lake::with(files).await;
    let sql = "SELECT id FROM {t} WHERE id < 9000000000000 ORDER BY id";
    assert_eq!(lake.run(sql).await, "7; 1099511627776");
}

#[tokio::test]
async fn what_cannot_be_read_is_refused_by_name() {
    let lake = Lake::with(delta_table(&["rowsInReverse"]).commit()).await;
    lake.assert_refused(COUNT_AND_SUM, &["Delta", "rowsInReverse"])
        .await;

    let fields = delta_fields(&[("id", "long"), ("doc", "variant")]);
    let mut table = DeltaWriter::new(fields, &[], &["variantType"]);
    add_to_delta(&mut table, 0..10);
    let lake = Lake::with(table.commit()).await;
    lake.assert_refused("SELECT * FROM {t}", &["doc", "variant"])
        .await;
    assert_eq!(lake.run(COUNT_AND_SUM).await, count_and_sum(0..10));
}

#[tokio::test]
async fn a_missing_or_damaged_file_is_named() {
    let mut table = delta_table(&["deletionVectors"]);
    add_to_delta(&mut table, 0..10);
    add_to_delta(&mut table, 10..20);
    let lake = Lake::with(table.commit()).await;
    table.delete_rows("data-10.parquet", &[3], Place::File);
    let mut files = table.commit();
    let mut vector = files[0].1.to_vec();
    vector[12] ^= 1;
    files[0].1 = vector.into();
    lake.put(files).await;
    lake.assert_refused(COUNT_AND_SUM, &["deletion_vector_", "checksum"])
        .await;

    lake.delete("data-0.parquet").await;
    let sql = "SELECT id FROM {t} WHERE id < 5";
    lake.assert_refused(sql, &["data-0.parquet"]).await;
}

#[tokio::test]
async fn a_log_with_a_gap_is_refused() {
    let (mut table, mut files) = (delta_table(&[]), vec![]);
    for first in [0, 10, 20] {
        add_to_delta(&mut table, first..first + 10);
        files.extend(table.commit());
    }
    files.retain(|(name, _)| !name.ends_with("1.json"));
    let lake = Lake::with(files).await;
    lake.assert_refused(COUNT_AND_SUM, &["Cannot read the Delta table"])
        .await;
}

#[tokio::test]
async fn nothing_is_written_to_it() {
    let lake = Lake::with(delta_table(&[]).commit()).await;
    lake.run("CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION {t}")
        .await;
    for sql in [
        "INSERT INTO t VALUES (1)",
        "DELETE FROM t",
        "UPDATE t SET id = 1",
    ] {
        lake.assert_refused(sql, &["DELTA", "read-only"]).await;
    }
    let copy = "COPY (SELECT 1 AS id) TO 's3://bucket/t/new.parquet'";
    lake.assert_refused(copy, &["Delta"]).await;
    assert_eq!(lake.run("SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn a_file_that_is_removed_in_another_spelling_is_refused() {
    let url = format!("{}/data-0.parquet", ROOT.trim_end_matches('/'));
    let path = &url[url.match_indices('/').nth(2).unwrap().0..];
    for (added, removed) in [(path, url.as_str()), (url.as_str(), path)] {
        let mut table = delta_table(&[]);
        add_to_delta(&mut table, 0..10);
        let lake = Lake::with(table.commit()).await;
        let size = table.remove("data-0.parquet")["size"].as_u64().unwrap();
        table.name(added, size, json!({}), Value::Null);
        lake.put(table.commit()).await;
        assert_eq!(lake.run(COUNT_AND_SUM).await, count_and_sum(0..10));

        // One commit moves it to the other spelling, and the next one back.
        for (from, to) in [(added, removed), (removed, added)] {
            table.remove(from);
            table.name(to, size, json!({}), Value::Null);
            lake.put(table.commit()).await;
            assert_eq!(lake.run(COUNT_AND_SUM).await, count_and_sum(0..10));
        }

        table.name(removed, size, json!({}), Value::Null);
        table.commit();
        table.remove(removed);
        let removal = table.commit().remove(0).1;
        lake.put(vec![(format!("_delta_log/{:020}.json", 4), removal)])
            .await;
        lake.assert_refused(COUNT_AND_SUM, &[&format!("'{added}' and as '{removed}'")])
            .await;
    }
}

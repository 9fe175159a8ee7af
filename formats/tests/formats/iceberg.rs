//! What an Iceberg table's metadata says is what is read, or the table is refused.

use iceberg::spec::{DataFileFormat, Literal, Struct};
use readahead_table_writer::{IcebergWriter, iceberg_fields, parquet};
use serde_json::json;

use crate::lake::*;

#[tokio::test]
async fn every_version_is_read_by_its_hint_its_metadata_file_or_a_snapshot() {
    for version in 1..=3 {
        let mut table = iceberg_table(version);
        add_to_iceberg(&mut table, 0..10);
        let lake = Lake::with(table.commit()).await;
        let first = format!("'{}'", table.url(&table.metadata_name()));
        lake.run("CREATE EXTERNAL TABLE t STORED AS ICEBERG LOCATION {t}")
            .await;
        assert_eq!(lake.run(COUNT_AND_SUM).await, count_and_sum(0..10));

        table.truncate();
        add_to_iceberg(&mut table, 10..15);
        lake.put(table.commit()).await;
        let create = "CREATE EXTERNAL TABLE old STORED AS ICEBERG LOCATION {t} OPTIONS";
        lake.assert_refused(&format!("{create} ('snapshot_id' '9')"), &["no snapshot 9"])
            .await;
        lake.run(&format!("{create} ('snapshot_id' '1')")).await;
        for (name, ids) in [
            ("{t}", 10..15),
            ("t", 10..15),
            (&first, 0..10),
            ("old", 0..10),
        ] {
            let rows = lake.run(&COUNT_AND_SUM.replace("{t}", name)).await;
            assert_eq!(rows, count_and_sum(ids), "{name} in version {version}");
        }
    }
}

#[tokio::test]
async fn a_hint_may_lag_but_is_never_guessed() {
    let mut table = iceberg_table(2);
    add_to_iceberg(&mut table, 0..10);
    let lake = Lake::with(table.commit()).await;
    add_to_iceberg(&mut table, 10..15);
    let mut files = table.commit();
    files.retain(|(name, _)| !name.contains("hint"));
    lake.put(files).await;
    assert_eq!(lake.run(COUNT_AND_SUM).await, count_and_sum(0..15));

    lake.delete("metadata/version-hint.text").await;
    lake.assert_refused(COUNT_AND_SUM, &["Iceberg", "version-hint.text"])
        .await;
}

#[tokio::test]
async fn columns_go_by_their_ids_through_every_change_of_the_schema() {
    let point = |fields| json!({"type": "struct", "fields": fields});
    let mut fields = iceberg_fields(&[(1, "old", "int"), (2, "dropped", "long"), (3, "point", "")]);
    fields[2]["type"] = point(iceberg_fields(&[(4, "x", "float")]));
    let mut table = IcebergWriter::new(ROOT, 3, fields);
    let file = parquet(
        "optional int32 old = 1; optional int64 dropped = 2; optional group point = 3 { optional float x = 4; }",
        [json!({"old": 7, "dropped": 8, "point": {"x": 1.5}})],
    );
    let entry = table.store("data.parquet", file, 1);
    table.add(&entry);
    let mut files = table.commit();

    let mut fields = iceberg_fields(&[
        (5, "old", "int"),
        (1, "renamed", "long"),
        (3, "point", ""),
        (6, "dropped", "long"),
    ]);
    fields[2]["type"] = point(iceberg_fields(&[(7, "x", "float"), (4, "east", "double")]));
    fields[3]["initial-default"] = 42.into();
    table.set_fields(fields);
    files.extend(table.commit());
    let lake = Lake::with(files).await;
    let row = "NULL,7,{x: NULL, east: 1.5},42";
    assert_eq!(lake.run("SELECT * FROM {t}").await, row);
    let filter = "old IS NULL AND renamed = 7 AND dropped = 42 AND point.east > 1";
    assert_eq!(
        lake.run(&format!("SELECT * FROM {{t}} WHERE {filter}"))
            .await,
        row
    );
}

#[tokio::test]
async fn a_file_without_ids_needs_a_name_mapping() {
    let mut table = iceberg_table(2);
    let file = parquet("optional int64 legacy;", [json!({"legacy": 7})]);
    let entry = table.store("data.parquet", file, 1);
    table.add(&entry);
    let lake = Lake::with(table.commit()).await;
    lake.assert_refused(COUNT_AND_SUM, &["name mapping"]).await;

    let mapping = json!([{"field-id": 1, "names": ["id", "legacy"]}]);
    table.set_property("schema.name-mapping.default", &mapping.to_string());
    lake.put(table.commit()).await;
    assert_eq!(lake.run(COUNT_AND_SUM).await, "1,7");
}

#[tokio::test]
async fn what_cannot_be_read_is_refused_by_name() {
    let mut table = iceberg_table(3);
    add_to_iceberg(&mut table, 0..10);
    let lake = Lake::with(table.commit()).await;
    let (name, valid) = (table.metadata_name(), table.metadata());
    for (pointer, value, words) in [
        ("/format-version", json!(4), "format version 4"),
        (
            "/schemas/0/fields/0/type",
            json!("geometry"),
            "the type geometry",
        ),
        (
            "/schemas/0/fields/0/type",
            json!("variant"),
            "the type variant",
        ),
    ] {
        let mut metadata = valid.clone();
        *metadata.pointer_mut(pointer).unwrap() = value;
        lake.put(vec![(name.clone(), metadata.to_string().into())])
            .await;
        lake.assert_refused("SELECT id FROM {t}", &[words]).await;
    }

    for word in ["orc", "encrypted", "local file"] {
        table.truncate();
        let mut entry = iceberg_entry(&mut table, 0..10);
        table.add(match word {
            "orc" => entry.file_format(DataFileFormat::Orc),
            "encrypted" => entry.key_metadata(Some(vec![1])),
            _ => entry.file_path("file:///data-0.parquet".into()),
        });
        lake.put(table.commit()).await;
        lake.assert_refused(COUNT_AND_SUM, &["data-0.parquet", word])
            .await;
    }
}

#[tokio::test]
async fn metadata_that_breaks_only_a_writers_rules_is_read() {
    let mut table = iceberg_table(2);
    add_to_iceberg(&mut table, 0..10);
    let lake = Lake::with(table.commit()).await;
    let mut metadata = table.metadata();
    let added =
        json!({"id": 2, "name": "n", "type": "int", "required": false, "initial-default": 3});
    (metadata["schemas"][0]["fields"].as_array_mut().unwrap()).push(added);
    metadata["current-snapshot-id"] = (u64::MAX - 7).into();
    metadata["snapshots"][0]["snapshot-id"] = metadata["current-snapshot-id"].clone();
    metadata["refs"] = json!({"gone": {"snapshot-id": 77, "type": "tag"}});
    lake.put(vec![(table.metadata_name(), metadata.to_string().into())])
        .await;
    assert_eq!(lake.run("SELECT sum(id), sum(n) FROM {t}").await, "45,30");
}

/// Version 1 keeps a partition field that was removed, with the transform `void`.
#[tokio::test]
async fn a_column_that_was_a_partition_may_be_dropped() {
    let fields = iceberg_fields(&[(1, "id", "long"), (2, "part", "int")]);
    let mut table = IcebergWriter::new(ROOT, 1, fields);
    table.set_partitions(&[(2, "identity")]);
    let mut entry = iceberg_entry(&mut table, 0..10);
    table.add(entry.partition(Struct::from_iter([Some(Literal::int(7))])));
    let mut files = table.commit();
    table.set_partitions(&[(2, "void")]);
    table.set_fields(iceberg_fields(&[(1, "id", "long")]));
    files.extend(table.commit());
    let lake = Lake::with(files).await;
    assert_eq!(lake.run(COUNT_AND_SUM).await, count_and_sum(0..10));
}

#[tokio::test]
async fn a_wrong_size_in_a_manifest_loses_no_row() {
    let size = ids(0..250).len() as u64;
    for logged in [size - 20, size + 20, size * 900, size / 4] {
        let mut table = iceberg_table(2);
        let mut data = iceberg_entry(&mut table, 0..250);
        let mut deletes = table.position_deletes("deletes.parquet", &[("data-0.parquet", 0)]);
        table.add(data.file_size_in_bytes(logged));
        table.add(deletes.file_size_in_bytes(logged));
        let lake = Lake::with(table.commit()).await;
        match logged > size / 2 {
            true => assert_eq!(lake.run(COUNT_AND_SUM).await, count_and_sum(1..250)),
            false => {
                lake.assert_refused(COUNT_AND_SUM, &["data-0.parquet", "log says"])
                    .await
            }
        }
    }
}

#[tokio::test]
async fn a_missing_file_is_named() {
    for name in [
        "data-0.parquet",
        "metadata/1-data.avro",
        "metadata/snap-1.avro",
    ] {
        let mut table = iceberg_table(2);
        add_to_iceberg(&mut table, 0..10);
        let lake = Lake::with(table.commit()).await;
        lake.delete(name).await;
        lake.assert_refused(COUNT_AND_SUM, &[name]).await;
    }
}

#[tokio::test]
async fn nothing_is_written_to_it() {
    let lake = Lake::with(iceberg_table(2).commit()).await;
    lake.run("CREATE EXTERNAL TABLE t STORED AS ICEBERG LOCATION {t}")
        .await;
    lake.assert_refused("INSERT INTO t VALUES (1)", &["ICEBERG", "read-only"])
        .await;
    let copy = "COPY (SELECT 1 AS id) TO 's3://bucket/t/data/new.parquet'";
    lake.assert_refused(copy, &["Iceberg"]).await;
    assert_eq!(lake.run("SELECT count(*) FROM t").await, "0");
}

//! An Iceberg scan opens few manifests and files, and trusts statistics only as far as they are exact.

use iceberg::spec::{Datum, Literal, Struct};
use readahead_table_writer::{IcebergWriter, iceberg_fields, parquet};
use serde_json::json;

use crate::lake::*;

const MICROS_PER_DAY: i64 = 86_400_000_000;

#[tokio::test]
async fn the_manifests_bounds_prune_before_any_footer() {
    let mut table = iceberg_table(2);
    (0..100).for_each(|file| add_to_iceberg(&mut table, file * 10..file * 10 + 10));
    let lake = Lake::with(table.commit()).await;
    assert_eq!(lake.run("SELECT id FROM {t} WHERE id = 555").await, "555");
    assert_eq!(lake.read("data-"), ["data-550.parquet"]);
    let sql = "SELECT count(*), min(id), max(id) FROM {t}";
    assert_eq!(lake.run(sql).await, "1000,0,999");
    assert!(lake.read("data-").is_empty() && lake.read(".avro").is_empty());
}

/// No file has bounds, so only its partition can rule it out.
#[tokio::test]
async fn hidden_partitions_prune_manifests_and_files_under_each_spec() {
    let fields = iceberg_fields(&[(1, "id", "long"), (2, "at", "timestamp")]);
    let (mut table, mut files) = (IcebergWriter::new(ROOT, 2, fields), vec![]);
    let mut commit = |table: &mut IcebergWriter, id: i64, day: i64, partition: Literal| {
        let file = parquet(
            "optional int64 id = 1; optional int64 at (TIMESTAMP(MICROS,false)) = 2;",
            [json!({"id": id, "at": day * MICROS_PER_DAY + 1})],
        );
        let mut entry = table.store(&format!("data-{id}.parquet"), file, 1);
        table.add(entry.partition(Struct::from_iter([Some(partition)])));
        files.extend(table.commit());
    };
    table.set_partitions(&[(2, "month")]);
    commit(&mut table, 1, 70, Literal::int(2));
    commit(&mut table, 2, 100, Literal::int(3));
    table.set_partitions(&[(2, "day")]);
    commit(&mut table, 3, 100, Literal::date(100));
    commit(&mut table, 4, 101, Literal::date(101));
    // The specification's example: 34 has the hash 2017239379.
    table.set_partitions(&[(1, "bucket[16]")]);
    commit(&mut table, 34, 0, Literal::int(2017239379 % 16));
    table.set_partitions(&[(1, "truncate[10]")]);
    commit(&mut table, 57, 0, Literal::long(50));
    let lake = Lake::with(files).await;

    let day = "SELECT id FROM {t} WHERE at >= '1970-04-11' AND at < '1970-04-12' ORDER BY id";
    assert_eq!(lake.run(day).await, "2; 3");
    let opened = [2, 3, 34, 57].map(|id| format!("data-{id}.parquet"));
    assert_eq!(lake.read("data-"), opened);
    assert_eq!(lake.read("-data.avro").len(), 4);
    for (id, spared) in [(34, "data-57"), (57, "data-34")] {
        let sql = format!("SELECT id FROM {{t}} WHERE id = {id}");
        assert_eq!(lake.run(&sql).await, id.to_string());
        assert!(lake.read(spared).is_empty(), "{sql}");
    }
}

#[tokio::test]
async fn bounds_that_were_cut_or_leave_out_nan_do_not_answer() {
    let fields = iceberg_fields(&[(1, "s", "string"), (2, "x", "double")]);
    let mut table = IcebergWriter::new(ROOT, 2, fields);
    let file = parquet(
        "optional binary s (STRING) = 1; optional double x = 2;",
        [
            json!({"s": "abc", "x": 1.0}),
            json!({"s": "abd", "x": "NaN"}),
        ],
    );
    let mut entry = table.store("data.parquet", file, 2);
    entry
        .null_value_counts([(1, 0), (2, 0)].into())
        .lower_bounds([(1, Datum::string("ab")), (2, Datum::double(1.0))].into())
        .upper_bounds([(1, Datum::string("ac")), (2, Datum::double(1.0))].into());
    table.add(&entry);
    let lake = Lake::with(table.commit()).await;
    let sql = "SELECT min(s), max(s), max(x) FROM {t}";
    assert_eq!(lake.run(sql).await, "abc,abd,NaN");
}

#[tokio::test]
async fn a_truncated_partition_holds_every_string_that_begins_with_it() {
    for prefix in ["a", "\u{d7ff}", "\u{10ffff}"] {
        let text = format!("{prefix}\u{10ffff}z");
        let mut table = IcebergWriter::new(ROOT, 2, iceberg_fields(&[(1, "s", "string")]));
        table.set_partitions(&[(1, "truncate[1]")]);
        let file = parquet("optional binary s (STRING) = 1;", [json!({"s": text})]);
        let mut entry = table.store("data.parquet", file, 1);
        table.add(entry.partition(Struct::from_iter([Some(Literal::string(prefix))])));
        let lake = Lake::with(table.commit()).await;
        let sql = format!("SELECT s FROM {{t}} WHERE s = '{text}'");
        assert_eq!(lake.run(&sql).await, text);
    }
}

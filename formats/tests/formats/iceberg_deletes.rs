//! Iceberg's three kinds of deletes, and the files that each applies to.

use iceberg::spec::{DataContentType, DataFileFormat, Literal, Struct};
use readahead_table_writer::{IcebergWriter, iceberg_fields, parquet};
use serde_json::json;

use crate::lake::*;

fn without(all: std::ops::Range<i64>, deleted: &[i64]) -> String {
    count_and_sum(all.filter(|id| !deleted.contains(id)))
}

#[tokio::test]
async fn position_deletes_remove_rows_of_the_files_that_they_name() {
    let mut table = iceberg_table(2);
    add_to_iceberg(&mut table, 0..250);
    add_to_iceberg(&mut table, 250..260);
    let rows = [
        ("data-0.parquet", 0),
        ("data-0.parquet", 149),
        ("data-250.parquet", 9),
    ];
    let entry = table.position_deletes("deletes.parquet", &rows);
    table.add(&entry);
    let lake = Lake::with(table.commit()).await;
    assert_eq!(
        lake.run(COUNT_AND_SUM).await,
        without(0..260, &[0, 149, 259])
    );
    let sql = "SELECT count(*), min(id), max(id) FROM {t}";
    assert_eq!(lake.run(sql).await, "257,1,258");
    let sql = "SELECT id FROM {t} WHERE id BETWEEN 148 AND 150";
    assert_eq!(lake.run(sql).await, "148; 150");
}

#[tokio::test]
async fn a_deletion_vector_replaces_earlier_position_deletes() {
    let mut table = iceberg_table(3);
    add_to_iceberg(&mut table, 0..10);
    add_to_iceberg(&mut table, 10..20);
    let rows = [("data-0.parquet", 1), ("data-10.parquet", 1)];
    let entry = table.position_deletes("deletes.parquet", &rows);
    table.add(&entry);
    let mut files = table.commit();
    let entry = table.vector("vector.puffin", "data-0.parquet", &[1, 2]);
    table.add(&entry);
    files.extend(table.commit());
    let lake = Lake::with(files).await;
    assert_eq!(lake.run(COUNT_AND_SUM).await, without(0..20, &[1, 2, 11]));
    assert_eq!(lake.run("SELECT id FROM {t} WHERE id < 4").await, "0; 3");
    assert!(lake.read("deletes.parquet").is_empty());
}

#[tokio::test]
async fn an_equality_delete_removes_older_rows_of_its_partition() {
    let fields = iceberg_fields(&[(1, "id", "long"), (2, "part", "int")]);
    let mut table = IcebergWriter::new(ROOT, 2, fields);
    table.set_partitions(&[(2, "identity")]);
    let add = |table: &mut IcebergWriter, name: &str, part, ids: &[Option<i64>]| {
        let file = parquet(
            "optional int64 id = 1;",
            ids.iter().map(|id| json!({"id": id})),
        );
        let mut entry = table.store(name, file, ids.len() as u64);
        if name.starts_with("deletes") {
            entry
                .content(DataContentType::EqualityDeletes)
                .equality_ids(Some(vec![1]));
        }
        table.add(entry.partition(Struct::from_iter([Some(Literal::int(part))])));
    };
    add(&mut table, "a.parquet", 0, &[Some(1), Some(2), None]);
    add(&mut table, "b.parquet", 1, &[Some(1), None]);
    let mut files = table.commit();
    add(&mut table, "deletes.parquet", 0, &[Some(1), Some(3), None]);
    add(&mut table, "same-commit.parquet", 0, &[Some(3)]);
    files.extend(table.commit());
    let lake = Lake::with(files).await;
    let sql = "SELECT part, id FROM {t} ORDER BY 1, 2";
    assert_eq!(lake.run(sql).await, "0,2; 0,3; 1,1; 1,NULL");

    // Without a partition it applies to all, and by a column that has been dropped since.
    table.set_partitions(&[]);
    let mut entry = table.store("global.parquet", ids(1..3), 2);
    table.add(
        entry
            .content(DataContentType::EqualityDeletes)
            .equality_ids(Some(vec![1])),
    );
    lake.put(table.commit()).await;
    table.set_fields(iceberg_fields(&[(2, "part", "int")]));
    lake.put(table.commit()).await;
    assert_eq!(lake.run("SELECT * FROM {t} ORDER BY 1").await, "0; 1");
}

#[tokio::test]
async fn a_limit_loads_few_deletes() {
    let mut table = iceberg_table(3);
    for first in (0..1000).step_by(10) {
        add_to_iceberg(&mut table, first..first + 10);
        let entry = table.vector(
            &format!("{first}.puffin"),
            &format!("data-{first}.parquet"),
            &[0],
        );
        table.add(&entry);
    }
    let lake = Lake::with(table.commit()).await;
    let rows = lake.run("SELECT id % 10 FROM {t} LIMIT 5").await;
    assert_eq!(rows, "1; 2; 3; 4; 5");
    assert_eq!(
        (lake.read("data-").len(), lake.read("puffin").len()),
        (1, 1)
    );
}

#[tokio::test]
async fn deletes_that_cannot_be_applied_are_refused() {
    let mut table = iceberg_table(2);
    add_to_iceberg(&mut table, 0..10);
    let entry = table.position_deletes("deletes.parquet", &[("data-0.parquet", 0)]);
    table.add(&entry);
    let lake = Lake::with(table.commit()).await;
    lake.delete("deletes.parquet").await;
    lake.assert_refused(COUNT_AND_SUM, &["deletes.parquet"])
        .await;

    let mut entry = table.position_deletes("deletes.bin", &[("data-0.parquet", 0)]);
    table.add(entry.file_format(DataFileFormat::Avro));
    lake.put(table.commit()).await;
    lake.assert_refused(COUNT_AND_SUM, &["deletes.bin", "avro"])
        .await;
}

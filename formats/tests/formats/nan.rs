//! A log's bounds leave out NaN, so they rule out a file only under a filter that drops it.

use iceberg::spec::Datum;
use readahead_table_writer::{DeltaWriter, IcebergWriter, delta_fields, iceberg_fields, parquet};
use serde_json::json;

use crate::lake::*;

/// Each file has one number, and one NaN.
const FILES: [(f64, &str); 2] = [(1.0, "NaN"), (10.0, "-NaN")];

fn file(number: f64, nan: &str) -> bytes::Bytes {
    let rows = [json!({"x": number}), json!({"x": nan})];
    parquet("optional double x = 1;", rows)
}

async fn delta() -> Lake {
    let mut table = DeltaWriter::new(delta_fields(&[("x", "double")]), &[], &[]);
    for (x, nan) in FILES {
        let (bounds, nulls) = (json!({"x": x}), json!({"x": 0}));
        let stats =
            json!({"numRecords": 2, "minValues": bounds, "maxValues": bounds, "nullCount": nulls});
        table.add(&format!("data-{x}.parquet"), file(x, nan), json!({}), stats);
    }
    Lake::with(table.commit()).await
}

async fn iceberg() -> Lake {
    let mut table = IcebergWriter::new(ROOT, 2, iceberg_fields(&[(1, "x", "double")]));
    for (x, nan) in FILES {
        let mut entry = table.store(&format!("data-{x}.parquet"), file(x, nan), 2);
        entry
            .null_value_counts([(1, 0)].into())
            .lower_bounds([(1, Datum::double(x))].into())
            .upper_bounds([(1, Datum::double(x))].into());
        table.add(&entry);
    }
    Lake::with(table.commit()).await
}

#[tokio::test]
async fn a_nan_of_either_sign_is_found() {
    for lake in [delta().await, iceberg().await] {
        for (sql, rows) in [
            ("SELECT x FROM {t} WHERE x > 99", "NaN"),
            ("SELECT x FROM {t} WHERE x < 0", "NaN"),
            ("SELECT min(x), max(x) FROM {t}", "NaN,NaN"),
        ] {
            assert_eq!(lake.run(sql).await, rows, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_filter_that_drops_nan_prunes_by_both_bounds() {
    for x in ["1", "10"] {
        for lake in [delta().await, iceberg().await] {
            let sql = format!("SELECT count(*) FROM {{t}} WHERE x BETWEEN {x} - 1 AND {x} + 1");
            assert_eq!(lake.run(&sql).await, "1");
            assert_eq!(lake.read("data-"), [format!("data-{x}.parquet")]);
        }
    }
}

#[tokio::test]
async fn a_file_that_iceberg_counts_no_nan_in_is_pruned_beside_one_that_has_one() {
    let mut table = IcebergWriter::new(ROOT, 2, iceberg_fields(&[(1, "x", "double")]));
    for (other, nans) in [("NaN", 1), ("1", 0)] {
        let mut entry = table.store(&format!("data-{other}.parquet"), file(1.0, other), 2);
        entry
            .nan_value_counts([(1, nans)].into())
            .lower_bounds([(1, Datum::double(1.0))].into())
            .upper_bounds([(1, Datum::double(1.0))].into());
        table.add(&entry);
    }
    let lake = Lake::with(table.commit()).await;
    assert_eq!(lake.run("SELECT x FROM {t} WHERE x > 9").await, "NaN");
    assert_eq!(lake.read("data-"), ["data-NaN.parquet"]);
}

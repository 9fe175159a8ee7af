//! A Delta scan opens few files, and trusts statistics only as far as they are exact.

use readahead_table_writer::{DeltaWriter, Place, delta_fields, parquet};
use serde_json::json;

use crate::lake::*;

const PUSHDOWN: &str = "SET datafusion.execution.parquet.pushdown_filters = true";

/// 100 files of 10 ids. With deletes, each has lost its first.
async fn hundred_files(has_deletes: bool) -> Lake {
    let mut table = delta_table(&["deletionVectors"]);
    (0..100).for_each(|file| add_to_delta(&mut table, file * 10..file * 10 + 10));
    let mut files = table.commit();
    for file in (0..100).filter(|_| has_deletes) {
        table.delete_rows(&format!("data-{}.parquet", file * 10), &[0], Place::File);
    }
    files.extend(table.commit());
    Lake::with(files).await
}

#[tokio::test]
async fn the_logs_bounds_prune_before_any_footer() {
    let lake = hundred_files(false).await;
    assert_eq!(lake.run("SELECT id FROM {t} WHERE id = 555").await, "555");
    assert_eq!(lake.read("data-"), ["data-550.parquet"]);
    let sql = "SELECT count(*), min(id), max(id) FROM {t}";
    assert_eq!(lake.run(sql).await, "1000,0,999");
    assert!(lake.read("data-").is_empty());
}

#[tokio::test]
async fn a_top_k_and_a_join_skip_files_by_their_bounds() {
    let lake = hundred_files(false).await;
    // Or files may be opened before the filter is known.
    lake.run("SET readahead.policy = 'off'").await;
    for (sql, rows) in [
        ("SELECT id FROM {t} ORDER BY id DESC LIMIT 2", "999; 998"),
        (
            "SELECT id FROM (VALUES (555)) v(n) JOIN {t} ON n = id",
            "555",
        ),
    ] {
        assert_eq!(lake.run(sql).await, rows);
        assert!(lake.read("data-").len() < 4, "{sql}");
    }
}

#[tokio::test]
async fn a_limit_loads_few_deletion_vectors() {
    let lake = hundred_files(true).await;
    let rows = lake.run("SELECT id % 10 FROM {t} LIMIT 5").await;
    assert_eq!(rows, "1; 2; 3; 4; 5");
    assert_eq!((lake.read("data-").len(), lake.read(".bin").len()), (1, 1));
}

#[tokio::test]
async fn statistics_do_not_answer_for_deleted_rows() {
    let lake = hundred_files(true).await;
    assert_eq!(lake.run("SELECT count(*) FROM {t}").await, "900");
    let sql = "SELECT count(id), min(id), max(id) FROM {t}";
    assert_eq!(lake.run(sql).await, "900,1,999");
}

#[tokio::test]
async fn deleted_rows_stay_away_under_every_filter() {
    let deleted = Vec::from_iter((0..350).filter(|id| id % 7 == 0 || (100..200).contains(id)));
    for place in [Place::Inline, Place::File] {
        let mut table = delta_table(&["deletionVectors"]);
        add_to_delta(&mut table, 0..350);
        let mut files = table.commit();
        table.delete_rows("data-0.parquet", &deleted, place);
        files.extend(table.commit());
        let lake = Lake::with(files).await;
        for setting in ["SET readahead.policy = 'adaptive'", PUSHDOWN] {
            lake.run(setting).await;
            for range in [0..350, 95..215, 300..310] {
                let (first, end) = (range.start, range.end);
                let sql = format!("{COUNT_AND_SUM} WHERE id >= {first} AND id < {end}");
                let live = range.filter(|id| !deleted.contains(&(*id as u64)));
                assert_eq!(lake.run(&sql).await, count_and_sum(live), "{place:?}");
            }
        }
    }
}

#[tokio::test]
async fn bounds_that_were_cut_neither_prune_nor_answer() {
    let fields = delta_fields(&[("s", "string"), ("at", "timestamp"), ("x", "double")]);
    let (mut table, prefix) = (DeltaWriter::new(fields, &[], &[]), "a".repeat(32));
    let file = parquet(
        "optional binary s (STRING); optional int64 at (TIMESTAMP(MICROS,true)); optional double x;",
        [
            json!({"s": format!("{prefix}b"), "at": 1_000_001, "x": 1.0}),
            json!({"s": format!("{prefix}z"), "at": 1_000_999, "x": "NaN"}),
        ],
    );
    let bounds = json!({"s": prefix, "at": "1970-01-01T00:00:01.000Z", "x": 1.0});
    let nulls = json!({"s": 0, "at": 0, "x": 0});
    let stats =
        json!({"numRecords": 2, "minValues": bounds, "maxValues": bounds, "nullCount": nulls});
    table.add("data.parquet", file, json!({}), stats);
    let lake = Lake::with(table.commit()).await;
    assert_eq!(
        lake.run("SELECT max(s), max(at), max(x) FROM {t}").await,
        format!("{prefix}z,1970-01-01T00:00:01.000999Z,NaN")
    );
    for filter in [
        format!("s > '{prefix}c'"),
        "at > '1970-01-01T00:00:01.0005Z'".into(),
    ] {
        let sql = format!("SELECT count(*) FROM {{t}} WHERE {filter}");
        assert_eq!(lake.run(&sql).await, "1", "{filter}");
    }
}

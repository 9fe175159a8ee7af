//! A NaN is found wherever the bounds leave it out, and they prune wherever it can't matter.

use datafusion::arrow::array::Float64Array;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::parquet::file::metadata::ParquetMetaDataWriter;
use datafusion::parquet::file::statistics::{Statistics, ValueStatistics};
use datafusion::physical_plan::ExecutionPlan;

use super::*;

const GROUP_ROWS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Writer {
    /// Counts NaN.
    Rust,
    /// Leaves it out.
    Arrow,
    /// Makes it the upper bound.
    Java,
    /// Gives no bounds beside one.
    DuckDb,
}

impl Writer {
    const ALL: [Self; 4] = [Self::Rust, Self::Arrow, Self::Java, Self::DuckDb];

    fn name(self) -> &'static str {
        match self {
            Self::Rust => "parquet-rs version 60.0.0",
            Self::Arrow => "parquet-cpp-arrow version 21.0.0",
            Self::Java => "parquet-mr version 1.15.2",
            Self::DuckDb => "DuckDB version v1.5.1",
        }
    }

    fn bounds<T: Clone>(self, counted: &ValueStatistics<T>, nan: T) -> ValueStatistics<T> {
        let (min, max) = (counted.min_opt().cloned(), counted.max_opt().cloned());
        let (min, max) = match (self, counted.nan_count_opt()) {
            (Self::Rust, _) => return counted.clone(),
            (Self::Java, Some(1..)) => (min, Some(nan)),
            (Self::DuckDb, Some(1..)) => (None, None),
            _ => (min, max),
        };
        ValueStatistics::new(min, max, None, counted.null_count_opt(), false)
    }

    /// `id` counts from 0, and `f` has `values`. A page has two rows.
    fn file(self, values: &[Option<f64>], kind: &DataType) -> Bytes {
        let ids = Int64Array::from_iter_values(0..values.len() as i64);
        let floats = cast(&Float64Array::from(values.to_vec()), kind).unwrap();
        let rows = RecordBatch::try_from_iter([("id", Arc::new(ids) as _), ("f", floats)]);
        let properties = properties(GROUP_ROWS, 2).set_created_by(self.name().into());
        let file = write(&rows.unwrap(), properties);
        let mut footer = footer(&file).into_builder();
        let mut groups = footer.take_row_groups();
        for chunk in groups.iter_mut().map(|group| &mut group.columns_mut()[1]) {
            let bounds = match chunk.statistics().unwrap() {
                Statistics::Float(counted) => self.bounds(counted, f32::NAN).into(),
                Statistics::Double(counted) => self.bounds(counted, f64::NAN).into(),
                other => panic!("{other}"),
            };
            *chunk = (chunk.clone().into_builder().set_statistics(bounds).build()).unwrap();
        }
        let length = u32::from_le_bytes(file[file.len() - 8..][..4].try_into().unwrap());
        let mut file = file[..file.len() - 8 - length as usize].to_vec();
        ParquetMetaDataWriter::new(&mut file, &footer.set_row_groups(groups).build())
            .with_preserve_page_index_locations(true)
            .finish()
            .unwrap();
        file.into()
    }
}

/// Five row groups in which `f` is `id`.
fn ascending() -> Vec<Option<f64>> {
    Vec::from_iter((0..5 * GROUP_ROWS).map(|id| Some(id as f64)))
}

/// The files are so small that their page index comes with the footer, unless `is_index_apart`.
fn lake(policy: Policy, pushes: bool, is_index_apart: bool) -> Rig {
    let rig = session(store(), policy).with("readahead.tables", "lake");
    match is_index_apart {
        true => rig.with("datafusion.execution.parquet.metadata_size_hint", 8),
        false => rig,
    }
    .with_pushdown(pushes)
}

#[tokio::test(start_paused = true)]
async fn queries_give_what_they_give_on_the_same_rows_in_memory() {
    // In this order, a footer that one query has changed would mislead the next.
    let queries = [
        "SELECT id FROM {} WHERE f BETWEEN 0 AND 17",
        "SELECT id FROM {} WHERE f > 36",
        "SELECT id FROM {} WHERE f < 2",
        "SELECT id FROM {} WHERE f = 5 OR f = 'NaN'::DOUBLE",
        "SELECT id FROM {} WHERE f >= 0",
        "SELECT id FROM {} WHERE f NOT BETWEEN 0 AND 99",
        "SELECT id FROM {} WHERE f IS NULL OR f IN (1, 2)",
        "SELECT id FROM {} WHERE f > 20 AND id < 5",
        "SELECT count(*) FROM (SELECT f FROM {} WHERE f BETWEEN 0 AND 9 LIMIT 8)",
        "SELECT count(*) FROM (SELECT f FROM {} WHERE f BETWEEN 2 AND 5 LIMIT 2)",
        "SELECT min(f), max(f) FROM {}",
        "SELECT id FROM {} WHERE f = (SELECT max(f) FROM m)",
        "SELECT id FROM (VALUES (0.0), (7.0)) v(x) JOIN {} ON f = x",
        "SELECT id FROM {} ORDER BY f DESC NULLS LAST LIMIT 2",
        "SELECT id FROM {} ORDER BY f LIMIT 2",
        "SELECT id FROM (VALUES ('NaN'::DOUBLE)) v(x) JOIN {} ON f = x",
    ];
    let policies = Policy::ALL.iter().cycle();
    for ((case, writer), &policy) in (0..24).zip(Writer::ALL.iter().cycle()).zip(policies) {
        let mut values = ascending();
        (values[3], values[18]) = (Some(f64::NAN), Some(-f64::NAN));
        // Without it the column is required.
        values[30] = values[30].filter(|_| case < 16);
        let kind = [DataType::Float64, DataType::Float32][case / 12].clone();
        let rig = lake(policy, case / 4 % 2 == 0, case / 8 % 2 == 0);
        let rig = rig.with("datafusion.execution.collect_statistics", case % 5 != 0);
        let rig = rig.with_file(&writer.file(&values, &kind)).await;
        rig.run("CREATE TABLE m AS SELECT * FROM t").await;
        for query in queries {
            let [found, right] = ["t", "m"].map(|table| query.replace("{}", table));
            let (found, right) = (rig.run(&found).await.rows, rig.run(&right).await.rows);
            assert_ne!(right.text(), "", "{query}");
            assert_eq!(
                found.sorted(),
                right.sorted(),
                "{query}: {case}, {writer:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn bounds_prune_unless_a_nan_could_pass_and_may_be_there() {
    for writer in Writer::ALL {
        let file = writer.file(&ascending(), &DataType::Float64);
        for (sql, passes_nan) in [
            ("SELECT id FROM t WHERE f = 3", false),
            ("SELECT id FROM t WHERE f IN (1, 2, 4, 7)", false),
            ("SELECT id FROM t WHERE f > 33 AND f < 'inf'::DOUBLE", false),
            ("SELECT id FROM t WHERE f >= 0 AND id < 3", false),
            ("SELECT id FROM t WHERE f > 33", true),
            ("SELECT id FROM t WHERE f < 3", true),
            ("SELECT id FROM t ORDER BY f LIMIT 1", true),
            (
                "SELECT id FROM t WHERE f = (SELECT max(x) FROM (VALUES (3.0)) v(x))",
                false,
            ),
            ("SELECT id FROM (VALUES (3.0)) v(x) JOIN t ON f = x", false),
        ] {
            let mut bytes = vec![];
            for tables in ["stock", "lake"] {
                let rig = lake(Policy::Off, false, false).with("readahead.tables", tables);
                let rig = rig.with_partitions(1).with_file(&file).await;
                let plan = rig.plan(sql).await.unwrap();
                let rows = Running::new(Arc::clone(&plan), rig.ctx.task_ctx());
                rows.finish().await.unwrap();
                bytes.push(bytes_scanned(&plan));
            }
            let reads_more = passes_nan && writer == Writer::Arrow;
            assert_eq!(
                bytes[1] > bytes[0],
                reads_more,
                "{sql}: {writer:?}, {bytes:?}"
            );
        }
    }
}

fn bytes_scanned(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let own = plan
        .metrics()
        .and_then(|all| all.sum_by_name("bytes_scanned"));
    let below = plan.children().into_iter().map(bytes_scanned);
    own.map_or(0, |bytes| bytes.as_usize()) + below.sum::<usize>()
}

#[tokio::test(start_paused = true)]
async fn a_nan_beside_one_other_value_stays_a_nan() {
    let file = Writer::Arrow.file(&[Some(f64::NAN), Some(1.5)], &DataType::Float64);
    for way in Way::ALL {
        let rig = session(store(), Policy::Adaptive);
        put(&rig.store, "t/a.parquet", &file).await;
        let table = way.open(&rig, "t/").await.unwrap();
        for (rest, rows) in [("", "NaN\n1.5"), ("WHERE f > 2", "NaN")] {
            let found = way
                .run(&rig, &format!("SELECT f FROM {table} {rest}"))
                .await;
            assert_eq!(found.unwrap(), rows, "{way:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_stays_right_when_later_ones_are_left_to_stock() {
    let values = [1.0, 2.0, f64::NAN].map(Some);
    let rig = lake(Policy::Adaptive, false, false);
    let rig = rig
        .with_file(&Writer::Arrow.file(&values, &DataType::Float64))
        .await;
    let rig = rig.with("readahead.tables", "stock");
    assert_eq!(
        ask(&rig, "SELECT id FROM t WHERE f > 9").await.unwrap(),
        "2"
    );
}

#[tokio::test(start_paused = true)]
async fn sorted_files_are_not_taken_to_follow_each_other() {
    let files = [[1.0, f64::NAN], [2.0, 3.0]];
    let files = files.map(|values| Writer::Arrow.file(&values.map(Some), &DataType::Float64));
    let rig = lake(Policy::Adaptive, false, false).with_partitions(1);
    rig.put("t", &files).await;
    let create = "CREATE EXTERNAL TABLE t STORED AS PARQUET WITH ORDER (f) LOCATION";
    rig.run(&format!("{create} '{STORE}/t/'")).await;
    let found = ask(&rig, "SELECT f FROM t ORDER BY f").await;
    assert_eq!(found.unwrap(), "1\n2\n3\nNaN");
}

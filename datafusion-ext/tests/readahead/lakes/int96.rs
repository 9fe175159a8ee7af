//! Timestamps as Spark, Hive and Impala write them.

use datafusion::parquet::data_type::{Int64Type, Int96, Int96Type};
use datafusion::parquet::file::properties::EnabledStatistics;
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;

use super::*;

/// Days since 1970.
const YEAR_1: i64 = -719_162;
const YEAR_2024: i64 = 19_723;
const YEAR_9999: i64 = 2_932_896;

const SCHEMA: &str = "message spark_schema {
    required int64 id;
    optional int96 at;
    optional group s { required int96 at; required int64 n; }
    optional group l (LIST) { repeated group list { required int96 element; } }
    optional group m (MAP) { repeated group key_value { required int64 key; required int96 value; } }
}";

/// A row group for each of `days`: a row with the 7th nanosecond of that day in every
/// timestamp, and a row of nulls. The ids count from 0.
fn timestamps(days: &[i64], statistics: EnabledStatistics, has_dictionary: bool) -> Bytes {
    let schema = Arc::new(parse_message_type(SCHEMA).unwrap());
    let properties = properties(10, 10)
        .set_statistics_enabled(statistics)
        .set_dictionary_enabled(has_dictionary);
    let mut file = SerializedFileWriter::new(vec![], schema, properties.build().into()).unwrap();
    for (id, day) in (0..).step_by(2).zip(days) {
        let time = [Int96::from(vec![7, 0, (day + 2_440_588) as u32])];
        let mut group = file.next_row_group().unwrap();
        // Each leaf's depth, and its integers if it has no timestamp.
        let leaves: [(i16, &[i64]); 7] = [
            (0, &[id, id + 1]),
            (1, &[]),
            (1, &[]),
            (1, &[id]),
            (2, &[]),
            (2, &[1]),
            (2, &[]),
        ];
        for (depth, integers) in leaves {
            let mut column = group.next_column().unwrap().unwrap();
            let (levels, repeats) = (Some(&[depth, 0][..]), Some(&[0, 0][..]));
            match integers {
                [] => (column.typed::<Int96Type>()).write_batch(&time, levels, repeats),
                _ => (column.typed::<Int64Type>()).write_batch(integers, levels, repeats),
            }
            .unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    file.into_inner().unwrap().into()
}

fn without_bounds(days: &[i64]) -> Bytes {
    timestamps(days, EnabledStatistics::None, true)
}

#[tokio::test(start_paused = true)]
async fn a_far_date_in_the_first_rows_is_read_right_by_every_way_in() {
    let (near, far) = (
        without_bounds(&[YEAR_2024]),
        without_bounds(&[YEAR_9999, YEAR_1]),
    );
    for files in [[far.clone(), near.clone()], [near, far]] {
        for (way, collects) in Way::ALL.into_iter().zip([true, false].into_iter().cycle()) {
            let rig = session(store(), Policy::Adaptive);
            let rig = rig.with("datafusion.execution.collect_statistics", collects);
            rig.put("t", &files).await;
            let found = way.select(&rig, "min(at)::DATE, max(at)::DATE", "t/").await;
            assert_eq!(found.unwrap(), "0001-01-01\t9999-12-31", "{way:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn looking_for_one_costs_two_gets_once_and_none_without_dictionaries() {
    for (has_dictionary, first) in [(true, 7), (false, 5)] {
        let rig = session(store(), Policy::Adaptive);
        let file = timestamps(&[YEAR_2024], EnabledStatistics::None, has_dictionary);
        rig.put("t", &vec![file; 5]).await;
        for (name, expected) in [("a", first), ("b", 0)] {
            rig.store.reset();
            rig.open(name, "t/").await;
            let requests = rig.store.requests();
            let gets = requests.iter().filter(|request| request.kind == Kind::Get);
            assert_eq!(gets.count(), expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_comes_later_is_refused_by_every_way_in() {
    for (day, year) in [(YEAR_9999, "year 9999"), (YEAR_1, "year 1,")] {
        for way in Way::ALL {
            let rig = session(store(), Policy::Adaptive);
            rig.put("t", &[without_bounds(&[YEAR_2024, day])]).await;
            let words = ["column at", year, "coerce_int96"];
            assert_names(way.select(&rig, "max(at)", "t/").await, &words);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_refused_wherever_it_lies_and_only_if_it_is_used() {
    for statistics in [EnabledStatistics::None, EnabledStatistics::Page] {
        for (&policy, pushes) in Policy::ALL.iter().zip([true, false].into_iter().cycle()) {
            let rig = session(store(), policy).with("readahead.tables", "lake");
            let file = timestamps(&[YEAR_2024, YEAR_9999], statistics, pushes);
            let rig = rig.with_pushdown(pushes).with_file(&file).await;
            for used in ["at", "s.at", "s", "l", "m"] {
                let sql = format!("SELECT {used} FROM t");
                assert_names(ask(&rig, &sql).await, &["9999", "coerce_int96"]);
            }
            for (sql, rows) in [
                ("SELECT sum(id), sum(s.n) FROM t", "6\t2"),
                ("SELECT id FROM t WHERE s.n > 0", "2"),
            ] {
                assert_eq!(ask(&rig, sql).await.unwrap(), rows, "{sql} under {policy}");
            }
            if pushes {
                let nulls = ask(&rig, "SELECT sum(id) FROM t WHERE at IS NULL").await;
                assert_eq!(nulls.unwrap(), "4");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_errors_advice_and_a_declared_unit_both_give_the_right_year() {
    let file = without_bounds(&[YEAR_2024, YEAR_1, YEAR_9999]);
    let years = "SELECT min(at)::DATE, max(at)::DATE FROM t";
    let right = "0001-01-01\t9999-12-31";
    let rig = session(store(), Policy::Adaptive);
    let rig = rig.with("datafusion.execution.parquet.coerce_int96", "us");
    assert_eq!(
        ask(&rig.with_file(&file).await, years).await.unwrap(),
        right
    );

    let rig = session(store(), Policy::Adaptive);
    rig.put("t", &[file]).await;
    let create = format!(
        "CREATE EXTERNAL TABLE t (at TIMESTAMP(6)) STORED AS PARQUET LOCATION '{STORE}/t/'"
    );
    ask(&rig, &create).await.unwrap();
    assert_eq!(ask(&rig, years).await.unwrap(), right);
}

#[tokio::test(start_paused = true)]
async fn other_years_are_stocks_to_the_nanosecond() {
    let declared =
        "(id BIGINT, at DATE, s STRUCT<n INT, at TIMESTAMP, more INT>, l TIMESTAMP(3)[])";
    let queries = [
        "SELECT * FROM t ORDER BY id",
        "SELECT s.at, s.n, l[1], file_row_index() FROM t ORDER BY id",
        "SELECT id FROM t WHERE at > '1970-01-01' AND s.at > '1970-01-01' AND s.n >= 0",
        "SELECT id FROM t WHERE at IS NULL AND l IS NULL ORDER BY id",
        "SELECT id FROM t ORDER BY at DESC NULLS LAST LIMIT 1",
        "SELECT id FROM t WHERE (s::STRUCT<at DATE, n BIGINT>)['at'] > '1970-01-01'",
    ];
    for statistics in [EnabledStatistics::None, EnabledStatistics::Page] {
        for (columns, pushes) in [("", false), ("", true), (declared, true)] {
            let answers = async |policy| {
                let rig = session(store(), policy).with_pushdown(pushes);
                let file = timestamps(&[-100_000, YEAR_2024, -1], statistics, pushes);
                rig.put("t", &[file]).await;
                let create = format!(
                    "CREATE EXTERNAL TABLE t {columns} STORED AS PARQUET LOCATION '{STORE}/t/'"
                );
                ask(&rig, &create).await.unwrap();
                let mut answers = vec![];
                for sql in queries {
                    answers.push(rig.run(sql).await.rows.0);
                }
                answers
            };
            let stock = answers(Policy::Off).await;
            assert_eq!(
                Vec::from_iter(stock.iter().map(Vec::len)),
                [6, 6, 1, 3, 1, 1]
            );
            assert_eq!(answers(Policy::Streaming).await, stock, "{columns}");
        }
    }
}

//! A query by URL reads the footers of the partitions that it keeps, and loses no value by that.

use datafusion::common::ScalarValue;
use datafusion_readahead::Sql;

use super::*;

const T: &str = "'sim://store/t/'";

/// 50 days of 4 files. One has a column of its own, and one an `id` too large for the others' type.
async fn days() -> Rig {
    let rig = session(store(), Policy::Adaptive);
    let small = file_of(&[(
        "id",
        Arc::new(datafusion::arrow::array::Int32Array::from(vec![1])),
    )]);
    for n in 0..200 {
        let file = match n {
            41 => file_of(&[("id", int(1)), ("late", int(5))]),
            81 => row(5_000_000_000),
            _ => small.clone(),
        };
        put(
            &rig.store,
            &format!("t/day={:02}/{}.parquet", n / 4, n % 4),
            &file,
        )
        .await;
    }
    rig.store.reset();
    rig
}

#[tokio::test(start_paused = true)]
async fn named_columns_take_the_footers_of_the_kept_files_and_one_more() {
    for (sql, answer) in [
        (format!("SELECT sum(id) FROM {T} WHERE day = '30'"), "4"),
        (
            format!("SELECT sum(id) FROM {T} WHERE day = '20'"),
            "5000000003",
        ),
        (format!("SELECT sum(late) FROM {T} WHERE day = '10'"), "5"),
        (
            format!("SELECT count(*) FROM {T} a WHERE day = '10' AND a.late > 4"),
            "1",
        ),
        (
            format!("WITH a AS (SELECT * FROM {T}) SELECT sum(id) FROM a WHERE day = '30'"),
            "4",
        ),
    ] {
        let rig = days().await;
        assert_eq!(ask(&rig, &sql).await.unwrap(), answer, "{sql}");
        assert_eq!(requests(&rig), (1, 5, 0), "{sql}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bound_value_prunes_as_a_written_one() {
    let rig = days().await;
    let sql = Sql::from(&format!("SELECT id FROM {T} WHERE day = $1"));
    let frame = ReadAhead::sql(&rig.ctx, sql.with_params(vec![ScalarValue::from("30")]));
    assert_eq!(
        frame
            .await
            .unwrap()
            .collect()
            .await
            .map(|b| Rows::of(&b).0.len())
            .unwrap(),
        4
    );
    assert_eq!(requests(&rig), (1, 5, 0));
}

#[tokio::test(start_paused = true)]
async fn whatever_may_use_another_column_has_the_rows_of_a_created_table() {
    for sql in [
        "SELECT * FROM {} WHERE day = '30'",
        "SELECT * EXCLUDE (id) FROM {} WHERE day = '30'",
        "SELECT count(late) FROM {} WHERE day = '30'",
        "SELECT count(*) FROM (SELECT DISTINCT * FROM {} WHERE day IN ('10', '30'))",
        "SELECT count(*) FROM {} a NATURAL JOIN (SELECT 5 AS late) b WHERE day = '10'",
        "SELECT count(*) FROM (SELECT 5 AS late) b WHERE EXISTS (SELECT 1 FROM {} WHERE day = '30' AND late = 5)",
        "SELECT sum(id) FROM (SELECT id FROM {} WHERE day = '30' UNION ALL SELECT id FROM {} WHERE day = '20')",
    ] {
        let rig = days().await;
        let by_url = ask(&rig, &sql.replace("{}", T)).await.unwrap();
        rig.open("t", "t/").await;
        assert_eq!(
            by_url,
            ask(&rig, &sql.replace("{}", "t")).await.unwrap(),
            "{sql}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn describe_and_a_view_see_every_file_and_a_typo_is_named() {
    let rig = days().await;
    assert!(
        ask(&rig, &format!("DESCRIBE {T}"))
            .await
            .unwrap()
            .contains("late")
    );
    ask(
        &rig,
        &format!("CREATE VIEW v AS SELECT id FROM {T} WHERE day = '30'"),
    )
    .await
    .unwrap();
    assert_eq!(
        ask(&rig, "SELECT arrow_typeof(min(id)) FROM v")
            .await
            .unwrap(),
        "Int64"
    );
    assert_names(
        ask(&rig, &format!("SELECT lat FROM {T} WHERE day = '30'")).await,
        &["lat", "late"],
    );
}

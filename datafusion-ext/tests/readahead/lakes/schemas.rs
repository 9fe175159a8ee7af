//! A table's schema from its files', and `readahead.schema_files`.

use datafusion::arrow::array::{
    Decimal128Array, Float32Array, Float64Array, Int32Array, LargeStringArray, StringArray,
    TimestampMicrosecondArray, TimestampMillisecondArray,
};

use super::*;

fn file(columns: &[(&str, bool)]) -> Bytes {
    let column = |&(name, is_text): &(&str, bool)| -> (String, ArrayRef) {
        match is_text {
            true => (name.into(), Arc::new(StringArray::from(vec!["1"]))),
            false => (name.into(), Arc::new(Int64Array::from(vec![1]))),
        }
    };
    write(
        &RecordBatch::try_from_iter(columns.iter().map(column)).unwrap(),
        properties(10, 10),
    )
}

/// Twenty files of one `id`, but for the `odd` one at `t/00007.parquet`, which is the newest if it is `late`.
async fn table(policy: Policy, odd: &Bytes, is_late: bool) -> Rig {
    let (rig, mut files) = (session(store(), policy), vec![file(&[("id", false)]); 20]);
    files[7] = odd.clone();
    rig.put("t", &files).await;
    if is_late {
        put(&rig.store, "t/00007.parquet", odd).await;
    }
    rig
}

#[tokio::test(start_paused = true)]
async fn by_default_the_schema_is_stocks() {
    let odd = file(&[("extra", true), ("id", false)]);
    let schema = async |policy| {
        let rig = table(policy, &odd, false).await;
        rig.open("t", "t/").await;
        rig.ctx.table_provider("t").await.unwrap().schema()
    };
    let stock = schema(Policy::Off).await;
    assert_eq!(
        (stock.fields().len(), schema(Policy::Adaptive).await),
        (2, stock)
    );
}

#[tokio::test(start_paused = true)]
async fn a_sample_has_the_newest_file_and_may_miss_another() {
    for way in Way::ALL {
        for (is_late, has_column) in [(true, true), (false, false)] {
            let rig = table(Policy::Adaptive, &file(&[("extra", true)]), is_late).await;
            let rig = rig.with("readahead.schema_files", 3);
            let table = way.open(&rig, "t/").await.unwrap();
            let sql = format!("SELECT * FROM {table}");
            let plan = match way {
                Way::PlainUrl => rig.ctx.sql(&sql).await.unwrap(),
                _ => ReadAhead::sql(&rig.ctx, &sql).await.unwrap(),
            };
            assert_eq!(plan.schema().fields().len() == 2, has_column, "{way:?}");
            assert_eq!(requests(&rig).1, 3, "{way:?}");
            assert_eq!(
                Rows::of(&plan.collect().await.unwrap()).0.len(),
                20,
                "{way:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_does_not_fit_the_sample_is_named_with_the_setting() {
    for way in Way::ALL {
        for collects in [true, false] {
            let rig = table(Policy::Adaptive, &file(&[("id", true)]), false).await;
            let rig = rig
                .with("readahead.schema_files", 3)
                .with("datafusion.execution.collect_statistics", collects);
            let error = way
                .select(&rig, "sum(id)", "t/")
                .await
                .unwrap_err()
                .to_string();
            assert!(
                error.contains("t/00007.parquet") && error.contains("readahead.schema_files"),
                "{way:?}: {error}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_sample_says_nothing_of_another_table_in_a_subfolder() {
    let rig = table(Policy::Adaptive, &file(&[("id", false)]), false).await;
    let rig = rig.with("readahead.schema_files", 3);
    put(&rig.store, "t/old/0.parquet", &file(&[("id", true)])).await;
    rig.open("t", "t/").await;
    rig.open("old", "t/old/").await;
    let sql = "SELECT sum(t.id), max(old.id) FROM t, old";
    assert!(rig.run(sql).await.rows.text().starts_with("20"));
}

#[tokio::test(start_paused = true)]
async fn a_declared_schema_reads_no_footer() {
    let rig = table(Policy::Adaptive, &tiny(), false).await;
    rig.run(&format!(
        "CREATE EXTERNAL TABLE t (id BIGINT) STORED AS PARQUET LOCATION '{STORE}/t/'"
    ))
    .await;
    assert_eq!(requests(&rig), (0, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_limit_takes_the_first_file_although_its_footer_comes_last() {
    for policy in [Policy::Off, Policy::Adaptive] {
        let rig = session(store(), policy);
        rig.put("t", &Layout::small(1).files(4)).await;
        let is_first = |get: &readahead_sim::Request| get.path.as_ref() == "t/00000.parquet";
        (rig.store).set_faults(move |get| is_first(get).then_some(Fault::Delay(LATENCY)));
        let table = format!("t (id BIGINT) STORED AS PARQUET LOCATION '{STORE}/t/'");
        rig.run(&format!("CREATE EXTERNAL TABLE {table}")).await;
        assert_eq!(
            rig.run("SELECT id FROM t LIMIT 1").await.rows.text(),
            "0",
            "{policy}"
        );
    }
}

async fn two_files(a: (&str, ArrayRef), b: (&str, ArrayRef)) -> Rig {
    let rig = session(store(), Policy::Adaptive);
    put(&rig.store, "t/a.parquet", &file_of(&[a])).await;
    put(&rig.store, "t/b.parquet", &file_of(&[b])).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn types_of_different_widths_merge_and_so_do_their_statistics() {
    let decimal =
        |value, scale| Decimal128Array::from(vec![value]).with_precision_and_scale(9, scale);
    let pairs: [(ArrayRef, ArrayRef, &str); 5] = [
        (
            Arc::new(Int32Array::from(vec![1])),
            int(5_000_000_000),
            "1\t5000000000",
        ),
        (
            Arc::new(Float32Array::from(vec![0.5])),
            Arc::new(Float64Array::from(vec![0.1])),
            "0.1\t0.5",
        ),
        (
            Arc::new(StringArray::from(vec!["a"])),
            Arc::new(LargeStringArray::from(vec!["b"])),
            "a\tb",
        ),
        (
            Arc::new(decimal(15, 1).unwrap()),
            Arc::new(decimal(125, 2).unwrap()),
            "1.25\t1.50",
        ),
        (
            Arc::new(TimestampMillisecondArray::from(vec![2_000])),
            Arc::new(TimestampMicrosecondArray::from(vec![1_000_000])),
            "1000000\t2000000",
        ),
    ];
    for (a, b, bounds) in pairs {
        for way in Way::ALL {
            let rig = two_files(("v", Arc::clone(&a)), ("v", Arc::clone(&b))).await;
            let table = way.open(&rig, "t/").await.unwrap();
            // From the statistics, and from the rows.
            for rest in ["", "WHERE CAST(v AS VARCHAR) <> ''"] {
                let found = way
                    .run(&rig, &format!("SELECT min(v), max(v) FROM {table} {rest}"))
                    .await;
                assert_eq!(found.unwrap(), bounds, "{way:?} {rest}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn types_that_cannot_merge_name_a_file_of_each() {
    for way in Way::ALL {
        let rig = two_files(("v", int(1)), ("v", Arc::new(StringArray::from(vec!["a"])))).await;
        assert_names(
            way.select(&rig, "count(v)", "t/").await,
            &["t/a.parquet", "t/b.parquet"],
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_in_another_case_is_never_null() {
    for collects in [true, false] {
        for way in Way::ALL {
            let rig = two_files(("Amount", int(1)), ("amount", int(10))).await;
            let rig = rig.with("datafusion.execution.collect_statistics", collects);
            assert_names(
                way.select(&rig, "sum(amount)", "t/").await,
                &["\"Amount\"", "\"amount\""],
            );
        }
        let rig = two_files(("Amount", int(1)), ("Amount", int(10))).await;
        let rig = rig.with("datafusion.execution.collect_statistics", collects);
        rig.run(&format!(
            "CREATE EXTERNAL TABLE t (Amount BIGINT) STORED AS PARQUET LOCATION '{STORE}/t/'"
        ))
        .await;
        assert_names(
            ask(&rig, "SELECT sum(amount) FROM t").await,
            &["\"Amount\"", "\"amount\""],
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_file_with_a_wider_type_is_named_and_not_rounded() {
    let narrow = || ("v", Arc::new(Float32Array::from(vec![0.5])) as _);
    let rig = two_files(narrow(), narrow()).await;
    rig.open("t", "t/").await;
    let wide = file_of(&[("v", Arc::new(Float64Array::from(vec![0.1])))]);
    put(&rig.store, "t/c.parquet", &wide).await;
    assert_names(
        ask(&rig, "SELECT sum(v) FROM t").await,
        &["t/c.parquet", "Float64"],
    );
    assert_eq!(ask(&rig, "SELECT count(*) FROM t").await.unwrap(), "3");
}

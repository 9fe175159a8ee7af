//! A footer is read at most once, if it is needed, and with no more of the page index than is used.

use datafusion::arrow::array::StringArray;
use datafusion::physical_plan::displayable;

use super::*;

fn wide() -> Bytes {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..400));
    let columns = (0..120).map(|n| (format!("c{n}"), Arc::clone(&values)));
    let properties = properties(100, 100)
        .set_statistics_enabled(datafusion::parquet::file::properties::EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    write(&RecordBatch::try_from_iter(columns).unwrap(), properties)
}

#[tokio::test(start_paused = true)]
async fn footers_that_outgrow_the_cache_are_read_once() {
    let (file, files) = (wide(), 200);
    let footer = u32::from_le_bytes(file[file.len() - 8..][..4].try_into().unwrap()) as u64;
    for way in [Way::Create, Way::Url] {
        let rig = session(store(), Policy::Adaptive);
        rig.run("SET datafusion.runtime.metadata_cache_limit = '1M'")
            .await;
        rig.put("t", &vec![file.clone(); files]).await;
        assert_eq!(way.select(&rig, "count(*)", "t/").await.unwrap(), "80000");
        let stats = rig.store.stats();
        assert!(
            stats.gets <= files * 6 / 5 && stats.bytes <= files as u64 * footer * 3 / 2,
            "{stats:?}"
        );
        if way == Way::Create {
            rig.store.reset();
            assert_eq!(
                rig.run("SELECT count(*), max(c7) FROM t").await.rows.text(),
                "80000\t399"
            );
            assert_eq!(requests(&rig), (1, 0, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_scan_has_the_footers_that_its_statement_read_without_any_cache() {
    let rig = session(store(), Policy::Adaptive);
    rig.run("SET datafusion.runtime.metadata_cache_limit = '0K'")
        .await;
    let files = Layout::megabytes(1).files(6);
    rig.put("t", &files).await;
    Way::Url.select(&rig, "max(payload)", "t/").await.unwrap();
    let log = rig.store.requests();
    let tails = log
        .iter()
        .filter(|get| get.range.end == files[0].len() as u64);
    assert_eq!(tails.count(), 6, "{log:#?}");
}

#[tokio::test(start_paused = true)]
async fn plans_have_the_statistics_of_stock() {
    let plans = async |policy| {
        let rig = Rig::new(policy)
            .with_table("t", &Layout::small(3).files(4))
            .await;
        let mut plans = vec![];
        for sql in [
            SCAN,
            "SELECT count(*), min(id), max(key) FROM t",
            "SELECT * FROM t a JOIN t b USING (id) WHERE b.key < 9",
        ] {
            let plan = rig.plan(sql).await.unwrap();
            plans.push(
                displayable(plan.as_ref())
                    .set_show_statistics(true)
                    .indent(true)
                    .to_string(),
            );
        }
        plans
    };
    let stock = plans(Policy::Off).await;
    assert!(stock[0].contains("Rows=Exact(120)"), "{}", stock[0]);
    assert_eq!(plans(Policy::Adaptive).await, stock);
}

#[tokio::test(start_paused = true)]
async fn only_the_page_index_of_the_columns_in_use_is_read_and_only_once() {
    let texts = (0..4000).map(|n| format!("{n:08}{}", "x".repeat(992)));
    let rows = RecordBatch::try_from_iter([
        (
            "id",
            Arc::new(Int64Array::from_iter_values(0..4000)) as ArrayRef,
        ),
        ("s", Arc::new(StringArray::from_iter_values(texts))),
    ]);
    // 8 MB of column index for `s`.
    let file = write(
        &rows.unwrap(),
        properties(1000, 1).set_column_index_truncate_length(None),
    );
    let rig = session(store(), Policy::Adaptive).with_file(&file).await;
    let index = row_group(&file, 3).end..file.len() as u64;
    for needs_index in [true, false] {
        let cost = rig.cost("SELECT s FROM t WHERE id = 2123").await;
        assert!(
            cost.rows.text().starts_with("00002123") && cost.bytes < MB / 2,
            "{cost:?}"
        );
        let requests = rig.store.requests();
        let reads_index = requests.iter().any(|get| overlap(&get.range, &index) > 0);
        assert_eq!(reads_index, needs_index, "{requests:?}");
    }
}

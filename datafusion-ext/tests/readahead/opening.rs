//! The requests before the first byte of data.

use datafusion_readahead::Policy;
use readahead_sim::Stats;
use tokio::time::Instant;

use crate::support::*;

/// The round trips in series that `work` takes, and its requests.
async fn cost(rig: &Rig, work: impl Future) -> (u128, Stats) {
    rig.store.reset();
    let start = Instant::now();
    work.await;
    (
        start.elapsed().as_millis() / LATENCY.as_millis(),
        rig.store.stats(),
    )
}

#[tokio::test(start_paused = true)]
async fn opening_a_file_takes_one_request() {
    let open = async |policy| {
        let rig = Rig::new(policy);
        rig.put("t", std::slice::from_ref(&GROUPS)).await;
        cost(&rig, rig.open("t", "t/00000.parquet")).await
    };
    let (round_trips, stats) = open(Policy::Adaptive).await;
    assert_eq!(
        (round_trips, stats.gets + stats.heads + stats.lists),
        (1, 1),
        "{stats:?}"
    );
    assert!(open(Policy::Off).await.0 >= 3);
}

#[tokio::test(start_paused = true)]
async fn a_folder_opens_with_one_listing_and_all_footers_at_once() {
    let files = Layout::small(1).files(128);
    let open = async |policy| {
        let rig = Rig::new(policy);
        rig.put("t", &files).await;
        cost(&rig, rig.open("t", "t/")).await
    };
    let (round_trips, stats) = open(Policy::Adaptive).await;
    assert_eq!(
        (round_trips, stats.lists, stats.gets),
        (2, 1, 128),
        "{stats:?}"
    );
    assert!(open(Policy::Off).await.0 >= 5);
}

#[tokio::test(start_paused = true)]
async fn a_small_file_is_not_downloaded_twice() {
    let layout = Layout {
        group_rows: 30,
        ..Layout::megabytes(1)
    };
    let files = layout.files(16);
    let size: u64 = files.iter().map(|file| file.len() as u64).sum();
    let downloaded = async |policy| {
        let rig = Rig::new(policy);
        rig.put("t", &files).await;
        rig.open("t", "t/").await;
        rig.run(AGGREGATE).await;
        rig.store.stats().bytes
    };
    assert!(downloaded(Policy::Off).await > size * 19 / 10);
    assert!(downloaded(Policy::Adaptive).await < size * 11 / 10);
}

#[tokio::test(start_paused = true)]
async fn planning_asks_about_each_file_once_and_about_all_at_once() {
    let names = ["a", "b", "c", "d", "e"];
    let scans: Vec<_> = names
        .repeat(2)
        .iter()
        .map(|name| format!("SELECT id FROM {name}"))
        .collect();
    let plan = async |policy| {
        let rig = Rig::new(policy).with("datafusion.execution.planning_concurrency", 2);
        for name in names {
            rig.put(name, &Layout::small(1).files(1)).await;
            rig.open(name, &format!("{name}/00000.parquet")).await;
        }
        cost(&rig, async {
            rig.plan(&scans.join(" UNION ALL ")).await.unwrap()
        })
        .await
    };
    let (round_trips, stats) = plan(Policy::Adaptive).await;
    assert_eq!(
        (round_trips, stats.heads, stats.gets),
        (1, 5, 0),
        "{stats:?}"
    );
    let (round_trips, stats) = plan(Policy::Off).await;
    assert_eq!((round_trips, stats.heads), (5, 10));
}

#[tokio::test(start_paused = true)]
async fn bloom_filters_are_fetched_together() {
    let layout = Layout::megabytes(16);
    let keyed = layout
        .properties()
        .set_column_bloom_filter_max_ndv("key".into(), 1000);
    let file = write(&layout.rows(), keyed);
    // Within every row group's range of keys, and in none of them.
    let sql = "SELECT * FROM t WHERE key = 100001";
    let off = Rig::new(Policy::Off).with_file(&file).await.run(sql).await;
    assert!(off.elapsed >= LATENCY * 16, "{off:?}");

    let rig = Rig::new(Policy::Adaptive).with_file(&file).await;
    let answer = rig.run(sql).await;
    assert_eq!(answer.rows, off.rows);
    assert!(answer.elapsed < LATENCY * 3, "{answer:?}");
    assert!(rig.store.stats().bytes < MB, "{:?}", rig.store.stats());
}

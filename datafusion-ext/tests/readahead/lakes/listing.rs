//! A table is listed once, side by side, and only where a filter leaves files.

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result as StoreResult,
};
use rand::prelude::*;
use tokio::time::Instant;

use super::*;

const DECLARED: &str =
    "CREATE EXTERNAL TABLE t (id BIGINT, year VARCHAR, month VARCHAR, day VARCHAR)
    STORED AS PARQUET PARTITIONED BY (year, month, day) LOCATION 'sim://store/t/'";
const ONE_DAY: &str = "WHERE year = '2026' AND month = '03' AND day = '09'";

#[tokio::test(start_paused = true)]
async fn one_day_of_a_large_lake_takes_few_requests() {
    for way in [None, Some(Way::Create), Some(Way::Url)] {
        let rig = lake(Policy::Adaptive, days(36))
            .await
            .with("readahead.schema_files", 8);
        let table = match way {
            Some(way) => way.open(&rig, "t/").await.unwrap(),
            None => rig.try_run(DECLARED).await.map(|_| "t".into()).unwrap(),
        };
        let sum = ask(&rig, &format!("SELECT sum(id) FROM {table} {ONE_DAY}")).await;
        assert_eq!(sum.unwrap(), (36 * 45).to_string());
        // Each file's one GET is its footer and its data.
        let (lists, gets, _) = requests(&rig);
        assert!(
            lists <= 45 && gets <= 36 + 8,
            "{way:?}: {lists} LISTs, {gets} GETs"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_filter_on_any_partition_column_prunes_folders_before_they_are_listed() {
    let rig = lake(Policy::Adaptive, days(150)).await;
    let rig = rig.with("datafusion.execution.collect_statistics", false);
    rig.run(DECLARED).await;
    // The table has 51 pages.
    for (filter, most) in [
        ("month = '03'", 10),
        ("day IN ('09', '10')", 32),
        ("month > '10' AND day < '03'", 8),
    ] {
        rig.store.reset();
        rig.plan(&format!("SELECT id FROM t WHERE {filter}"))
            .await
            .unwrap();
        assert!(requests(&rig).0 <= most, "{filter}: {:?}", requests(&rig));
    }
}

#[tokio::test(start_paused = true)]
async fn scans_of_one_table_with_different_filters_each_get_their_files() {
    let rig = lake(Policy::Adaptive, days(36)).await;
    rig.run(DECLARED).await;
    let count = |filter| format!("(SELECT count(*) FROM t {filter})");
    let sql = format!(
        "SELECT {} AS a, {} AS b",
        count(ONE_DAY),
        count("WHERE month = '11' AND day > '26'")
    );
    assert_eq!(rig.run(&sql).await.rows.text(), "360\t720");
}

/// Returns the files that a table of `paths` is found to have, the LISTs, and their round trips.
async fn list(paths: &[String]) -> (usize, usize, u128) {
    let rig = lake(Policy::Adaptive, paths.to_vec()).await;
    let (state, start) = (rig.ctx.state(), Instant::now());
    let mut state = state;
    state
        .config_mut()
        .options_mut()
        .set("readahead.schema_files", "1")
        .unwrap();
    state
        .config_mut()
        .options_mut()
        .execution
        .listing_table_ignore_subdirectory = false;
    let url =
        datafusion::datasource::listing::ListingTableUrl::parse(format!("{STORE}/t/")).unwrap();
    let files = url
        .list_all_files(&state, rig.store.as_ref(), ".parquet")
        .await
        .unwrap();
    let files = files.count().await;
    (
        files,
        requests(&rig).0,
        start.elapsed().as_millis() / LATENCY.as_millis(),
    )
}

#[tokio::test(start_paused = true)]
async fn folders_are_listed_side_by_side_without_a_list_for_each_leaf() {
    let hours = (0..12_000).map(|n| format!("t/d={:03}/h={:02}/0.parquet", n / 24, n % 24));
    let dates = (0..12_000).map(|n| format!("t/date={:04}/{n}.parquet", n / 3));
    for paths in [
        days(36).collect::<Vec<_>>(),
        hours.collect(),
        dates.collect(),
    ] {
        let (files, lists, round_trips) = list(&paths).await;
        assert_eq!(files, paths.len());
        assert!(
            lists <= 3 * 13 && round_trips <= 7,
            "{}: {lists} LISTs, {round_trips} in series",
            paths[0]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_file_of_a_random_tree_is_found_once() {
    for seed in 0..12 {
        let rng = &mut StdRng::seed_from_u64(seed);
        // Some names sort before a slash, and some after it.
        let names = ["a", "a-b", "a.b", "a0", "b=1", "b=10", "c"];
        let (depth, skew) = (rng.random_range(1..6), rng.random_range(1..5));
        let path = |n: usize| {
            let folder = |_| {
                names[(0..skew)
                    .map(|_| rng.random_range(0..names.len()))
                    .min()
                    .unwrap()]
            };
            let folders: Vec<_> = (0..depth - usize::from(n.is_multiple_of(50)))
                .map(folder)
                .collect();
            [vec!["t"], folders, vec![&format!("{n}.parquet")]]
                .concat()
                .join("/")
        };
        let paths: Vec<_> = (0..[1000, 2500, 4000][seed as usize % 3])
            .map(path)
            .collect();
        assert_eq!(list(&paths).await.0, paths.len(), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_statement_lists_once_and_reads_footers_meanwhile() {
    let rig = lake(
        Policy::Adaptive,
        (0..2500).map(|n| format!("t/part-{n:04}.parquet")),
    )
    .await;
    rig.run("SET datafusion.runtime.list_files_cache_limit = '1K'")
        .await;
    assert_eq!(
        Way::Url.select(&rig, "count(*)", "t/").await.unwrap(),
        "25000"
    );
    assert_eq!(requests(&rig), (3, 2500, 0));
    let log = rig.store.requests();
    let last_list = log
        .iter()
        .rposition(|request| request.kind == Kind::List)
        .unwrap();
    assert!(
        log[..last_list]
            .iter()
            .any(|request| request.kind == Kind::Get)
    );
}

/// Like a wrapper that doesn't forward `list_with_offset`, or a store that lists in no order.
#[derive(Debug)]
struct Wrapper {
    inner: Arc<SimStore>,
    shuffles: bool,
}

impl std::fmt::Display for Wrapper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("wrapper")
    }
}

#[async_trait::async_trait]
impl ObjectStore for Wrapper {
    async fn put_opts(
        &self,
        path: &Path,
        data: PutPayload,
        options: PutOptions,
    ) -> StoreResult<PutResult> {
        self.inner.put_opts(path, data, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> StoreResult<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> StoreResult<GetResult> {
        self.inner.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, StoreResult<Path>>,
    ) -> BoxStream<'static, StoreResult<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, StoreResult<ObjectMeta>> {
        let keys = self.inner.list(prefix);
        if !self.shuffles {
            return keys;
        }
        let shuffled = keys.collect::<Vec<_>>().map(|mut keys| {
            keys.shuffle(&mut StdRng::seed_from_u64(1));
            futures::stream::iter(keys)
        });
        shuffled.flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> StoreResult<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> StoreResult<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_listing_costs_about_its_pages_behind_any_wrapper() {
    // 24 pages.
    let paths = (0..24_000).map(|n| format!("t/day={:04}/{:02}.parquet", n / 24, n % 24));
    let rig = lake(Policy::Adaptive, paths).await;
    for (shuffles, most) in [(None, 36), (Some(false), 40), (Some(true), 50)] {
        if let Some(shuffles) = shuffles {
            let inner = Arc::clone(&rig.store);
            (rig.ctx).register_object_store(
                &STORE.parse().unwrap(),
                Arc::new(Wrapper { inner, shuffles }),
            );
        }
        rig.store.reset();
        let sql = format!("SELECT sum(id) FROM '{STORE}/t/' WHERE day LIKE '%7' AND day > '09'");
        assert_eq!(ask(&rig, &sql).await.unwrap(), (10 * 24 * 45).to_string());
        assert!(
            requests(&rig).0 <= most,
            "{shuffles:?}: {:?}",
            requests(&rig)
        );
        rig.store.reset();
        let table = format!("t (id BIGINT) STORED AS PARQUET LOCATION '{STORE}/t/'");
        rig.run(&format!("CREATE OR REPLACE EXTERNAL TABLE {table}"))
            .await;
        rig.run("SELECT * FROM t LIMIT 1").await;
        assert!(
            requests(&rig).0 <= most,
            "{shuffles:?}: {:?}",
            requests(&rig)
        );
    }
}

#[test]
fn ten_times_the_files_take_ten_times_the_work_and_memory() {
    let [small, large] = [3, 30].map(|files_a_day| {
        let runtime = paused_runtime();
        let rig = runtime.block_on(lake(Policy::Adaptive, days(files_a_day)));
        allocation_counter::measure(|| {
            let count = runtime.block_on(Way::Url.select(&rig, "count(*)", "t/"));
            assert_eq!(count.unwrap(), (3360 * files_a_day).to_string());
        })
    });
    let context = format!("{small:?}, tenfold {large:?}");
    assert!(large.count_total <= 11 * small.count_total, "{context}");
    assert!(large.bytes_max <= 11 * small.bytes_max, "{context}");
}

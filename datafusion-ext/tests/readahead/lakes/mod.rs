//! Tables of many files in Hive's folders, by every way in.

mod first_look;
mod footers;
mod freshness;
mod int96;
mod listing;
mod logs;
mod model;
mod names;
mod nan;
mod schemas;
mod text;
mod writers;

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::common::Result;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::ListingOptions;
use datafusion::prelude::ParquetReadOptions;
use datafusion_readahead::{Policy, ReadAhead};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use readahead_sim::{Fault, Kind, SimStore};

use crate::support::*;

/// Ten rows, whose ids sum to 45.
fn tiny() -> Bytes {
    write(
        &Layout::small(1).rows().project(&[0]).unwrap(),
        properties(10, 10),
    )
}

fn file_of(columns: &[(&str, ArrayRef)]) -> Bytes {
    let rows = RecordBatch::try_from_iter(columns.iter().cloned());
    write(&rows.unwrap(), properties(10, 10))
}

fn int(value: i64) -> ArrayRef {
    Arc::new(Int64Array::from(vec![value]))
}

fn row(id: i64) -> Bytes {
    file_of(&[("id", int(id))])
}

/// Files below `t/` with the ids 1, 10, 100 and so on: the digits of a sum tell which were read.
async fn digits(names: &[&str]) -> Rig {
    let rig = session(store(), Policy::Adaptive);
    for (position, name) in names.iter().enumerate() {
        put(
            &rig.store,
            &format!("t/{name}"),
            &row(10i64.pow(position as u32)),
        )
        .await;
    }
    rig
}

/// Runs `sql` through [`ReadAhead::sql`].
async fn ask(rig: &Rig, sql: &str) -> Result<String> {
    let frame = ReadAhead::sql(&rig.ctx, sql).await?;
    Ok(Rows::of(&frame.collect().await?).text())
}

#[track_caller]
fn assert_names(outcome: Result<String>, words: &[&str]) {
    let error = outcome.expect_err(words[0]).to_string();
    assert!(
        words.iter().all(|word| error.contains(word)),
        "{words:?}: {error}"
    );
}

async fn put(store: &SimStore, path: &str, file: &Bytes) {
    store
        .put(&Path::parse(path).unwrap(), file.clone().into())
        .await
        .unwrap();
}

fn session(store: SimStore, policy: Policy) -> Rig {
    let rig = Rig::on(store, policy).with_partitions(2);
    let ctx = rig.ctx.enable_url_table();
    Rig { ctx, ..rig }
}

/// A session on a store that holds a tiny file at each of `paths`.
async fn lake(policy: Policy, paths: impl IntoIterator<Item = String>) -> Rig {
    let (store, file) = (store(), tiny());
    for path in paths {
        put(&store, &path, &file).await;
    }
    let rig = session(store.with_frozen_listing().await.unwrap(), policy);
    rig.store.reset();
    rig
}

/// Twelve months of 28 days.
fn days(files_a_day: usize) -> impl Iterator<Item = String> {
    let day = move |n: usize| {
        let folder = format!("t/year=2026/month={:02}/day={:02}", n / 28 + 1, n % 28 + 1);
        (0..files_a_day).map(move |part| format!("{folder}/part-{part:03}.parquet"))
    };
    (0..12 * 28).flat_map(day)
}

/// The LISTs, the GETs and the HEADs since the last reset.
fn requests(rig: &Rig) -> (usize, usize, usize) {
    let stats = rig.store.stats();
    (stats.lists, stats.gets, stats.heads)
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    Create,
    /// Through `ReadAhead::sql`.
    Url,
    /// Through `SessionContext::sql`.
    PlainUrl,
    ReadParquet,
    RegisterParquet,
    RegisterListingTable,
}

impl Way {
    const ALL: [Self; 6] = [
        Self::Create,
        Self::Url,
        Self::PlainUrl,
        Self::ReadParquet,
        Self::RegisterParquet,
        Self::RegisterListingTable,
    ];

    /// Returns what a query calls the table.
    async fn open(self, rig: &Rig, path: &str) -> Result<String> {
        let (ctx, url) = (&rig.ctx, format!("{STORE}/{path}"));
        match self {
            Self::Url | Self::PlainUrl => return Ok(format!("'{url}'")),
            Self::Create => drop(
                ctx.sql(&format!(
                    "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{url}'"
                ))
                .await?,
            ),
            Self::ReadParquet => {
                let frame = ctx.read_parquet(url, ParquetReadOptions::new()).await?;
                ctx.register_table("t", frame.into_view())?;
            }
            Self::RegisterParquet => {
                ctx.register_parquet("t", url, ParquetReadOptions::new())
                    .await?
            }
            Self::RegisterListingTable => {
                let options = ListingOptions::new(Arc::new(ParquetFormat::new()));
                ctx.register_listing_table("t", url, options, None, None)
                    .await?;
            }
        }
        Ok("t".into())
    }

    async fn run(self, rig: &Rig, sql: &str) -> Result<String> {
        match self {
            Self::Url => ask(rig, sql).await,
            _ => Ok(rig.try_run(sql).await?.rows.text()),
        }
    }

    async fn select(self, rig: &Rig, what: &str, path: &str) -> Result<String> {
        let table = self.open(rig, path).await?;
        self.run(rig, &format!("SELECT {what} FROM {table}")).await
    }

    /// How often it lists a table that is opened and queried once.
    fn listings(self) -> usize {
        match self {
            Self::Url => 1,
            // DataFusion asks for the format, the partitions and the schema.
            Self::PlainUrl => 4,
            _ => 2,
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_way_in_reads_all_footers_once_and_together() {
    for way in Way::ALL {
        let rig = lake(Policy::Adaptive, (0..100).map(|n| format!("t/{n}.parquet"))).await;
        assert_eq!(way.select(&rig, "count(*)", "t/").await.unwrap(), "1000");
        assert_eq!(requests(&rig), (way.listings(), 100, 0), "{way:?}");
        assert_eq!(rig.store.stats().peak_in_flight, 100, "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_is_opened_with_one_get() {
    // A later statement must ask whether the file has changed, and fetch its own data.
    for (way, expected) in [(Way::Url, (0, 1, 0)), (Way::Create, (0, 2, 1))] {
        let rig = lake(Policy::Adaptive, ["f.parquet".into()]).await;
        assert_eq!(
            way.select(&rig, "sum(id)", "f.parquet").await.unwrap(),
            "45"
        );
        assert_eq!(requests(&rig), expected, "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_files_that_a_statement_names_are_opened_together_and_once() {
    let rig = lake(Policy::Adaptive, (0..5).map(|n| format!("{n}.parquet"))).await;
    let delay = Fault::Delay(std::time::Duration::from_secs(3));
    (rig.store).set_faults(move |get| (get.path.as_ref() == "1.parquet").then_some(delay));
    let scans: Vec<_> = (0..10)
        .map(|n| format!("SELECT id FROM '{STORE}/{}.parquet'", n % 5))
        .collect();
    let sql = format!("SELECT sum(id) FROM ({})", scans.join(" UNION ALL "));
    assert_eq!(ask(&rig, &sql).await.unwrap(), "450");
    let mut log = rig.store.requests();
    log.retain(|request| request.path.as_ref() != "1.parquet");
    assert!(
        log.len() == 4 && log.iter().all(|r| r.kind == Kind::Get && r.sent.is_zero()),
        "{log:#?}"
    );
}

#[tokio::test(start_paused = true)]
async fn statement_to_plan_opens_urls_together() {
    let rig = lake(Policy::Adaptive, (0..2).map(|n| format!("{n}.parquet"))).await;
    let sql =
        format!("SELECT * FROM '{STORE}/0.parquet' UNION ALL SELECT * FROM '{STORE}/1.parquet'");
    let state = rig.ctx.state();
    let statement = state.sql_to_statement(&sql, &Default::default()).unwrap();
    let plan = datafusion_readahead::statement_to_plan(&state, statement).await;
    assert_eq!(
        (requests(&rig), rig.store.stats().peak_in_flight),
        ((0, 2, 0), 2)
    );
    let frame = rig.ctx.execute_logical_plan(plan.unwrap()).await.unwrap();
    assert_eq!(frame.count().await.unwrap(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_url_is_no_table_unless_the_session_allows_it() {
    let rig = Rig::new(Policy::Adaptive).with_file(&tiny()).await;
    assert_names(
        ask(&rig, &format!("SELECT * FROM '{STORE}/t/'")).await,
        &["not found"],
    );
    assert_eq!(requests(&rig), (0, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn what_one_statement_found_at_a_url_serves_no_later_one() {
    let newer = Layout {
        first_id: 1000,
        ..Layout::small(1)
    }
    .file();
    let sum = format!("SELECT sum(id) FROM '{STORE}/f.parquet'");
    for (first, then) in [
        (sum.clone(), sum.as_str()),
        (sum.replace("sum(id)", "typo"), &sum),
        (format!("CREATE VIEW v AS {sum}"), "SELECT * FROM v"),
    ] {
        let rig = session(store(), Policy::Adaptive);
        put(&rig.store, "f.parquet", &Layout::small(1).file()).await;
        let _ = ask(&rig, &first).await;
        put(&rig.store, "f.parquet", &newer).await;
        assert_eq!(ask(&rig, then).await.unwrap(), "10045", "after {first}");
    }
}

//! Tables of many files in Hive's folders, by every way in.

mod footers;
mod listing;
mod schemas;
mod writers;

use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::ListingOptions;
use datafusion::prelude::ParquetReadOptions;
use datafusion_readahead::Policy;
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
    Url,
    ReadParquet,
    RegisterParquet,
    RegisterListingTable,
}

impl Way {
    const ALL: [Self; 5] = [
        Self::Create,
        Self::Url,
        Self::ReadParquet,
        Self::RegisterParquet,
        Self::RegisterListingTable,
    ];

    /// Returns what a query calls the table.
    async fn open(self, rig: &Rig, path: &str) -> datafusion::common::Result<String> {
        let (ctx, url) = (&rig.ctx, format!("{STORE}/{path}"));
        match self {
            Self::Url => return Ok(format!("'{url}'")),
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

    async fn select(self, rig: &Rig, what: &str, path: &str) -> datafusion::common::Result<String> {
        let table = self.open(rig, path).await?;
        Ok(rig
            .try_run(&format!("SELECT {what} FROM {table}"))
            .await?
            .rows
            .text())
    }
}

#[tokio::test(start_paused = true)]
async fn every_way_in_lists_once_and_reads_all_footers_once_and_together() {
    for way in Way::ALL {
        let rig = lake(Policy::Adaptive, (0..100).map(|n| format!("t/{n}.parquet"))).await;
        assert_eq!(way.select(&rig, "count(*)", "t/").await.unwrap(), "1000");
        assert_eq!(requests(&rig), (1, 100, 0), "{way:?}");
        assert_eq!(rig.store.stats().peak_in_flight, 100, "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_way_in_opens_a_file_with_one_get() {
    for way in Way::ALL {
        let rig = lake(Policy::Adaptive, ["f.parquet".into()]).await;
        assert_eq!(
            way.select(&rig, "sum(id)", "f.parquet").await.unwrap(),
            "45"
        );
        // A later statement must ask whether the file has changed, and fetch its own data.
        let expected = if way == Way::Url {
            (0, 1, 0)
        } else {
            (0, 2, 1)
        };
        assert_eq!(requests(&rig), expected, "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_files_that_a_statement_names_are_opened_together() {
    let rig = lake(Policy::Adaptive, (0..5).map(|n| format!("{n}.parquet"))).await;
    let scans: Vec<_> = (0..5)
        .map(|n| format!("SELECT id FROM '{STORE}/{n}.parquet'"))
        .collect();
    let state = rig.ctx.state();
    let statement = state.sql_to_statement(&scans.join(" UNION ALL "), &Default::default());
    let plan = datafusion_readahead::statement_to_plan(&state, statement.unwrap())
        .await
        .unwrap();
    let frame = rig.ctx.execute_logical_plan(plan).await.unwrap();
    assert_eq!(Rows::of(&frame.collect().await.unwrap()).0.len(), 50);
    let log = rig.store.requests();
    assert!(
        log.len() == 5 && log.iter().all(|r| r.kind == Kind::Get && r.sent.is_zero()),
        "{log:#?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_file_is_opened_once_however_long_the_statements_others_take() {
    let rig = lake(Policy::Adaptive, (0..2).map(|n| format!("{n}.parquet"))).await;
    let delay = Fault::Delay(std::time::Duration::from_secs(3));
    (rig.store).set_faults(move |get| (get.path.as_ref() == "1.parquet").then_some(delay));
    let sql =
        format!("SELECT * FROM '{STORE}/0.parquet' UNION ALL SELECT * FROM '{STORE}/1.parquet'");
    let state = rig.ctx.state();
    let statement = state.sql_to_statement(&sql, &Default::default()).unwrap();
    let plan = datafusion_readahead::statement_to_plan(&state, statement).await;
    let frame = rig.ctx.execute_logical_plan(plan.unwrap()).await.unwrap();
    frame.collect().await.unwrap();
    assert_eq!(requests(&rig), (0, 2, 0));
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
        let _ = rig.try_run(&first).await;
        put(&rig.store, "f.parquet", &newer).await;
        assert_eq!(rig.run(then).await.rows.text(), "10045", "after {first}");
    }
}

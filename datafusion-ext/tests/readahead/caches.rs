//! A cached listing, footer or statistic serves its own table only, and only while it is true.

use std::sync::Arc;

use datafusion::functions_aggregate::expr_fn::min;
use datafusion::prelude::{DataFrame, ParquetReadOptions, SessionContext, col, lit};
use object_store::ObjectStoreExt;
use readahead_sim::Quirk;

use crate::support::*;

#[derive(Debug, Clone, Copy)]
enum Entry {
    Create,
    Url,
    ReadParquet,
    RegisterParquet,
}

impl Entry {
    async fn open(self, ctx: &SessionContext, name: &str, url: &str) -> DataFrame {
        let options = ParquetReadOptions::new();
        match self {
            Self::Url => return ctx.sql(&format!("SELECT * FROM '{url}'")).await.unwrap(),
            Self::ReadParquet => return ctx.read_parquet(url, options).await.unwrap(),
            Self::RegisterParquet => ctx.register_parquet(name, url, options).await.unwrap(),
            Self::Create => {
                let sql =
                    format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{url}'");
                ctx.sql(&sql).await.unwrap();
            }
        }
        ctx.table(name).await.unwrap()
    }
}

/// The two files agree in path, size, time and ETag, as two web servers' may.
async fn tells_two_buckets_apart(entry: Entry) {
    let buckets = [("north", 0), ("south", 1000)];
    for policy in policies() {
        for location in ["t/", "t/data.parquet"] {
            let ctx = Rig::new(policy).ctx.enable_url_table();
            let mut tables = vec![];
            for (bucket, first_id) in buckets {
                let store = store().with_quirk(Quirk::FrozenTimes);
                let file = Layout {
                    first_id,
                    ..Layout::small(4)
                }
                .file();
                store
                    .put(&"t/data.parquet".into(), file.into())
                    .await
                    .unwrap();
                let url = format!("sim://{bucket}");
                ctx.register_object_store(&url.parse().unwrap(), Arc::new(store));
                tables.push(entry.open(&ctx, bucket, &format!("{url}/{location}")).await);
            }
            // Each is asked again after the other.
            for (table, (bucket, first_id)) in tables.iter().zip(buckets).cycle().take(3) {
                let context = format!("{policy}, {bucket}/{location}");
                // Statistics answer the first, and the footer prunes for the second.
                let least = table
                    .clone()
                    .aggregate(vec![], vec![min(col("id"))])
                    .unwrap();
                let least = Rows::of(&least.collect().await.expect(&context));
                assert_eq!(least.text(), first_id.to_string(), "{context}");
                let last = table
                    .clone()
                    .filter(col("id").gt_eq(lit(first_id + 25)))
                    .unwrap();
                assert_eq!(last.count().await.expect(&context), 15, "{context}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn create_tells_one_key_in_two_buckets_apart() {
    tells_two_buckets_apart(Entry::Create).await;
}

#[tokio::test(start_paused = true)]
async fn a_url_in_a_query_tells_one_key_in_two_buckets_apart() {
    tells_two_buckets_apart(Entry::Url).await;
}

#[tokio::test(start_paused = true)]
async fn read_parquet_tells_one_key_in_two_buckets_apart() {
    tells_two_buckets_apart(Entry::ReadParquet).await;
}

#[tokio::test(start_paused = true)]
async fn register_parquet_tells_one_key_in_two_buckets_apart() {
    tells_two_buckets_apart(Entry::RegisterParquet).await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_create_leaves_no_listing_behind() {
    let files = Layout::small(1).files(3);
    let broken = [files[0].clone(), "not Parquet at all".into()];
    for (clauses, at_first) in [
        ("(id BIGINT) PARTITIONED BY (missing)", &files[..1]),
        ("WITH ORDER (missing)", &files[..1]),
        ("", &broken[..]),
    ] {
        for policy in policies() {
            let rig = Rig::new(policy);
            rig.put("t", at_first).await;
            let sql = format!(
                "CREATE EXTERNAL TABLE t {clauses} STORED AS PARQUET LOCATION '{STORE}/t/'"
            );
            rig.ctx.sql(&sql).await.expect_err(&sql);
            let rig = rig.with_table("t", &files).await;
            let count = rig.run("SELECT count(*) FROM t").await.rows.text();
            assert_eq!(count, "30", "{policy}: {sql}");
        }
    }
}

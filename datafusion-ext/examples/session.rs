//! Turns read-ahead on in your own `SessionContext`.
//!
//! `cargo run --example session`

mod common;

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use datafusion_readahead::{ReadAhead, ReadAheadExt};

#[tokio::main]
async fn main() -> Result<()> {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(256 << 20, 1.0);
    let state = SessionStateBuilder::new()
        .with_default_features()
        .with_runtime_env(runtime.build_arc()?)
        // Last, so that it can wrap the memory pool.
        .with_read_ahead(ReadAhead::new().with_budget(20_000_000)?)
        .build();
    let ctx = SessionContext::new_with_state(state);
    common::register_demo_bucket(&ctx).await?;

    for sql in [
        "CREATE EXTERNAL TABLE events STORED AS PARQUET LOCATION 's3://demo/events.parquet'",
        "SET readahead.max_requests = 64",
    ] {
        ctx.sql(sql).await?;
    }
    let sums = ctx.sql("SELECT kind, sum(id) FROM events GROUP BY kind ORDER BY kind");
    sums.await?.show().await
}

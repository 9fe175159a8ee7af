//! Reads what read-ahead did in a query, under each policy.
//!
//! `cargo run --example metrics`

mod common;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion_readahead::{Policy, ReadAhead, ReadAheadExt, ScanMetrics};

#[tokio::main]
async fn main() -> Result<()> {
    let state = SessionStateBuilder::new()
        .with_default_features()
        .with_read_ahead(ReadAhead::new())
        .build();
    let ctx = SessionContext::new_with_state(state).enable_url_table();
    common::register_demo_bucket(&ctx).await?;

    for policy in Policy::ALL {
        ctx.sql(&format!("SET readahead.policy = '{policy}'"))
            .await?;
        let query = ctx.sql("SELECT sum(id * kind) FROM 's3://demo/events.parquet'");
        let plan = query.await?.create_physical_plan().await?;
        collect(Arc::clone(&plan), ctx.task_ctx()).await?;

        let metrics = ScanMetrics::of(plan.as_ref());
        match metrics.policy {
            None => println!("{policy}: no read-ahead, so no metrics"),
            Some(policy) => println!(
                "{policy}: {} requests, {} bytes ahead, stalled for {:.0?}, fallbacks: {:?}",
                metrics.requests, metrics.bytes_ahead, metrics.stall_time, metrics.fallbacks
            ),
        }
    }
    Ok(())
}

//! A policy of your own that runs on the engine, with its budget, limits, retries and metrics.
//!
//! `cargo run --example strategy`

mod common;

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion_readahead::{ReadAhead, ReadAheadExt, ScanMetrics, Situation, Strategy};

/// Holds what this many connections carry in a round trip, from the first batch on.
#[derive(Debug)]
struct Connections(u64);

impl Strategy for Connections {
    fn window(&self, situation: &Situation, _advised: u64) -> u64 {
        self.0 * situation.bytes_per_round_trip()
    }

    fn opens_files_early(&self) -> bool {
        true
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let state = SessionStateBuilder::new()
        .with_default_features()
        .with_read_ahead(ReadAhead::new().with_strategy(Connections(8)))
        .build();
    let ctx = SessionContext::new_with_state(state).enable_url_table();
    common::register_demo_bucket(&ctx).await?;
    let sum = ctx.sql("SELECT sum(id * kind) FROM 's3://demo/events.parquet'");
    let plan = sum.await?.create_physical_plan().await?;
    collect(std::sync::Arc::clone(&plan), ctx.task_ctx()).await?;
    println!("{:#?}", ScanMetrics::of(plan.as_ref()));
    Ok(())
}

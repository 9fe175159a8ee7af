//! Uses the settings, metrics and methods that the last release's manual names outside its programs.
//!
//! Each argument is a `setting=value` to set, or a metric to find.

mod common;

use std::time::Duration;

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_readahead::{Policy, ReadAhead, ReadAheadExt, guard_memory_pool, statement_to_plan};
use tokio::runtime::Handle;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (settings, metrics): (Vec<_>, Vec<_>) = arguments.iter().partition(|a| a.contains('='));
    assert!(
        !settings.is_empty() && !metrics.is_empty(),
        "too little to check: {arguments:?}"
    );

    for setting in settings {
        let (name, value) = setting.split_once('=').unwrap();
        let ctx = session(ReadAhead::new());
        ctx.sql(&format!("SET {name} = '{value}'")).await?;
        ctx.sql(&format!("SHOW {name}")).await?;
    }

    let read_ahead = ReadAhead::new()
        .with_policy(Policy::Adaptive)
        .with_budget(128 << 20)?
        .with_max_memory(512 << 20)?
        .with_max_requests(256)?
        .with_max_request_size(8 << 20)?
        .with_min_latency(Duration::from_millis(1))?
        .with_schema_files(100)?
        .with_io_runtime(Handle::current())
        .with_optimistic_planning();
    let ctx = session(read_ahead.clone());
    guard_memory_pool(&ctx);
    common::register_demo_bucket(&ctx).await?;
    let explain = "EXPLAIN ANALYZE SELECT sum(id * kind) FROM 's3://demo/events.parquet'";
    let state = ctx.state();
    let statement = state.sql_to_statement(explain, &Default::default())?;
    let plan = statement_to_plan(&state, statement).await?;
    let plan = ctx.execute_logical_plan(plan).await?.to_string().await?;
    for metric in metrics {
        assert!(
            plan.contains(&format!("{metric}=")),
            "no {metric} in\n{plan}"
        );
    }
    assert!(read_ahead.progress().bytes > 0);
    Ok(())
}

fn session(read_ahead: ReadAhead) -> SessionContext {
    let state = SessionStateBuilder::new()
        .with_config(SessionConfig::new().with_information_schema(true))
        .with_default_features()
        .with_read_ahead(read_ahead)
        .build();
    SessionContext::new_with_state(state).enable_url_table()
}

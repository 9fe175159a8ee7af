//! Runs a point's query under one policy, on a paused clock.
//!
//! The clock moves only when every task waits for it, so decoding takes no time. Nor does a
//! spill: its I/O is on tokio's blocking threads, and tokio holds the clock while one is busy.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_readahead::{ReadAhead, ReadAheadExt};
use futures::TryStreamExt;
use readahead_sim::{Request, SimStore, Stats};
use tokio::time::{Instant, timeout};
use url::Url;

use crate::files::{BATCH_ROWS, Files};
use crate::point::Point;

const BUCKET: &str = "sim://bucket";
/// The default of `readahead.min_latency`, which has to follow a slowed clock.
const MIN_LATENCY: Duration = Duration::from_millis(1);
/// No point needs a tenth of this, so a run that gets here is stuck.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);
/// Of a longer value, only this many bytes at each end are compared.
const COMPARED_BYTES: usize = 256;

/// A row's values, end to end.
pub(crate) type Row = Vec<u8>;

/// Times are those of the point's own clock. All but `open` is about the query alone.
#[derive(Debug, Default)]
pub(crate) struct Run {
    pub(crate) error: Option<String>,
    pub(crate) open: Duration,
    pub(crate) query: Duration,
    pub(crate) rows: Vec<Row>,
    pub(crate) spills: usize,
    pub(crate) stats: Stats,
    pub(crate) requests: Vec<Request>,
}

impl Run {
    pub(crate) fn of(point: &Point, read_ahead: ReadAhead, files: &Files) -> Self {
        // As in the shell: the default number of requests follows this limit.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build();
        runtime.expect("a runtime can start").block_on(async {
            let store = Arc::new(point.store(files.store()));
            let mut run = Self::default();
            let work = run.open_and_query(point, read_ahead, &store);
            let outcome = timeout(PATIENCE * point.slowdown(), work).await;
            let outcome = outcome.context("it never ends").flatten();
            run.error = outcome.err().map(|error| error.to_string());
            (run.stats, run.requests) = (store.stats(), store.requests());
            for request in &mut run.requests {
                request.sent /= point.slowdown();
                request.finished = request.finished.map(|end| end / point.slowdown());
            }
            run
        })
    }

    async fn open_and_query(
        &mut self,
        point: &Point,
        read_ahead: ReadAhead,
        store: &Arc<SimStore>,
    ) -> Result<()> {
        let ctx = session(point, read_ahead)?;
        ctx.register_object_store(&Url::parse(BUCKET)?, Arc::clone(store) as _);
        let start = Instant::now();
        for (name, layout) in point.workload.tables() {
            let location = format!("{BUCKET}/{}", layout.folder());
            let sql =
                format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{location}'");
            ctx.sql(&sql).await?;
        }
        self.open = start.elapsed() / point.slowdown();

        store.reset();
        let start = Instant::now();
        let frame = ctx.sql(point.workload.sql()).await?;
        let plan = frame.create_physical_plan().await?;
        let mut stream = execute_stream(Arc::clone(&plan), ctx.task_ctx())?;
        while let Some(batch) = stream.try_next().await? {
            self.rows.extend(rows_of(&batch)?);
        }
        self.query = start.elapsed() / point.slowdown();
        self.spills = spills(plan.as_ref());
        if !point.workload.is_ordered() {
            self.rows.sort();
        }
        Ok(())
    }
}

fn session(point: &Point, mut read_ahead: ReadAhead) -> Result<SessionContext> {
    let mut config = SessionConfig::new()
        .with_target_partitions(point.partitions.get())
        .with_batch_size(BATCH_ROWS);
    for (name, value) in point.workload.settings() {
        let name = format!("datafusion.{name}");
        config.options_mut().set(&name, value)?;
    }
    let mut runtime = RuntimeEnvBuilder::new();
    if let Some(megabytes) = point.pool {
        let pool = FairSpillPool::new(megabytes.get().saturating_mul(1_000_000));
        runtime = runtime.with_memory_pool(Arc::new(pool));
    }
    if point.slowdown() > 1 {
        read_ahead = read_ahead.with_min_latency(MIN_LATENCY * point.slowdown())?;
    }
    let state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime.build_arc()?)
        .with_default_features()
        .with_read_ahead(read_ahead);
    Ok(SessionContext::new_with_state(state.build()))
}

/// Copies, so that no batch keeps what was fetched for it alive.
fn rows_of(batch: &RecordBatch) -> Result<Vec<Row>> {
    let mut rows = vec![Row::new(); batch.num_rows()];
    for column in batch.columns() {
        let add = |(row, value): (&mut Row, Option<&[u8]>)| {
            let value = value.unwrap_or_default();
            let kept = value.len().min(COMPARED_BYTES);
            row.extend_from_slice(&value[..kept]);
            row.extend_from_slice(&value[value.len() - kept..]);
        };
        let rows = rows.iter_mut();
        match column.data_type() {
            DataType::Binary => rows.zip(column.as_binary::<i32>()).for_each(add),
            DataType::BinaryView => rows.zip(column.as_binary_view()).for_each(add),
            DataType::Int64 => rows
                .zip(column.as_primitive::<Int64Type>().values())
                .for_each(|(row, value)| row.extend_from_slice(&value.to_be_bytes())),
            other => bail!("no table has a column of {other}"),
        }
    }
    Ok(rows)
}

fn spills(plan: &dyn ExecutionPlan) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.spill_count());
    let children = plan.children().into_iter();
    own.unwrap_or_default() + children.map(|child| spills(child.as_ref())).sum::<usize>()
}

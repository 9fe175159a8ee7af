//! Connects the `sqllogictest` runner to a session, and keeps what each record did.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::SessionContext;
use datafusion_readahead::ScanMetrics;
use datafusion_sqllogictest::{
    DFColumnType, DFOutput, DFSqlLogicTestError, convert_batches, convert_schema_to_types,
    df_value_validator, value_normalizer,
};
use futures::FutureExt;
use sqllogictest::{AsyncDB, DBOutput, MakeConnection, Runner, strict_column_validator};

use super::panic_message;

/// Only a hang takes this long.
const TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) type Rows = Vec<Vec<String>>;

/// One SQL statement that has run.
pub(crate) struct Execution {
    pub(crate) answer: Result<Rows, String>,
    pub(crate) scanned_parquet: bool,
    pub(crate) metrics: Option<ScanMetrics>,
}

#[derive(Clone)]
pub(crate) struct Engine {
    ctx: SessionContext,
    spark_formatting: bool,
    rewrite: fn(Rows) -> Rows,
    log: Sender<Execution>,
}

impl Engine {
    /// A runner with upstream's conventions, and the log of what it executes.
    /// Rows pass through `rewrite` before either sees them.
    pub(crate) fn runner(
        ctx: SessionContext,
        spark_formatting: bool,
        rewrite: fn(Rows) -> Rows,
    ) -> (
        Runner<Self, impl MakeConnection<Conn = Self>>,
        Receiver<Execution>,
    ) {
        let (log, executions) = channel();
        let engine = Self {
            ctx,
            spark_formatting,
            rewrite,
            log,
        };
        let mut runner = Runner::new(move || std::future::ready(Ok(engine.clone())));
        runner.with_column_validator(strict_column_validator);
        runner.with_normalizer(value_normalizer);
        runner.with_validator(df_value_validator);
        (runner, executions)
    }

    async fn execute(
        &self,
        sql: &str,
        planned: &mut Option<Arc<dyn ExecutionPlan>>,
    ) -> Result<DFOutput, DFSqlLogicTestError> {
        let frame = self.ctx.sql(sql).await?;
        let plan = planned.insert(frame.create_physical_plan().await?);
        let batches = collect(Arc::clone(plan), Arc::new(frame.task_ctx())).await?;
        let schema = plan.schema();
        let types = convert_schema_to_types(schema.fields());
        let rows = (self.rewrite)(convert_batches(&schema, batches, self.spark_formatting)?);
        Ok(if rows.is_empty() && types.is_empty() {
            DBOutput::StatementComplete(0)
        } else {
            DBOutput::Rows { types, rows }
        })
    }
}

#[async_trait]
impl AsyncDB for Engine {
    type Error = DFSqlLogicTestError;
    type ColumnType = DFColumnType;

    async fn run(&mut self, sql: &str) -> Result<DFOutput, Self::Error> {
        let mut plan = None;
        let execution = AssertUnwindSafe(self.execute(sql, &mut plan)).catch_unwind();
        let output = match tokio::time::timeout(TIMEOUT, execution).await {
            Ok(Ok(output)) => output,
            Ok(Err(panic)) => Err(format!("panic: {}", panic_message(&*panic)).into()),
            Err(_) => Err("the statement hangs".to_string().into()),
        };
        let execution = Execution {
            answer: match &output {
                Ok(DBOutput::Rows { rows, .. }) => Ok(rows.clone()),
                Ok(_) => Ok(Vec::new()),
                Err(error) => Err(error.to_string()),
            },
            scanned_parquet: plan.as_deref().is_some_and(scanned_parquet),
            metrics: plan.as_deref().map(ScanMetrics::of),
        };
        self.log.send(execution).expect("the log outlives the run");
        output
    }

    async fn shutdown(&mut self) {}

    fn engine_name(&self) -> &str {
        "DataFusion"
    }
}

/// Only a Parquet scan has this metric, and only once it has come to a file.
fn scanned_parquet(plan: &dyn ExecutionPlan) -> bool {
    let metrics = plan.metrics().unwrap_or_default();
    let mut names = metrics.iter().map(|metric| metric.value().name());
    names.any(|name| name == "row_groups_pruned_statistics")
        || (plan.children().iter()).any(|child| scanned_parquet(child.as_ref()))
}

//! A session on a simulated store.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_readahead::{Policy, ReadAhead, ReadAheadExt, ScanMetrics};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use readahead_sim::SimStore;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

pub(crate) const STORE: &str = "sim://store";
/// On the paused clock this passes at once when nothing else can happen.
const DEADLOCK: Duration = Duration::from_secs(4 * 3600);

/// One partition and batches of 25 rows, unless a test sets otherwise.
pub(crate) struct Rig {
    pub(crate) ctx: SessionContext,
    pub(crate) store: Arc<SimStore>,
}

impl Rig {
    pub(crate) fn new(policy: Policy) -> Self {
        Self::on(super::store(), policy)
    }

    pub(crate) fn on(store: SimStore, policy: Policy) -> Self {
        let read_ahead = super::read_ahead(policy);
        Self::build(Some(read_ahead), Arc::new(store), Arc::default())
    }

    pub(crate) fn in_pool(pool: Arc<dyn MemoryPool>, policy: Policy) -> Self {
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool);
        let read_ahead = super::read_ahead(policy);
        Self::build(
            Some(read_ahead),
            Arc::new(super::store()),
            runtime.build_arc().unwrap(),
        )
    }

    /// With `None`, the extension is not installed.
    pub(crate) fn build(
        read_ahead: Option<ReadAhead>,
        store: Arc<SimStore>,
        runtime: Arc<RuntimeEnv>,
    ) -> Self {
        let config = SessionConfig::new()
            .with_information_schema(true)
            .with_target_partitions(1)
            .with_batch_size(25);
        let mut builder = SessionStateBuilder::new()
            .with_config(config)
            .with_default_features()
            .with_runtime_env(runtime)
            .with_object_store(&STORE.parse().unwrap(), Arc::clone(&store) as _);
        if let Some(read_ahead) = read_ahead {
            builder = builder.with_read_ahead(read_ahead);
        }
        let ctx = SessionContext::new_with_state(builder.build());
        Self { ctx, store }
    }

    pub(crate) fn with(self, key: &str, value: impl ToString) -> Self {
        let state = self.ctx.state_ref();
        let value = value.to_string();
        state
            .write()
            .config_mut()
            .options_mut()
            .set(key, &value)
            .unwrap();
        self
    }

    pub(crate) fn with_budget(self, bytes: u64) -> Self {
        self.with("readahead.budget", bytes)
    }

    pub(crate) fn with_partitions(self, count: usize) -> Self {
        self.with("datafusion.execution.target_partitions", count)
    }

    pub(crate) fn with_pushdown(self, is_on: bool) -> Self {
        self.with("datafusion.execution.parquet.pushdown_filters", is_on)
    }

    /// Opens `file` as the table `t`.
    pub(crate) async fn with_file(self, file: &Bytes) -> Self {
        self.with_table("t", std::slice::from_ref(file)).await
    }

    /// Opens a folder of `files` as a table, and clears the request log.
    pub(crate) async fn with_table(self, name: &str, files: &[Bytes]) -> Self {
        self.put(name, files).await;
        self.open(name, &format!("{name}/")).await;
        self.store.reset();
        self
    }

    /// Writes `folder/00000.parquet` and so on.
    pub(crate) async fn put(&self, folder: &str, files: &[Bytes]) {
        for (n, file) in files.iter().enumerate() {
            let path = format!("{folder}/{n:05}.parquet").into();
            self.store.put(&path, file.clone().into()).await.unwrap();
        }
    }

    pub(crate) async fn open(&self, name: &str, path: &str) {
        let sql =
            format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{STORE}/{path}'");
        self.ctx.sql(&sql).await.unwrap();
    }

    pub(crate) async fn plan(&self, sql: &str) -> Result<Arc<dyn ExecutionPlan>> {
        self.ctx.sql(sql).await?.create_physical_plan().await
    }

    pub(crate) async fn start(&self, sql: &str) -> Running {
        Running::new(self.plan(sql).await.unwrap(), self.ctx.task_ctx())
    }

    pub(crate) async fn try_run(&self, sql: &str) -> Result<Answer> {
        Running::new(self.plan(sql).await?, self.ctx.task_ctx())
            .finish()
            .await
    }

    pub(crate) async fn run(&self, sql: &str) -> Answer {
        let answer = self.try_run(sql).await;
        answer.unwrap_or_else(|error| panic!("{sql} under {}: {error}", self.policy()))
    }

    pub(crate) fn pool(&self) -> Arc<dyn MemoryPool> {
        Arc::clone(&self.ctx.runtime_env().memory_pool)
    }

    /// Checks that nothing is left, in less time than a request takes to end by itself.
    pub(crate) async fn assert_idle(&self) {
        sleep(Duration::from_millis(1)).await;
        let tasks = Handle::current().metrics().num_alive_tasks();
        let left = (self.store.stats().in_flight, tasks, self.pool().reserved());
        assert_eq!(
            left,
            (0, 0, 0),
            "requests, tasks and bytes left by {}",
            self.policy()
        );
    }

    fn policy(&self) -> String {
        let mut entries = self.ctx.copied_config().options().entries().into_iter();
        let policy = entries.find(|entry| entry.key == "readahead.policy");
        policy
            .and_then(|entry| entry.value)
            .unwrap_or("stock".into())
    }
}

/// A query that is being executed.
pub(crate) struct Running {
    pub(crate) plan: Arc<dyn ExecutionPlan>,
    stream: SendableRecordBatchStream,
    batches: Vec<RecordBatch>,
    started: Instant,
}

impl Running {
    pub(crate) fn new(plan: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> Self {
        Self {
            stream: execute_stream(Arc::clone(&plan), context).unwrap(),
            plan,
            batches: vec![],
            started: Instant::now(),
        }
    }

    /// The next batch, which [`Self::finish`] will leave out.
    pub(crate) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let next = timeout(DEADLOCK, self.stream.try_next()).await;
        next.expect("the query hangs")
    }

    /// Takes up to `count` batches, and returns the time since the start.
    pub(crate) async fn take(&mut self, count: usize) -> Result<Duration> {
        for _ in 0..count {
            match self.next().await? {
                Some(batch) => self.batches.push(batch),
                None => break,
            }
        }
        Ok(self.started.elapsed())
    }

    pub(crate) async fn finish(mut self) -> Result<Answer> {
        let elapsed = self.take(usize::MAX).await?;
        drop(self.stream);
        Ok(Answer {
            rows: Rows::of(&self.batches),
            metrics: ScanMetrics::of(self.plan.as_ref()),
            elapsed,
        })
    }
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) rows: Rows,
    pub(crate) metrics: ScanMetrics,
    /// Execution alone, on tokio's clock.
    pub(crate) elapsed: Duration,
}

/// A result, in order.
#[derive(Clone, PartialEq)]
pub(crate) struct Rows(pub(crate) Vec<Vec<ScalarValue>>);

impl Rows {
    pub(crate) fn of(batches: &[RecordBatch]) -> Self {
        let row = |batch: &RecordBatch, n| {
            let value = |column: &ArrayRef| ScalarValue::try_from_array(column, n).unwrap();
            batch.columns().iter().map(value).collect()
        };
        let rows = batches
            .iter()
            .flat_map(|b| (0..b.num_rows()).map(move |n| row(b, n)));
        Self(rows.collect())
    }

    pub(crate) fn sorted(mut self) -> Self {
        self.0.sort_by(|a, b| a.partial_cmp(b).unwrap());
        self
    }

    /// One line a row, with tabs between the values.
    pub(crate) fn text(&self) -> String {
        let line = |row: &Vec<_>| {
            row.iter()
                .map(ScalarValue::to_string)
                .collect::<Vec<_>>()
                .join("\t")
        };
        self.0.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

// Megabytes of payload would bury a failure's message.
impl std::fmt::Debug for Rows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let firsts: Vec<_> = self
            .0
            .iter()
            .take(5)
            .map(|row| row[0].to_string())
            .collect();
        write!(f, "{} rows, starting {firsts:?}", self.0.len())
    }
}

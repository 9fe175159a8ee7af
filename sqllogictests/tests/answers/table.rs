//! Runs one scan on a simulated store and a paused clock, and checks what it leaves behind.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::{ExecutionPlan, collect_partitioned};
use datafusion::prelude::{ParquetReadOptions, SessionConfig, SessionContext};
use datafusion_readahead::{Policy, ReadAheadExt, ScanMetrics};
use futures::executor::block_on;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use parquet::encryption::decrypt::FileDecryptionProperties;
use readahead_sim::{Kind, Profile, Request, SimStore};
use url::Url;

use crate::shared::panic_message;
use crate::shared::setup::{Activity, Setup};

pub(crate) const STORE_URL: &str = "s3://test";

/// On the paused clock, which reaches it at once when nothing else can happen.
const HANG: Duration = Duration::from_secs(365 * 24 * 3600);

/// The table `t`, over the files `t/part-0.parquet`, `t/part-1.parquet`, ...
#[derive(Clone)]
pub(crate) struct Table {
    files: Arc<InMemory>,
    config: SessionConfig,
    options: ParquetReadOptions<'static>,
    profile: Profile,
    seed: u64,
}

pub(crate) struct Scan {
    pub(crate) setup: Setup,
    pub(crate) partitions: Vec<Vec<RecordBatch>>,
    pub(crate) plan: Arc<dyn ExecutionPlan>,
    pub(crate) metrics: ScanMetrics,
    /// The GETs sent after planning.
    pub(crate) gets: Vec<Request>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    Planning(String),
    Execution(String),
    Panic(String),
    Hang,
}

impl Table {
    pub(crate) fn new(files: impl IntoIterator<Item = Bytes>) -> Self {
        let store = InMemory::new();
        for (index, file) in files.into_iter().enumerate() {
            block_on(store.put(&Self::path(index).into(), file.into())).unwrap();
        }
        let table = Self {
            files: Arc::new(store),
            config: SessionConfig::new().with_target_partitions(1),
            options: ParquetReadOptions::default(),
            profile: Profile::Fixed(Duration::from_millis(50)),
            seed: 0,
        };
        // The default hint would fetch these small files whole with their footers.
        table.with("execution.parquet.metadata_size_hint", 8)
    }

    pub(crate) fn path(file: usize) -> String {
        format!("t/part-{file}.parquet")
    }

    /// Sets `datafusion.<key>`.
    pub(crate) fn with(mut self, key: &str, value: impl ToString) -> Self {
        let options = self.config.options_mut();
        (options.set(&format!("datafusion.{key}"), &value.to_string())).unwrap();
        self
    }

    pub(crate) fn with_pushdown(self, pushdown: bool) -> Self {
        self.with("execution.parquet.pushdown_filters", pushdown)
    }

    pub(crate) fn with_keys(mut self, keys: &Arc<FileDecryptionProperties>) -> Self {
        let keys = keys.try_into().unwrap();
        self.options = self.options.file_decryption_properties(keys);
        self
    }

    /// Makes requests finish in an order that the seed picks.
    pub(crate) fn with_random_latency(mut self, seed: u64) -> Self {
        (self.profile, self.seed) = (Profile::S3, seed);
        self
    }

    pub(crate) async fn plan(
        &self,
        ctx: &SessionContext,
        sql: &str,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let location = format!("{STORE_URL}/t/");
        (ctx.register_parquet("t", location, self.options.clone())).await?;
        ctx.sql(sql).await?.create_physical_plan().await
    }

    pub(crate) fn try_query(&self, setup: Setup, sql: &str) -> Result<Scan, Failure> {
        self.execute(setup, async |ctx| self.plan(ctx, sql).await)
    }

    pub(crate) fn query(&self, setup: Setup, sql: &str) -> Scan {
        (self.try_query(setup, sql)).unwrap_or_else(|failure| panic!("{setup}: {sql}: {failure:?}"))
    }

    /// Asserts that every setup was in force and returned `off`'s batches.
    /// The first scan returned is `off`'s.
    pub(crate) fn query_all(&self, sql: &str) -> Vec<Scan> {
        let scans: Vec<_> = Setup::all().map(|setup| self.query(setup, sql)).collect();
        assert_eq!(scans[0].setup.policy, Policy::Off);
        for scan in &scans[1..] {
            scan.assert_same_batches(&scans[0], sql);
            scan.assert_policy_ran(sql);
        }
        scans
    }

    pub(crate) fn execute(
        &self,
        setup: Setup,
        plan: impl AsyncFnOnce(&SessionContext) -> Result<Arc<dyn ExecutionPlan>>,
    ) -> Result<Scan, Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let scan = async { tokio::time::timeout(HANG, self.scan(setup, plan)).await };
        match catch_unwind(AssertUnwindSafe(|| runtime.block_on(scan))) {
            Ok(Ok(scan)) => scan,
            Ok(Err(_)) => Err(Failure::Hang),
            Err(panic) => Err(Failure::Panic(panic_message(&*panic).to_string())),
        }
    }

    async fn scan(
        &self,
        setup: Setup,
        plan: impl AsyncFnOnce(&SessionContext) -> Result<Arc<dyn ExecutionPlan>>,
    ) -> Result<Scan, Failure> {
        let store = SimStore::new(Arc::clone(&self.files) as _, self.profile);
        let store = Arc::new(store.with_seed(self.seed));
        let state = SessionStateBuilder::new()
            .with_config(self.config.clone())
            .with_default_features()
            .with_object_store(&Url::parse(STORE_URL).unwrap(), Arc::clone(&store) as _)
            .with_read_ahead(setup.read_ahead())
            .build();
        let ctx = SessionContext::new_with_state(state);
        let plan = (plan(&ctx).await).map_err(|error| Failure::Planning(error.to_string()))?;
        store.reset();
        let partitions = collect_partitioned(Arc::clone(&plan), ctx.task_ctx()).await;

        // Enough for aborted tasks to be dropped; too little for a request to finish.
        tokio::time::sleep(Duration::from_millis(1)).await;
        let tasks = tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks();
        assert_eq!(tasks, 0, "tasks outlive the scan");
        assert_eq!(store.stats().in_flight, 0, "requests outlive the scan");
        let reserved = ctx.runtime_env().memory_pool.reserved();
        assert_eq!(reserved, 0, "a reservation outlives the scan");
        let metrics = ScanMetrics::of(plan.as_ref());
        let staged = metrics.peak_staged_bytes as u64;
        let budget = setup.budget.unwrap_or(u64::MAX);
        assert!(staged <= budget, "{staged} bytes were staged");

        let mut gets = store.requests();
        gets.retain(|request| request.kind == Kind::Get);
        Ok(Scan {
            setup,
            partitions: partitions.map_err(|error| Failure::Execution(error.to_string()))?,
            plan,
            metrics,
            gets,
        })
    }
}

impl Scan {
    pub(crate) fn batches(&self) -> impl Iterator<Item = &RecordBatch> {
        self.partitions.iter().flatten()
    }

    /// Each row as text, its values joined by spaces.
    pub(crate) fn rows(&self) -> Vec<String> {
        self.batches().flat_map(rows_of).collect()
    }

    pub(crate) fn bytes_requested(&self) -> u64 {
        let lengths = self.gets.iter().map(|get| get.range.end - get.range.start);
        lengths.sum()
    }

    /// How many row groups or pages the scan's pruning metric `name` says it left out.
    pub(crate) fn pruned(&self, name: &str) -> usize {
        use datafusion::physical_plan::metrics::MetricValue;
        let mut scan = &self.plan;
        while let Some(child) = scan.children().first() {
            scan = child;
        }
        match scan.metrics().unwrap().sum_by_name(name) {
            Some(MetricValue::PruningMetrics {
                pruning_metrics, ..
            }) => pruning_metrics.pruned(),
            other => other.map_or(0, |count| count.as_usize()),
        }
    }

    pub(crate) fn assert_policy_ran(&self, context: &str) {
        let (setup, metrics) = (self.setup, &self.metrics);
        let expected = Some(setup.policy).filter(|policy| *policy != Policy::Off);
        assert_eq!(metrics.policy, expected, "{setup}: {context}");
        let requested = Activity::of(metrics).requests > 0;
        assert_eq!(requested, expected.is_some(), "{setup}: {context}");
    }

    pub(crate) fn assert_same_batches(&self, off: &Self, context: &str) {
        if self.partitions == off.partitions {
            return;
        }
        let context = format!("{}: {context}", self.setup);
        assert_same_rows(&self.rows(), &off.rows(), &context);
        let sizes = |scan: &Self| -> Vec<Vec<_>> {
            let sizes = |batches: &Vec<_>| batches.iter().map(RecordBatch::num_rows).collect();
            scan.partitions.iter().map(sizes).collect()
        };
        assert_eq!(sizes(self), sizes(off), "{context}: rows in each batch");
        panic!("{context}: the batches print alike but differ");
    }
}

/// Reports the first row that differs, rather than all of them.
pub(crate) fn assert_same_rows(found: &[String], expected: &[String], context: &str) {
    let row = (found.iter().zip(expected))
        .take_while(|(a, b)| a == b)
        .count();
    let (rows, wanted) = (found.len(), expected.len());
    assert_eq!(
        found.get(row),
        expected.get(row),
        "{context}: row {row} of {rows}, where {wanted} are expected"
    );
}

pub(crate) fn rows_of(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::default().with_null("NULL");
    let columns: Vec<_> = (batch.columns().iter())
        .map(|column| ArrayFormatter::try_new(column, &options).unwrap())
        .collect();
    let rows = (0..batch.num_rows()).map(|row| {
        let values: Vec<_> = columns.iter().map(|c| c.value(row).to_string()).collect();
        values.join(" ")
    });
    rows.collect()
}

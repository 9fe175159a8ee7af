//! Uses every public item of the release that `ci/released` names, with its type.
//! Change it only for a new release.
//!
//! Each argument is a `setting=value` to set, or a metric to find.
#![allow(dead_code)]

mod common;

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::physical_plan::parquet::PinnedVersion;
use datafusion::datasource::physical_plan::parquet::fetch::{
    FetchPolicy, FileFetcher, FilePlan, PlannedRowGroup, ScanFetcher, ScanFiles, SessionFetchPolicy,
};
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, RowFilter, RowSelection};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_datasource::file_stream::{FileQueue, FileStreamBuilder};
use datafusion_datasource::morsel::{MorselPlanner, Morselizer, ScanContext};
use datafusion_readahead::{Policy, ReadAhead, ReadAheadExt, ScanMetrics, guard_memory_pool};
use futures::stream::BoxStream;
use tokio::runtime::Handle;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (settings, metrics): (Vec<_>, Vec<_>) = arguments.iter().partition(|a| a.contains('='));
    assert!(
        !settings.is_empty() && !metrics.is_empty(),
        "too little to check: {arguments:?}"
    );

    for (name, value) in settings
        .iter()
        .filter_map(|setting| setting.split_once('='))
    {
        ReadAhead::new().with_setting(name.trim_start_matches("readahead."), value)?;
        let ctx = session();
        ctx.sql(&format!("SET {name} = '{value}'")).await?;
        ctx.sql(&format!("SHOW {name}")).await?;
    }

    let ctx = session();
    common::register_demo_bucket(&ctx).await?;
    let explain = "EXPLAIN ANALYZE SELECT sum(id * kind) FROM 's3://demo/events.parquet'";
    let plan = ctx.sql(explain).await?.to_string().await?;
    for metric in metrics {
        assert!(
            plan.contains(&format!("{metric}=")),
            "no {metric} in\n{plan}"
        );
    }
    Ok(())
}

fn session() -> SessionContext {
    let state = SessionStateBuilder::new()
        .with_config(SessionConfig::new().with_information_schema(true))
        .with_default_features()
        .with_read_ahead(ReadAhead::new())
        .build();
    SessionContext::new_with_state(state).enable_url_table()
}

fn shared<T: Debug + Send + Sync>() {}
fn cloned<T: Debug + Clone + Send + Sync>() {}
fn copied<T: Debug + Copy + Send + Sync>() {}

fn read_ahead() {
    cloned::<ReadAhead>();
    let _: [fn() -> ReadAhead; 2] = [ReadAhead::new, ReadAhead::default];
    let _: fn(ReadAhead, Policy) -> ReadAhead = ReadAhead::with_policy;
    let _: fn(ReadAhead, u64) -> Result<ReadAhead> = ReadAhead::with_budget;
    let _: fn(ReadAhead, u64) -> Result<ReadAhead> = ReadAhead::with_max_memory;
    let _: fn(ReadAhead, usize) -> Result<ReadAhead> = ReadAhead::with_max_requests;
    let _: fn(ReadAhead, u64) -> Result<ReadAhead> = ReadAhead::with_max_request_size;
    let _: fn(ReadAhead, Duration) -> Result<ReadAhead> = ReadAhead::with_min_latency;
    let _: fn(ReadAhead, &str, &str) -> Result<ReadAhead> = ReadAhead::with_setting;
    let _: fn(ReadAhead, Handle) -> ReadAhead = ReadAhead::with_io_runtime;
    let _: fn(ReadAhead) -> ReadAhead = ReadAhead::with_optimistic_planning;
    let _: fn(SessionStateBuilder, ReadAhead) -> SessionStateBuilder =
        ReadAheadExt::with_read_ahead;
    let _: fn(&SessionContext) = guard_memory_pool;
}

fn policy() {
    fn traits<T: Default + Eq + Hash + Display + FromStr<Err = DataFusionError>>() {}
    traits::<Policy>();
    copied::<Policy>();
    const _: &[Policy] = Policy::ALL;
    let _ = [
        Policy::Off,
        Policy::Batched,
        Policy::Pipelined,
        Policy::Streaming,
        Policy::Adaptive,
    ];
}

fn scan_metrics(plan: &dyn ExecutionPlan) {
    fn traits<T: Default + Eq>() {}
    traits::<ScanMetrics>();
    cloned::<ScanMetrics>();
    let metrics: ScanMetrics = ScanMetrics::of(plan);
    let _: Option<Policy> = metrics.policy;
    let _: Vec<String> = metrics.fallbacks;
    let _: Duration = metrics.stall_time;
    let _: [usize; 7] = [
        metrics.requests,
        metrics.bytes_ahead,
        metrics.bytes_wasted,
        metrics.peak_staged_bytes,
        metrics.pool_refusals,
        metrics.hedges,
        metrics.streamed_row_groups,
    ];
}

type Reader = Box<dyn AsyncFileReader + Send>;

/// Implements every method of the hooks.
#[derive(Debug)]
struct Full;

/// Implements only the methods that had no default.
#[derive(Debug)]
struct Least;

impl Morselizer for Full {
    fn plan_file(&self, _: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        unimplemented!()
    }

    fn start_scan(&mut self, scan: &ScanContext<'_>) -> Result<()> {
        copied::<ScanContext>();
        cloned::<FileQueue>();
        let _: &FileScanConfig = scan.config;
        let _: usize = scan.partition;
        let _: Option<PartitionedFile> = FileQueue::claim(scan.files);
        let _: usize = FileQueue::unclaimed(scan.files);
        let context: &Arc<TaskContext> = scan.task_context;
        let _: FileStreamBuilder =
            FileStreamBuilder::new(scan.config).with_task_context(Arc::clone(context));
        Ok(())
    }
}

impl Morselizer for Least {
    fn plan_file(&self, _: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        unimplemented!()
    }
}

impl FetchPolicy for Full {
    fn start_scan(
        &self,
        _: &ScanContext<'_>,
        _: ScanFiles,
    ) -> Result<Option<Arc<dyn ScanFetcher>>> {
        unimplemented!()
    }
}

impl ScanFetcher for Full {
    fn open_file(&self, _: &PartitionedFile) -> Result<Arc<dyn FileFetcher>> {
        unimplemented!()
    }
}

impl FileFetcher for Full {
    fn reader(&self) -> Result<Reader> {
        unimplemented!()
    }

    fn plan_bloom_filters(&self, _: Vec<Range<u64>>) {}

    fn plan(&self, plan: Arc<FilePlan>) {
        let plan: FilePlan = FilePlan::clone(&plan);
        let _: Option<RowFilter> = plan.row_filter();
        let _: ArrowReaderMetadata = plan.metadata;
        let _: ProjectionMask = plan.projection;
        let _: (usize, Option<usize>, bool) =
            (plan.batch_size, plan.limit, plan.has_dynamic_filter);
        let groups: Vec<PlannedRowGroup> = plan.row_groups;
        cloned::<PlannedRowGroup>();
        for group in groups {
            let _: Option<RowSelection> = group.selection;
            let _: (usize, bool) = (group.index, group.fully_matched);
        }
    }

    fn prune_row_group(&self, _: usize) {}

    fn start_row_group(
        &self,
        _: usize,
        _: Option<usize>,
    ) -> Option<BoxStream<'static, Result<RecordBatch>>> {
        None
    }
}

impl FileFetcher for Least {
    fn reader(&self) -> Result<Reader> {
        unimplemented!()
    }
}

fn scan_files(files: &ScanFiles, file: PartitionedFile) -> impl Future<Output = Result<()>> + Send {
    shared::<ScanFiles>();
    shared::<SessionFetchPolicy>();
    copied::<PinnedVersion>();
    let _: fn(Arc<dyn FetchPolicy>) -> SessionFetchPolicy = SessionFetchPolicy;
    let _: &ExecutionPlanMetricsSet = files.metrics();
    let _: Result<Reader> = files.reader(file.clone().with_extension(PinnedVersion));
    files.preview(file, Arc::new(Least))
}

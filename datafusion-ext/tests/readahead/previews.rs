//! A file that was opened ahead of its turn is opened again only if its filter can change.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use datafusion_readahead::Policy;
use futures::TryStreamExt;
use object_store::ObjectStore;

use crate::support::*;

const FILES: usize = 40;

/// The opener asks for an adapter each time that it opens a file under a filter.
#[derive(Debug, Default)]
struct Openings(AtomicUsize);

impl PhysicalExprAdapterFactory for Openings {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        self.0.fetch_add(1, SeqCst);
        DefaultPhysicalExprAdapterFactory.create(table, file)
    }
}

fn id() -> Arc<dyn PhysicalExpr> {
    Arc::new(Column::new("id", 0))
}

fn id_from(least: i64) -> Arc<dyn PhysicalExpr> {
    Arc::new(BinaryExpr::new(id(), Operator::GtEq, lit(least)))
}

/// Each file has the ids 0..20, in two row groups.
async fn start(policy: Policy, filter: Arc<dyn PhysicalExpr>) -> (Running, Arc<Openings>) {
    let (rig, layout) = (Rig::new(policy), Layout::small(2));
    rig.put("t", &vec![layout.file(); FILES]).await;
    let files = rig.store.list(None).map_ok(PartitionedFile::new_from_meta);
    let files: Vec<_> = files.try_collect().await.unwrap();
    let source = ParquetSource::new(layout.rows().schema()).with_predicate(filter);
    let openings = Arc::new(Openings::default());
    let config =
        FileScanConfigBuilder::new(ObjectStoreUrl::parse(STORE).unwrap(), Arc::new(source))
            .with_file_group(files.into())
            .with_expr_adapter(Some(Arc::clone(&openings) as _))
            .build();
    let scan = DataSourceExec::from_data_source(config);
    (Running::new(scan, rig.ctx.task_ctx()), openings)
}

#[tokio::test(start_paused = true)]
async fn under_a_fixed_filter_a_file_is_opened_once_and_counted_as_in_stock() {
    let run = async |policy| {
        let (query, openings) = start(policy, id_from(10)).await;
        let plan = Arc::clone(&query.plan);
        let answer = query.finish().await.unwrap();
        let metrics = plan.metrics().unwrap();
        let counts = ["row_groups_pruned_statistics", "files_processed"]
            .map(|name| metrics.sum_by_name(name).unwrap().to_string());
        (answer, counts, openings.0.load(SeqCst))
    };
    let (off, stock_counts, stock_openings) = run(Policy::Off).await;
    let (answer, counts, openings) = run(Policy::Adaptive).await;
    assert_eq!((answer.rows, counts), (off.rows, stock_counts));
    assert!(answer.elapsed < off.elapsed / 4, "few files were previewed");
    assert_eq!(stock_openings, FILES);
    // The scan may catch up with a preview.
    assert!(openings <= FILES + FILES / 8, "{openings}");
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_has_tightened_since_a_preview_prunes_in_the_files_turn() {
    let filter = Arc::new(DynamicFilterPhysicalExpr::new(vec![id()], lit(true)));
    let (mut query, _) = start(Policy::Adaptive, Arc::clone(&filter) as _).await;
    query.take(2).await.unwrap();
    filter.update(id_from(15)).unwrap();
    let answer = query.finish().await.unwrap();
    // Only a file's opening prunes pages.
    assert_eq!(answer.rows.0.len(), 20 + (FILES - 1) * 5);
}

//! DataFusion's Parquet source, for a table whose files have deletes or schemas of their own.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{
    FileOpener, FileScanConfig, FileSource, ParquetSource,
};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, SortOrderPushdownResult};
use datafusion_datasource::morsel::{MorselPlan, MorselPlanner, Morselizer, ScanContext};
use datafusion_datasource::{PartitionedFile, TableSchema};
use object_store::ObjectStore;
use parking_lot::RwLock;

use crate::LateSelection;

/// A [`ParquetSource`] for a [`TableFormat`](crate::TableFormat)'s scan.
///
/// It waits for each file's [`LateSelection`], and allows the scan an expression adapter
/// that rebuilds nested columns.
pub struct TableSource(Arc<dyn FileSource>);

impl TableSource {
    /// `parquet` comes from [`Location::parquet_source`](crate::Location::parquet_source).
    pub fn new(parquet: ParquetSource) -> Self {
        Self(Arc::new(parquet))
    }

    fn wrap(parquet: Arc<dyn FileSource>) -> Arc<dyn FileSource> {
        Arc::new(Self(parquet))
    }
}

/// The source that reads the files of `scan`, if they are Parquet.
pub(crate) fn parquet_source_of(scan: &FileScanConfig) -> Option<&ParquetSource> {
    match scan.file_source.downcast_ref::<TableSource>() {
        Some(TableSource(parquet)) => parquet.downcast_ref(),
        None => scan.file_source.downcast_ref(),
    }
}

/// `scan`, with `parquet` in the place of what [`parquet_source_of`] finds.
pub(crate) fn with_parquet_source(scan: &FileScanConfig, parquet: ParquetSource) -> FileScanConfig {
    let mut scan = scan.clone();
    scan.file_source = match scan.file_source.is::<TableSource>() {
        true => Arc::new(TableSource::new(parquet)),
        false => Arc::new(parquet),
    };
    scan
}

impl FileSource for TableSource {
    fn create_morselizer(
        &self,
        store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Box<dyn Morselizer>> {
        let parquet = self.0.create_morselizer(store, config, partition)?;
        Ok(Box::new(TableMorselizer(Arc::new(RwLock::new(parquet)))))
    }

    /// A filter on a nested column is applied above the scan too. Once it is adapted to a
    /// file, the Parquet reader may no longer be able to evaluate it.
    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let mut pushed = self.0.try_pushdown_filters(filters.clone(), config)?;
        let schema = self.table_schema().table_schema();
        for (filter, outcome) in filters.iter().zip(&mut pushed.filters) {
            let columns = collect_columns(filter);
            let mut fields = columns.iter().map(|column| schema.field(column.index()));
            if fields.any(|field| field.data_type().is_nested()) {
                *outcome = PushedDown::No;
            }
        }
        pushed.updated_node = pushed.updated_node.map(Self::wrap);
        Ok(pushed)
    }

    /// For the same reason, the reader's filter proves nothing about the rows.
    fn exact_filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        None
    }

    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        self.0.create_file_opener(store, config, partition)
    }

    fn table_schema(&self) -> &TableSchema {
        self.0.table_schema()
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Self::wrap(self.0.with_batch_size(batch_size))
    }

    fn filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        self.0.filter()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.0.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.0.metrics()
    }

    fn file_type(&self) -> &str {
        self.0.file_type()
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_extra(format, f)
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
        properties: &EquivalenceProperties,
    ) -> Result<SortOrderPushdownResult<Arc<dyn FileSource>>> {
        Ok(self.0.try_pushdown_sort(order, properties)?.map(Self::wrap))
    }

    fn reorder_files(&self, files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        self.0.reorder_files(files)
    }

    fn try_pushdown_projection(
        &self,
        projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn FileSource>>> {
        Ok(self.0.try_pushdown_projection(projection)?.map(Self::wrap))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(f)
    }
}

/// Shared with the planners that wait.
#[derive(Debug, Clone)]
struct TableMorselizer(Arc<RwLock<Box<dyn Morselizer>>>);

impl Morselizer for TableMorselizer {
    fn start_scan(&mut self, scan: &ScanContext<'_>) -> Result<()> {
        self.0.write().start_scan(scan)
    }

    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        match file.extension::<LateSelection>() {
            Some(_) => Ok(Box::new(WaitForSelection(self.clone(), file))),
            None => self.0.read().plan_file(file),
        }
    }
}

#[derive(Debug)]
struct WaitForSelection(TableMorselizer, PartitionedFile);

impl MorselPlanner for WaitForSelection {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        let Self(TableMorselizer(parquet), file) = *self;
        Ok(Some(MorselPlan::new().with_pending_planner(async move {
            let file = LateSelection::resolve(file).await?;
            parquet.read().plan_file(file)
        })))
    }
}

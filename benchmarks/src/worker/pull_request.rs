//! The engine `pull_request`, in which no code of the patches that we carry runs.
//!
//! Its tables are stock's, which leaves out the hooks for listings, schemas and page indexes.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{ParquetFileReaderFactory, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_readahead::{Situation, Strategy};

#[derive(Debug)]
pub(super) struct PullRequest;

/// `adaptive`, less the streaming of row groups.
impl Strategy for PullRequest {
    fn reads_ahead(&self, situation: &Situation) -> bool {
        !situation.is_store_fast
    }

    fn opens_files_early(&self) -> bool {
        true
    }
}

/// Gives each scan [`PlainReaders`].
impl PhysicalOptimizerRule for PullRequest {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = plan.transform_up(|node| {
            if let Some(scan) = node.downcast_ref::<DataSourceExec>()
                && let Some((config, source)) = scan.downcast_to_file_source::<ParquetSource>()
                && let Some(readers) = source.parquet_file_reader_factory()
            {
                let readers = Arc::new(PlainReaders(Arc::clone(readers)));
                let mut config = config.clone();
                config.file_source =
                    Arc::new(source.clone().with_parquet_file_reader_factory(readers));
                let scan = scan.clone().with_data_source(Arc::new(config));
                return Ok(Transformed::yes(Arc::new(scan) as _));
            }
            Ok(Transformed::no(node))
        });
        Ok(plan?.data)
    }

    fn name(&self) -> &str {
        "pull_request"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Readers that never get a file's `StoreLayer`, and so show nothing of their responses.
#[derive(Debug)]
struct PlainReaders(Arc<dyn ParquetFileReaderFactory>);

impl ParquetFileReaderFactory for PlainReaders {
    fn create_reader(
        &self,
        partition: usize,
        mut file: PartitionedFile,
        size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        file.extensions = Default::default();
        self.0.create_reader(partition, file, size_hint, metrics)
    }
}

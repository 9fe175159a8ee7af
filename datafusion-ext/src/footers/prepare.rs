//! Lets a scan check or change each footer that its readers give.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result as DataFusionResult;
use datafusion::datasource::physical_plan::{ParquetFileReaderFactory, ParquetSource};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::PartitionedFile;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::path::Path;

/// Sees each footer as its file is opened, and gives the one that the scan goes by.
pub(crate) trait PrepareFooter: Debug + Send + Sync {
    fn prepare(
        &self,
        path: &Path,
        footer: Arc<ParquetMetaData>,
    ) -> DataFusionResult<Arc<ParquetMetaData>>;
}

/// `None` for a source with no reader factory. Neither a table nor a deserialized plan makes one.
pub(crate) fn with_prepared_footers(
    source: &ParquetSource,
    prepare: impl PrepareFooter + 'static,
) -> Option<ParquetSource> {
    let readers = Arc::new(PreparedReaders {
        inner: Arc::clone(source.parquet_file_reader_factory()?),
        prepare: Arc::new(prepare),
    });
    Some(source.clone().with_parquet_file_reader_factory(readers))
}

#[derive(Debug)]
pub(crate) struct PreparedReaders {
    pub(crate) inner: Arc<dyn ParquetFileReaderFactory>,
    pub(crate) prepare: Arc<dyn PrepareFooter>,
}

impl ParquetFileReaderFactory for PreparedReaders {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> DataFusionResult<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(PreparedReader {
            path: file.object_meta.location.clone(),
            inner: self.inner.create_reader(partition, file, hint, metrics)?,
            prepare: Arc::clone(&self.prepare),
        }))
    }
}

struct PreparedReader {
    path: Path,
    inner: Box<dyn AsyncFileReader + Send>,
    prepare: Arc<dyn PrepareFooter>,
}

impl AsyncFileReader for PreparedReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        self.inner.get_bytes(range)
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        self.inner.get_byte_ranges(ranges)
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        async move {
            let footer = self.inner.get_metadata(options).await?;
            let footer = self.prepare.prepare(&self.path, footer);
            footer.map_err(|error| ParquetError::External(Box::new(error)))
        }
        .boxed()
    }
}

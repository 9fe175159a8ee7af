//! Records the ranges that a scan has read through its reader factory.
//!
//! The store's own log won't do: its client merges nearby ranges, so it sends the
//! bytes between them again, whoever asks.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ParquetMetaData;

use crate::fixtures::metadata;
use crate::table::Table;

type Read = (String, Range<u64>);

/// The path and range of each read that finished. An aborted one doesn't count.
#[derive(Debug, Default, Clone)]
pub(super) struct Reads(Arc<Mutex<Vec<Read>>>);

impl Reads {
    /// Has the scan in `plan` report here, and passes each of its files through `prepare`.
    pub(super) fn watch(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        prepare: impl Fn(PartitionedFile) -> PartitionedFile,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let watch = |node: Arc<dyn ExecutionPlan>| {
            let scan = node.downcast_ref::<DataSourceExec>();
            let Some((config, source)) =
                scan.and_then(|s| s.downcast_to_file_source::<ParquetSource>())
            else {
                return Ok(Transformed::no(node));
            };
            let factory = Arc::new(Factory {
                inner: Arc::clone(source.parquet_file_reader_factory().unwrap()),
                reads: self.clone(),
            });
            let prepare = |group: &FileGroup| group.iter().cloned().map(&prepare).collect();
            let config = FileScanConfigBuilder::from(config.clone())
                .with_source(Arc::new(
                    source.clone().with_parquet_file_reader_factory(factory),
                ))
                .with_file_groups(config.file_groups.iter().map(prepare).collect());
            Ok(Transformed::yes(
                DataSourceExec::from_data_source(config.build()) as _,
            ))
        };
        plan.transform_up(watch).data()
    }

    /// Asserts that no byte of a column chunk was read twice, unless `off` read it as often.
    pub(super) fn assert_none_repeated(&self, off: &Self, files: &[Bytes], context: &str) {
        for (index, file) in files.iter().enumerate() {
            let path = Table::path(index);
            let (ours, offs) = (
                self.counts(&path, file.len()),
                off.counts(&path, file.len()),
            );
            for (group, chunks) in metadata(file).row_groups().iter().enumerate() {
                for chunk in chunks.columns() {
                    let (start, length) = chunk.byte_range();
                    let mut bytes = start as usize..(start + length) as usize;
                    if let Some(at) = bytes.find(|&at| ours[at] > offs[at].max(1)) {
                        let (column, times) = (chunk.column_path(), ours[at]);
                        panic!(
                            "{context}: byte {at} of {path} (row group {group}, column {column}) \
                             was fetched {times} times"
                        );
                    }
                }
            }
        }
    }

    fn counts(&self, path: &str, size: usize) -> Vec<u32> {
        let mut counts = vec![0; size];
        for (_, range) in self.0.lock().iter().filter(|(read, _)| read == path) {
            for count in &mut counts[range.start as usize..range.end as usize] {
                *count += 1;
            }
        }
        counts
    }
}

#[derive(Debug)]
struct Factory {
    inner: Arc<dyn ParquetFileReaderFactory>,
    reads: Reads,
}

impl ParquetFileReaderFactory for Factory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        metadata_size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(Reader {
            path: file.path().to_string(),
            inner: (self.inner).create_reader(partition, file, metadata_size_hint, metrics)?,
            reads: self.reads.clone(),
        }))
    }
}

struct Reader {
    path: String,
    inner: Box<dyn AsyncFileReader + Send>,
    reads: Reads,
}

impl Reader {
    fn record(&self, ranges: impl IntoIterator<Item = Range<u64>>) {
        let reads = ranges.into_iter().map(|range| (self.path.clone(), range));
        self.reads.0.lock().extend(reads);
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        async move {
            let bytes = self.inner.get_bytes(range.clone()).await?;
            self.record([range]);
            Ok(bytes)
        }
        .boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move {
            let bytes = self.inner.get_byte_ranges(ranges.clone()).await?;
            self.record(ranges);
            Ok(bytes)
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        self.inner.get_metadata(options)
    }
}

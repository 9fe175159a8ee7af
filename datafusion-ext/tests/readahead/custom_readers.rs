//! Read-ahead goes through the user's reader factory, whatever that can do.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource_parquet::{DefaultParquetFileReaderFactory, ParquetFileReaderFactory};
use datafusion_readahead::Policy;
use futures::future::BoxFuture;
use object_store::ObjectStoreExt;

use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Quirk {
    OneReader,
    SerialRanges,
}

#[derive(Debug)]
struct Factory {
    inner: DefaultParquetFileReaderFactory,
    quirk: Quirk,
    readers: AtomicUsize,
}

impl ParquetFileReaderFactory for Factory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let reader = self.inner.create_reader(partition, file, hint, metrics)?;
        match (self.quirk, self.readers.fetch_add(1, SeqCst)) {
            (Quirk::OneReader, 0) => Ok(reader),
            (Quirk::OneReader, _) => exec_err!("this file has a reader already"),
            (Quirk::SerialRanges, _) => Ok(Box::new(Serial(reader))),
        }
    }
}

/// Keeps the trait's own `get_byte_ranges`, which fetches one range after another.
struct Serial(Box<dyn AsyncFileReader + Send>);

impl AsyncFileReader for Serial {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.0.get_bytes(range)
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        self.0.get_metadata(options)
    }
}

/// Scans through the factory. The store that the plan names is empty.
async fn start(policy: Policy, quirk: Quirk) -> (Rig, Running) {
    let rig = Rig::new(policy).with_budget(8 * MB);
    rig.put("t", std::slice::from_ref(&GROUPS)).await;
    let file = rig.store.head(&"t/00000.parquet".into()).await.unwrap();
    let url = ObjectStoreUrl::parse("sim://empty").unwrap();
    rig.ctx
        .register_object_store(url.as_ref(), Arc::new(store()));
    let factory = Factory {
        inner: DefaultParquetFileReaderFactory::new(Arc::clone(&rig.store) as _),
        quirk,
        readers: AtomicUsize::new(0),
    };
    let source = ParquetSource::new(Layout::megabytes(0).rows().schema())
        .with_parquet_file_reader_factory(Arc::new(factory));
    let config = FileScanConfigBuilder::new(url, Arc::new(source))
        .with_file(PartitionedFile::new_from_meta(file))
        .build();
    let query = Running::new(DataSourceExec::from_data_source(config), rig.ctx.task_ctx());
    (rig, query)
}

#[tokio::test(start_paused = true)]
async fn a_limited_factory_gives_the_right_rows_no_later_than_under_off() {
    for quirk in [Quirk::OneReader, Quirk::SerialRanges] {
        let off = start(Policy::Off, quirk).await.1.finish().await.unwrap();
        for policy in policies() {
            let context = format!("{policy}, {quirk:?}");
            let answer = start(policy, quirk).await.1.finish().await.expect(&context);
            assert_eq!(answer.rows, off.rows, "{context}");
            assert_eq!(answer.metrics.policy, Some(policy));
            assert!(
                answer.elapsed <= off.elapsed,
                "{context}: {answer:?} against {off:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_factory_that_passes_the_file_on_notices_a_replacement() {
    let (rig, mut query) = start(Policy::Adaptive, Quirk::SerialRanges).await;
    query.take(1).await.unwrap();
    let new = Layout::megabytes(32).replacement(Difference::AllValues);
    rig.put("t", &[new]).await;
    let error = query.finish().await.unwrap_err().to_string();
    assert!(
        error.contains("t/00000.parquet") && error.contains("replaced"),
        "{error}"
    );
}

//! The reader factory of a table's scans. It has their footers, and their small files.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result as DataFusionResult};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::PartitionedFile;
use datafusion_datasource_parquet::{
    DefaultParquetFileReaderFactory, ParquetFileMetrics, ParquetFileReaderFactory,
};
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::ObjectMeta;

use super::{Footer, Footers, Requester};
use crate::layout::length_of;

/// A [`PartitionedFile`] extension by which a scan learns where the file's footer came from.
#[derive(Debug)]
pub(crate) struct FooterSlot {
    pub(super) file: ObjectMeta,
    requester: Requester,
    pub(super) footers: OnceLock<Arc<Footers>>,
    pub(crate) footer: OnceLock<Arc<Footer>>,
    /// The file, if it came whole with its footer.
    whole: OnceLock<Option<Bytes>>,
}

impl FooterSlot {
    pub(crate) fn new(file: ObjectMeta, requester: Requester) -> Arc<Self> {
        Arc::new(Self {
            file,
            requester,
            footers: OnceLock::new(),
            footer: OnceLock::new(),
            whole: OnceLock::new(),
        })
    }

    /// Whether the file's reader is ours, and so sends its footer's request through the controller.
    pub(crate) fn is_taken(&self) -> bool {
        self.footers.get().is_some()
    }

    /// Whether its readers send no request.
    pub(crate) fn is_whole(&self) -> bool {
        self.whole.get().is_some_and(Option::is_some)
    }

    pub(crate) fn forget(&self) {
        if let Some(footers) = self.footers.get() {
            footers.forget(&self.file.location);
        }
    }
}

impl Drop for FooterSlot {
    fn drop(&mut self) {
        if let Some(footers) = self.footers.get() {
            footers.release(&self.file.location);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Readers(pub(crate) Arc<Footers>);

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> DataFusionResult<Box<dyn AsyncFileReader + Send>> {
        let (footers, meta) = (&self.0, &file.object_meta);
        let slot = file.extension::<Arc<FooterSlot>>().cloned();
        let slot = slot.unwrap_or_else(|| FooterSlot::new(meta.clone(), footers.planner.clone()));
        slot.footers.get_or_init(|| Arc::clone(footers));
        let whole = slot.whole.get_or_init(|| {
            let tail = footers.tails.lock().get(&meta.location)?.get().cloned()?;
            (tail.kept.is_some() && footers.is_same(&tail.file, meta)).then(|| tail.bytes.clone())
        });
        let metrics_of_file =
            || ParquetFileMetrics::new(partition, meta.location.as_ref(), metrics);
        let whole = whole.clone().map(|bytes| (bytes, metrics_of_file()));
        let stock = DefaultParquetFileReaderFactory::new(Arc::clone(&footers.access.objects));
        Ok(Box::new(Reader {
            stock: stock.create_reader(partition, file, hint, metrics)?,
            footers: Arc::clone(footers),
            slot,
            whole,
        }))
    }
}

struct Reader {
    stock: Box<dyn AsyncFileReader + Send>,
    footers: Arc<Footers>,
    slot: Arc<FooterSlot>,
    whole: Option<(Bytes, ParquetFileMetrics)>,
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        let bytes = self.get_byte_ranges(vec![range]);
        bytes.map(|bytes| Ok(bytes?.swap_remove(0))).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        let is_inside =
            |range: &Range<u64>| range.start <= range.end && range.end <= self.slot.file.size;
        let Some((file, metrics)) = self.whole.as_ref().filter(|_| ranges.iter().all(is_inside))
        else {
            return self.stock.get_byte_ranges(ranges);
        };
        metrics.bytes_scanned.add(length_of(&ranges) as usize);
        let slice = |range: Range<u64>| file.slice(range.start as usize..range.end as usize);
        futures::future::ok(ranges.into_iter().map(slice).collect()).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let (footers, slot) = (&self.footers, &self.slot);
        async move {
            let footer = footers.footer(&slot.file, &slot.requester).await?;
            Ok::<_, DataFusionError>(Arc::clone(&slot.footer.get_or_init(|| footer).metadata))
        }
        .map(|result| result.map_err(|error| ParquetError::External(Box::new(error))))
        .boxed()
    }
}

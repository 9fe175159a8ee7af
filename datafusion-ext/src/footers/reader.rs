//! The reader factory of a table's scans. It has their footers.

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
use datafusion_datasource_parquet::{DefaultParquetFileReaderFactory, ParquetFileReaderFactory};
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::{Footer, Footers, Requester};
use crate::cache::CachedFile;
use crate::store::{Tap, VersionCheck};

/// A [`PartitionedFile`] extension by which a scan learns where the file's footer came from.
#[derive(Debug)]
pub(crate) struct FooterSlot {
    pub(super) file: ObjectMeta,
    requester: Requester,
    pub(super) footers: OnceLock<Arc<Footers>>,
    pub(super) footer: OnceLock<Arc<Footer>>,
    pub(crate) check: Arc<VersionCheck>,
}

impl FooterSlot {
    pub(crate) fn new(
        file: ObjectMeta,
        requester: Requester,
        check: Arc<VersionCheck>,
    ) -> Arc<Self> {
        Arc::new(Self {
            file,
            requester,
            footers: OnceLock::new(),
            footer: OnceLock::new(),
            check,
        })
    }

    /// Whether the file's reader is ours, and so sends its footer's request through the controller.
    pub(crate) fn is_taken(&self) -> bool {
        self.footers.get().is_some()
    }

    /// Where the table keeps the file's bytes.
    pub(crate) fn cached_file(&self) -> Option<CachedFile> {
        self.footers.get()?.cached_file(&self.file)
    }

    pub(crate) fn forget(&self) {
        if let Some(footers) = self.footers.get() {
            footers.forget(&self.file);
        }
    }
}

impl Drop for FooterSlot {
    fn drop(&mut self) {
        if let Some(footers) = self.footers.get() {
            footers.release(&self.file);
        }
    }
}

#[derive(Debug)]
pub(crate) struct TableReaders(pub(crate) Arc<Footers>);

impl ParquetFileReaderFactory for TableReaders {
    fn create_reader(
        &self,
        partition: usize,
        mut file: PartitionedFile,
        hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> DataFusionResult<Box<dyn AsyncFileReader + Send>> {
        let (footers, access) = (&self.0, &self.0.access);
        let slot = file.extension::<Arc<FooterSlot>>().cloned();
        let checks_versions = slot.is_none() && !access.store.is_local;
        let slot = slot.unwrap_or_else(|| {
            let check = footers.query.check(&access.url, &file.object_meta);
            FooterSlot::new(file.object_meta.clone(), footers.planner.clone(), check)
        });
        slot.footers.get_or_init(|| Arc::clone(footers));
        if checks_versions {
            file = file.with_extension(Tap::layer(Arc::clone(&slot.check), Arc::default()));
        }
        let stock = DefaultParquetFileReaderFactory::new(Arc::clone(&access.objects));
        Ok(Box::new(TableReader {
            stock: stock.create_reader(partition, file, hint, metrics)?,
            footers: Arc::clone(footers),
            slot,
            checks_versions,
        }))
    }
}

struct TableReader {
    stock: Box<dyn AsyncFileReader + Send>,
    footers: Arc<Footers>,
    slot: Arc<FooterSlot>,
    /// Set if no fetch policy does so above it.
    checks_versions: bool,
}

impl TableReader {
    async fn get_checked(&mut self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        let (objects, slot) = (&self.footers.access.objects, &self.slot);
        let (path, check) = (&slot.file.location, &slot.check);
        let read_again = |range| async move {
            let tap = (Tap::layer(Arc::clone(check), Arc::default()).0)(Arc::clone(objects));
            let read = tap.get_range(path, range).await;
            read.map(drop)
                .map_err(|error| ParquetError::External(error.into()))
        };
        let result = match self.stock.get_byte_ranges(ranges).await {
            Ok(data) => check.settle(read_again).await.map(|()| data),
            error => error,
        };
        if result.is_err() || check.has_moved() {
            slot.forget();
        }
        result.map_err(|error| {
            let error = DataFusionError::from(error).context(format!("Failed to read {path}"));
            ParquetError::External(Box::new(error))
        })
    }
}

impl AsyncFileReader for TableReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        let bytes = self.get_byte_ranges(vec![range]);
        bytes.map(|bytes| Ok(bytes?.swap_remove(0))).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        match self.checks_versions {
            true => self.get_checked(ranges).boxed(),
            false => self.stock.get_byte_ranges(ranges),
        }
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let (footers, slot) = (&self.footers, &self.slot);
        async move {
            let footer = footers.footer(&slot.file, &slot.requester).await;
            let footer = footer.map_err(|error| ParquetError::External(Box::new(error)))?;
            let footer = slot.footer.get_or_init(|| footer);
            slot.check.record(&footer.fingerprint);
            Ok(Arc::clone(&footer.metadata))
        }
        .boxed()
    }
}

//! Reads one file through the scan's own reader factory.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::cache::cache_manager::CacheManager;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion_datasource::PartitionedFile;
use datafusion_datasource_parquet::PinnedVersion;
use datafusion_datasource_parquet::fetch::ScanFiles;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, OnceCell};
use tokio::time::Instant;

use super::error::FetchError;
use crate::layout::{gets_of, length_of};
use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::store::{Client, Permit, Store, Urgency};

type Reader = Box<dyn AsyncFileReader + Send>;

/// What the requests of a scan need. It holds no task and no reservation.
pub(super) struct Io {
    pub(super) files: ScanFiles,
    pub(super) store: Arc<Store>,
    pub(super) memory: Arc<Memory>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) caches: Arc<CacheManager>,
    pub(super) runtime: Handle,
    /// Whether the user chose `runtime`, and so wants every request on it.
    pub(super) has_own_runtime: bool,
    pub(super) hedges: bool,
    pub(super) client: Client,
}

impl Io {
    pub(super) async fn acquire(&self, gets: usize, urgency: &Urgency) -> Permit {
        self.store.gate.acquire(&self.client, gets, urgency).await
    }

    /// A task runs although nobody polls the scan, and aborts on drop.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> SpawnedTask<T> {
        let _runtime = self.runtime.enter();
        SpawnedTask::spawn(task)
    }
}

pub(super) struct Source {
    pub(super) io: Arc<Io>,
    pub(super) file: PartitionedFile,
    /// Reused, because each new reader registers its metrics for good.
    idle: Mutex<Vec<Reader>>,
    returned: Notify,
    has_reader: AtomicBool,
    /// Shared by the file's preview and its opening.
    pub(super) metadata: OnceCell<Arc<ParquetMetaData>>,
    /// Raised when the file's turn comes.
    pub(super) turn: Urgency,
}

/// A reader that goes back to its source, also when its request is aborted.
struct Lease<'a>(&'a Source, Option<Reader>);

impl Lease<'_> {
    fn reader(&mut self) -> &mut Reader {
        self.1.as_mut().expect("taken only on drop")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.0.idle.lock().extend(self.1.take());
        self.0.returned.notify_one();
    }
}

impl Source {
    pub(super) fn new(io: &Arc<Io>, mut file: PartitionedFile) -> Arc<Self> {
        let listed = &file.object_meta;
        let has_version = match &listed.e_tag {
            // `If-Match` never matches a weak ETag.
            Some(e_tag) => !e_tag.starts_with("W/"),
            None => listed.version.is_some(),
        };
        if has_version && !io.store.is_local {
            file = file.with_extension(PinnedVersion);
        }
        Arc::new(Self {
            io: Arc::clone(io),
            file,
            idle: Mutex::default(),
            returned: Notify::new(),
            has_reader: AtomicBool::new(false),
            metadata: OnceCell::new(),
            turn: Urgency::new(false),
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.file.object_meta.location
    }

    pub(super) fn size(&self) -> u64 {
        self.file.object_meta.size
    }

    fn try_lease(&self) -> Result<Lease<'_>> {
        let idle = self.idle.lock().pop();
        let reader = match idle {
            Some(reader) => reader,
            None => {
                let reader = self.io.files.reader(self.file.clone());
                reader.map_err(|error| ParquetError::External(Box::new(error)))?
            }
        };
        self.has_reader.store(true, SeqCst);
        Ok(Lease(self, Some(reader)))
    }

    async fn lease(&self) -> Result<Lease<'_>> {
        loop {
            match self.try_lease() {
                Err(_) if self.has_reader.load(SeqCst) => {}
                result => return result,
            }
            self.returned.notified().await;
        }
    }

    pub(super) fn has_second_reader(&self) -> bool {
        self.try_lease()
            .is_ok_and(|_first| self.try_lease().is_ok())
    }

    /// One call of the reader, at once.
    pub(super) async fn get(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, FetchError> {
        let (gets, bytes, sent) = (gets_of(ranges).count(), length_of(ranges), Instant::now());
        self.io.metrics.requests.add(gets);
        let result = self.call_reader(ranges).await;
        tracing::debug!(
            path = %self.path(),
            offset = ranges.first().map(|range| range.start),
            bytes,
            gets,
            elapsed = ?sent.elapsed(),
            error = result.as_ref().err().map(tracing::field::display),
            "request"
        );
        if result.is_ok() && gets == 1 {
            let span = ranges[ranges.len() - 1].end.saturating_sub(ranges[0].start);
            self.io.store.record(span.max(bytes), sent);
        }
        result.map_err(|cause| {
            let error = FetchError::new(self.path(), ranges, cause);
            if error.is_file_changed()
                && let Some(listings) = self.io.caches.get_list_files_cache()
            {
                // A listing never expires by default, so every query would fail alike.
                listings.clear();
            }
            error
        })
    }

    async fn call_reader(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut lease = self.lease().await?;
        let data = lease.reader().get_byte_ranges(ranges.to_vec()).await?;
        let expected = length_of(ranges);
        let returned: u64 = data.iter().map(|bytes| bytes.len() as u64).sum();
        let is_whole = |(range, bytes): (&Range<u64>, &Bytes)| {
            range.end > self.size() || bytes.len() as u64 == length_of([range])
        };
        if data.len() != ranges.len() || !ranges.iter().zip(&data).all(is_whole) {
            return Err(ParquetError::EOF(format!(
                "the store returned {returned} of {expected} bytes"
            )));
        }
        Ok(data)
    }

    pub(super) async fn get_metadata(
        &self,
        options: Option<&ArrowReaderOptions>,
    ) -> Result<Arc<ParquetMetaData>> {
        self.lease().await?.reader().get_metadata(options).await
    }
}

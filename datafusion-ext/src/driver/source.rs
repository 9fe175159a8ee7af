//! Reads one version of one file, through the store's controller.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::cache::cache_manager::CacheManager;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion_datasource::PartitionedFile;
use datafusion_datasource_parquet::fetch::ScanFiles;
use object_store::path::Path;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::error::FetchError;
use super::readers::{Lease, Readers};
use crate::cache::{Cache, CachedFile, Fetched};
use crate::footers::{FooterSlot, Requester};
use crate::layout::{gets_at_once, gets_of, length_of};
use crate::metrics::Metrics;
use crate::store::{
    Ask, Attention, Class, Client, Identities, ObjectKey, Query, Segment, Store, Transfer, is_stale,
};

/// What the requests of a scan need. It holds no task and no reservation.
pub(super) struct Io {
    pub(super) files: Arc<ScanFiles>,
    pub(super) url: ObjectStoreUrl,
    pub(super) store: Arc<Store>,
    pub(super) client: Client,
    pub(super) query: Arc<Query>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) caches: Arc<CacheManager>,
    pub(super) cache: Option<Cache>,
    pub(super) identities: Arc<Identities>,
    /// Whether a pushed filter lets the scan skip pages, given an offset index.
    pub(super) filters_pages: bool,
    pub(super) runtime: Handle,
}

impl Io {
    /// A task runs although nobody polls the scan, and aborts on drop.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> SpawnedTask<T> {
        let _runtime = self.runtime.enter();
        SpawnedTask::spawn(task)
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let result = self.spawn(task).join_unwind().await;
        result.map_err(|error| ParquetError::External(Box::new(error)))?
    }
}

pub(super) struct Source {
    pub(super) io: Arc<Io>,
    pub(super) file: PartitionedFile,
    pub(super) readers: Readers,
    pub(super) slot: Arc<FooterSlot>,
    /// Hurried when the scan reaches the file.
    pub(super) urgency: Arc<Attention>,
    /// Shared by the file's preview and its opening.
    metadata: OnceCell<Arc<ParquetMetaData>>,
    /// Known once there is a reader.
    cached: OnceLock<Option<CachedFile>>,
}

/// A call that a decoder waits for, and that stock would make too.
pub(super) fn needed(ranges: &[Range<u64>]) -> Ask {
    Ask {
        class: Class::Needed,
        gets: gets_at_once(ranges),
        bytes: length_of(ranges),
        floor: gets_at_once(ranges),
        is_speculative: false,
        is_typical: true,
    }
}

fn is_slice_of(response: &Segment, range: &Range<u64>, bytes: &Bytes) -> bool {
    let offset = range.start.checked_sub(response.range().start);
    let there = offset.and_then(|offset| response.bytes.get(offset as usize..)?.get(..bytes.len()));
    there.is_some_and(|there| std::ptr::eq(there, &bytes[..]))
}

impl Source {
    pub(super) fn new(io: &Arc<Io>, file: PartitionedFile) -> Arc<Self> {
        let urgency = Arc::<Attention>::default();
        let requester = Requester {
            client: io.client,
            class: Class::Ahead,
            floor: 1,
            attention: Arc::clone(&urgency),
        };
        let check = (!io.store.is_local).then(|| io.query.check(&io.url, &file.object_meta));
        let slot = FooterSlot::new(
            file.object_meta.clone(),
            requester,
            check.clone().unwrap_or_default(),
        );
        let with_slot = file.clone().with_extension(Arc::clone(&slot));
        Arc::new(Self {
            io: Arc::clone(io),
            readers: Readers::new(&io.files, with_slot, check),
            metadata: OnceCell::new(),
            cached: OnceLock::new(),
            file,
            slot,
            urgency,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.file.object_meta.location
    }

    pub(super) fn size(&self) -> u64 {
        self.file.object_meta.size
    }

    /// The bytes of `ranges`, of the version that the query has read so far.
    /// The cache lies above the controller, which would take its hits for a fast store.
    pub(super) async fn get(
        &self,
        ranges: &[Range<u64>],
        ask: Ask,
        attention: &Arc<Attention>,
    ) -> Result<Vec<Bytes>, FetchError> {
        let (check, query) = (&self.slot.check, self.io.query.number);
        let checked = async {
            let fetch = |ranges| self.send(ranges, ask, attention);
            let (data, cached) = match self.cached() {
                Some(file) => file.read(ranges, query, check, attention, fetch).await?,
                None => (fetch(ranges.to_vec()).await?.data, 0),
            };
            self.io.metrics.bytes_cached.add(cached as usize);
            check.settle(|range| self.read_again(range)).await?;
            Ok(data)
        };
        let result: Result<_> = checked.await;
        // Whatever the cause says, a file that has shrunk fails too.
        let has_failed = |cause| !ask.is_speculative || is_stale(cause);
        if check.has_moved() || result.as_ref().is_err_and(|cause| has_failed(cause)) {
            self.slot.forget();
            self.cached().inspect(|file| file.forget());
            super::stock_caches::forget(&self.io.caches, self.path());
        }
        result.map_err(|cause| FetchError::new(self.path(), ranges, cause))
    }

    fn cached(&self) -> Option<&CachedFile> {
        self.cached.get()?.as_ref()
    }

    /// Bytes are cached under the store that the reader really uses, with its credentials.
    fn find_cache(&self, lease: &mut Lease<'_>) -> Option<CachedFile> {
        if self.slot.is_taken() {
            return self.slot.cached_file();
        }
        let (cache, store) = (self.io.cache.as_ref()?, lease.store()?);
        let key = ObjectKey::new(self.io.identities.id(&store, &self.io.url), self.path());
        cache.versioned(key, &self.file.object_meta)
    }

    async fn read_again(&self, range: Range<u64>) -> Result<()> {
        let (ranges, attention) = (vec![range], Attention::default());
        let ask = needed(&ranges);
        self.send(ranges, ask, &attention).await.map(drop)
    }

    /// One call of the reader, on the terms of `ask`.
    async fn send(
        &self,
        ranges: Vec<Range<u64>>,
        ask: Ask,
        attention: &Attention,
    ) -> Result<Fetched> {
        let (io, gets, bytes) = (&self.io, gets_at_once(&ranges), length_of(&ranges));
        let ask = Ask { gets, bytes, ..ask };
        let attempt = |progress| self.attempt(&ranges, progress);
        let result = io.store.send(&io.client, ask, attention, attempt).await;
        io.metrics.hedges.add(attention.hedges.swap(0, Relaxed));
        result
    }

    async fn attempt(&self, ranges: &[Range<u64>], progress: Transfer) -> Result<Fetched> {
        let (gets, bytes, sent) = (gets_of(ranges).count(), length_of(ranges), Instant::now());
        let mut lease = self.readers.lease(Some(&progress)).await?;
        self.io.metrics.requests.add(gets);
        let result = lease.reader().get_byte_ranges(ranges.to_vec()).await;
        tracing::debug!(
            path = %self.path(),
            offset = ranges.first().map(|range| range.start),
            bytes,
            gets,
            elapsed = ?sent.elapsed(),
            error = result.as_ref().err().map(tracing::field::display),
            "request"
        );
        let (data, mut responses) = (result?, lease.take_responses());
        let is_whole = |(range, bytes): (&Range<u64>, &Bytes)| {
            range.end > self.size() || bytes.len() as u64 == length_of([range])
        };
        if data.len() != ranges.len() || !ranges.iter().zip(&data).all(is_whole) {
            let returned: usize = data.iter().map(Bytes::len).sum();
            return Err(ParquetError::EOF(format!(
                "the store returned {returned} of {bytes} bytes"
            )));
        }
        if responses.is_empty() {
            progress.received_unseen(bytes);
        }
        // A reader of the user's own may decrypt or move them, and then they can't stand in for it.
        let mut returned = ranges.iter().zip(&data);
        if !returned.all(|(range, bytes)| responses.iter().any(|r| is_slice_of(r, range, bytes))) {
            responses.clear();
        }
        Ok(Fetched { data, responses })
    }

    /// Reads `ranges` as stock would, in a task: an unpolled scan must not hold a place in flight.
    pub(super) async fn get_directly(
        self: &Arc<Self>,
        ranges: Vec<Range<u64>>,
    ) -> Result<Vec<Bytes>> {
        let source = Arc::clone(self);
        let read = async move {
            let (attention, mut data) = (Arc::<Attention>::default(), vec![]);
            // For another scan's request that it may come to wait for.
            attention.hurry(gets_at_once(&ranges));
            let gets: Vec<_> = gets_of(&ranges).collect();
            for call in gets.chunks(source.io.store.largest_call()) {
                let ranges = call.concat();
                data.extend(source.get(&ranges, needed(&ranges), &attention).await?);
            }
            Ok(data)
        };
        self.io.run(read).await
    }

    pub(super) async fn metadata(
        self: &Arc<Self>,
        options: Option<&ArrowReaderOptions>,
    ) -> Result<Arc<ParquetMetaData>> {
        let read = || self.read_metadata(options);
        self.metadata.get_or_try_init(read).await.cloned()
    }

    /// Stock caches every index with its footer. So the scan asks for none only to skip pages by.
    async fn with_offset_index(
        self: &Arc<Self>,
        metadata: Arc<ParquetMetaData>,
    ) -> Result<Arc<ParquetMetaData>> {
        let mut chunks = metadata
            .row_groups()
            .iter()
            .flat_map(|group| group.columns());
        if !self.io.filters_pages || !chunks.any(|chunk| chunk.offset_index_offset().is_some()) {
            return Ok(metadata);
        }
        let leaves = Vec::from_iter(0..metadata.file_metadata().schema_descr().num_columns());
        let source = Arc::clone(self);
        let read = move |ranges| async move { source.get_directly(ranges).await };
        match self.slot.load_page_index(&metadata, &[], &leaves, read) {
            Some(load) => load.await,
            None => Ok(metadata),
        }
    }

    async fn read_metadata(
        self: &Arc<Self>,
        options: Option<&ArrowReaderOptions>,
    ) -> Result<Arc<ParquetMetaData>> {
        let mut lease = self.readers.lease(None).await?;
        self.cached.get_or_init(|| self.find_cache(&mut lease));
        if self.slot.is_taken() {
            let metadata = lease.reader().get_metadata(options).await?;
            drop(lease);
            return self.with_offset_index(metadata).await;
        }
        drop(lease);
        let (source, options) = (Arc::clone(self), options.cloned());
        let read = async move {
            // It may well come from a cache, or take several GETs.
            let (class, is_typical) = (Class::Ahead, false);
            let ask = Ask {
                class,
                gets: 1,
                is_typical,
                ..needed(&[])
            };
            let (source, options, io) = (&source, options.as_ref(), &source.io);
            let attempt = |progress| async move {
                let mut lease = source.readers.lease(Some(&progress)).await?;
                lease.reader().get_metadata(options).await
            };
            let metadata = io
                .store
                .send(&io.client, ask, &source.urgency, attempt)
                .await?;
            let check = &source.slot.check;
            check.settle(|range| source.read_again(range)).await?;
            Ok(metadata)
        };
        self.io.run(read).await
    }
}

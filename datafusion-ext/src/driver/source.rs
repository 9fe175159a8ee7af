//! Reads one version of one file, through the store's controller.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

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
use super::readers::Readers;
use crate::footers::{FooterSlot, Requester};
use crate::layout::{gets_at_once, gets_of, length_of};
use crate::metrics::Metrics;
use crate::store::{
    Ask, Attention, Class, Client, Progress, Query, Stamp, Store, Versions, Witness, is_stale,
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
    /// Hurried when the file's turn comes.
    pub(super) turn: Arc<Attention>,
    /// Shared by the file's preview and its opening.
    metadata: OnceCell<Arc<ParquetMetaData>>,
    versions: Arc<Versions>,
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

impl Source {
    pub(super) fn new(io: &Arc<Io>, file: PartitionedFile) -> Arc<Self> {
        let turn = Arc::<Attention>::default();
        let requester = Requester {
            client: io.client,
            class: Class::Ahead,
            floor: 1,
            attention: Arc::clone(&turn),
        };
        let slot = FooterSlot::new(file.object_meta.clone(), requester);
        let with_slot = file.clone().with_extension(Arc::clone(&slot));
        Arc::new(Self {
            io: Arc::clone(io),
            readers: Readers::new(&io.files, with_slot, !io.store.is_local),
            metadata: OnceCell::new(),
            versions: match io.store.is_local {
                true => Arc::default(),
                false => io.query.versions(&io.url, &file.object_meta),
            },
            file,
            slot,
            turn,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.file.object_meta.location
    }

    pub(super) fn size(&self) -> u64 {
        self.file.object_meta.size
    }

    /// One call of the reader, whose bytes are of the version that the query has read so far.
    pub(super) async fn get(
        &self,
        ranges: &[Range<u64>],
        ask: Ask,
        attention: &Attention,
    ) -> Result<Vec<Bytes>, FetchError> {
        let checked = async {
            let (data, witnesses) = self.send(ranges, ask, attention).await?;
            witnesses
                .into_iter()
                .for_each(|witness| self.versions.add(witness));
            let again = |range| self.read_again(range);
            let stamp = self.versions.settle(&self.io.store, again).await?;
            if let Some((stamp, footer)) = stamp.zip(self.slot.footer.get()) {
                footer.witness.lock().stamp = stamp;
            }
            Ok(data)
        };
        checked.await.map_err(|cause: ParquetError| {
            // Whatever the cause says, a file that has shrunk fails too.
            if !ask.is_speculative || is_stale(&cause) {
                self.slot.forget();
                super::stock_caches::forget(&self.io.caches, self.path());
            }
            FetchError::new(self.path(), ranges, cause)
        })
    }

    async fn read_again(&self, range: Range<u64>) -> Result<(Bytes, Stamp)> {
        let ranges = [range];
        let (mut data, witnesses) = self
            .send(&ranges, needed(&ranges), &Attention::default())
            .await?;
        let stamp = witnesses
            .first()
            .map_or(self.stamp_of_reader(), |witness| witness.stamp);
        Ok((data.swap_remove(0), stamp))
    }

    /// All that is known of the version behind a reader that can't be tapped.
    fn stamp_of_reader(&self) -> Stamp {
        let (size, name) = (self.size(), 0);
        Stamp { size, name }
    }

    async fn send(
        &self,
        ranges: &[Range<u64>],
        ask: Ask,
        attention: &Attention,
    ) -> Result<(Vec<Bytes>, Vec<Witness>)> {
        let io = &self.io;
        let attempt = |progress| self.attempt(ranges, progress);
        let result = io.store.send(&io.client, ask, attention, attempt).await;
        io.metrics.hedges.add(attention.hedges.swap(0, Relaxed));
        result
    }

    async fn attempt(
        &self,
        ranges: &[Range<u64>],
        progress: Progress,
    ) -> Result<(Vec<Bytes>, Vec<Witness>)> {
        let (gets, bytes, sent) = (gets_of(ranges).count(), length_of(ranges), Instant::now());
        let mut lease = self.readers.lease(Some(&progress)).await?;
        let is_remote = !self.slot.is_whole();
        self.io
            .metrics
            .requests
            .add(if is_remote { gets } else { 0 });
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
        let (data, mut seen) = (result?, lease.seen());
        let is_whole = |(range, bytes): (&Range<u64>, &Bytes)| {
            range.end > self.size() || bytes.len() as u64 == length_of([range])
        };
        if data.len() != ranges.len() || !ranges.iter().zip(&data).all(is_whole) {
            let returned: usize = data.iter().map(Bytes::len).sum();
            return Err(ParquetError::EOF(format!(
                "the store returned {returned} of {bytes} bytes"
            )));
        }
        if is_remote && seen.witnesses.is_empty() {
            progress.received_unseen(bytes);
            if !seen.is_tapped && !self.io.store.is_local && !ranges.is_empty() {
                let stamp = self.stamp_of_reader();
                seen.witnesses
                    .push(Witness::sampled(ranges[0].clone(), &data[0], stamp));
            }
        }
        Ok((data, seen.witnesses))
    }

    /// Reads `ranges` as stock would, in a task: an unpolled scan must not hold a place in flight.
    pub(super) async fn get_directly(
        self: &Arc<Self>,
        ranges: Vec<Range<u64>>,
    ) -> Result<Vec<Bytes>> {
        let source = Arc::clone(self);
        let read = async move {
            let (attention, mut data) = (Attention::default(), vec![]);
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

    async fn read_metadata(
        self: &Arc<Self>,
        options: Option<&ArrowReaderOptions>,
    ) -> Result<Arc<ParquetMetaData>> {
        let mut lease = self.readers.lease(None).await?;
        if self.slot.is_taken() {
            let metadata = lease.reader().get_metadata(options).await?;
            if let Some(footer) = self.slot.footer.get() {
                self.versions.add(footer.witness.lock().clone());
            }
            return Ok(metadata);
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
                let metadata = lease.reader().get_metadata(options).await?;
                lease
                    .seen()
                    .witnesses
                    .into_iter()
                    .for_each(|witness| source.versions.add(witness));
                Ok(metadata)
            };
            io.store.send(&io.client, ask, &source.turn, attempt).await
        };
        self.io.run(read).await
    }
}

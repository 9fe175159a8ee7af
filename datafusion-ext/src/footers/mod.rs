//! The footers that one statement reads on one store, each at most once.

mod cache;
mod far_dates;
mod guess;
mod page_index;
mod prepare;
mod reader;
mod room;
mod schema;
mod summary;
mod tail;

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::execution::cache::Cache as _;
use datafusion::execution::cache::cache_manager::{CachedFileMetadataEntry, FileMetadata};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::FOOTER_SIZE;
use datafusion::parquet::file::metadata::ParquetMetaData;
use object_store::path::Path;
use object_store::{GetRange, ObjectMeta};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

use crate::cache::{Cache, CachedFile};
use crate::policy::{Policy, TUNING};
use crate::store::{
    Access, Class, Fingerprint, Query, Replaced, Segment, Version, is_stale, store_error,
};
pub(crate) use cache::FooterCache;
use guess::{Guess, is_index_small};
pub(crate) use prepare::{PrepareFooter, PreparedReaders, with_prepared_footers};
pub(crate) use reader::{FooterSlot, TableReaders};
use room::Room;
pub(crate) use schema::SchemaOptions;
pub(crate) use summary::{Summaries, Summary};
pub(crate) use tail::Requester;
use tail::Tail;

/// An entry of the [`FooterCache`].
#[derive(Debug)]
pub(crate) struct Footer {
    pub(crate) metadata: Arc<ParquetMetaData>,
    /// Of all that `metadata` was parsed from, the page index included.
    fingerprint: Fingerprint,
    /// Of the footer alone.
    digest: u64,
    memory_size: usize,
}

impl FileMetadata for Footer {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn memory_size(&self) -> usize {
        self.memory_size
    }

    fn extra_info(&self) -> datafusion::common::HashMap<String, String> {
        let has_index = self.metadata.page_index().is_some();
        [("page_index".into(), has_index.to_string())].into()
    }
}

/// What a statement is going to do with the files whose footers it reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    Footers,
    /// Tails are kept for the scan, and a small file's is all of it.
    Scan,
    /// The same for a table format's files, which are never rewritten.
    ScanImmutable,
}

type Reads = HashMap<(Path, Version), Arc<OnceCell<Arc<Footer>>>>;

#[derive(Debug)]
pub(crate) struct Footers {
    pub(crate) access: Access,
    pub(crate) purpose: Use,
    /// For planning's own requests.
    pub(crate) planner: Requester,
    /// `metadata_size_hint`: stock reads that much of each file, and we read no more on a guess.
    hint: u64,
    /// Those under way, which others join.
    reads: Mutex<Reads>,
    guess: Mutex<Guess>,
    /// The reads that may go out before a footer's size is known. Closed from then on.
    probes: Semaphore,
    room: Room,
    shared_cache: Option<Cache>,
    /// For the files that the engine's cache doesn't take.
    own_cache: Option<Cache>,
    /// The bytes of the files that planning has read whole, and the room that it found for them.
    whole_bytes: AtomicU64,
    first_room: OnceLock<u64>,
    /// Checks versions for a scan that has no fetch policy to do so.
    query: Query,
}

impl Footers {
    /// `hint` is the table's `metadata_size_hint`.
    pub(crate) fn new(access: Access, purpose: Use, hint: Option<usize>) -> Arc<Self> {
        let environment = &access.environment;
        let (engine, runtime) = (&environment.engine, &environment.runtime);
        let caches = &runtime.cache_manager;
        (engine.footers.0).update_cache_limit(caches.get_metadata_cache_limit());
        (engine.summaries).set_limit(caches.get_file_statistic_cache_limit());
        let (settings, pool) = (&access.settings, &runtime.memory_pool);
        let max_memory = settings.max_memory.unwrap_or(TUNING.least_memory);
        let floor = environment.options.execution.meta_fetch_concurrency.get();
        let is_remote = !access.store.is_local;
        Arc::new(Self {
            planner: Requester {
                client: access.store.client(),
                class: Class::Opening,
                floor,
                attention: Arc::default(),
            },
            hint: hint.unwrap_or(0).max(FOOTER_SIZE) as u64,
            reads: Mutex::default(),
            guess: Mutex::default(),
            probes: Semaphore::new(TUNING.first_probes),
            room: Room::new(&engine.memory, pool, max_memory, floor),
            shared_cache: Cache::shared(&engine.cache, settings.cache, pool)
                .filter(|_| is_remote && settings.policy != Policy::Off),
            own_cache: (is_remote && purpose != Use::Footers)
                .then(|| Cache::private(&engine.memory, pool, max_memory)),
            whole_bytes: AtomicU64::new(0),
            first_room: OnceLock::new(),
            query: Query::default(),
            access,
            purpose,
        })
    }

    fn cache(&self) -> &FooterCache {
        &self.access.environment.engine.footers
    }

    /// One more file is about to be read. Few enough go first that their wrong guesses cost little.
    pub(crate) fn expect_file(&self, number: usize) {
        if number.is_multiple_of(TUNING.files_per_probe)
            && number > TUNING.first_probes * TUNING.files_per_probe
        {
            self.probes.add_permits(1);
        }
    }

    /// Whether two answers to a listing or a HEAD are of one version.
    pub(crate) fn is_same(&self, a: &ObjectMeta, b: &ObjectMeta) -> bool {
        (Version::of(a), a.last_modified) == (Version::of(b), b.last_modified)
    }

    /// The file as it was when its footer was cached.
    pub(crate) fn last_known(&self, path: &Path) -> Option<CachedFileMetadataEntry> {
        self.cache().0.get(&self.access.key(path))
    }

    pub(crate) fn cached(&self, file: &ObjectMeta) -> Option<Arc<Footer>> {
        let entry = self.last_known(&file.location)?;
        let footer = (entry.file_metadata as Arc<dyn Any + Send + Sync>).downcast();
        footer.ok().filter(|_| self.is_same(&entry.meta, file))
    }

    /// Asks whether there is a file at `path`, in one request that also brings
    /// its footer if that is `wanted` and not cached.
    pub(crate) async fn stat(&self, path: &Path, is_wanted: bool) -> Result<Option<ObjectMeta>> {
        let (access, length) = (&self.access, self.hint);
        let is_absent = |e: &DataFusionError| {
            matches!(store_error(e), Some(object_store::Error::NotFound { .. }))
        };
        if is_wanted && !access.store.is_local && self.last_known(path).is_none() {
            match access
                .get(&self.planner, path, Some(GetRange::Suffix(length)))
                .await
            {
                Ok((file, bytes)) => {
                    // If it is no Parquet file, whoever needs its footer will say so.
                    let end = (bytes, Version::of(&file), None);
                    if let Ok(tail) = self.complete(&file, end, &self.planner).await {
                        access.store.totals.files_opened.fetch_add(1, Relaxed);
                        let _ = self.parse(&file, tail, &self.planner).await;
                    }
                    return Ok(Some(file));
                }
                Err(error) if is_absent(&error) => return Ok(None),
                // Azure has no suffix ranges, and an empty file no range at all.
                Err(_) => {}
            }
        }
        match access.get(&self.planner, path, None).await {
            Ok((file, _)) => Ok(Some(file)),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// `true` also if the store fails or the footer is damaged, which whoever needs it will report.
    pub(crate) async fn may_be_parquet(&self, file: &ObjectMeta) -> bool {
        if self.is_known(file) {
            return true;
        }
        match self.tail(file, &self.planner).await {
            Ok(tail) => {
                let _ = self.parse(file, tail, &self.planner).await;
                true
            }
            Err(error) => store_error(&error).is_some() || is_stale(&error),
        }
    }

    /// Where the bytes of `file` are kept, if anywhere.
    fn cached_file(&self, file: &ObjectMeta) -> Option<CachedFile> {
        let key = || self.access.key(&file.location);
        let shared = self
            .shared_cache
            .as_ref()
            .and_then(|cache| match self.purpose {
                Use::ScanImmutable => Some(cache.unversioned(key(), file)),
                _ => cache.versioned(key(), file),
            });
        shared.or_else(|| Some(self.own_cache.as_ref()?.unversioned(key(), file)))
    }

    /// Whether the data that comes with a footer saves a scan its request.
    fn keeps_data(&self) -> bool {
        self.access.settings.policy != Policy::Off && !self.access.is_fast()
    }

    /// Whether to read all of `file` with its footer, since it is small and will find room.
    fn reads_whole(&self, file: &ObjectMeta, cached: &CachedFile, is_planning: bool) -> bool {
        if file.size > TUNING.small_file.min(self.hint) || self.purpose == Use::Footers {
            return false;
        }
        let room = cached.room();
        let most = *self.first_room.get_or_init(|| room);
        let fits = |bytes: u64| Some(bytes + file.size).filter(|total| *total <= most);
        self.keeps_data()
            && file.size <= room
            && (!is_planning
                || self
                    .whole_bytes
                    .fetch_update(Relaxed, Relaxed, fits)
                    .is_ok())
    }

    async fn tail(&self, file: &ObjectMeta, requester: &Requester) -> Result<Tail<'_>> {
        let cached = self.cached_file(file);
        if let Some(tail) = cached.as_ref().and_then(CachedFile::tail)
            && tail.bytes.len() >= FOOTER_SIZE
        {
            let end = (tail.bytes, tail.fingerprint.version, None);
            return self.complete(file, end, requester).await;
        }
        let (hint, is_planning) = (self.hint, requester.class == Class::Opening);
        let _probe = match is_planning && file.size > TUNING.smallest_footer_read {
            true => self.probes.acquire().await.ok(),
            false => None,
        };
        let is_whole = cached.is_some_and(|cached| self.reads_whole(file, &cached, is_planning));
        let length = match &*self.guess.lock() {
            _ if is_whole => file.size,
            // A decoder can't wait for a second guess.
            guess if !is_planning && !guess.has_learned() => hint,
            guess => guess.length(file.size).min(hint),
        };
        let end = self.read_end(file, file.size.saturating_sub(length), requester);
        let tail = self.complete(file, end.await?, requester).await?;
        (self.access.store.totals.files_opened).fetch_add(1, Relaxed);
        (self.guess.lock()).learn(file.size - tail.footer_start, file.size);
        self.probes.close();
        Ok(tail)
    }

    /// The footer of `file`, from a cache or from the store.
    pub(crate) async fn footer(
        &self,
        file: &ObjectMeta,
        requester: &Requester,
    ) -> Result<Arc<Footer>> {
        let key = (file.location.clone(), Version::of(file));
        if let Some(footer) = self.cached(file) {
            return Ok(footer);
        }
        let read = || async {
            match self.tail(file, requester).await {
                Ok(tail) => self.parse(file, tail, requester).await,
                Err(error) if self.purpose == Use::ScanImmutable => {
                    Box::pin(self.footer_by_real_size(file, requester, error)).await
                }
                Err(error) => Err(error),
            }
        };
        let cell = Arc::clone(self.reads.lock().entry(key.clone()).or_default());
        let result = cell.get_or_try_init(read).await.cloned();
        self.reads.lock().remove(&key);
        result.map_err(|error| {
            self.forget(file);
            error.context(format!("Cannot read {} as Parquet", file.location))
        })
    }

    /// Some tools leave a wrong size in a table's log. `error` is what reading by it gave.
    async fn footer_by_real_size(
        &self,
        logged: &ObjectMeta,
        requester: &Requester,
        error: DataFusionError,
    ) -> Result<Arc<Footer>> {
        let file = match self.access.get(requester, &logged.location, None).await {
            Ok((file, _)) if file.size != logged.size => file,
            _ => return Err(error),
        };
        let tail = self.tail(&file, requester).await?;
        let footer = self.parse(&file, tail, requester).await?;
        // A scan splits a file by its size, and no part would have such a row group.
        let mut first_chunks =
            (footer.metadata.row_groups().iter()).flat_map(|g| g.columns().first());
        match first_chunks.any(|chunk| chunk.data_page_offset() as u64 >= logged.size) {
            true => exec_err!(
                "It has {} bytes, but the table's log says {}",
                file.size,
                logged.size
            ),
            false => Ok(footer),
        }
    }

    /// Parses and caches the footer, with its page index if that is small.
    async fn parse<'a>(
        &'a self,
        file: &ObjectMeta,
        mut tail: Tail<'a>,
        requester: &Requester,
    ) -> Result<Arc<Footer>> {
        let (mut metadata, mut index) = tail.parse()?;
        let (footer, hint) = (tail.footer_start, self.hint);
        let start = index
            .as_ref()
            .map_or(footer, |index| index.start.min(footer));
        let needed = match is_index_small(footer - start, file.size, hint) {
            true => start,
            false => footer,
        };
        self.guess.lock().learn(file.size - needed, file.size);
        // The statement's own scan is better served by a read of its columns' part. But a
        // pushed filter skips pages by an index that is there, and may not ask for it.
        let parquet = &self.access.environment.options.execution.parquet;
        let wants_index = self.purpose == Use::Footers || parquet.pushdown_filters;
        if needed < tail.range().start && wants_index {
            drop(tail);
            let end = self.read_end(file, needed, requester).await?;
            tail = self.complete(file, end, requester).await?;
            (metadata, index) = tail.parse()?;
        }
        let footer = tail.segment(tail.footer_start);
        let digest = footer.fingerprint.digest;
        if self.contradicts_summary(file, digest) {
            return Err(ParquetError::from(Replaced).into());
        }
        let parsed = match index.filter(|_| metadata.page_index().is_some()) {
            Some(index) => tail.segment(index.start.min(tail.footer_start)),
            None => footer,
        };
        let footer = Arc::new(Footer {
            memory_size: metadata.memory_size(),
            metadata: Arc::new(metadata),
            fingerprint: parsed.fingerprint.clone(),
            digest,
        });
        self.keep(file, tail, parsed);
        let entry = CachedFileMetadataEntry::new(file.clone(), Arc::clone(&footer) as _);
        self.cache().0.put(&self.access.key(&file.location), entry);
        Ok(footer)
    }

    /// Keeps a small file for the scan, or else the bytes of a footer that may leave its cache by then.
    fn keep(&self, file: &ObjectMeta, mut tail: Tail<'_>, mut kept: Segment) {
        let Some(cached) = self.cached_file(file) else {
            return;
        };
        if tail.range().start == 0 && self.keeps_data() {
            kept = tail.segment(0);
        } else if tail.range().start < kept.range().start {
            kept.bytes = Bytes::copy_from_slice(&kept.bytes);
        }
        tail.place = None;
        cached.insert(kept, None);
    }

    /// A scan is done with `file`.
    fn release(&self, file: &ObjectMeta) {
        if let Some(cache) = &self.own_cache {
            (cache.unversioned(self.access.key(&file.location), file)).forget();
        }
    }

    /// Makes the next statement look at `file` afresh.
    pub(crate) fn forget(&self, file: &ObjectMeta) {
        self.cached_file(file).inspect(CachedFile::forget);
        self.forget_summary(&file.location);
        self.cache().0.remove(&self.access.key(&file.location));
    }
}

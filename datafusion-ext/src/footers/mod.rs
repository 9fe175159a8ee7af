//! The footers that one statement reads on one store, each at most once.

mod cache;
mod guess;
mod page_index;
mod reader;
mod schema;
mod summary;
mod tail;

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::cache::Cache;
use datafusion::execution::cache::cache_manager::{CachedFileMetadataEntry, FileMetadata};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::FOOTER_SIZE;
use datafusion::parquet::file::metadata::ParquetMetaData;
use object_store::path::Path;
use object_store::{GetRange, ObjectMeta};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

use crate::memory::Memory;
use crate::policy::TUNING;
use crate::store::{Access, Class, Replaced, Stamp, Witness, store_error};
pub(crate) use cache::FooterCache;
use guess::{Guess, is_index_small};
pub(crate) use reader::FooterSlot;
pub(crate) use reader::Readers;
pub(crate) use schema::SchemaOptions;
pub(crate) use summary::{Summaries, Summary};
pub(crate) use tail::Requester;
use tail::Tail;

/// An entry of the [`FooterCache`].
#[derive(Debug)]
pub(crate) struct Footer {
    pub(crate) metadata: Arc<ParquetMetaData>,
    /// Its stamp follows the file through uploads of the same bytes.
    pub(crate) witness: Mutex<Witness>,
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
}

type Tails = HashMap<Path, Arc<OnceCell<Arc<Tail>>>>;

#[derive(Debug)]
pub(crate) struct Footers {
    pub(crate) access: Access,
    pub(crate) purpose: Use,
    /// For planning's own requests.
    pub(crate) planner: Requester,
    /// `metadata_size_hint`: stock reads that much of each file, and we read no more on a guess.
    hint: u64,
    tails: Mutex<Tails>,
    guess: Mutex<Guess>,
    /// The reads that may go out before a footer's size is known. Closed from then on.
    scouts: Semaphore,
    /// Where whole files are kept. `None` in a limited pool, which could not reclaim them.
    memory: Option<Arc<Memory>>,
}

impl Footers {
    /// `hint` is the table's `metadata_size_hint`.
    pub(crate) fn new(access: Access, purpose: Use, hint: Option<usize>) -> Arc<Self> {
        let environment = &access.environment;
        let (engine, runtime) = (&environment.engine, &environment.runtime);
        let caches = &runtime.cache_manager;
        (engine.footers.0).update_cache_limit(caches.get_metadata_cache_limit());
        (engine.summaries).set_limit(caches.get_file_statistic_cache_limit());
        let is_unlimited = matches!(runtime.memory_pool.memory_limit(), MemoryLimit::Infinite);
        Arc::new(Self {
            planner: Requester {
                client: access.store.client(),
                class: Class::Opening,
                floor: environment.options.execution.meta_fetch_concurrency.get(),
                attention: Arc::default(),
            },
            hint: hint.unwrap_or(0).max(FOOTER_SIZE) as u64,
            tails: Mutex::default(),
            guess: Mutex::default(),
            scouts: Semaphore::new(TUNING.stock_footers),
            memory: is_unlimited.then(|| Arc::clone(&engine.memory)),
            access,
            purpose,
        })
    }

    fn cache(&self) -> &FooterCache {
        &self.access.environment.engine.footers
    }

    /// One more file is about to be read. Few enough go first that their wrong guesses cost little.
    pub(crate) fn expect_file(&self, number: usize) {
        if number.is_multiple_of(TUNING.files_per_scout)
            && number > TUNING.stock_footers * TUNING.files_per_scout
        {
            self.scouts.add_permits(1);
        }
    }

    /// Whether two answers to a listing or a HEAD are of one version.
    pub(crate) fn is_same(&self, a: &ObjectMeta, b: &ObjectMeta) -> bool {
        (a.size, a.last_modified) == (b.size, b.last_modified)
            && (Stamp::of(a) == Stamp::of(b) || self.access.store.has_mirrors())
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
                    let tail =
                        Tail::complete(access, &self.planner, &file, Stamp::of(&file), bytes);
                    if let Ok(tail) = tail.await {
                        let _ = self.cell(path).set(self.keep(tail));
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

    fn cell(&self, path: &Path) -> Arc<OnceCell<Arc<Tail>>> {
        Arc::clone(self.tails.lock().entry(path.clone()).or_default())
    }

    /// `true` also if the store fails, which whoever needs the footer will report.
    pub(crate) async fn may_be_parquet(&self, file: &ObjectMeta) -> bool {
        let is_no_parquet = |error| store_error(&error).is_none();
        self.is_known(file)
            || !self
                .tail(file, &self.planner)
                .await
                .is_err_and(is_no_parquet)
    }

    async fn tail(&self, file: &ObjectMeta, requester: &Requester) -> Result<Arc<Tail>> {
        let cell = self.cell(&file.location);
        let read = || self.read_tail(file, requester);
        match cell.get_or_try_init(read).await? {
            tail if self.is_same(&tail.file, file) => Ok(Arc::clone(tail)),
            _ => read().await,
        }
    }

    async fn read_tail(&self, file: &ObjectMeta, requester: &Requester) -> Result<Arc<Tail>> {
        let (hint, is_planning) = (self.hint, requester.class == Class::Opening);
        let _scout = match is_planning && file.size > TUNING.smallest_footer_read {
            true => self.scouts.acquire().await.ok(),
            false => None,
        };
        let is_small = is_planning && file.size <= TUNING.small_file.min(hint);
        let kept = is_small.then(|| self.room_for(file.size)).flatten();
        let length = match &*self.guess.lock() {
            _ if kept.is_some() => file.size,
            // A decoder can't wait for a second guess.
            guess if !is_planning && !guess.has_learned() => hint,
            guess => guess.length(file.size).min(hint),
        };
        let range = file.size.saturating_sub(length)..file.size;
        let (meta, bytes) = (self.access)
            .get(requester, &file.location, Some(range.into()))
            .await?;
        let mut tail =
            Tail::complete(&self.access, requester, file, Stamp::of(&meta), bytes).await?;
        tail.kept = kept;
        let footer = &tail.witness.range;
        self.guess
            .lock()
            .learn(footer.end - footer.start, file.size);
        self.scouts.close();
        Ok(self.keep(tail))
    }

    fn room_for(&self, bytes: u64) -> Option<crate::memory::Kept> {
        let is_of_use = self.purpose == Use::Scan && !self.access.is_fast();
        let max_memory = self
            .access
            .settings
            .max_memory
            .unwrap_or(TUNING.least_memory);
        self.memory
            .as_ref()
            .filter(|_| is_of_use)?
            .keep(bytes, max_memory)
    }

    fn keep(&self, mut tail: Tail) -> Arc<Tail> {
        if tail.range().start == 0 && tail.kept.is_none() {
            tail.kept = self.room_for(tail.file.size);
        }
        // A response's buffer may be far larger than its body.
        tail.truncate_front(tail.file.size);
        Arc::new(tail)
    }

    /// The footer of `file`, from the cache, from this statement, or from the store.
    pub(crate) async fn footer(
        &self,
        file: &ObjectMeta,
        requester: &Requester,
    ) -> Result<Arc<Footer>> {
        if let Some(footer) = self.cached(file) {
            return Ok(footer);
        }
        self.read_footer(file, requester).await.map_err(|error| {
            self.forget(&file.location);
            error.context(format!("Cannot read {} as Parquet", file.location))
        })
    }

    async fn read_footer(&self, file: &ObjectMeta, requester: &Requester) -> Result<Arc<Footer>> {
        let mut tail = self.tail(file, requester).await?;
        let (mut metadata, index) = tail.parse()?;
        let (footer, hint) = (tail.witness.range.start, self.hint);
        let index = index
            .filter(|index| is_index_small(footer.saturating_sub(index.start), file.size, hint));
        let needed = index.map_or(footer, |index| index.start.min(footer))..file.size;
        self.guess
            .lock()
            .learn(needed.end - needed.start, file.size);
        // The statement's own scan is better served by a read of its columns' part.
        if needed.start < tail.range().start && self.purpose == Use::Footers {
            let (meta, bytes) = (self.access)
                .get(requester, &file.location, Some(needed.clone().into()))
                .await?;
            tail = Arc::new(
                Tail::complete(&self.access, requester, file, Stamp::of(&meta), bytes).await?,
            );
            metadata = tail.parse()?.0;
        }
        if self.contradicts_summary(file, &tail.witness) {
            return Err(ParquetError::from(Replaced).into());
        }
        self.retain(&tail, needed.end - needed.start);
        let footer = Arc::new(Footer {
            memory_size: metadata.memory_size(),
            metadata: Arc::new(metadata),
            witness: Mutex::new(tail.witness.clone()),
        });
        let entry = CachedFileMetadataEntry::new(file.clone(), Arc::clone(&footer) as _);
        self.cache().0.put(&self.access.key(&file.location), entry);
        Ok(footer)
    }

    /// Keeps what a scan will need of `tail`, in case the cache has dropped the footer by then.
    fn retain(&self, tail: &Tail, needed: u64) {
        let path = &tail.file.location;
        if self.purpose == Use::Footers {
            self.release(path);
        } else if tail.kept.is_none() && needed < tail.bytes.len() as u64 {
            let mut tail = Tail {
                file: tail.file.clone(),
                bytes: tail.bytes.clone(),
                witness: tail.witness.clone(),
                kept: None,
            };
            tail.truncate_front(needed);
            let cell = OnceCell::from(Arc::new(tail));
            self.tails.lock().insert(path.clone(), Arc::new(cell));
        }
    }

    fn release(&self, path: &Path) {
        // The entry stays, so that nobody fetches it ahead again.
        if let Some(cell) = self.tails.lock().get_mut(path) {
            *cell = Arc::default();
        }
    }

    /// Makes the next statement look at `path` afresh.
    pub(crate) fn forget(&self, path: &Path) {
        self.release(path);
        self.forget_summary(path);
        self.cache().0.remove(&self.access.key(path));
    }
}

//! The readers of one file, from the scan's own reader factory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion_datasource::PartitionedFile;
use datafusion_datasource_parquet::fetch::ScanFiles;
use datafusion_datasource_parquet::{PinnedVersion, StoreLayer};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::store::{Progress, Tap, Watch};

pub(super) struct Readers {
    files: Arc<ScanFiles>,
    file: PartitionedFile,
    /// Whether to tap their stores. A disk has no versions to show.
    taps: bool,
    /// Whether a reader that can't be tapped is asked to send `If-Match`.
    is_pinned: AtomicBool,
    /// Reused, because each new reader registers its metrics for good.
    idle: Mutex<Vec<Reader>>,
    returned: Notify,
    has_reader: AtomicBool,
}

struct Reader {
    inner: Box<dyn AsyncFileReader + Send>,
    watch: Arc<Mutex<Watch>>,
    is_pinned: bool,
}

/// A reader that goes back, also when its request is aborted.
pub(super) struct Lease<'a>(&'a Readers, Option<Reader>);

impl Lease<'_> {
    fn get(&mut self) -> &mut Reader {
        self.1.as_mut().expect("taken only on drop")
    }

    pub(super) fn reader(&mut self) -> &mut (dyn AsyncFileReader + Send) {
        self.get().inner.as_mut()
    }

    pub(super) fn is_pinned(&mut self) -> bool {
        self.get().is_pinned
    }

    /// What the reader's responses have shown since it was leased.
    pub(super) fn seen(&mut self) -> Watch {
        let mut watch = self.get().watch.lock();
        let is_tapped = watch.is_tapped;
        std::mem::replace(
            &mut watch,
            Watch {
                is_tapped,
                ..Watch::default()
            },
        )
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.seen();
        let reader = self
            .1
            .take()
            .filter(|reader| reader.is_pinned == self.0.is_pinned.load(SeqCst));
        self.0.idle.lock().extend(reader);
        self.0.returned.notify_one();
    }
}

impl Readers {
    pub(super) fn new(files: &Arc<ScanFiles>, file: PartitionedFile, taps: bool) -> Self {
        // `If-Match` never matches a weak ETag.
        let is_strong = file
            .object_meta
            .e_tag
            .as_ref()
            .is_some_and(|tag| !tag.starts_with("W/"));
        Self {
            files: Arc::clone(files),
            is_pinned: AtomicBool::new(taps && is_strong),
            idle: Mutex::default(),
            returned: Notify::new(),
            has_reader: AtomicBool::new(false),
            file,
            taps,
        }
    }

    fn create(&self) -> Result<Reader> {
        let (mut file, watch) = (self.file.clone(), Arc::<Mutex<Watch>>::default());
        let is_pinned = self.is_pinned.load(SeqCst);
        if is_pinned {
            file = file.with_extension(PinnedVersion);
        }
        if self.taps {
            let (listed, watch) = (&file.object_meta, Arc::clone(&watch));
            let names_versions = listed.e_tag.is_some() || listed.version.is_some();
            file = file.with_extension(StoreLayer(Box::new(move |inner| {
                watch.lock().is_tapped = true;
                let watch = Arc::clone(&watch);
                Arc::new(Tap {
                    inner,
                    watch,
                    names_versions,
                })
            })));
        }
        let inner = self
            .files
            .reader(file)
            .map_err(|error| ParquetError::External(error.into()))?;
        self.has_reader.store(true, SeqCst);
        Ok(Reader {
            inner,
            watch,
            is_pinned,
        })
    }

    fn try_lease(&self) -> Result<Lease<'_>> {
        let idle = self.idle.lock().pop();
        Ok(Lease(self, Some(idle.map_or_else(|| self.create(), Ok)?)))
    }

    /// A reader whose responses are reported to `progress`.
    pub(super) async fn lease(&self, progress: Option<&Progress>) -> Result<Lease<'_>> {
        loop {
            match self.try_lease() {
                Ok(mut lease) => {
                    lease.get().watch.lock().progress = progress.cloned();
                    return Ok(lease);
                }
                Err(_) if self.has_reader.load(SeqCst) => self.returned.notified().await,
                error => return error,
            }
        }
    }

    pub(super) fn allow_a_second(&self) -> bool {
        self.try_lease()
            .is_ok_and(|_first| self.try_lease().is_ok())
    }

    pub(super) fn unpin(&self) {
        if self.is_pinned.swap(false, SeqCst) {
            self.has_reader.store(false, SeqCst);
            let pinned = std::mem::take(&mut *self.idle.lock());
            drop(pinned);
        }
    }
}

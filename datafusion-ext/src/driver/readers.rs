//! The readers of one file, from the scan's own reader factory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion_datasource::PartitionedFile;
use datafusion_datasource_parquet::fetch::ScanFiles;
use object_store::ObjectStore;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::store::{Segment, Tap, Transfer, VersionCheck, Watch};

pub(super) struct Readers {
    files: Arc<ScanFiles>,
    file: PartitionedFile,
    /// `None` on a disk, which has no versions to show.
    check: Option<Arc<VersionCheck>>,
    /// Reused, because each new reader registers its metrics for good.
    idle: Mutex<Vec<Reader>>,
    returned: Notify,
    has_reader: AtomicBool,
}

struct Reader {
    inner: Box<dyn AsyncFileReader + Send>,
    watch: Arc<Mutex<Watch>>,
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

    /// Those since the reader was leased.
    pub(super) fn take_responses(&mut self) -> Vec<Segment> {
        std::mem::take(&mut self.get().watch.lock().responses)
    }

    /// The store behind the reader, if it is tapped.
    pub(super) fn store(&mut self) -> Option<Arc<dyn ObjectStore>> {
        self.get().watch.lock().store.clone()
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.take_responses();
        self.get().watch.lock().progress = None;
        self.0.idle.lock().extend(self.1.take());
        self.0.returned.notify_one();
    }
}

impl Readers {
    pub(super) fn new(
        files: &Arc<ScanFiles>,
        file: PartitionedFile,
        check: Option<Arc<VersionCheck>>,
    ) -> Self {
        Self {
            files: Arc::clone(files),
            idle: Mutex::default(),
            returned: Notify::new(),
            has_reader: AtomicBool::new(false),
            file,
            check,
        }
    }

    fn create(&self) -> Result<Reader> {
        let (mut file, watch) = (self.file.clone(), Arc::<Mutex<Watch>>::default());
        if let Some(check) = &self.check {
            file = file.with_extension(Tap::layer(Arc::clone(check), Arc::clone(&watch)));
        }
        let inner = self
            .files
            .reader(file)
            .map_err(|error| ParquetError::External(error.into()))?;
        self.has_reader.store(true, SeqCst);
        Ok(Reader { inner, watch })
    }

    fn try_lease(&self) -> Result<Lease<'_>> {
        let idle = self.idle.lock().pop();
        Ok(Lease(self, Some(idle.map_or_else(|| self.create(), Ok)?)))
    }

    /// A reader whose responses are reported to `progress`.
    pub(super) async fn lease(&self, progress: Option<&Transfer>) -> Result<Lease<'_>> {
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
}

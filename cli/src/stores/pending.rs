//! Stores whose new files appear only when they are committed.

use std::sync::Arc;
use std::{fmt, mem};

use async_trait::async_trait;
use datafusion::execution::object_store::ObjectStoreRegistry;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use parking_lot::Mutex;
use url::Url;

/// The bytes that may wait in memory. Files beyond that are written at once.
const MOST_BYTES: usize = 256 << 20;
/// What an upload in parts counts as, since it may keep a file descriptor.
const UPLOAD_BYTES: usize = 1 << 20;
const CONCURRENCY: usize = 64;

/// A registry of stores, and the files that have been written through it.
#[derive(Debug, Clone)]
pub(crate) struct Pending {
    stores: Arc<dyn ObjectStoreRegistry>,
    held: Arc<Mutex<Held>>,
}

#[derive(Debug, Default)]
struct Held {
    writes: Vec<LastStep>,
    bytes: usize,
}

/// What is left to do for a file to appear.
#[derive(Debug)]
enum LastStep {
    Put(Arc<dyn ObjectStore>, Path, PutPayload, Box<PutOptions>),
    Complete(Box<dyn MultipartUpload>),
}

impl LastStep {
    async fn run(self) -> Result<()> {
        match self {
            Self::Put(store, path, payload, options) => {
                store.put_opts(&path, payload, *options).await.map(drop)
            }
            Self::Complete(mut upload) => upload.complete().await.map(drop),
        }
    }
}

impl Pending {
    pub(crate) fn new(stores: Arc<dyn ObjectStoreRegistry>) -> Self {
        let held = Arc::default();
        Self { stores, held }
    }

    pub(crate) async fn commit(self) -> Result<()> {
        let writes = stream::iter(self.take()).map(Ok::<_, object_store::Error>);
        writes
            .try_for_each_concurrent(CONCURRENCY, LastStep::run)
            .await
    }

    pub(crate) async fn abort(self) {
        for write in self.take() {
            if let LastStep::Complete(mut upload) = write {
                // The error that led here says more.
                let _ = upload.abort().await;
            }
        }
    }

    fn take(&self) -> Vec<LastStep> {
        mem::take(&mut self.held.lock().writes)
    }

    /// Gives `write` back if there is no room for it.
    fn try_hold(&self, write: LastStep, bytes: usize) -> Option<LastStep> {
        let mut held = self.held.lock();
        if held.bytes + bytes > MOST_BYTES {
            return Some(write);
        }
        held.bytes += bytes;
        held.writes.push(write);
        None
    }

    async fn defer(&self, write: LastStep, bytes: usize) -> Result<PutResult> {
        if let Some(write) = self.try_hold(write, bytes) {
            write.run().await?;
        }
        Ok(PutResult {
            e_tag: None,
            version: None,
            extensions: Default::default(),
        })
    }
}

impl ObjectStoreRegistry for Pending {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.stores.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> datafusion::common::Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(PendingStore {
            inner: self.stores.get_store(url)?,
            pending: self.clone(),
        }))
    }
}

#[derive(Debug)]
struct PendingStore {
    inner: Arc<dyn ObjectStore>,
    pending: Pending,
}

impl fmt::Display for PendingStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

#[async_trait]
impl ObjectStore for PendingStore {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let (store, bytes) = (Arc::clone(&self.inner), payload.content_length());
        let write = LastStep::Put(store, path.clone(), payload, Box::new(options));
        self.pending.defer(write, bytes).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let inner = Some(self.inner.put_multipart_opts(path, options).await?);
        let pending = self.pending.clone();
        Ok(Box::new(PendingUpload { inner, pending }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.inner.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

#[derive(Debug)]
struct PendingUpload {
    /// `None` once it has ended.
    inner: Option<Box<dyn MultipartUpload>>,
    pending: Pending,
}

fn ended() -> object_store::Error {
    object_store::Error::Generic {
        store: "upload",
        source: "it has already ended".into(),
    }
}

#[async_trait]
impl MultipartUpload for PendingUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        match &mut self.inner {
            Some(upload) => upload.put_part(data),
            None => Box::pin(std::future::ready(Err(ended()))),
        }
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let write = LastStep::Complete(self.inner.take().ok_or_else(ended)?);
        self.pending.defer(write, UPLOAD_BYTES).await
    }

    async fn abort(&mut self) -> Result<()> {
        match self.inner.take() {
            Some(mut upload) => upload.abort().await,
            None => Ok(()),
        }
    }
}

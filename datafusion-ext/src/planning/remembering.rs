//! Stores that answer from what is already known, for as long as that lives.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result as DataFusionResult;
use datafusion::execution::object_store::{ObjectStoreRegistry, ObjectStoreUrl};
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions,
    Result,
};
use url::Url;

/// `None` for a path at which there is no object.
pub(super) type Known = HashMap<(ObjectStoreUrl, Path), Option<Object>>;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Object {
    pub(super) meta: ObjectMeta,
    /// The last bytes of the object, if they were asked for.
    pub(super) tail: Bytes,
}

#[derive(Debug)]
pub(super) struct Registry {
    inner: Arc<dyn ObjectStoreRegistry>,
    stores: HashSet<ObjectStoreUrl>,
    known: Weak<Known>,
}

impl Registry {
    pub(super) fn new(inner: Arc<dyn ObjectStoreRegistry>, known: &Arc<Known>) -> Self {
        Self {
            inner,
            stores: known.keys().map(|(store, _)| store.clone()).collect(),
            known: Arc::downgrade(known),
        }
    }
}

impl ObjectStoreRegistry for Registry {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.inner.register_store(url, store)
    }

    fn deregister_store(&self, url: &Url) -> DataFusionResult<Arc<dyn ObjectStore>> {
        self.inner.deregister_store(url)
    }

    fn get_store(&self, url: &Url) -> DataFusionResult<Arc<dyn ObjectStore>> {
        let inner = self.inner.get_store(url)?;
        Ok(
            match ObjectStoreUrl::parse(&url[..url::Position::BeforePath]) {
                Ok(url) if self.stores.contains(&url) => {
                    let known = Weak::clone(&self.known);
                    Arc::new(Remembering { inner, url, known })
                }
                _ => inner,
            },
        )
    }
}

/// Plans keep their store, so this passes everything on once the answers are gone.
#[derive(Debug)]
struct Remembering {
    inner: Arc<dyn ObjectStore>,
    url: ObjectStoreUrl,
    known: Weak<Known>,
}

impl Remembering {
    fn recall(&self, path: &Path) -> Option<Option<Object>> {
        let known = self.known.upgrade()?;
        known.get(&(self.url.clone(), path.clone())).cloned()
    }
}

impl Object {
    fn slice(&self, range: &Range<u64>) -> Option<Bytes> {
        let first = self.meta.size - self.tail.len() as u64;
        (first <= range.start && range.start < range.end && range.end <= self.meta.size).then(
            || {
                self.tail
                    .slice((range.start - first) as usize..(range.end - first) as usize)
            },
        )
    }
}

#[async_trait]
impl ObjectStore for Remembering {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        match self.recall(path).filter(|_| options.head) {
            None => self.inner.get_opts(path, options).await,
            Some(None) => Err(Error::NotFound {
                path: path.to_string(),
                source: "no such object".into(),
            }),
            Some(Some(Object { meta, .. })) => Ok(GetResult {
                payload: GetResultPayload::Stream(stream::empty().boxed()),
                range: 0..meta.size,
                meta,
                attributes: Default::default(),
                extensions: Default::default(),
            }),
        }
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let object = self.recall(path).flatten();
        match object.and_then(|object| ranges.iter().map(|range| object.slice(range)).collect()) {
            Some(slices) => Ok(slices),
            None => self.inner.get_ranges(path, ranges).await,
        }
    }

    async fn put_opts(
        &self,
        path: &Path,
        data: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.inner.put_opts(path, data, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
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

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.inner.rename_opts(from, to, options).await
    }
}

impl fmt::Display for Remembering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

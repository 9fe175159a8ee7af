//! A store's answers, fetched together and remembered for one statement.
//!
//! No statement sees an answer from before it began, so nothing is staler than
//! in stock DataFusion.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result as DataFusionResult;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::{ObjectStoreRegistry, ObjectStoreUrl};
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult,
    MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions,
    PutPayload, PutResult, RenameOptions, Result,
};
use tokio::time::Instant;
use url::Url;

use super::with_runtime;
use crate::install::Engine;
use crate::settings::Settings;
use crate::store::{Client, Store, Urgency};

/// `None` for a path at which there is no object.
type Known = HashMap<(ObjectStoreUrl, Path), Option<Object>>;

#[derive(Debug, Clone, PartialEq)]
struct Object {
    meta: ObjectMeta,
    /// The last bytes of the object, if they were asked for.
    tail: Bytes,
}

pub(super) struct Answers {
    /// The session, with stores that give these answers until they are dropped.
    pub(super) state: SessionState,
    known: Arc<Known>,
}

impl Answers {
    /// Asks about all `files` at once; with `tail`, in a GET that also returns
    /// that many of their last bytes. Errors are left for the planner to meet.
    pub(super) async fn fetch(
        state: &SessionState,
        files: &[ListingTableUrl],
        tail: Option<usize>,
    ) -> Self {
        let distinct: HashMap<_, _> = files.iter().map(|url| (key(url), url)).collect();
        let client = &Client::default();
        let asks = distinct.into_iter().map(|(key, url)| async move {
            ask(state, client, url, tail)
                .await
                .map(|answer| (key, answer))
        });
        let answers = futures::future::join_all(asks).await;
        Self::new(state, answers.into_iter().flatten().collect())
    }

    /// The answers that came with the cached footers, if all `files` have one.
    pub(super) fn assume(state: &SessionState, files: &[ListingTableUrl]) -> Option<Self> {
        let footers = state.runtime_env().cache_manager.get_file_metadata_cache();
        let known = files.iter().map(|url| {
            let (meta, tail) = (footers.get(url.prefix())?.meta, Bytes::new());
            Some((key(url), Some(Object { meta, tail })))
        });
        Some(Self::new(state, known.collect::<Option<_>>()?))
    }

    pub(super) fn agree_with(&self, other: &Self) -> bool {
        self.known == other.known
    }

    /// Keeps the answers, but stops the stores from giving them.
    pub(super) fn expire(&mut self) {
        self.known = Arc::new(Known::clone(&self.known));
    }

    fn new(state: &SessionState, known: Known) -> Self {
        let known = Arc::new(known);
        if known.is_empty() {
            let state = state.clone();
            return Self { state, known };
        }
        let mut runtime = RuntimeEnv::clone(state.runtime_env());
        runtime.object_store_registry = Arc::new(Registry {
            inner: runtime.object_store_registry,
            stores: known.keys().map(|(store, _)| store.clone()).collect(),
            known: Arc::downgrade(&known),
        });
        let state = with_runtime(state, Arc::new(runtime));
        Self { state, known }
    }

    pub(super) fn is_absent(&self, url: &ListingTableUrl) -> bool {
        self.known.get(&key(url)).is_some_and(Option::is_none)
    }
}

fn key(url: &ListingTableUrl) -> (ObjectStoreUrl, Path) {
    (url.object_store(), url.prefix().clone())
}

pub(super) fn store_of(state: &SessionState, url: &ListingTableUrl) -> Option<Arc<Store>> {
    let engine = state.config().get_extension::<Engine>()?;
    let max_requests = Settings::of(state.config()).max_requests;
    Some(engine.stores.get(&url.object_store(), max_requests))
}

async fn ask(
    state: &SessionState,
    client: &Client,
    url: &ListingTableUrl,
    tail: Option<usize>,
) -> Option<Option<Object>> {
    let objects = state.runtime_env().object_store(url).ok()?;
    let store = store_of(state, url)?;
    let _permit = store.gate.acquire(client, 1, &Urgency::new(true)).await;
    let sent = Instant::now();
    let answer = async {
        if let Some(length @ 1..) = tail {
            let options = GetOptions::new().with_range(Some(GetRange::Suffix(length as u64)));
            match objects.get_opts(url.prefix(), options).await {
                // Azure has no suffix ranges.
                Err(Error::NotSupported { .. }) => {}
                result => {
                    let result = result?;
                    let (meta, range) = (result.meta.clone(), result.range.clone());
                    let tail = result.bytes().await?;
                    let is_tail = range.start + tail.len() as u64 == meta.size;
                    let tail = if is_tail { tail } else { Bytes::new() };
                    return Ok(Object { meta, tail });
                }
            }
        }
        let (meta, tail) = (objects.head(url.prefix()).await?, Bytes::new());
        Ok(Object { meta, tail })
    };
    match answer.await {
        Ok(object) => {
            store.record(object.tail.len() as u64, sent);
            Some(Some(object))
        }
        Err(Error::NotFound { .. }) => Some(None),
        Err(_) => None,
    }
}

#[derive(Debug)]
struct Registry {
    inner: Arc<dyn ObjectStoreRegistry>,
    stores: HashSet<ObjectStoreUrl>,
    known: Weak<Known>,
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

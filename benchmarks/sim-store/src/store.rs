//! Turns `ObjectStore` calls into the requests that a real store's client would send.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetRange, GetResult, GetResultPayload, ListResult, MultipartUpload,
    OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, RenameOptions, Result, coalesce_ranges,
};

use crate::call::{Fault, Server};
use crate::log::{Kind, Request, Stats};
use crate::profile::{Latencies, Profile};

const KEYS_PER_LIST: usize = 1000;

/// Delays and logs the reads of another store. Writes pass straight through.
pub struct SimStore {
    inner: Arc<dyn ObjectStore>,
    profile: Profile,
    server: Arc<Server>,
}

impl SimStore {
    pub fn new(inner: Arc<dyn ObjectStore>, profile: Profile) -> Self {
        Self {
            inner,
            profile,
            server: Arc::new(Server::new(profile)),
        }
    }

    /// Seeds the random latencies. The default is 0.
    pub fn with_seed(self, seed: u64) -> Self {
        self.server.state.lock().latencies = Latencies::new(self.profile, seed);
        self
    }

    /// Sets the bytes per second of one request. `None` is unlimited.
    pub fn with_connection_bandwidth(self, bandwidth: Option<u64>) -> Self {
        self.server.state.lock().link.per_connection = bandwidth;
        self
    }

    /// Sets the bytes per second of all requests together. `None` is unlimited.
    pub fn with_link_bandwidth(self, bandwidth: Option<u64>) -> Self {
        self.server.state.lock().link.total = bandwidth;
        self
    }

    /// Fails a request that is still running after `timeout`, as an HTTP client does.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        self.server.state.lock().timeout = Some(timeout);
        self
    }

    /// Refuses a request at once while `limit` others are in flight.
    pub fn with_max_concurrent(self, limit: usize) -> Self {
        self.server.state.lock().max_concurrent = limit;
        self
    }

    /// Asks `faults`, once for each request from now on, what should go wrong with it.
    pub fn set_faults(&self, faults: impl Fn(&Request) -> Option<Fault> + Send + Sync + 'static) {
        self.server.state.lock().faults = Some(Arc::new(faults));
    }

    pub fn clear_faults(&self) {
        self.server.state.lock().faults = None;
    }

    /// The requests since the last reset, in the order sent.
    pub fn requests(&self) -> Vec<Request> {
        self.server.state.lock().log.requests.clone()
    }

    pub fn stats(&self) -> Stats {
        self.server.state.lock().log.stats
    }

    /// Clears the log and the counters, and restarts the log's clock.
    pub fn reset(&self) {
        self.server.state.lock().log.reset();
    }

    async fn get_ranges_as_one(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let Some(span) = ranges
            .iter()
            .cloned()
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
        else {
            return Ok(Vec::new());
        };
        let mut call = self.server.send(Kind::Get, path, span)?;
        call.response(
            ranges
                .iter()
                .map(|range| range.end.saturating_sub(range.start))
                .sum(),
        )
        .await?;
        let mut parts = self.inner.get_ranges(path, ranges).await;
        if let Ok([.., last]) = parts.as_deref_mut() {
            last.truncate(last.len().saturating_sub(call.missing_bytes()));
        }
        call.finish(parts).await
    }

    fn paged(
        &self,
        prefix: Option<&Path>,
        objects: BoxStream<'static, Result<ObjectMeta>>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let (server, profile) = (Arc::clone(&self.server), self.profile);
        let prefix = prefix.cloned().unwrap_or_default();
        let pages = stream::once(objects.try_collect::<Vec<_>>()).map_ok(|objects| {
            let mut pages: Vec<_> = objects.chunks(KEYS_PER_LIST).map(<[_]>::to_vec).collect();
            if pages.is_empty() {
                pages.push(Vec::new());
            }
            stream::iter(pages).map(Result::<_>::Ok)
        });
        pages
            .try_flatten()
            .and_then(move |page| {
                let (server, prefix) = (Arc::clone(&server), prefix.clone());
                async move {
                    list_page(&server, &prefix).await?;
                    Ok(stream::iter(page).map(move |meta| Ok(as_shown(profile, meta))))
                }
            })
            .try_flatten()
            .boxed()
    }
}

async fn list_page(server: &Arc<Server>, prefix: &Path) -> Result<()> {
    let mut call = server.send(Kind::List, prefix, 0..0)?;
    call.response(0).await?;
    call.finish(Ok(())).await
}

/// A reader that pins a version can't use `get_ranges`, which is all that `upstream` models.
fn as_shown(profile: Profile, meta: ObjectMeta) -> ObjectMeta {
    match profile {
        Profile::Upstream => ObjectMeta {
            e_tag: None,
            version: None,
            ..meta
        },
        _ => meta,
    }
}

#[async_trait]
impl ObjectStore for SimStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let (kind, asked) = match &options.range {
            _ if options.head => (Kind::Head, 0..0),
            Some(GetRange::Bounded(range)) => (Kind::Get, range.clone()),
            _ => (Kind::Get, 0..0),
        };
        let mut call = self.server.send(kind, location, asked)?;
        let found = match self.inner.get_opts(location, options).await {
            Ok(found) => found,
            Err(error) => {
                call.response(0).await?;
                return call.finish(Err(error)).await;
            }
        };
        let meta = as_shown(self.profile, found.meta.clone());
        if kind == Kind::Head {
            call.response(0).await?;
            return call.finish(Ok(GetResult { meta, ..found })).await;
        }

        let range = found.range.clone();
        call.resolve_range(range.clone());
        call.response(range.end - range.start).await?;
        Ok(GetResult {
            meta,
            range,
            attributes: found.attributes.clone(),
            extensions: found.extensions.clone(),
            // One chunk, so that collecting the body copies nothing.
            payload: GetResultPayload::Stream(Box::pin(
                stream::once(async move {
                    let body = found.bytes().await;
                    let body =
                        body.map(|b| b.slice(..b.len().saturating_sub(call.missing_bytes())));
                    call.finish(body).await
                })
                .fuse(),
            )),
        })
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if self.profile == Profile::Upstream {
            return self.get_ranges_as_one(location, ranges).await;
        }
        let get = |range| self.get_range(location, range);
        coalesce_ranges(ranges, get, OBJECT_STORE_COALESCE_DEFAULT).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.paged(prefix, self.inner.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.paged(prefix, self.inner.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let mut listing = self.inner.list_with_delimiter(prefix).await?;
        let keys = listing.objects.len() + listing.common_prefixes.len();
        for _ in 0..keys.div_ceil(KEYS_PER_LIST).max(1) {
            list_page(&self.server, &prefix.cloned().unwrap_or_default()).await?;
        }
        listing.objects = listing
            .objects
            .into_iter()
            .map(|meta| as_shown(self.profile, meta))
            .collect();
        Ok(listing)
    }

    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.inner.put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(location, options).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(locations)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.inner.rename_opts(from, to, options).await
    }
}

impl fmt::Display for SimStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SimStore({}, {})", self.profile, self.inner)
    }
}

impl fmt::Debug for SimStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

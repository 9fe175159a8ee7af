//! Turns `ObjectStore` calls into the requests that a real store's client would send.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, OBJECT_STORE_COALESCE_DEFAULT,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, RenameOptions, Result, coalesce_ranges,
};

use crate::call::Fault;
use crate::get::Get;
use crate::index::Index;
use crate::listing;
use crate::log::{Kind, Outcome, Request, Stats};
use crate::profile::Profile;
use crate::quirk::Quirk;
use crate::retry::{Failure, Retries};
use crate::server::Server;

/// Delays and logs the reads of another store. Writes pass straight through.
pub struct SimStore {
    inner: Arc<dyn ObjectStore>,
    index: Option<Index>,
    server: Arc<Server>,
}

impl SimStore {
    pub fn new(inner: Arc<dyn ObjectStore>, profile: Profile) -> Self {
        Self {
            inner,
            index: None,
            server: Arc::new(Server::new(profile)),
        }
    }

    /// Seeds the random latencies, mirrors and back-offs. The default is 0.
    pub fn with_seed(self, seed: u64) -> Self {
        self.server.seed(seed);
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

    /// As [`Self::with_timeout`], but the client then does what object_store's does: it backs
    /// off and asks again, and resumes a body where it broke off if the ETag is still the same.
    /// It gives up after 10 retries or 3 minutes. object_store's own timeout is 30 s.
    pub fn with_retried_timeout(self, timeout: Duration) -> Self {
        self.server.state.lock().retries_timeouts = true;
        self.with_timeout(timeout)
    }

    /// Refuses a request at once while `limit` others are in flight.
    pub fn with_max_concurrent(self, limit: usize) -> Self {
        self.server.state.lock().crowd = Some((limit, Failure::Crowded));
        self
    }

    /// Answers 403 while `limit` others are in flight: `PermissionDenied`, after a round trip.
    pub fn with_forbidden_beyond(self, limit: usize) -> Self {
        self.server.state.lock().crowd = Some((limit, Failure::Forbidden));
        self
    }

    /// Answers 503 while `limit` others are in flight. The client backs off and retries as
    /// object_store's does, so its caller sees only a slower answer, until 10 retries have failed.
    pub fn with_throttle(self, limit: usize) -> Self {
        self.server.state.lock().crowd = Some((limit, Failure::Unavailable));
        self
    }

    /// Yields what has arrived of a body every 50 ms, or more rarely in a long transfer.
    /// Otherwise all of it comes with its last byte.
    pub fn with_chunked_bodies(self) -> Self {
        self.server.state.lock().chunks_bodies = true;
        self
    }

    /// Adds a quirk to those that the store has.
    pub fn with_quirk(self, quirk: Quirk) -> Self {
        self.server.state.lock().quirks.push(quirk);
        self
    }

    /// Adds `time` to a full page of a listing, and its share of that to a shorter one.
    pub fn with_listing_time(self, time: Duration) -> Self {
        self.server.state.lock().listing_time = time;
        self
    }

    /// Lists from a copy of the present keys, in CPU time that follows what a listing returns.
    /// Listings don't show later writes.
    pub async fn with_frozen_listing(mut self) -> Result<Self> {
        self.index = Some(Index::of(self.inner.as_ref()).await?);
        Ok(self)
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
        let length = ranges
            .iter()
            .map(|range| range.end.saturating_sub(range.start))
            .sum();
        let attempt = || async {
            let mut call = self.server.send(Kind::Get, path, span.clone()).await?;
            call.response(length).await?;
            let mut parts = self.inner.get_ranges(path, ranges).await;
            let mut arrival = Ok(());
            if let Ok([.., last]) = parts.as_deref_mut() {
                last.truncate(last.len().saturating_sub(call.missing_bytes()));
                arrival = call.last_byte().await;
            }
            let is_done = parts.is_ok() && arrival.is_ok();
            call.end(if is_done {
                Outcome::Done
            } else {
                Outcome::Failed
            });
            arrival.map(|()| parts)
        };
        let mut retries = Retries::new();
        loop {
            match attempt().await {
                Ok(parts) => return parts,
                Err(failure) => retries.back_off(&self.server, failure, path).await?,
            }
        }
    }
}

#[async_trait]
impl ObjectStore for SimStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let get = Get {
            inner: Arc::clone(&self.inner),
            server: Arc::clone(&self.server),
            path: location.clone(),
            options,
            retries: Retries::new(),
        };
        get.run().await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if self.server.profile == Profile::Upstream {
            return self.get_ranges_as_one(location, ranges).await;
        }
        let get = |range| self.get_range(location, range);
        coalesce_ranges(ranges, get, OBJECT_STORE_COALESCE_DEFAULT).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let objects = match &self.index {
            Some(index) => index.list(prefix, None),
            None => self.inner.list(prefix),
        };
        listing::paged(&self.server, prefix, objects)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let objects = match &self.index {
            Some(index) => index.list(prefix, Some(offset)),
            None => self.inner.list_with_offset(prefix, offset),
        };
        listing::paged(&self.server, prefix, objects)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let level = match &self.index {
            Some(index) => index.level(prefix),
            None => self.inner.list_with_delimiter(prefix).await?,
        };
        listing::level(&self.server, prefix, level).await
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
        write!(f, "SimStore({}, {})", self.server.profile, self.inner)
    }
}

impl fmt::Debug for SimStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

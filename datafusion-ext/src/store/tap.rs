//! Watches the responses behind a Parquet reader: when their bytes come, and what version they name.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion_datasource_parquet::StoreLayer;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;

use super::{Segment, Transfer, Version, VersionCheck, checked_get};
use crate::layout::{STOCK_GETS, gets_of};

/// The call that a reader is serving, and what its responses have shown.
#[derive(Debug, Default)]
pub(crate) struct Watch {
    /// The store behind the reader. A reader of the user's own may not show it.
    pub(crate) store: Option<Arc<dyn ObjectStore>>,
    pub(crate) progress: Option<Transfer>,
    /// Those that were reported to `progress`.
    pub(crate) responses: Vec<Segment>,
}

/// The store of one reader. It records every response in the file's [`VersionCheck`].
#[derive(Debug)]
pub(crate) struct Tap {
    inner: Arc<dyn ObjectStore>,
    watch: Arc<Mutex<Watch>>,
    check: Arc<VersionCheck>,
}

impl Tap {
    /// The extension of a `PartitionedFile` that taps its reader.
    pub(crate) fn layer(check: Arc<VersionCheck>, watch: Arc<Mutex<Watch>>) -> StoreLayer {
        StoreLayer(Box::new(move |inner| {
            watch.lock().store = Some(Arc::clone(&inner));
            let (watch, check) = (Arc::clone(&watch), Arc::clone(&check));
            Arc::new(Self {
                inner,
                watch,
                check,
            })
        }))
    }
}

#[async_trait]
impl ObjectStore for Tap {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let (progress, check) = (self.watch.lock().progress.clone(), Some(&*self.check));
        let (meta, range, bytes) =
            checked_get(&self.inner, path, options, progress.as_ref(), check).await?;
        if !range.is_empty() {
            let response = Segment::new(range.start, bytes.clone(), Version::of(&meta));
            self.check.record(&response.fingerprint);
            self.watch
                .lock()
                .responses
                .extend(progress.map(|_| response));
        }
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
            meta,
            range,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    /// Makes the GETs that `coalesce_ranges` does, which panics if the file ends before a range starts.
    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut sorted = ranges.to_vec();
        sorted.sort_unstable_by_key(|range| range.start);
        let span = |get: &[Range<u64>]| get[0].start..get.iter().fold(0, |end, r| end.max(r.end));
        let gets = Vec::from_iter(gets_of(&sorted).map(span));
        // Responses without an ETag say too little to give up the store's own way for.
        if gets.len() > 1 && self.check.is_unnamed() {
            return self.inner.get_ranges(path, ranges).await;
        }
        let bodies = stream::iter(gets.clone()).map(|get| self.get_range(path, get));
        let bodies: Vec<_> = bodies.buffered(STOCK_GETS).try_collect().await?;
        let slice = |range: &Range<u64>| {
            let get = gets.partition_point(|get| get.start <= range.start) - 1;
            let (start, body) = (gets[get].start, &bodies[get]);
            let at = |offset: u64| (offset - start).min(body.len() as u64) as usize;
            body.slice(at(range.start)..at(range.end.max(range.start)))
        };
        Ok(ranges.iter().map(slice).collect())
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

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

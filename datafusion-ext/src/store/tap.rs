//! Watches the responses behind a Parquet reader: when their bytes come, and what version they name.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result, coalesce_ranges, collect_bytes,
};
use parking_lot::Mutex;

use super::{Progress, Stamp, Witness};
use crate::layout::{gets_of, length_of};

/// One GET or HEAD, reported to `progress`. Returns the bytes with their place in the object.
pub(crate) async fn watched_get(
    objects: &dyn ObjectStore,
    path: &Path,
    options: GetOptions,
    progress: &Progress,
) -> Result<(ObjectMeta, Range<u64>, Bytes)> {
    let is_head = options.head;
    let result = objects.get_opts(path, options).await?;
    progress.answered();
    let (meta, range) = (result.meta.clone(), result.range.clone());
    if is_head {
        return Ok((meta, 0..0, Bytes::new()));
    }
    let (received, expected) = (
        |b: &Bytes| progress.received(b.len() as u64),
        length_of([&range]),
    );
    let bytes = match result.payload {
        GetResultPayload::Stream(body) => {
            collect_bytes(body.inspect_ok(received), Some(expected)).await?
        }
        #[allow(unreachable_patterns, reason = "files need a feature of object_store")]
        _ => result.bytes().await.inspect(received)?,
    };
    if bytes.len() as u64 != expected {
        let source = format!(
            "the store returned {} of {expected} bytes of {path}",
            bytes.len()
        );
        let (store, source) = ("read-ahead", source.into());
        return Err(Error::Generic { store, source });
    }
    Ok((meta, range, bytes))
}

/// The call that a reader is serving, and what its responses have shown.
#[derive(Debug, Default)]
pub(crate) struct Watch {
    /// Whether the reader's store is tapped. A reader of the user's own may not be.
    pub(crate) is_tapped: bool,
    pub(crate) progress: Option<Progress>,
    pub(crate) witnesses: Vec<Witness>,
}

/// The store of one reader.
#[derive(Debug)]
pub(crate) struct Tap {
    pub(crate) inner: Arc<dyn ObjectStore>,
    pub(crate) watch: Arc<Mutex<Watch>>,
    /// Whether the responses say enough to be worth giving up the store's own `get_ranges` for.
    pub(crate) names_versions: bool,
}

#[async_trait]
impl ObjectStore for Tap {
    async fn get_opts(&self, path: &Path, mut options: GetOptions) -> Result<GetResult> {
        // Stores ignore it, refuse it or compare it with another ETag. We judge the responses.
        options.if_match = None;
        let progress = self.watch.lock().progress.clone();
        let Some(progress) = progress else {
            return self.inner.get_opts(path, options).await;
        };
        let (meta, range, bytes) = watched_get(&self.inner, path, options, &progress).await?;
        if !range.is_empty() {
            let witness = Witness::sampled(range.clone(), &bytes, Stamp::of(&meta));
            self.watch.lock().witnesses.push(witness);
        }
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
            meta,
            range,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if self.names_versions || gets_of(ranges).count() == 1 {
            let get = |range| self.get_range(path, range);
            return coalesce_ranges(ranges, get, OBJECT_STORE_COALESCE_DEFAULT).await;
        }
        self.inner.get_ranges(path, ranges).await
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

//! A table's `_delta_log` as the kernel sees it: listed once, and fetched all at once.
//!
//! Left to itself, the kernel would read a hint, list, read each commit twice, and read
//! a checkpoint's footer and columns twice, one after another.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use delta_kernel::Version;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

const HINT: &str = "_last_checkpoint";
/// A large checkpoint comes in parts of this size, side by side.
const PART: u64 = 4 << 20;
/// The store's controller decides how many of them run.
const FILES_AT_ONCE: usize = 256;

/// The files of a log from some version on, in order.
#[derive(Debug, Clone, Default)]
pub(super) struct Listing(Vec<ObjectMeta>);

/// Its version, and the rest of its name.
fn parse(file: &ObjectMeta) -> Option<(Version, &str)> {
    let (version, rest) = file.location.filename()?.split_once('.')?;
    let is_in_log = file.location.parts().nth_back(1)?.as_ref() == "_delta_log";
    Some((version.parse().ok()?, rest)).filter(|_| is_in_log && version.len() == 20)
}

fn is_checkpoint(rest: &str) -> bool {
    rest.starts_with("checkpoint.")
}

impl Listing {
    pub(super) async fn list(
        store: &dyn ObjectStore,
        log: &Path,
        version: Version,
    ) -> Result<Self> {
        let files = match version {
            0 => store.list(Some(log)),
            _ => store.list_with_offset(Some(log), &log.clone().join(format!("{version:020}"))),
        };
        let mut files: Vec<_> = files.try_collect().await?;
        files.retain(|file| file.location.filename() != Some(HINT));
        Ok(Self(files))
    }

    /// Enough to read the version `wanted`, or else the latest.
    ///
    /// A short log is listed before the hint can be followed, and a long one only after.
    pub(super) async fn find(
        store: &dyn ObjectStore,
        log: &Path,
        wanted: Option<Version>,
    ) -> Result<Self> {
        let from_hint = async {
            let hint = store
                .get(&log.clone().join(HINT))
                .await
                .ok()?
                .bytes()
                .await
                .ok()?;
            let version =
                serde_json::from_slice::<serde_json::Value>(&hint).ok()?["version"].as_u64();
            let version =
                version.filter(|version| wanted.is_none_or(|wanted| *version <= wanted))?;
            let listing = Self::list(store, log, version).await.ok()?;
            listing.checkpoint(version).is_some().then_some(listing)
        };
        tokio::select! {
            biased;
            whole = Self::list(store, log, 0) => whole,
            Some(recent) = from_hint => Ok(recent),
        }
    }

    fn versions(&self) -> impl Iterator<Item = (Version, &str)> {
        self.0.iter().filter_map(parse)
    }

    /// The newest up to `version`.
    fn checkpoint(&self, version: Version) -> Option<Version> {
        let checkpoints = self.versions().filter(|(_, rest)| is_checkpoint(rest));
        checkpoints
            .map(|(at, _)| at)
            .filter(|at| *at <= version)
            .max()
    }

    pub(super) fn latest(&self) -> Option<Version> {
        let states = self
            .versions()
            .filter(|(_, rest)| *rest == "json" || is_checkpoint(rest));
        states.map(|(version, _)| version).max()
    }

    /// Whether both have the same `version`, which they don't if the table was made anew.
    pub(super) fn agrees_with(&self, earlier: &Self, version: Version) -> bool {
        let is_state = |file: &&ObjectMeta| {
            parse(file)
                .is_some_and(|(at, rest)| at == version && (rest == "json" || is_checkpoint(rest)))
        };
        let mut states = earlier.0.iter().filter(is_state).peekable();
        states.peek().is_some() && states.all(|file| self.0.contains(file))
    }

    /// With the files of `earlier` before `version`, at which this one begins.
    pub(super) fn after(self, earlier: &Self, version: Version) -> Self {
        let is_before = |file: &&ObjectMeta| parse(file).is_some_and(|(at, _)| at < version);
        Self(
            earlier
                .0
                .iter()
                .filter(is_before)
                .cloned()
                .chain(self.0)
                .collect(),
        )
    }

    /// Without what precedes `version`.
    pub(super) fn since(&self, version: Version) -> Self {
        let is_kept = |file: &&ObjectMeta| parse(file).is_some_and(|(at, _)| at >= version);
        Self(self.0.iter().filter(is_kept).cloned().collect())
    }
}

#[derive(Debug)]
pub(super) struct Log {
    store: Arc<dyn ObjectStore>,
    pub(super) listing: Listing,
    fetched: Mutex<HashMap<Path, Arc<OnceCell<Bytes>>>>,
}

impl Log {
    pub(super) fn new(store: Arc<dyn ObjectStore>, listing: Listing) -> Arc<Self> {
        let fetched = Mutex::default();
        Arc::new(Self {
            store,
            listing,
            fetched,
        })
    }

    /// Fetches what leads to `version`, from the version that is `known` already.
    /// The kernel meets a failure again, if it needs that file.
    pub(super) async fn prefetch(&self, known: Option<Version>, version: Version) {
        let checkpoint = self.listing.checkpoint(version);
        let is_needed = |file: &&ObjectMeta| match parse(file) {
            Some((at, _)) if at > version || Some(at) <= known => false,
            Some((at, "json")) => Some(at) > checkpoint,
            Some((at, "crc")) => at == version,
            Some((at, rest)) => is_checkpoint(rest) && Some(at) == checkpoint,
            None => false,
        };
        let needed = self.listing.0.iter().filter(is_needed);
        let fetches = Vec::from_iter(needed.map(|file| self.fetch(file)));
        stream::iter(fetches)
            .buffer_unordered(FILES_AT_ONCE)
            .count()
            .await;
    }

    async fn fetch(&self, file: &ObjectMeta) -> Result<Bytes> {
        let (path, size) = (&file.location, file.size);
        let cell = Arc::clone(self.fetched.lock().entry(path.clone()).or_default());
        let fetch = || async {
            if size <= PART {
                return self.store.get(path).await?.bytes().await;
            }
            let starts = (0..size).step_by(PART as usize);
            let parts =
                starts.map(|start| self.store.get_range(path, start..size.min(start + PART)));
            Ok(futures::future::try_join_all(parts).await?.concat().into())
        };
        cell.get_or_try_init(fetch).await.cloned()
    }
}

fn unsupported<T>(operation: &str) -> Result<T> {
    Err(Error::NotImplemented {
        operation: operation.into(),
        implementer: "a Delta log".into(),
    })
}

#[async_trait]
impl ObjectStore for Log {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if path.filename() == Some(HINT) {
            let (path, source) = (path.to_string(), "the listing has the checkpoints".into());
            return Err(Error::NotFound { path, source });
        }
        let Ok(position) = self
            .listing
            .0
            .binary_search_by(|file| file.location.cmp(path))
        else {
            return self.store.get_opts(path, options).await;
        };
        let meta = self.listing.0[position].clone();
        let bytes = if options.head {
            Bytes::new()
        } else {
            self.fetch(&meta).await?
        };
        let range = match options.range {
            Some(range) => range
                .as_range(bytes.len() as u64)
                .map_err(|error| Error::Generic {
                    store: "Delta log",
                    source: error.into(),
                })?,
            None => 0..bytes.len() as u64,
        };
        let bytes = bytes.slice(range.start as usize..range.end as usize);
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
            meta,
            range,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    fn list(&self, folder: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let is_within =
            |file: &&ObjectMeta| folder.is_none_or(|folder| file.location.prefix_matches(folder));
        let files = self.listing.0.iter().filter(is_within);
        stream::iter(Vec::from_iter(files.cloned().map(Ok))).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unsupported("list_with_delimiter")
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        unsupported("put")
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        unsupported("put")
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        stream::iter([unsupported("delete")]).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unsupported("copy")
    }
}

impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.store, f)
    }
}

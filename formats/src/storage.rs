//! Finds the files that a log names, and reads those that are not data.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_err, plan_err};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_readahead::Location;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use url::{Position, Url};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) store: ObjectStoreUrl,
    pub(crate) path: Path,
}

impl Address {
    /// That of the file or folder that the user has named.
    pub(crate) fn of(location: &Location) -> Result<Self> {
        let url = location.url()?;
        if url.get_glob().is_some() {
            return plan_err!("A table with a log cannot be named by a glob");
        }
        Ok(Self {
            store: url.object_store(),
            path: url.prefix().clone(),
        })
    }

    pub(crate) fn join(&self, name: &str) -> Self {
        Self {
            store: self.store.clone(),
            path: self.path.clone().join(name),
        }
    }

    pub(crate) fn unreadable(&self, error: impl Into<DataFusionError>) -> DataFusionError {
        error.into().context(format!("Cannot read {self}"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.store, self.path)
    }
}

/// One statement's way to a table's files.
#[derive(Debug)]
pub(crate) struct Storage {
    pub(crate) location: Location,
    /// The store of the log. `None` if a catalog keeps the log.
    home: Option<ObjectStoreUrl>,
    stores: Mutex<HashMap<ObjectStoreUrl, Arc<dyn ObjectStore>>>,
}

impl Storage {
    pub(crate) fn new(location: &Location, home: Option<ObjectStoreUrl>) -> Arc<Self> {
        Arc::new(Self {
            location: location.clone(),
            home,
            stores: Mutex::default(),
        })
    }

    /// The file at a URL whose path is percent-encoded.
    pub(crate) fn at_url(&self, url: &Url) -> Result<Address> {
        let authority = &url[Position::BeforeUsername..Position::AfterPort];
        self.address(url.scheme(), authority, Path::from_url_path(url.path())?)
    }

    /// The file at a URL or a local path that spells its name as it is.
    pub(crate) fn at_text(&self, text: &str) -> Result<Address> {
        let local = (text.strip_prefix("file://")).or_else(|| text.strip_prefix("file:"));
        if let (None, Some((scheme, rest))) = (local, text.split_once("://")) {
            let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
            return self.address(scheme, authority, Path::parse(path)?);
        }
        let url = Url::from_file_path(std::path::absolute(local.unwrap_or(text))?);
        match url {
            Ok(url) => self.at_url(&url),
            Err(()) => exec_err!("The table names a file '{text}', which is no path"),
        }
    }

    fn address(&self, scheme: &str, authority: &str, path: Path) -> Result<Address> {
        let is_home = |home: &&ObjectStoreUrl| {
            let home: &Url = home.as_ref();
            usual_scheme(home.scheme()) == usual_scheme(scheme)
                && home[Position::BeforeUsername..Position::AfterPort] == *authority
        };
        let store = match self.home.as_ref().filter(is_home) {
            Some(home) => home.clone(),
            // Whoever can write to a bucket must not choose what we read from this machine.
            None if scheme == "file" && self.home.is_some() => {
                return plan_err!("The table is not local, but names the local file /{path}");
            }
            None => ObjectStoreUrl::parse(format!("{}://{authority}", usual_scheme(scheme)))?,
        };
        Ok(Address { store, path })
    }

    pub(crate) fn store(&self, url: &ObjectStoreUrl) -> Result<Arc<dyn ObjectStore>> {
        if let Some(store) = self.stores.lock().get(url) {
            return Ok(Arc::clone(store));
        }
        let store = self.location.store(url)?;
        self.stores.lock().insert(url.clone(), Arc::clone(&store));
        Ok(store)
    }

    pub(crate) async fn read(&self, file: &Address) -> Result<Bytes> {
        let store = self.store(&file.store)?;
        let read = async { store.get(&file.path).await?.bytes().await };
        read.await.map_err(|error| file.unreadable(error))
    }

    /// Up to `length` of the last bytes, and the file's size. Some tools leave a wrong `size` in a log.
    pub(crate) async fn read_end(
        &self,
        file: &Address,
        size: u64,
        length: u64,
    ) -> Result<(Bytes, u64)> {
        let (store, end) = (self.store(&file.store)?, |size: u64| {
            size.saturating_sub(length)..size
        });
        let options = GetOptions::new().with_range(Some(end(size)));
        if let Ok(answer) = store.get_opts(&file.path, options).await
            && answer.meta.size == size
            && let Ok(bytes) = answer.bytes().await
            && bytes.len() as u64 == size.min(length)
        {
            return Ok((bytes, size));
        }
        let found = store.head(&file.path).await;
        let size = found.map_err(|error| file.unreadable(error))?.size;
        Ok((self.read_range(file, end(size)).await?, size))
    }

    pub(crate) async fn read_range(&self, file: &Address, range: Range<u64>) -> Result<Bytes> {
        let (store, length) = (self.store(&file.store)?, range.end - range.start);
        match store.get_range(&file.path, range).await {
            Ok(bytes) if bytes.len() as u64 == length => Ok(bytes),
            Ok(_) => exec_err!("{file} is shorter than the table's log says"),
            Err(error) => Err(file.unreadable(error)),
        }
    }
}

/// Hadoop has names of its own for S3.
fn usual_scheme(scheme: &str) -> &str {
    match scheme {
        "s3a" | "s3n" => "s3",
        other => other,
    }
}

/// Runs a format's library off the runtime's workers. A panic in it becomes an error.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = SpawnedTask::spawn_blocking(work).join().await;
    outcome.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

pub(crate) fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

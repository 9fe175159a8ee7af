//! One store as a statement sees it, and its entries in the runtime's caches.
//!
//! DataFusion keys those by path alone, so that one key in two buckets collides. Ours name the store.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, TableReference};
use datafusion::execution::cache::TableScopedPath;
use datafusion::execution::cache::cache_manager::CacheManager;
use datafusion::execution::object_store::ObjectStoreUrl;
use object_store::ObjectStore;
use object_store::path::Path;
use tokio::runtime::Handle;

use super::Shared;
use crate::settings::Settings;
use crate::store::Store;

#[derive(Debug, Clone)]
pub(crate) struct Caches {
    pub(super) manager: Arc<CacheManager>,
    url: ObjectStoreUrl,
}

impl Caches {
    pub(crate) fn new(manager: &Arc<CacheManager>, url: &ObjectStoreUrl) -> Self {
        let (manager, url) = (Arc::clone(manager), url.clone());
        Self { manager, url }
    }

    /// A suffix, so that DataFusion's `INSERT` still finds a folder's entries by their prefix.
    pub(super) fn key(&self, path: &Path) -> Path {
        path.clone().join(format!("@{}", self.url).replace('/', ""))
    }

    pub(super) fn listing_key(
        &self,
        table: &Option<TableReference>,
        folder: &Path,
    ) -> TableScopedPath {
        let (table, path) = (table.clone(), self.key(folder));
        TableScopedPath { table, path }
    }

    /// Drops the footer of `path` and the listings that hold it, which never expire by default.
    pub(crate) fn forget(&self, path: &Path) {
        let footers = self.manager.get_file_metadata_cache();
        let listings = self.manager.get_list_files_cache();
        let mut keys = vec![];
        for folder in std::iter::successors(Some(path.clone()), Path::parent) {
            keys.extend([self.key(&folder), folder]);
        }
        keys[..2].iter().for_each(|key| drop(footers.remove(key)));
        if let Some(listings) = listings {
            let stale = listings.list_entries().into_keys();
            (stale.filter(|key| keys.contains(&key.path)))
                .for_each(|key| drop(listings.remove(&key)));
        }
    }
}

#[derive(Debug)]
pub(super) struct Access {
    pub(super) objects: Arc<dyn ObjectStore>,
    pub(super) store: Arc<Store>,
    pub(super) caches: Caches,
    pub(super) settings: Settings,
    runtime: Handle,
}

impl Access {
    pub(super) fn new(
        shared: &Shared,
        session: &dyn Session,
        url: &ObjectStoreUrl,
    ) -> Result<Self> {
        let settings = Settings::of(session.config());
        let runtime = shared.runtime();
        Ok(Self {
            objects: session.runtime_env().object_store(url)?,
            store: shared.stores.get(url, settings.max_requests),
            caches: Caches::new(&session.runtime_env().cache_manager, url),
            runtime: runtime
                .ok_or_else(|| DataFusionError::Execution("no tokio runtime".into()))?,
            settings,
        })
    }

    /// Whether the store answers so fast that there is no wait to hide.
    pub(super) fn is_fast(&self) -> bool {
        self.store.estimate().quickest < self.settings.min_latency
    }

    /// Runs a request as a task, on the runtime that the user chose for those.
    pub(super) async fn request<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let task = {
            let _runtime = self.runtime.enter();
            SpawnedTask::spawn(request)
        };
        joined(task).await
    }
}

pub(super) async fn joined<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    let result = task.join_unwind().await;
    result.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
}

//! One store as a statement sees it.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::config::ConfigOptions;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::execution::cache::CacheKey;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectStore;
use object_store::path::Path;
use tokio::runtime::Handle;

use super::{Ask, Class, Store, StoreId};
use crate::engine::Engine;
use crate::settings::Settings;

/// What reading needs of a session. It leaves out the catalog, so a table may keep it.
#[derive(Debug, Clone)]
pub(crate) struct Environment {
    pub(crate) engine: Arc<Engine>,
    pub(crate) runtime: Arc<RuntimeEnv>,
    pub(crate) options: Arc<ConfigOptions>,
}

impl Environment {
    pub(crate) fn settings(&self) -> Settings {
        self.options.extensions.get().copied().unwrap_or_default()
    }

    pub(crate) fn new(engine: &Arc<Engine>, session: &dyn Session) -> Self {
        Self {
            engine: Arc::clone(engine),
            runtime: Arc::clone(session.runtime_env()),
            options: Arc::clone(session.config().options()),
        }
    }
}

/// A path on one store.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ObjectKey(StoreId, Path);

impl ObjectKey {
    pub(crate) fn new(store: StoreId, path: &Path) -> Self {
        Self(store, path.clone())
    }

    /// Whether one lies within the other.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.0 == other.0 && (self.1.prefix_matches(&other.1) || other.1.prefix_matches(&self.1))
    }
}

impl CacheKey for ObjectKey {
    fn size(&self) -> usize {
        size_of::<Self>() + self.1.as_ref().len()
    }

    fn table_ref(&self) -> Option<&datafusion::common::TableReference> {
        None
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Access {
    pub(crate) objects: Arc<dyn ObjectStore>,
    pub(crate) id: StoreId,
    /// Where a scan finds `objects` in the runtime's registry.
    pub(crate) url: ObjectStoreUrl,
    pub(crate) store: Arc<Store>,
    pub(crate) settings: Settings,
    pub(crate) environment: Environment,
    runtime: Handle,
}

impl Access {
    /// `objects` is the store that was registered at `url`, now or earlier.
    pub(crate) fn new(
        environment: &Environment,
        url: &ObjectStoreUrl,
        objects: Arc<dyn ObjectStore>,
    ) -> Result<Self> {
        let (engine, settings) = (&environment.engine, environment.settings());
        let id = engine.identities.id(&objects, url);
        let url = alias(&environment.runtime, url, &objects, id).unwrap_or_else(|| url.clone());
        Ok(Self {
            store: engine.stores.get(&url, settings.max_requests),
            runtime: (engine.runtime()).ok_or_else(|| exec_datafusion_err!("no tokio runtime"))?,
            environment: environment.clone(),
            objects,
            id,
            url,
            settings,
        })
    }

    pub(crate) fn key(&self, path: &Path) -> ObjectKey {
        ObjectKey::new(self.id, path)
    }

    /// Whether the store answers so fast that there is no wait to hide.
    pub(crate) fn is_fast(&self) -> bool {
        self.store.estimate().quickest < self.settings.min_latency
    }

    /// Runs a request as a task, on the runtime that the user chose for those.
    pub(crate) async fn request<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let task = {
            let _runtime = self.runtime.enter();
            SpawnedTask::spawn(request)
        };
        joined(task).await
    }

    /// For a request that borrows. The connections that it opens are still that runtime's.
    pub(crate) async fn in_place<T>(&self, request: impl Future<Output = T>) -> T {
        let mut request = std::pin::pin!(request);
        std::future::poll_fn(|context| {
            let _runtime = self.runtime.enter();
            request.as_mut().poll(context)
        })
        .await
    }
}

/// Scans and writes look their store up by URL. One that has lost its URL to another gets a second.
fn alias(
    runtime: &RuntimeEnv,
    url: &ObjectStoreUrl,
    objects: &Arc<dyn ObjectStore>,
    StoreId(id): StoreId,
) -> Option<ObjectStoreUrl> {
    let registered = runtime.object_store(url);
    if registered.is_ok_and(|registered| Arc::ptr_eq(&registered, objects)) {
        return None;
    }
    let alias = ObjectStoreUrl::parse(url.as_str().replacen(':', &format!("+{id}:"), 1)).ok()?;
    if runtime.object_store(&alias).is_err() {
        runtime.register_object_store(alias.as_ref(), Arc::clone(objects));
    }
    // A registry of the user's own may take no new stores.
    runtime.object_store(&alias).is_ok().then_some(alias)
}

pub(crate) async fn joined<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    let result = task.join_unwind().await;
    result.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
}

impl Ask {
    /// A listing or a file of a log. Its time says nothing of the store's latency.
    pub(crate) const UNSIZED: Self = Self {
        class: Class::Opening,
        gets: 1,
        bytes: 0,
        floor: 1,
        is_speculative: false,
        is_typical: false,
    };
}

//! Makes a store for each URL that a statement names, and keeps it.

mod azure;
mod client;
mod gcs;
mod link;
mod options;
mod pending;
mod remote;
mod s3;
mod traffic;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use object_store::ObjectStore;
use parking_lot::Mutex;
use url::{Position, Url};

use link::Link;
pub use link::without_signatures;
pub(crate) use options::{Service, StoreOptions};
pub(crate) use pending::Pending;
use remote::Remote;
pub(crate) use traffic::Counters;
pub use traffic::Traffic;

/// A URL's scheme and authority. Azure has the container where others have a user.
fn root(url: &Url) -> &str {
    &url[..Position::BeforePath]
}

/// A session's registry of stores.
#[derive(Default)]
pub(crate) struct Stores {
    pub(crate) counters: Arc<Counters>,
    /// Wraps each store for `--object-store-profiling`.
    pub(crate) profiler: Arc<InstrumentedObjectStoreRegistry>,
    /// The local disk, and whatever is registered under a scheme that is no [`Service`].
    others: DefaultObjectStoreRegistry,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The same root and options give the same `Arc`, which is what the caches know a store by.
    made: HashMap<(String, StoreOptions), Made>,
    /// What applies to a root in every statement.
    defaults: HashMap<String, StoreOptions>,
    links: HashMap<String, Link>,
}

#[derive(Clone)]
struct Made {
    remote: Remote,
    profiled: Arc<dyn ObjectStore>,
}

impl Stores {
    /// Sets the options of the bucket of `url` for later statements.
    pub(crate) fn configure(&self, url: &Url, options: StoreOptions) {
        (self.known.lock().defaults).insert(root(url).to_owned(), options);
    }

    /// If `location` is an HTTP URL with a query, a URL without it that reads the same file.
    pub(crate) fn conceal(&self, location: &str) -> Option<String> {
        let link = Link::parse(location)?;
        let links = &mut self.known.lock().links;
        let known = links.values().find(|known| known.url == link.url);
        let link = known
            .cloned()
            .unwrap_or_else(|| link.numbered(links.len() + 1));
        links.insert(root(&link.alias).to_owned(), link.clone());
        Some(link.alias.into())
    }

    /// The store for `url` with its credentials found, so that no request is timed with that search.
    pub(crate) async fn connect(
        &self,
        url: &Url,
        options: &StoreOptions,
    ) -> Result<Arc<dyn ObjectStore>> {
        let Some(made) = self.make(url, options) else {
            return self.get_store(url);
        };
        made.remote.connect().await?;
        Ok(made.profiled)
    }

    fn make(&self, url: &Url, options: &StoreOptions) -> Option<Made> {
        let service = Service::of(url)?;
        let mut known = self.known.lock();
        let options = options.over(known.defaults.get(root(url)));
        let key = (root(url).to_owned(), options.clone());
        if let Some(made) = known.made.get(&key) {
            return Some(made.clone());
        }
        let link = known.links.get(root(url)).cloned();
        let url = Url::parse(root(url)).ok()?;
        let remote = Remote::new(service, url.clone(), options, link, &self.counters);
        self.profiler.register_store(&url, Arc::new(remote.clone()));
        let profiled = self.profiler.get_store(&url).ok()?;
        let made = Made { remote, profiled };
        known.made.insert(key, made.clone());
        Some(made)
    }
}

impl ObjectStoreRegistry for Stores {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.others.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if let Some(made) = self.make(url, &StoreOptions::default()) {
            return Ok(made.profiled);
        }
        self.others.get_store(url).or_else(|_| {
            let (scheme, known) = (url.scheme(), Service::schemes());
            plan_err!("Unsupported object store scheme '{scheme}': expected file, {known}")
        })
    }
}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stores").finish_non_exhaustive()
    }
}

/// The session's stores as a statement with `OPTIONS` sees them.
#[derive(Debug)]
pub(crate) struct Overlay {
    pub(crate) own: Vec<(Url, Arc<dyn ObjectStore>)>,
    pub(crate) session: Arc<Stores>,
}

impl ObjectStoreRegistry for Overlay {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.session.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        match self.own.iter().find(|(own, _)| root(own) == root(url)) {
            Some((_, store)) => Ok(Arc::clone(store)),
            None => self.session.get_store(url),
        }
    }
}

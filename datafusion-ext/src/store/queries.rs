//! Finds what a query has read of a file, in whichever of its scans and partitions.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;

use super::{Version, VersionCheck};

/// The queries that have a scan running, known by their context.
#[derive(Debug, Default)]
pub(crate) struct Queries {
    running: Mutex<Vec<(Weak<TaskContext>, Weak<Query>)>>,
    ever: AtomicU64,
}

#[derive(Debug, Default)]
pub(crate) struct Query {
    pub(crate) number: u64,
    checks: Mutex<HashMap<(ObjectStoreUrl, Path, Version), Arc<VersionCheck>>>,
}

impl Queries {
    pub(crate) fn get(&self, context: &Arc<TaskContext>) -> Arc<Query> {
        let (mut all, context) = (self.running.lock(), Arc::downgrade(context));
        all.retain(|(_, query)| query.strong_count() > 0);
        let running = all.iter().find(|(other, _)| other.ptr_eq(&context));
        running
            .and_then(|(_, query)| query.upgrade())
            .unwrap_or_else(|| {
                let query = Arc::new(Query {
                    number: self.ever.fetch_add(1, Relaxed),
                    checks: Mutex::default(),
                });
                all.push((context, Arc::downgrade(&query)));
                query
            })
    }
}

impl Query {
    pub(crate) fn check(&self, url: &ObjectStoreUrl, listed: &ObjectMeta) -> Arc<VersionCheck> {
        // A program may run a later query in the same context, on a later listing.
        let key = (url.clone(), listed.location.clone(), Version::of(listed));
        Arc::clone(self.checks.lock().entry(key).or_default())
    }
}

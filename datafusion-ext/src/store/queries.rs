//! Finds what a query has read of a file, in whichever of its scans and partitions.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;

use super::{Stamp, Versions};

/// The queries that have a scan running, known by their context.
#[derive(Debug, Default)]
pub(crate) struct Queries(Mutex<Vec<(Weak<TaskContext>, Weak<Query>)>>);

#[derive(Debug, Default)]
pub(crate) struct Query(Mutex<HashMap<(ObjectStoreUrl, Path, u64), Arc<Versions>>>);

impl Queries {
    pub(crate) fn get(&self, context: &Arc<TaskContext>) -> Arc<Query> {
        let (mut all, context) = (self.0.lock(), Arc::downgrade(context));
        all.retain(|(_, query)| query.strong_count() > 0);
        let running = all.iter().find(|(other, _)| other.ptr_eq(&context));
        running
            .and_then(|(_, query)| query.upgrade())
            .unwrap_or_else(|| {
                let query = Arc::default();
                all.push((context, Arc::downgrade(&query)));
                query
            })
    }
}

impl Query {
    pub(crate) fn versions(&self, url: &ObjectStoreUrl, listed: &ObjectMeta) -> Arc<Versions> {
        // A program may run a later query in the same context, on a later listing.
        let key = (url.clone(), listed.location.clone(), Stamp::of(listed).name);
        Arc::clone(self.0.lock().entry(key).or_default())
    }
}

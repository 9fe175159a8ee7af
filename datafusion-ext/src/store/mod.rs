//! What is known about each object store, and shared by all scans on it.

mod gate;
mod line;
mod model;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::utils::get_available_parallelism;
use datafusion::execution::object_store::ObjectStoreUrl;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use gate::{Client, Gate, Permit, Urgency};
pub(crate) use model::{Estimate, Model};

/// Keyed by URL, because the shell makes a new `ObjectStore` for every table.
#[derive(Debug, Default)]
pub(crate) struct Stores(Mutex<HashMap<ObjectStoreUrl, Arc<Store>>>);

impl Stores {
    /// The store at `url`. The latest statement's `max_requests` holds for all.
    pub(crate) fn get(&self, url: &ObjectStoreUrl, max_requests: usize) -> Arc<Store> {
        let store = Arc::clone(self.0.lock().entry(url.clone()).or_insert_with(|| {
            let is_local = is_local(url);
            // Each read of a file takes a thread, and the allocator keeps a heap for each thread.
            let max_ahead = if is_local {
                2 * get_available_parallelism()
            } else {
                usize::MAX
            };
            Arc::new(Store {
                is_local,
                gate: Arc::new(Gate::new(max_requests, max_ahead)),
                model: Mutex::new(Model::new(is_local)),
            })
        }));
        store.gate.set_max(max_requests);
        store
    }
}

pub(crate) fn is_local(url: &ObjectStoreUrl) -> bool {
    url.as_str().starts_with("file:")
}

#[derive(Debug)]
pub(crate) struct Store {
    pub(crate) is_local: bool,
    pub(crate) gate: Arc<Gate>,
    pub(crate) model: Mutex<Model>,
}

impl Store {
    pub(crate) fn estimate(&self) -> Estimate {
        self.model.lock().estimate()
    }

    /// Whether its quickest requests take less than `latency`.
    pub(crate) fn answers_within(&self, latency: Duration) -> bool {
        self.estimate().best_latency < latency
    }

    /// Learns from a request that was sent at `sent` and has just returned `bytes`.
    pub(crate) fn record(&self, bytes: u64, sent: Instant) {
        let is_congested = self.model.lock().record(bytes, sent, Instant::now());
        if is_congested {
            self.gate.ease_off();
        }
    }
}

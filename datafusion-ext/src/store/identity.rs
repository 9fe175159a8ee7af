//! Tells `ObjectStore`s apart. One URL may name several, on other servers or with other credentials.

use std::sync::{Arc, Weak};

use datafusion::execution::object_store::ObjectStoreUrl;
use object_store::ObjectStore;
use parking_lot::Mutex;

/// Part of the key of all that is cached. No two stores ever have the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StoreId(pub(super) u64);

#[derive(Debug, Default)]
pub(crate) struct Identities(Mutex<Known>);

#[derive(Debug, Default)]
struct Known {
    alive: Vec<(Weak<dyn ObjectStore>, ObjectStoreUrl, StoreId)>,
    ever: u64,
}

impl Known {
    fn find(&self, store: &Arc<dyn ObjectStore>) -> Option<(ObjectStoreUrl, StoreId)> {
        let store = Arc::downgrade(store);
        let (_, url, id) = self.alive.iter().find(|(known, ..)| known.ptr_eq(&store))?;
        Some((url.clone(), *id))
    }
}

impl Identities {
    pub(crate) fn id(&self, store: &Arc<dyn ObjectStore>, url: &ObjectStoreUrl) -> StoreId {
        let mut known = self.0.lock();
        if let Some((_, id)) = known.find(store) {
            return id;
        }
        known.ever += 1;
        let id = StoreId(known.ever);
        known.alive.retain(|(store, ..)| store.strong_count() > 0);
        known.alive.push((Arc::downgrade(store), url.clone(), id));
        id
    }

    /// The URL that `store` was first used under.
    pub(crate) fn url(&self, store: &Arc<dyn ObjectStore>) -> Option<ObjectStoreUrl> {
        Some(self.0.lock().find(store)?.0)
    }
}

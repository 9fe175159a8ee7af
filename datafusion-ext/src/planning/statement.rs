//! What one statement has found on its stores.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use object_store::{ObjectMeta, ObjectStore};
use parking_lot::Mutex;

use super::Shared;
use super::footers::{Footers, Use};
use super::listing::Visit;
use super::note::Note;

/// A call of the listing hook.
#[derive(Debug, Clone)]
pub(super) struct Listed {
    /// The hooks for footers are given the same store as that call, but not its URL.
    store_address: usize,
    pub(super) note: Weak<Note>,
    pub(super) visit: Weak<Visit>,
}

/// The listings whose visits are still held.
#[derive(Debug, Default)]
pub(super) struct Listings(Mutex<Vec<Listed>>);

fn address(store: &dyn ObjectStore) -> usize {
    std::ptr::from_ref(store).addr()
}

impl Listings {
    pub(super) fn add(&self, store: &dyn ObjectStore, note: &Arc<Note>, visit: &Arc<Visit>) {
        let mut all = self.0.lock();
        all.retain(|listed| listed.visit.strong_count() > 0);
        all.push(Listed {
            store_address: address(store),
            note: Arc::downgrade(note),
            visit: Arc::downgrade(visit),
        });
    }

    /// The latest listing on `store` that gave `file`.
    pub(super) fn source_of(
        &self,
        store: &dyn ObjectStore,
        file: &ObjectMeta,
    ) -> Option<(Listed, Arc<Visit>)> {
        let all = self.0.lock();
        let mut on_store = all
            .iter()
            .rev()
            .filter(|listed| listed.store_address == address(store));
        on_store.find_map(|listed| {
            let visit = listed.visit.upgrade().filter(|visit| visit.holds(file))?;
            Some((listed.clone(), visit))
        })
    }

    pub(super) fn notes(&self) -> Vec<Arc<Note>> {
        self.0
            .lock()
            .iter()
            .filter_map(|listed| listed.note.upgrade())
            .collect()
    }
}

/// An extension of the session that one statement is planned in.
#[derive(Debug)]
pub(super) struct Statement {
    /// The session as the user set it.
    session: SessionState,
    shared: Arc<Shared>,
    purpose: Use,
    footers: Mutex<HashMap<ObjectStoreUrl, Arc<Footers>>>,
    pub(super) listings: Listings,
    /// The visits of a `CREATE`, by location. Its table factory parses the URLs anew.
    pub(super) locations: Mutex<HashMap<String, Arc<Visit>>>,
    /// Whether a `CREATE` declares its schema; `None` for a query.
    pub(super) declares_schema: Option<bool>,
}

impl Statement {
    pub(super) fn new(
        session: &SessionState,
        shared: Arc<Shared>,
        purpose: Use,
        declares_schema: Option<bool>,
    ) -> Arc<Self> {
        Arc::new(Self {
            session: session.clone(),
            footers: Mutex::default(),
            listings: Listings::default(),
            locations: Mutex::default(),
            shared,
            purpose,
            declares_schema,
        })
    }

    /// The session to plan it in.
    pub(super) fn state(self: &Arc<Self>) -> SessionState {
        let mut state = self.session.clone();
        state.config_mut().set_extension(Arc::clone(self));
        state
    }

    pub(super) fn of(session: &dyn Session) -> Option<Arc<Self>> {
        session.config().get_extension()
    }

    pub(super) fn footers(&self, url: &ObjectStoreUrl) -> Result<Arc<Footers>> {
        let mut all = self.footers.lock();
        if !all.contains_key(url) {
            let footers = Footers::new(&self.shared, &self.session, url, self.purpose)?;
            all.insert(url.clone(), footers);
        }
        Ok(Arc::clone(&all[url]))
    }

    /// Whether a file has turned out not to be as a cached listing had it.
    pub(super) fn is_stale(&self) -> bool {
        let is_stale =
            |footers: &Arc<Footers>| footers.is_stale.load(std::sync::atomic::Ordering::Relaxed);
        self.footers.lock().values().any(is_stale)
    }
}

impl Drop for Statement {
    /// The tables' URLs outlive it.
    fn drop(&mut self) {
        for note in self.listings.notes() {
            note.visit.lock().take();
        }
    }
}

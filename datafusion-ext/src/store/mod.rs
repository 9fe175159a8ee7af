//! What is known about each object store, and shared by all that use it.

mod access;
mod controller;
mod crowd;
mod descriptors;
mod identity;
mod link;
mod queries;
mod response;
mod send;
mod tap;
mod versions;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::common::utils::get_available_parallelism;
use datafusion::execution::object_store::ObjectStoreUrl;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::layout::STOCK_GETS;
use crate::policy::TUNING;
pub(crate) use access::{Access, Environment, ObjectKey, joined};
pub(crate) use controller::{Ask, Bottleneck, Class};
use controller::{Controller, Limits, Signal, Ticket};
pub(crate) use identity::{Identities, StoreId};
pub(crate) use link::Estimate;
pub(crate) use queries::{Queries, Query};
pub(crate) use response::checked_get;
pub(crate) use send::{Attention, Transfer, store_error};
pub(crate) use tap::{Tap, Watch};
pub(crate) use versions::{Fingerprint, Replaced, Segment, Version, VersionCheck, is_stale};

/// Keyed by URL, because the shell makes a new `ObjectStore` for every table.
#[derive(Debug, Default)]
pub(crate) struct Stores {
    by_url: Mutex<HashMap<ObjectStoreUrl, Arc<Store>>>,
    /// The unused file descriptors, and when they were counted.
    unused: Mutex<Option<(Instant, Option<usize>)>>,
    pub(crate) totals: Arc<Totals>,
}

/// Of all stores, since they were first used.
#[derive(Debug, Default)]
pub(crate) struct Totals {
    pub(crate) files_listed: AtomicU64,
    pub(crate) files_opened: AtomicU64,
    pub(crate) bytes: AtomicU64,
}

impl Stores {
    /// The store at `url`. The latest statement's `max_requests` holds for all.
    pub(crate) fn get(&self, url: &ObjectStoreUrl, max_requests: Option<usize>) -> Arc<Store> {
        let (is_local, unused) = (url.as_str().starts_with("file:"), self.unused_descriptors());
        let mut stores = self.by_url.lock();
        let others = stores
            .iter()
            .filter(|(other, store)| *other != url && !store.is_local);
        let others: Vec<_> = others.filter_map(|(_, store)| store.sockets()).collect();
        let store = stores.entry(url.clone());
        let store = Arc::clone(store.or_insert_with(|| Store::new(is_local, &self.totals)));
        let own = store.sockets().unwrap_or(0);
        let connections = match unused {
            // Each read of a file takes a thread, and the allocator keeps a heap for each thread.
            _ if is_local => 3 * get_available_parallelism(),
            Some(unused) => descriptors::share(unused, own, &others),
            None => usize::MAX,
        };
        store.shared.lock().sockets = Some((own, Instant::now()));
        let limits = Limits {
            requests: max_requests.unwrap_or(usize::MAX),
            connections,
        };
        store.with(|controller, now| controller.set_limits(limits, now));
        store
    }

    /// Counting them takes a system call for each few, so one count serves a whole plan.
    fn unused_descriptors(&self) -> Option<usize> {
        let mut unused = self.unused.lock();
        let fresh = unused.filter(|(at, _)| at.elapsed() < TUNING.descriptors_age);
        let count = || (Instant::now(), descriptors::unused());
        unused.insert(fresh.unwrap_or_else(count)).1
    }
}

/// One partition of a scan, or one statement's listing or footers. Clients take turns.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Client(u64);

#[derive(Debug)]
pub(crate) struct Store {
    pub(crate) is_local: bool,
    pub(crate) totals: Arc<Totals>,
    clients: AtomicU64,
    shared: Mutex<Shared>,
}

#[derive(Debug)]
struct Shared {
    controller: Controller,
    signals: HashMap<Ticket, mpsc::UnboundedSender<Signal>>,
    /// The most requests that it has had in flight, and when it was last used.
    sockets: Option<(usize, Instant)>,
}

impl Shared {
    fn pass_signals_on(&mut self, now: Instant) {
        for (ticket, signal) in self.controller.signals.drain(..) {
            if let Some(request) = self.signals.get(&ticket) {
                let _ = request.send(signal);
            }
        }
        if let Some((most, used)) = &mut self.sockets {
            (*most, *used) = (self.controller.gets_in_flight().max(*most), now);
        }
    }
}

impl Store {
    fn new(is_local: bool, totals: &Arc<Totals>) -> Arc<Self> {
        let limits = Limits {
            requests: 1,
            connections: 1,
        };
        Arc::new(Self {
            is_local,
            totals: Arc::clone(totals),
            clients: AtomicU64::new(0),
            shared: Mutex::new(Shared {
                controller: Controller::new(limits, is_local),
                signals: HashMap::new(),
                sockets: None,
            }),
        })
    }

    pub(crate) fn client(&self) -> Client {
        Client(self.clients.fetch_add(1, Relaxed))
    }

    pub(crate) fn estimate(&self) -> Estimate {
        self.shared.lock().controller.estimate()
    }

    /// The GETs that may be in flight, but for stock's floor.
    pub(crate) fn limit(&self) -> usize {
        self.shared.lock().controller.limit()
    }

    /// The most GETs that one call of a reader may make, if it is to keep to `max_requests`.
    pub(crate) fn largest_call(&self) -> usize {
        match self.shared.lock().controller.limits.requests {
            few if few < STOCK_GETS => few,
            _ => usize::MAX,
        }
    }

    pub(crate) fn bottleneck(&self, since: Instant) -> Option<Bottleneck> {
        self.shared.lock().controller.bottleneck(since.into_std())
    }

    /// Bytes have come whose request had failed, so it was the crowd that the store refused.
    pub(crate) fn confirm_overload(&self) {
        self.with(|controller, _| controller.confirm_overload());
    }

    /// `None` if it has not been used for so long that they are closed.
    fn sockets(&self) -> Option<usize> {
        let (most, used) = self.shared.lock().sockets?;
        (used.elapsed() < descriptors::IDLE_TIME).then_some(most)
    }

    fn with<T>(&self, tell: impl FnOnce(&mut Controller, std::time::Instant) -> T) -> T {
        let mut shared = self.shared.lock();
        let now = Instant::now();
        let result = tell(&mut shared.controller, now.into_std());
        shared.pass_signals_on(now);
        result
    }

    fn ask(&self, client: &Client, ask: Ask) -> (Ticket, mpsc::UnboundedReceiver<Signal>) {
        let (sender, signals) = mpsc::unbounded_channel();
        let mut shared = self.shared.lock();
        let now = Instant::now();
        let ticket = shared.controller.ask(client.0, ask, now.into_std());
        shared.signals.insert(ticket, sender);
        shared.pass_signals_on(now);
        (ticket, signals)
    }

    fn leave(&self, ticket: Ticket) {
        self.shared.lock().signals.remove(&ticket);
        self.with(|controller, now| controller.leave(ticket, now));
    }
}

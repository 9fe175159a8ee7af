//! Upstream's hooks in, events to the scheduler, and its actions out as tasks.
//!
//! There is one [`Scan`] for each partition. Its lock covers the scheduler and the
//! tables beside it. The user's pool and reader factory are called without it.

mod effects;
mod error;
mod file;
mod hooks;
mod preview;
mod readers;
mod request;
mod source;
mod stock_caches;
mod wait;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use datafusion::common::runtime::SpawnedTask;
use datafusion_datasource::PartitionedFile;
use datafusion_datasource::file_stream::FileQueue;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::core::{Action, Conditions, Event, FileId, PieceId, Scheduler};
use crate::memory::{Account, Active, Evict, automatic_limit};
use crate::policy::{Situation, Strategy};
use crate::settings::Settings;
use effects::{Buffered, Effects, Reply};
use preview::Resumable;
use source::{Io, Source};

struct Scan {
    settings: Settings,
    strategy: Arc<dyn Strategy>,
    io: Arc<Io>,
    account: Arc<Account>,
    queue: FileQueue,
    /// The session's `target_partitions`.
    partitions: usize,
    /// Whether the reader factory gives more than one reader for a file.
    has_many_readers: OnceLock<bool>,
    /// `None` once the scan is closed.
    state: Mutex<Option<ScanState>>,
}

struct ScanState {
    scheduler: Scheduler,
    files: HashMap<FileId, KnownFile>,
    /// The files whose turn has not come, in order.
    claimed: VecDeque<FileId>,
    files_seen: usize,
    pieces: HashMap<PieceId, Buffered>,
    /// Set once the scan has been polled as far as its first plan.
    active: Option<Active>,
}

struct KnownFile {
    source: Arc<Source>,
    preview: Option<SpawnedTask<()>>,
    /// Tells the latest preview from one that is being aborted.
    previews: usize,
    resumable: Option<Resumable>,
}

impl KnownFile {
    fn is(&self, file: &PartitionedFile) -> bool {
        let own = &self.source.file;
        own.object_meta == file.object_meta && own.range == file.range
    }
}

impl ScanState {
    fn new(scheduler: Scheduler) -> Self {
        Self {
            scheduler,
            files: HashMap::new(),
            claimed: VecDeque::new(),
            files_seen: 0,
            pieces: HashMap::new(),
            active: None,
        }
    }

    fn add_file(&mut self, source: Arc<Source>) -> FileId {
        self.files_seen += 1;
        let (id, preview, previews) = (FileId(self.files_seen), None, 0);
        let file = KnownFile {
            source,
            preview,
            previews,
            resumable: None,
        };
        self.files.insert(id, file);
        id
    }
}

impl Scan {
    fn conditions(&self) -> Conditions {
        let (settings, store) = (&self.settings, &self.io.store);
        let estimate = store.estimate();
        let automatic = || automatic_limit(estimate.link, estimate.latency, self.partitions);
        let grant = self
            .account
            .grant(settings.max_memory.unwrap_or_else(automatic));
        Conditions {
            now: Instant::now().into_std(),
            situation: Situation {
                budget: settings.budget,
                memory: grant.share().min(settings.budget),
                max_request_size: settings.max_request_size,
                latency: estimate.latency,
                bandwidth: estimate.connection,
                is_store_fast: estimate.quickest < settings.min_latency,
            },
            grant,
            link: estimate.link,
            worth_splitting: estimate.worth_splitting,
            requests: store.limit() / grant.active_scans,
            unclaimed_files: self.queue.unclaimed(),
            has_many_readers: self.has_many_readers.get() != Some(&false),
        }
    }

    /// Runs `decide` under the lock, and carries out the actions that it returns.
    fn step(
        self: &Arc<Self>,
        decide: impl FnOnce(&mut ScanState, &Conditions) -> Vec<Action>,
    ) -> Reply {
        let mut effects = Effects::new(self.conditions());
        if let Some(state) = self.state.lock().as_mut() {
            let actions = decide(state, &effects.conditions);
            effects.record(self, state, actions);
        }
        effects.run(self)
    }

    fn handle(self: &Arc<Self>, file: FileId, event: Event) -> Reply {
        self.step(|state, conditions| state.scheduler.handle(file, event, conditions))
    }

    /// Whether to read ahead. If not, `EXPLAIN ANALYZE` learns why.
    fn reads_ahead(&self, source: &Source) -> bool {
        let situation = self.conditions().situation;
        let has_many_readers = || source.readers.allow_a_second();
        let reason = match self.strategy.reads_ahead(&situation) {
            false if situation.is_store_fast => "the store answers within readahead.min_latency",
            false => "the strategy declined",
            true if *self.has_many_readers.get_or_init(has_many_readers) => return true,
            true => "the reader factory refuses a second reader",
        };
        self.io.metrics.fallback.add(reason);
        false
    }

    /// Aborts every request and preview, and returns every byte.
    fn close(&self) {
        let state = self.state.lock().take();
        if let Some(mut state) = state {
            let actions = state.scheduler.evict();
            effects::cancel(&mut state, actions, &self.io.metrics);
        }
    }
}

impl Evict for Scan {
    fn evict(&self) -> bool {
        let evicted = self.state.lock().as_mut().map(|state| {
            let actions = state.scheduler.evict();
            effects::cancel(state, actions, &self.io.metrics)
        });
        evicted.is_some_and(|evicted| !evicted.is_empty())
    }
}

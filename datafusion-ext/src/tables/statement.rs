//! What one statement has found of its tables.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::location::Place;
use super::{Location, Origin, Snapshot, TableLayer};
use crate::footers::Use;
use crate::store::Environment;

type SnapshotCell = Arc<OnceCell<Snapshot>>;

/// One statement, from its text to its last row. It owns a snapshot of each table that it reads.
#[derive(Debug)]
pub struct Statement {
    pub(crate) layer: Arc<TableLayer>,
    pub(crate) environment: Environment,
    snapshots: Mutex<Vec<(Arc<Origin>, SnapshotCell)>>,
    pub(super) counts: Arc<Mutex<FileCounts>>,
}

/// The files of a statement's tables.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileCounts {
    /// The data files that its listings and logs have named.
    pub listed: u64,
    /// Those that a partition filter, a log's bounds or a limit has ruled out while planning.
    pub pruned: u64,
}

impl Statement {
    /// The statement of a frame that [`ReadAhead::sql`](crate::ReadAhead::sql) has returned.
    pub fn of(frame: &DataFrame) -> Option<Arc<Self>> {
        frame.task_ctx().session_config().get_extension()
    }

    /// Summed over its scans. They are final once the physical plan is made.
    pub fn files(&self) -> FileCounts {
        *self.counts.lock()
    }

    /// `None` if the session is to open its tables as stock does.
    pub(crate) fn begin(session: &dyn Session) -> Option<Arc<Self>> {
        let (layer, environment) = TableLayer::of(session)?;
        Some(Arc::new(Self {
            layer,
            environment,
            snapshots: Mutex::default(),
            counts: Arc::default(),
        }))
    }

    /// The one that `session` was cloned for, or else a new one.
    pub(crate) fn current(session: &dyn Session) -> Option<Arc<Self>> {
        (session.config().get_extension()).or_else(|| Self::begin(session))
    }

    /// As [`Self::current`], for a table that only we can read.
    pub(crate) fn even_if_stock(session: &dyn Session) -> Result<Arc<Self>> {
        let mut statement = Self::current(session);
        if statement.is_none()
            && let Some(state) = session.as_any().downcast_ref::<SessionState>()
        {
            let mut state = state.clone();
            (state.config_mut().options_mut()).set("readahead.tables", "lake")?;
            statement = Self::begin(&state);
        }
        statement.ok_or_else(|| {
            plan_datafusion_err!("This table needs a session with read-ahead, on a tokio runtime")
        })
    }

    /// A copy that has the snapshots taken so far, and keeps later ones to itself.
    pub(crate) fn fork(&self) -> Arc<Self> {
        let mut snapshots = self.snapshots.lock().clone();
        snapshots.retain(|(_, snapshot)| snapshot.initialized());
        Arc::new(Self {
            layer: Arc::clone(&self.layer),
            environment: self.environment.clone(),
            snapshots: Mutex::new(snapshots),
            counts: Arc::clone(&self.counts),
        })
    }

    /// Forgets what an abandoned plan has counted.
    pub(crate) fn reset_counts(&self) {
        *self.counts.lock() = FileCounts::default();
    }

    /// A clone of `state` in which this is the [current](Self::current) statement.
    pub(crate) fn enter(self: &Arc<Self>, state: &SessionState) -> SessionState {
        let mut state = state.clone();
        state.config_mut().set_extension(Arc::clone(self));
        state
    }

    fn slot(&self, origin: &Arc<Origin>) -> SnapshotCell {
        let mut snapshots = self.snapshots.lock();
        let known = (snapshots.iter()).position(|(other, _)| Arc::ptr_eq(other, origin));
        let position = known.unwrap_or_else(|| {
            snapshots.push((Arc::clone(origin), Arc::default()));
            snapshots.len() - 1
        });
        Arc::clone(&snapshots[position].1)
    }

    /// Takes a snapshot that was made while its table was opened.
    pub(crate) fn adopt(&self, origin: &Arc<Origin>, snapshot: Snapshot) {
        let _ = self.slot(origin).set(snapshot);
    }

    pub(crate) fn location(&self, origin: &Arc<Origin>, purpose: Use) -> Location {
        Location::new(self, &origin.place, purpose)
    }

    /// Where a table that is being opened is.
    pub(crate) fn location_of(&self, url: &ListingTableUrl, purpose: Use) -> Result<Location> {
        let place = Place::of_url(url, &self.environment.runtime)?;
        Ok(Location::new(self, &place, purpose))
    }

    /// The statement's one snapshot of a table. The first call takes it, at `location`.
    pub(crate) async fn snapshot(
        &self,
        session: &dyn Session,
        origin: &Arc<Origin>,
        location: Location,
    ) -> Result<Snapshot> {
        let slot = self.slot(origin);
        let take = || origin.snapshot(session, location);
        slot.get_or_try_init(take).await.cloned()
    }
}

//! What we keep on a table's URL, from its first listing on.

use std::sync::Arc;

use datafusion::datasource::listing::ListingTableUrl;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::footers::schema::Sample;
use super::listing::Visit;
use crate::policy::TUNING;

/// Who may use a visit again. No statement may see an answer from before it began.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reuse {
    /// Nobody. It is held for the schema or the statistics that follow a listing.
    Never,
    /// Anybody: the URL was made for one statement.
    Always,
    /// The calls that open `FROM 'url'`, which come at once.
    Opening(Instant),
    /// The plan of that query, if it is the session's next.
    Planning(Instant),
}

#[derive(Debug, Default)]
pub(super) struct Note {
    pub(super) visit: Mutex<Option<(Arc<Visit>, Reuse)>>,
    pub(super) sample: Mutex<Option<Arc<Sample>>>,
    /// Set once a Parquet table has been opened at the URL.
    pub(super) is_parquet: std::sync::OnceLock<()>,
}

impl Note {
    pub(super) fn of(url: &ListingTableUrl) -> Arc<Self> {
        let state = url
            .notes()
            .state
            .get_or_init(|| Box::new(Arc::<Self>::default()));
        state.downcast_ref().cloned().unwrap_or_default()
    }

    pub(super) fn hold(&self, visit: &Arc<Visit>, reuse: Reuse) {
        *self.visit.lock() = Some((Arc::clone(visit), reuse));
    }

    /// The visit that answers another listing.
    pub(super) fn for_listing(&self, is_first_call: bool) -> Option<Arc<Visit>> {
        match self.visit.lock().clone()? {
            (visit, Reuse::Always) => Some(visit),
            (visit, Reuse::Opening(at)) if !is_first_call && is_fresh(at) => Some(visit),
            _ => None,
        }
    }

    /// The statement that opened the URL is still going on.
    #[cfg(feature = "sql")]
    pub(super) fn renew(&self) {
        if let Some((_, Reuse::Planning(at))) = &mut *self.visit.lock() {
            *at = Instant::now();
        }
    }

    /// Lets go of the visit, and returns it if a plan may use it.
    pub(super) fn take_for_planning(&self) -> Option<Arc<Visit>> {
        let mut held = self.visit.lock();
        match held.take_if(|(_, reuse)| matches!(reuse, Reuse::Planning(_)))? {
            (visit, Reuse::Planning(at)) if is_fresh(at) => Some(visit),
            _ => None,
        }
    }
}

/// DataFusion doesn't say where a statement ends, so a data frame that is run later must look again.
fn is_fresh(at: Instant) -> bool {
    at.elapsed() < TUNING.statement_gap
}

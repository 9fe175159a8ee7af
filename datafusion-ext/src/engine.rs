//! The state that all sessions of a `ReadAhead` share.

use std::sync::Arc;

use datafusion::common::{Result, config_err};
use tokio::runtime::Handle;

use crate::cache::ByteCache;
use crate::footers::{FooterCache, Summaries};
use crate::memory::Memory;
use crate::policy::{Policy, Strategy};
use crate::store::{Identities, Queries, Stores};

/// It is both a session extension and the fetch policy.
#[derive(Debug, Clone, Default)]
pub(crate) struct Engine {
    pub(crate) memory: Arc<Memory>,
    pub(crate) stores: Arc<Stores>,
    pub(crate) identities: Arc<Identities>,
    pub(crate) cache: Arc<ByteCache>,
    pub(crate) footers: Arc<FooterCache>,
    pub(crate) summaries: Arc<Summaries>,
    pub(crate) queries: Arc<Queries>,
    pub(crate) io_runtime: Option<Handle>,
    pub(crate) custom: Option<Arc<dyn Strategy>>,
}

impl Engine {
    /// Where requests run.
    pub(crate) fn runtime(&self) -> Option<Handle> {
        self.io_runtime
            .clone()
            .or_else(|| Handle::try_current().ok())
    }

    /// `None` for `off`.
    pub(crate) fn strategy(&self, policy: Policy) -> Result<Option<Arc<dyn Strategy>>> {
        match (policy, &self.custom) {
            (Policy::Custom, Some(custom)) => Ok(Some(Arc::clone(custom))),
            (Policy::Custom, None) => {
                config_err!("readahead.policy is 'custom', but ReadAhead::with_strategy gave none")
            }
            _ => Ok(policy.strategy()),
        }
    }
}

//! What the scans and statements of a session share.

use std::sync::Arc;

use datafusion::common::{Result, config_err};

use crate::planning::Shared;
use crate::policy::{Policy, Strategy};
use crate::store::Queries;

/// It is both a session extension and the fetch policy.
#[derive(Debug, Clone, Default)]
pub(crate) struct Engine {
    pub(crate) shared: Shared,
    pub(crate) queries: Arc<Queries>,
    pub(crate) custom: Option<Arc<dyn Strategy>>,
}

impl Engine {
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

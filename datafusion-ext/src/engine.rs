//! What the scans and statements of a session share.

use std::sync::Arc;

use tokio::runtime::Handle;

use crate::memory::Memory;
use crate::store::Stores;

/// It is both a session extension and the fetch policy.
#[derive(Debug, Clone, Default)]
pub(crate) struct Engine {
    pub(crate) memory: Arc<Memory>,
    pub(crate) stores: Arc<Stores>,
    pub(crate) io_runtime: Option<Handle>,
    pub(crate) is_optimistic: bool,
}

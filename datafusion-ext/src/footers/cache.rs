//! Parsed footers and page indexes, by store and path.

use std::fmt;

use datafusion::execution::cache::Cache;
use datafusion::execution::cache::cache_manager::CachedFileMetadataEntry;
use datafusion::execution::cache::default_cache::DefaultCache;

use crate::store::ObjectKey;

/// DataFusion's own is keyed by path alone, so that one key in two buckets collides.
pub(crate) struct FooterCache(pub(super) DefaultCache<ObjectKey, CachedFileMetadataEntry>);

impl Default for FooterCache {
    fn default() -> Self {
        Self(DefaultCache::new(0))
    }
}

impl fmt::Debug for FooterCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FooterCache({})", self.0.len())
    }
}

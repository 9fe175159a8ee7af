//! Keeps a replaced file from failing every later query on a table that DataFusion opened.

use datafusion::execution::cache::cache_manager::CacheManager;
use object_store::path::Path;

/// Drops the footer of `path` and the listings that hold it, which never expire by default.
pub(super) fn forget(caches: &CacheManager, path: &Path) {
    caches.get_file_metadata_cache().remove(path);
    if let Some(listings) = caches.get_list_files_cache() {
        let keys = listings.list_entries().into_keys();
        (keys.filter(|key| path.prefix_matches(&key.path)))
            .for_each(|key| drop(listings.remove(&key)));
    }
}

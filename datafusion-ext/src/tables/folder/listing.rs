//! The keys below one folder, as far as they have been asked for.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::cache::cache_manager::meta_heap_bytes;
use datafusion::execution::cache::default_cache::DefaultCache;
use datafusion::execution::cache::{Cache, CacheValue};
use object_store::ObjectMeta;
use object_store::path::Path;
use tokio::time::Instant;

use super::walk::Keeps;
use crate::policy::TUNING;
use crate::store::ObjectKey;

/// The keys in a page of S3's and GCS's listings.
pub(crate) const PAGE: usize = 1000;

#[derive(Debug, Clone)]
pub(crate) struct Listing {
    pub(super) root: Path,
    /// Whether `root` is no folder, but the one file.
    pub(super) is_file: bool,
    /// In order.
    pub(super) files: Vec<ObjectMeta>,
    /// The folders that may have more.
    unlisted: HashSet<Path>,
    /// The first page, if it came in order and more follows.
    pub(super) page: Option<Vec<Path>>,
    pub(super) page_time: Duration,
    pub(super) began: Instant,
}

impl Listing {
    pub(super) fn unlisted(root: &Path, page: Option<Vec<Path>>, page_time: Duration) -> Self {
        Self {
            root: root.clone(),
            is_file: false,
            files: vec![],
            unlisted: [root.clone()].into(),
            page,
            page_time,
            began: Instant::now(),
        }
    }

    pub(super) fn of_file(file: ObjectMeta) -> Self {
        let mut listing = Self::unlisted(&file.location, None, Duration::ZERO);
        listing.extend(vec![file], vec![]);
        listing.is_file = true;
        listing
    }

    /// Takes in a walk of the root that `skipped` some folders. What was listed before stays
    /// as it was, so that a statement sees each folder at one time.
    pub(super) fn extend(&mut self, mut files: Vec<ObjectMeta>, skipped: Vec<Path>) {
        let lies_in = |folders: &HashSet<Path>, path: &Path| {
            folders.contains(&self.root)
                || std::iter::successors(Some(path.clone()), Path::parent)
                    .any(|folder| folders.contains(&folder))
        };
        let (before, skipped) = (&self.unlisted, HashSet::from_iter(skipped));
        files.retain(|file| lies_in(before, &file.location));
        let deeper = skipped.iter().filter(|folder| lies_in(before, folder));
        let same = before.iter().filter(|folder| lies_in(&skipped, folder));
        self.unlisted = deeper.chain(same).cloned().collect();
        self.files.append(&mut files);
        self.files.sort_by(|a, b| a.location.cmp(&b.location));
        self.files.dedup_by(|a, b| a.location == b.location);
        self.files.shrink_to_fit();
    }

    /// Whether it has all files of the folders that are wanted.
    pub(super) fn covers(&self, keeps: Keeps<'_>) -> bool {
        !(self.unlisted.iter()).any(|folder| *folder == self.root || keeps(folder))
    }

    /// The files in `folder` and below, if it is sure to have them all.
    pub(crate) fn all_in(&self, folder: &Path) -> Option<&[ObjectMeta]> {
        let (start, end) = (format!("{folder}/"), format!("{folder}0"));
        let last = self.page.as_ref().and_then(|page| page.last());
        let is_whole = self.unlisted.is_empty() || last.is_some_and(|key| *key.as_ref() >= *end);
        let from = |key: &str| (self.files).partition_point(|file| file.location.as_ref() < key);
        let is_inside = folder.prefix_matches(&self.root) && !folder.is_root() && !self.is_file;
        (is_whole && is_inside).then(|| &self.files[from(&start)..from(&end)])
    }
}

#[derive(Clone)]
struct CachedListing(Arc<Listing>);

impl CacheValue for CachedListing {
    fn size(&self) -> usize {
        let files = self.0.files.iter();
        let names = self.0.unlisted.iter().chain(self.0.page.iter().flatten());
        let names = names.map(|name| size_of::<Path>() + name.as_ref().len());
        (files.map(|file| size_of::<ObjectMeta>() + meta_heap_bytes(file)))
            .chain(names)
            .sum()
    }
}

/// The last listing of each location. A statement starts from one only to confirm it,
/// or within the user's `list_files_cache_ttl`.
pub(crate) struct RecentListings(DefaultCache<ObjectKey, CachedListing>);

impl RecentListings {
    pub(super) fn get(&self, key: &ObjectKey) -> Option<Arc<Listing>> {
        Some(self.0.get(key)?.0)
    }

    pub(super) fn put(&self, key: &ObjectKey, listing: &Arc<Listing>) {
        self.0.put(key, CachedListing(Arc::clone(listing)));
    }

    /// Drops the listings that a write to `key` may outdate.
    pub(crate) fn forget_around(&self, key: &ObjectKey) {
        let known = self.0.list_entries().into_keys();
        (known.filter(|known| known.overlaps(key))).for_each(|known| drop(self.0.remove(&known)));
    }
}

impl Default for RecentListings {
    fn default() -> Self {
        Self(DefaultCache::new(TUNING.recent_listings))
    }
}

impl fmt::Debug for RecentListings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RecentListings({})", self.0.len())
    }
}

//! Finds the files at a URL, once for a statement, and starts on their footers meanwhile.

mod names;
mod partitions;
mod walk;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::cache::TableScopedPath;
use datafusion::execution::cache::cache_manager::{CachedFileList, meta_heap_bytes};
use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::join_all;
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;

use super::footers::Footers;
use crate::policy::TUNING;
pub(super) use names::Glob;
use names::{Role, role_of};
pub(super) use partitions::PartitionFilter;

/// What a statement wants of a URL.
#[derive(Debug, Default)]
pub(super) struct Wanted {
    /// The subfolder that holds all files of interest.
    pub(super) prefix: Option<Path>,
    /// A folder is listed if one of these keeps it. All are if there are none.
    pub(super) folders: Vec<PartitionFilter>,
    /// The footers to read at once; `None` for none. Those of all files if there is no filter.
    pub(super) footers: Option<Vec<PartitionFilter>>,
    pub(super) extension: String,
    /// Whether the files may turn out to be of another format.
    pub(super) is_format_unknown: bool,
    /// Whether a few files will do, so that a listing too large for the cache is given up.
    pub(super) is_a_glance: bool,
}

/// The files at a URL, as one statement has found them.
#[derive(Debug)]
pub(super) struct Visit {
    pub(super) footers: Arc<Footers>,
    /// In order. A folder's may include some that the URL doesn't.
    files: Arc<Vec<ObjectMeta>>,
    glob: Option<Glob>,
    /// Where to cache `files`, until that is done.
    uncached: Mutex<Option<TableScopedPath>>,
    /// Held to give a file's statistics, so that they come in the order in which they were asked for.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// Reads footers.
    reading: Arc<Mutex<Option<SpawnedTask<()>>>>,
}

impl Visit {
    pub(super) fn of(footers: &Arc<Footers>, files: Arc<Vec<ObjectMeta>>) -> Self {
        Self {
            footers: Arc::clone(footers),
            files,
            glob: None,
            uncached: Mutex::default(),
            turn: Default::default(),
            reading: Arc::default(),
        }
    }

    /// A path is a file, or else a folder, as in stock. Only then is it a glob.
    pub(super) async fn find(
        footers: &Arc<Footers>,
        session: &dyn Session,
        url: &ListingTableUrl,
        wanted: &Wanted,
    ) -> Result<Self> {
        let glob = Glob::of(url).and_then(Result::ok);
        if url.notes().root.get().is_some() {
            return Self::list(footers, session, url, glob, wanted).await;
        }
        let is_parquet = !wanted.is_format_unknown || url.prefix().as_ref().ends_with(".parquet");
        let needs_footer = is_parquet && !wanted.is_a_glance;
        if !url.is_collection()
            && let Some(file) = footers.stat(url.prefix(), needs_footer).await?
        {
            return Ok(Self::of(footers, Arc::new(vec![file])));
        }
        if let Some(glob) = glob
            && !Self::is_folder(footers, url).await?
        {
            let trial = ListingTableUrl::try_new(url.get_url().clone(), None)?;
            trial.notes().root.get_or_init(|| glob.root.clone());
            let visit = Self::list(footers, session, &trial, Some(glob), wanted).await?;
            // Or it may be a folder that is still empty.
            if (visit.files.iter()).any(|file| visit.includes(session, &trial, "", file)) {
                url.notes().root.get_or_init(|| root_of(&trial).clone());
                return Ok(visit);
            }
        }
        Self::list(footers, session, url, None, wanted).await
    }

    /// Whether any file lies below `url`, read as a plain name. No name has a `?`: its path ends there.
    async fn is_folder(footers: &Footers, url: &ListingTableUrl) -> Result<bool> {
        if url.get_url().query().is_some() && !url.scheme().starts_with("http") {
            return Ok(false);
        }
        let (files, _) = walk::walk(&footers.access, url.prefix(), &|_| true, &|_| (), 1).await?;
        Ok(!files.is_empty())
    }

    async fn list(
        footers: &Arc<Footers>,
        session: &dyn Session,
        url: &ListingTableUrl,
        glob: Option<Glob>,
        wanted: &Wanted,
    ) -> Result<Self> {
        let mut visit = Self::of(footers, Arc::default());
        let (access, root) = (&footers.access, root_of(url));
        visit.glob = glob;
        let folder = visit.folder(url, wanted.prefix.as_ref());
        let keys = [root, &folder].map(|path| access.caches.listing_key(url.get_table_ref(), path));
        let cache = access.caches.manager.get_list_files_cache();
        // Stock never caches a glob's listing, so none may be staler than a fresh one.
        let cache = cache.filter(|_| visit.glob.is_none());
        if let Some(cached) = (cache
            .iter()
            .flat_map(|cache| keys.iter().map(|key| cache.get(key))))
        .flatten()
        .next()
        {
            visit.files = cached.files;
            visit.read_footers(session, url, wanted);
            return Ok(visit);
        }

        let keeps = |folder: &Path| {
            visit
                .glob
                .as_ref()
                .is_none_or(|glob| glob.may_match_within(folder))
                && any_keeps(&wanted.folders, url, folder)
        };
        let most = match wanted.is_a_glance {
            true => (access.caches.manager.get_list_files_cache_limit() / size_of::<ObjectMeta>())
                .max(TUNING.max_pieces),
            false => usize::MAX,
        };
        let found = visit.footer_reader(session, url, wanted);
        let listed = walk::walk(access, &folder, &keeps, &found, most).await;
        drop(found);
        let (files, is_whole) = listed?;
        // Weighed as stock would, or it might be kept where stock looks again.
        let weight = |file| size_of::<ObjectMeta>() + meta_heap_bytes(file);
        let fits = files.iter().map(weight).sum::<usize>()
            <= access.caches.manager.get_list_files_cache_limit();
        let has_data = files.iter().any(|file| file.size > 0);
        let is_other_format = wanted.is_format_unknown && !files.iter().any(is_named_parquet);
        let files = match is_other_format || !has_data {
            true => files,
            false => without_leftovers(footers, root, files).await,
        };
        let [_, key] = keys;
        let is_cacheable =
            is_whole && fits && cache.is_some() && files.iter().any(|file| file.size > 0);
        (visit.files, visit.uncached) = (Arc::new(files), Mutex::new(is_cacheable.then_some(key)));
        Ok(visit)
    }

    /// The folder that holds the files of interest. A glob may have others above its partitions.
    fn folder(&self, url: &ListingTableUrl, prefix: Option<&Path>) -> Path {
        let prefix = prefix.filter(|_| self.glob.is_none());
        let below = prefix.into_iter().flat_map(Path::parts);
        root_of(url).parts().chain(below).collect()
    }

    /// Divides a glob's files by the folder at which their partitions begin. DataFusion
    /// would drop those that lie in other folders below the table's own.
    pub(super) fn by_partition_root(&self) -> Option<Vec<(Path, Self)>> {
        let (glob, mut roots) = (self.glob.as_ref()?, BTreeMap::<_, Vec<_>>::new());
        for file in self.files.iter() {
            let root = glob.partition_root(&file.location);
            roots.entry(root).or_default().push(file.clone());
        }
        let part = |(root, files)| {
            let mut visit = Self::of(&self.footers, Arc::new(files));
            (visit.glob, visit.reading) = (self.glob.clone(), Arc::clone(&self.reading));
            (root, visit)
        };
        (!roots.is_empty()).then(|| roots.into_iter().map(part).collect())
    }

    /// Puts the listing in the runtime's cache, which takes it if it would take stock's.
    pub(super) fn cache(&self) {
        let key = self.uncached.lock().take();
        self.cache_as(key);
    }

    /// The same for files of another format, which stock goes on to look for under `key`.
    pub(super) fn cache_for_stock(&self, key: TableScopedPath) {
        let is_cacheable = self.uncached.lock().take().is_some();
        self.cache_as(is_cacheable.then_some(key));
    }

    fn cache_as(&self, key: Option<TableScopedPath>) {
        if let Some(key) = key
            && let Some(cache) = self.footers.access.caches.manager.get_list_files_cache()
        {
            let files = Arc::clone(&self.files);
            cache.put(&key, CachedFileList { files });
        }
    }

    fn includes(
        &self,
        session: &dyn Session,
        url: &ListingTableUrl,
        extension: &str,
        file: &ObjectMeta,
    ) -> bool {
        let (path, execution) = (&file.location, &session.config_options().execution);
        let ignores_subfolders = execution.listing_table_ignore_subdirectory;
        path.as_ref().ends_with(extension)
            && match &self.glob {
                Some(glob) => glob.matches(path, ignores_subfolders),
                None => url.contains(path, ignores_subfolders),
            }
    }

    /// What `ListingTableUrl::list_prefixed_files` returns.
    pub(super) fn files(
        &self,
        session: &dyn Session,
        url: &ListingTableUrl,
        prefix: Option<&Path>,
        extension: &str,
    ) -> Vec<ObjectMeta> {
        if let Some(glob) = &self.glob {
            url.notes().root.get_or_init(|| glob.root.clone());
        }
        let folder = self.folder(url, prefix);
        // By text, as in stock's cache: `rate = 1.0` gives the prefix `rate=1`, and finds `rate=1.0`.
        let is_within = |file: &&ObjectMeta| file.location.as_ref().starts_with(folder.as_ref());
        let files = self.files.iter().filter(is_within);
        (files
            .filter(|file| self.includes(session, url, extension, file))
            .cloned())
        .collect()
    }

    pub(super) fn holds(&self, file: &ObjectMeta) -> bool {
        (self
            .files
            .binary_search_by(|known| known.location.cmp(&file.location)))
        .is_ok()
    }

    /// The same files for the rest of the statement, with the footers that were read so far.
    pub(super) fn continued(
        &self,
        footers: &Arc<Footers>,
        session: &dyn Session,
        url: &ListingTableUrl,
        wanted: &Wanted,
    ) -> Self {
        footers.adopt(&self.footers);
        let mut visit = Self::of(footers, Arc::clone(&self.files));
        visit.glob = self.glob.clone();
        visit.read_footers(session, url, wanted);
        visit
    }

    fn read_footers(&self, session: &dyn Session, url: &ListingTableUrl, wanted: &Wanted) {
        self.files
            .iter()
            .for_each(self.footer_reader(session, url, wanted));
    }

    /// Returns a function that starts to read a file's footer, if that is `wanted`.
    fn footer_reader<'a>(
        &'a self,
        session: &'a dyn Session,
        url: &'a ListingTableUrl,
        wanted: &'a Wanted,
    ) -> impl Fn(&ObjectMeta) + Sync + 'a {
        let (sender, files) = mpsc::unbounded::<ObjectMeta>();
        if wanted.footers.is_some() {
            let footers = Arc::clone(&self.footers);
            let reads = files.for_each_concurrent(TUNING.max_pieces, move |file| {
                let footers = Arc::clone(&footers);
                async move { footers.fetch(&file).await }
            });
            *self.reading.lock() = Some(SpawnedTask::spawn(reads));
        }
        // The files so far, and the latest folder with its verdict.
        let state = Mutex::new((0, None::<(Option<Path>, bool)>));
        move |file| {
            let Some(filters) = wanted.footers.as_ref().filter(|_| file.size > 0) else {
                return;
            };
            let (count, latest) = &mut *state.lock();
            let folder = file.location.parent();
            let is_kept = latest
                .take()
                .filter(|(known, _)| *known == folder)
                .map(|(_, is)| is);
            let is_kept =
                is_kept.unwrap_or_else(|| folder.iter().all(|f| any_keeps(filters, url, f)));
            *latest = Some((folder, is_kept));
            if is_kept
                && (!wanted.is_format_unknown || is_named_parquet(file))
                && self.includes(session, url, &wanted.extension, file)
                && role_of(file, root_of(url)) == Role::Data
                && !self.footers.is_known(file)
            {
                *count += 1;
                self.footers.expect_file(*count);
                let _ = sender.unbounded_send(file.clone());
            }
        }
    }
}

fn root_of(url: &ListingTableUrl) -> &Path {
    url.notes().root.get().unwrap_or(url.prefix())
}

pub(super) fn is_named_parquet(file: &ObjectMeta) -> bool {
    file.location.as_ref().ends_with(".parquet")
}

fn any_keeps(filters: &[PartitionFilter], url: &ListingTableUrl, folder: &Path) -> bool {
    filters.is_empty() || filters.iter().any(|filter| filter.keeps(url, folder))
}

async fn without_leftovers(
    footers: &Footers,
    root: &Path,
    mut files: Vec<ObjectMeta>,
) -> Vec<ObjectMeta> {
    let doubtful = files
        .iter()
        .filter(|file| role_of(file, root) == Role::Doubtful);
    let probes = doubtful.map(|file| async move {
        (!footers.may_be_parquet(file).await).then(|| file.location.clone())
    });
    let others: Vec<_> = join_all(probes.collect::<Vec<_>>())
        .await
        .into_iter()
        .flatten()
        .collect();
    files.retain(|file| {
        role_of(file, root) != Role::Leftover && others.binary_search(&file.location).is_err()
    });
    files
}

//! One URL of a folder table, as one statement finds it.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::datasource::listing::{ListingTableUrl, PartitionedFile};
use futures::future::{join_all, try_join};
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;

use super::commits::{folder_of, keep_committed};
use super::glob::Glob;
use super::listing::{Listing, RecentListings};
use super::partitions::{PartitionFilter, infer_columns};
use super::rule::{Role, Rule, below};
use super::summaries::SummaryReader;
use super::walk::Walk;
use crate::footers::Footers;
use crate::store::ObjectKey;
use crate::tables::Location;
use crate::tables::log_store::LogStore;
use crate::tables::logs::{DELTA, Governed, ICEBERG, may_hold_log};

/// As many as DataFusion infers partition columns from.
const FILES_FOR_PARTITIONS: usize = 10;

/// What a statement wants of a URL.
#[derive(Clone, Copy)]
pub(super) struct Want<'a> {
    pub(super) rule: &'a Rule,
    /// A folder is listed if one of these keeps it. With none, the first page will do.
    pub(super) filters: &'a [PartitionFilter],
    /// Starts on the footer of each file that one of its filters keeps, as the file is found.
    pub(super) footers: Option<(&'a SummaryReader, &'a [PartitionFilter])>,
    /// Whether the footer of a single file is about to be read.
    pub(super) needs_footer: bool,
}

/// What is at a URL: a file, or else a folder, as in stock, and only then a glob's matches.
#[derive(Debug, Clone)]
pub(super) struct Contents {
    pub(super) listing: Arc<Listing>,
    glob: Option<Glob>,
    /// A log above the folder, or one that its first page could not show.
    unseen_log: Option<Governed>,
}

/// The files that one filter keeps.
#[derive(Debug, Default)]
pub(super) struct Selection {
    pub(super) files: Vec<PartitionedFile>,
    /// How many of those that were listed it leaves out.
    pub(super) pruned: usize,
    /// Each partition column that the path of a file lacks, whether or not that file is kept.
    pub(super) strays: Vec<(String, ObjectMeta)>,
}

#[derive(Debug)]
pub(super) struct UrlSource {
    pub(super) url: ListingTableUrl,
    footers: Arc<Footers>,
    recent: Arc<RecentListings>,
    may_assume: bool,
    /// With whether it is an earlier statement's, and unconfirmed.
    contents: tokio::sync::Mutex<Option<(Contents, bool)>>,
    /// Doubtful files that have turned out not to be Parquet.
    rejected: Mutex<HashSet<Path>>,
}

impl UrlSource {
    pub(super) fn new(url: &ListingTableUrl, footers: &Arc<Footers>, location: &Location) -> Self {
        Self {
            url: url.clone(),
            footers: Arc::clone(footers),
            recent: Arc::clone(&location.recent),
            may_assume: location.may_assume,
            contents: Default::default(),
            rejected: Mutex::default(),
        }
    }

    pub(super) async fn is_assumed(&self) -> bool {
        matches!(*self.contents.lock().await, Some((_, true)))
    }

    fn key(&self) -> ObjectKey {
        // Below the folder, so that a write to the folder finds it.
        let glob = Glob::of(&self.url).and_then(Result::ok);
        self.footers.access.key(&match glob {
            Some(glob) => glob.root.clone().join(glob.pattern()),
            None => self.url.prefix().clone(),
        })
    }

    /// Lists what the statement has not yet seen of what it wants.
    pub(super) async fn contents(&self, want: Want<'_>) -> Result<Contents> {
        let mut held = self.contents.lock().await;
        let known = held.clone().or_else(|| self.recall());
        let (mut contents, is_assumed) = match known {
            Some((known, is_assumed)) if known.covers(want) => {
                *held = Some((known.clone(), is_assumed));
                return Ok(known);
            }
            Some((known, false)) => (known, false),
            _ => (self.find(want).await?, false),
        };
        if !contents.covers(want) {
            let keeps = |folder: &Path| contents.keeps(want.rule, want.filters, folder);
            let found = contents.announcer(want);
            // What is listed already need not wait for the rest.
            if want.footers.is_some() {
                for file in &contents.listing.files {
                    found(file);
                }
            }
            let mut listing = Listing::clone(&contents.listing);
            let walk = Walk::new(&self.footers.access, &keeps, &found);
            walk.resume(&mut listing).await?;
            drop(found);
            contents.listing = Arc::new(listing);
        }
        let caches = &self.footers.access.environment.runtime.cache_manager;
        if contents.log().is_none() && caches.get_list_files_cache_limit() > 0 {
            self.recent.put(&self.key(), &contents.listing);
        }
        *held = Some((contents.clone(), is_assumed));
        Ok(contents)
    }

    /// The first page, or all if that page has no data.
    pub(super) async fn first_look(&self, rule: &Rule, needs_footer: bool) -> Result<Contents> {
        let everything = [PartitionFilter::everything()];
        let want = |filters| Want {
            rule,
            filters,
            footers: None,
            needs_footer,
        };
        let contents = self.contents(want(&[])).await?;
        let has_data = contents.data(rule).next().is_some();
        match has_data {
            true => Ok(contents),
            false => self.contents(want(&everything)).await,
        }
    }

    /// An earlier statement's listing, and whether it needs confirming.
    fn recall(&self) -> Option<(Contents, bool)> {
        let caches = &self.footers.access.environment.runtime.cache_manager;
        let (listing, ttl) = (
            self.recent.get(&self.key())?,
            caches.get_list_files_cache_ttl(),
        );
        let is_valid = !listing.is_file && ttl.is_some_and(|ttl| listing.began.elapsed() < ttl);
        let is_name = Glob::may_be_a_name(&self.url) && listing.root == *self.url.prefix();
        // `t` and `t/` share a key, and may be a file and a folder.
        let is_usable =
            (is_valid || self.may_assume) && !(listing.is_file && self.url.is_collection());
        let contents = Contents {
            glob: Glob::of(&self.url)
                .and_then(Result::ok)
                .filter(|_| !is_name),
            unseen_log: None,
            listing,
        };
        is_usable.then_some((contents, !is_valid))
    }

    async fn find(&self, want: Want<'_>) -> Result<Contents> {
        let Some(glob) = Glob::of(&self.url) else {
            return self.find_name(want).await;
        };
        let by_pattern = async {
            let glob = glob?;
            self.find_folder(glob.root.clone(), Some(glob), want).await
        };
        if !Glob::may_be_a_name(&self.url) {
            return by_pattern.await;
        }
        let by_name = self.find_name(Want {
            needs_footer: false,
            ..want
        });
        match futures::join!(by_name, by_pattern) {
            (Ok(named), _) if !named.listing.files.is_empty() => Ok(named),
            (_, by_pattern) => by_pattern,
        }
    }

    async fn find_name(&self, want: Want<'_>) -> Result<Contents> {
        let path = self.url.prefix();
        let file = match self.url.is_collection() {
            true => None,
            false => self.footers.stat(path, want.needs_footer).await?,
        };
        let of_file = |file| Contents {
            listing: Arc::new(Listing::of_file(file)),
            glob: None,
            unseen_log: None,
        };
        match file {
            Some(file) if file.size > 0 || self.footers.access.store.is_local => Ok(of_file(file)),
            // Some writers mark a folder with an empty object of its name.
            Some(file) => match self.find_folder(path.clone(), None, want).await {
                Ok(folder) if !folder.listing.files.is_empty() => Ok(folder),
                _ => Ok(of_file(file)),
            },
            None => self.find_folder(path.clone(), None, want).await,
        }
    }

    async fn find_folder(
        &self,
        root: Path,
        glob: Option<Glob>,
        want: Want<'_>,
    ) -> Result<Contents> {
        let access = &self.footers.access;
        let mut contents = Contents {
            listing: Arc::new(Listing::unlisted(&root, None, Default::default())),
            glob,
            unseen_log: None,
        };
        let found = contents.announcer(want);
        let list = Walk::new(access, &|_| true, &found).begin(&root, want.filters.is_empty());
        let above = async { Ok(Governed::above(access, &root).await) };
        let (listing, above) = try_join(list, above).await?;
        drop(found);
        (contents.listing, contents.unseen_log) = (Arc::new(listing), above);
        // A full listing meets every log. A first page may end before one.
        if let Some(page) = &contents.listing.page
            && want.filters.is_empty()
            && contents.log().is_none()
        {
            let data = root.clone().join("data");
            let delta = contents.listing.all_in(&root.clone().join("_delta_log"));
            let logs = [
                delta.is_none().then_some(&DELTA),
                (page.iter().any(|key| key.prefix_matches(&data))).then_some(&ICEBERG),
            ];
            let logs: Vec<_> = logs.into_iter().flatten().collect();
            contents.unseen_log = Governed::find(access, &[root], &logs).await;
        }
        Ok(contents)
    }

    /// Adds the files that a scan reads to `selection`, in order.
    pub(super) async fn select(
        &self,
        contents: &Contents,
        rule: &Rule,
        filter: &PartitionFilter,
        selection: &mut Selection,
    ) -> Result<()> {
        let (listing, root) = (&contents.listing, &contents.listing.root);
        self.check(contents, rule)?;
        let (mut data, mut doubtful) = (vec![], vec![]);
        for files in listing.files.chunk_by(is_in_one_folder) {
            let folder = files[0].location.parent().unwrap_or_default();
            let is_kept = listing.is_file || filter.may_keep(root, &folder);
            for file in files {
                match contents.role(rule, file) {
                    Role::Data if is_kept => data.push(file),
                    Role::Data => selection.pruned += 1,
                    Role::Doubtful if is_kept => doubtful.push(file),
                    _ => {}
                }
            }
        }
        if !doubtful.is_empty() {
            data.extend(self.parquet_among(doubtful).await);
            data.sort_by(|a, b| a.location.cmp(&b.location));
        }
        let store = LogStore::new(self.footers.access.clone(), None);
        keep_committed(&store, &listing.files, &mut data).await?;
        let logs = listing.files.iter();
        let mut logs: Vec<_> = logs
            .filter_map(|f| Governed::by(&f.location, root))
            .collect();
        logs.dedup();
        selection.files.reserve(data.len());
        for files in data.chunk_by(|a, b| is_in_one_folder(a, b)) {
            let first = &files[0].location;
            if let Some(log) = logs.iter().find(|log| first.prefix_matches(&log.folder)) {
                return Err(log.refusal(&self.reading()));
            }
            let (values, lacking) = filter.values(root, &first.parent().unwrap_or_default())?;
            for column in lacking {
                let stray = |file: &&ObjectMeta| (column.clone(), ObjectMeta::clone(file));
                selection.strays.extend(files.iter().map(stray));
            }
            if !filter.admits(&values, &[])? {
                continue;
            }
            let kept = files.iter().map(|file| PartitionedFile {
                partition_values: values.clone(),
                table_reference: self.url.get_table_ref().clone(),
                ..PartitionedFile::from(ObjectMeta::clone(file))
            });
            selection.files.extend(kept);
        }
        Ok(())
    }

    /// The data files of all partitions.
    pub(super) async fn all(&self, contents: &Contents, rule: &Rule) -> Result<Vec<ObjectMeta>> {
        let (everything, mut all) = (PartitionFilter::everything(), Selection::default());
        self.select(contents, rule, &everything, &mut all).await?;
        Ok(all.files.into_iter().map(|file| file.object_meta).collect())
    }

    fn reading(&self) -> String {
        format!("read {} as plain files", self.url)
    }

    /// Refuses a folder that has a log, and a glob that matches nothing.
    pub(super) fn check(&self, contents: &Contents, rule: &Rule) -> Result<()> {
        if let Some(log) = contents.log() {
            return Err(log.refusal(&self.reading()));
        }
        let (listing, glob) = (&contents.listing, contents.glob.as_ref());
        if let Some(glob) = glob
            && listing.covers(&|folder| rule.may_hold_files(&listing.root, Some(glob), folder))
            && contents.data(rule).next().is_none()
        {
            let (pattern, root) = (glob.pattern(), &glob.root);
            let store = self.url.object_store();
            return plan_err!("No file matches {pattern} in {store}{root}");
        }
        Ok(())
    }

    async fn parquet_among<'a>(&self, mut files: Vec<&'a ObjectMeta>) -> Vec<&'a ObjectMeta> {
        files.retain(|file| !self.rejected.lock().contains(&file.location));
        let probes: Vec<_> = files
            .iter()
            .map(|f| self.footers.may_be_parquet(f))
            .collect();
        let verdicts = join_all(probes).await;
        let (parquet, others): (Vec<_>, Vec<_>) =
            files.into_iter().zip(verdicts).partition(|(_, is)| *is);
        (self.rejected.lock()).extend(others.iter().map(|(file, _)| file.location.clone()));
        parquet.into_iter().map(|(file, _)| file).collect()
    }
}

fn is_in_one_folder(a: &ObjectMeta, b: &ObjectMeta) -> bool {
    folder_of(&a.location) == folder_of(&b.location)
}

impl Contents {
    /// The log that governs all of it.
    pub(super) fn log(&self) -> Option<Governed> {
        let root = &self.listing.root;
        let own =
            |file: &ObjectMeta| Governed::by(&file.location, root).filter(|g| g.folder == *root);
        (self.listing.files.iter().find_map(own)).or_else(|| self.unseen_log.clone())
    }

    pub(super) fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    fn role(&self, rule: &Rule, file: &ObjectMeta) -> Role {
        match self.listing.is_file {
            true if file.size > 0 => Role::Data,
            _ => rule.role(&self.listing.root, self.glob.as_ref(), file),
        }
    }

    /// The files that are data by their names, or else those that may be.
    pub(super) fn data<'a>(&'a self, rule: &Rule) -> impl Iterator<Item = &'a ObjectMeta> {
        let files = self.listing.files.iter();
        let has_data = files
            .clone()
            .any(|file| self.role(rule, file) == Role::Data);
        let best = if has_data { Role::Data } else { Role::Doubtful };
        files.filter(move |file| self.role(rule, file) == best)
    }

    /// The names of the partition columns that the first files have.
    pub(super) fn partition_columns(&self, rule: &Rule) -> Result<Vec<String>> {
        let first = self.data(rule).take(FILES_FOR_PARTITIONS);
        let first: Vec<_> = first.map(|file| file.location.clone()).collect();
        infer_columns(&self.listing.root, &first)
    }

    fn keeps(&self, rule: &Rule, filters: &[PartitionFilter], folder: &Path) -> bool {
        let root = &self.listing.root;
        below(root, folder).any(may_hold_log)
            || rule.may_hold_files(root, self.glob.as_ref(), folder)
                && filters.iter().any(|filter| filter.may_keep(root, folder))
    }

    fn covers(&self, want: Want<'_>) -> bool {
        let keeps = |folder: &Path| self.keeps(want.rule, want.filters, folder);
        want.filters.is_empty() || self.listing.covers(&keeps) || self.log().is_some()
    }

    /// Starts on wanted footers as a walk finds their files, and ends it at a log.
    fn announcer<'a>(&'a self, want: Want<'a>) -> impl Fn(&ObjectMeta) -> bool + Sync + 'a {
        let (root, latest) = (&self.listing.root, Mutex::new(None::<(Path, bool)>));
        move |file| {
            if let Some(governed) = Governed::by(&file.location, root) {
                return governed.folder == *root;
            }
            if let Some((summaries, filters)) = want.footers
                && self.role(want.rule, file) == Role::Data
            {
                let (folder, mut latest) =
                    (file.location.parent().unwrap_or_default(), latest.lock());
                let known = latest.take().filter(|(known, _)| *known == folder);
                let is_kept = known.map_or_else(
                    || self.keeps(want.rule, filters, &folder),
                    |(_, is_kept)| is_kept,
                );
                *latest = Some((folder, is_kept));
                if is_kept {
                    summaries.read_ahead(file);
                }
            }
            false
        }
    }
}

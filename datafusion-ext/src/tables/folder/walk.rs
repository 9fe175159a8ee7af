//! Lists a large folder's subfolders side by side.
//!
//! The first page shows how many keys a folder of each depth holds. Large folders are then
//! split, and small neighbours share a listing, so that each LIST brings about a full page.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::future::{BoxFuture, try_join, try_join_all};
use futures::{FutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, Result};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use super::listing::{Listing, PAGE};
use crate::policy::TUNING;
use crate::store::{Access, Ask, Attention, Client};

/// Says whether a folder may hold files that are wanted.
pub(super) type Keeps<'a> = &'a (dyn Fn(&Path) -> bool + Sync);
/// Hears of each file as it is found, perhaps twice. It returns `true` to end the walk.
pub(super) type OnFound<'a> = &'a (dyn Fn(&ObjectMeta) -> bool + Sync);

pub(super) struct Walk<'a> {
    access: &'a Access,
    client: Client,
    keeps: Keeps<'a>,
    found: OnFound<'a>,
    has_enough: AtomicBool,
    files: Mutex<Vec<ObjectMeta>>,
    skipped: Mutex<Vec<Path>>,
    /// How long the first page took.
    page_time: Duration,
    takes_offsets: OnceCell<bool>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(access: &'a Access, keeps: Keeps<'a>, found: OnFound<'a>) -> Self {
        Self {
            client: access.store.client(),
            has_enough: AtomicBool::new(false),
            files: Mutex::default(),
            skipped: Mutex::default(),
            page_time: Duration::ZERO,
            takes_offsets: OnceCell::new(),
            access,
            keeps,
            found,
        }
    }

    /// Lists all of `root`, or only its first page if that `suffices` or the rest is better split.
    pub(super) async fn begin(self, root: &Path, suffices: bool) -> Result<Listing> {
        let began = Instant::now();
        let page = self.first_page(root, suffices).await?;
        let is_whole = page.is_none() && !self.has_enough.load(Relaxed);
        let mut listing = Listing::unlisted(root, page, began.elapsed());
        let unlisted = Vec::from_iter((!is_whole).then(|| root.clone()));
        listing.extend(self.files.into_inner(), unlisted);
        Ok(listing)
    }

    /// Adds the folders that are wanted now.
    pub(super) async fn resume(mut self, listing: &mut Listing) -> Result<()> {
        let root = &listing.root;
        self.page_time = listing.page_time;
        let rest = match &listing.page {
            Some(page) => Some(self.rest(root, page, TUNING.parallel_listings).await),
            None => None,
        };
        if !matches!(rest, Some(Ok(()))) {
            // The store may allow stock's plain listing, and no other.
            tracing::debug!(%root, ?rest, "folders not listed side by side");
            self.flat(root, None, |_| false).await?;
            self.skipped.lock().clear();
        }
        let unlisted = match self.has_enough.into_inner() {
            true => vec![root.clone()],
            false => self.skipped.into_inner(),
        };
        listing.extend(self.files.into_inner(), unlisted);
        Ok(())
    }
}

/// The subfolder of `folder` in which `key` lies, if it lies in one.
fn child_of(folder: &Path, key: &Path) -> Option<Path> {
    let mut parts = key.prefix_match(folder)?;
    let name = parts.next()?;
    parts.next().map(|_| folder.clone().join(name))
}

/// The keys in each folder of each depth below `folder`, judged by a `page` of them.
fn sizes(folder: &Path, page: &[Path]) -> Vec<usize> {
    let last = page.last().map_or(0, |last| last.parts_count());
    let size = |depth| {
        let folders = page.chunk_by(|a, b| a.parts().take(depth).eq(b.parts().take(depth)));
        let mut lengths: Vec<_> = folders.map(<[_]>::len).collect();
        // The last may go on beyond the page.
        let open = lengths.pop().unwrap_or(0);
        (lengths.iter().sum::<usize>() / lengths.len().max(1)).max(open)
    };
    (folder.parts_count() + 1..last).map(size).collect()
}

impl Walk<'_> {
    async fn send<T, F: Future<Output = Result<T>>>(&self, list: impl Fn() -> F) -> Result<T> {
        let attention = Attention::default();
        let sent = (self.access.store).send(&self.client, Ask::UNSIZED, &attention, |_| list());
        self.access.in_place(sent).await
    }

    fn add(&self, file: ObjectMeta) {
        self.access.store.totals.files_listed.fetch_add(1, Relaxed);
        self.has_enough.fetch_or((self.found)(&file), Relaxed);
        self.files.lock().push(file);
    }

    fn has_enough(&self) -> bool {
        self.has_enough.load(Relaxed)
    }

    /// Lists the keys after `offset`, until it `stops` at the latest. Returns them if so.
    async fn flat(
        &self,
        folder: &Path,
        offset: Option<&Path>,
        stops: impl Fn(&[Path]) -> bool + Sync,
    ) -> Result<(Vec<Path>, bool)> {
        let objects = &self.access.objects;
        self.send(|| async {
            let mut listing = match offset {
                Some(offset) => objects.list_with_offset(Some(folder), offset),
                None => objects.list(Some(folder)),
            };
            let mut keys = vec![];
            // A page that has been paid for is read to its end.
            while !(keys.len().is_multiple_of(PAGE) && self.has_enough())
                && let Some(file) = listing.try_next().await?
            {
                keys.push(file.location.clone());
                self.add(file);
                if stops(&keys) {
                    return Ok((keys, true));
                }
            }
            Ok((keys, false))
        })
        .await
    }

    /// Lists all of `folder`, or returns its first page, as [`Self::begin`] does.
    async fn first_page(&self, folder: &Path, suffices: bool) -> Result<Option<Vec<Path>>> {
        let splits = |keys: &[Path]| {
            // S3 Express and disks list in no order, so there is no going on from a key.
            keys.len() == PAGE
                && !self.access.store.is_local
                && (suffices || child_of(folder, &keys[PAGE - 1]).is_some() || self.has_enough())
                && keys.is_sorted()
        };
        let (page, has_stopped) = self.flat(folder, None, splits).await?;
        Ok(has_stopped.then_some(page))
    }

    /// Lists what follows `page` in `folder`, in at most `width` listings at once.
    fn rest<'a>(
        &'a self,
        folder: &'a Path,
        page: &'a [Path],
        width: usize,
    ) -> BoxFuture<'a, Result<()>> {
        async move {
            let last = &page[page.len() - 1];
            let Some(open) = child_of(folder, last) else {
                return self.flat(folder, Some(last), |_| false).await.map(drop);
            };
            let mut done: HashSet<_> = page
                .iter()
                .filter_map(|key| child_of(folder, key))
                .collect();
            let within = &page[page.partition_point(|key| !key.prefix_matches(&open))..];
            let is_large = within.len() >= PAGE / 2;
            if !is_large {
                done.remove(&open);
            }
            let open = async {
                match is_large && self.wants(&open) {
                    true => self.rest(&open, within, width).await,
                    false => Ok(()),
                }
            };
            let sizes = sizes(folder, page);
            try_join(open, self.split(folder, &done, &sizes, width))
                .await
                .map(drop)
        }
        .boxed()
    }

    fn wants(&self, folder: &Path) -> bool {
        let is_wanted = (self.keeps)(folder);
        if !is_wanted {
            self.skipped.lock().push(folder.clone());
        }
        is_wanted
    }

    /// Lists `folder` by its subfolders, but for those that are `done`.
    fn split<'a>(
        &'a self,
        folder: &'a Path,
        done: &'a HashSet<Path>,
        sizes: &'a [usize],
        width: usize,
    ) -> BoxFuture<'a, Result<()>> {
        async move {
            if self.has_enough() {
                return Ok(());
            }
            let level = self
                .send(|| self.access.objects.list_with_delimiter(Some(folder)))
                .await?;
            level.objects.into_iter().for_each(|file| self.add(file));
            let mut children = level.common_prefixes;
            children.retain(|child| !done.contains(child));
            children.sort_by_cached_key(|child| format!("{child}/"));
            let children: Vec<_> = children
                .iter()
                .map(|child| (child, self.wants(child)))
                .collect();

            let wanted = children.iter().filter(|(_, is_wanted)| *is_wanted).count();
            // A little short of a page, since the key that ends a run must be on it too.
            let per_run = ((PAGE - PAGE / 10) / sizes[0].max(1))
                .max(wanted.div_ceil(width))
                .max(1);
            let runs = children.chunks(per_run).filter_map(|run| {
                let wanted: Vec<_> = run
                    .iter()
                    .filter(|(_, is)| *is)
                    .map(|(child, _)| *child)
                    .collect();
                (!wanted.is_empty()).then_some(wanted)
            });
            let runs: Vec<_> = runs.collect();
            let offsets = runs.iter().filter(|run| run.len() > 1).count();
            if offsets > 2 && !self.takes_offsets(folder, &children).await {
                return self.flat(folder, None, |_| false).await.map(drop);
            }
            let width = (width / runs.len().max(1)).max(1);
            let runs = runs.iter().map(|run| async move {
                match run.as_slice() {
                    [child] => self.child(child, sizes, width).await,
                    run => self.run(folder, run).await,
                }
            });
            try_join_all(runs).await.map(drop)
        }
        .boxed()
    }

    /// A wrapper that doesn't forward `list_with_offset` pages from the start for each one.
    /// Only time shows that: an offset past the last subfolder takes one page, or all.
    async fn takes_offsets(&self, folder: &Path, children: &[(&Path, bool)]) -> bool {
        let probe = async || {
            let Some((last, _)) = children.last() else {
                return true;
            };
            let Ok(past) = Path::parse(format!("{last}0")) else {
                return true;
            };
            let objects = &self.access.objects;
            let patience = self.page_time * TUNING.offset_patience;
            let first = || async {
                let mut later = objects.list_with_offset(Some(folder), &past);
                Ok(matches!(
                    timeout(patience, later.try_next()).await,
                    Ok(Ok(_))
                ))
            };
            self.send(first).await.unwrap_or(false)
        };
        *self.takes_offsets.get_or_init(probe).await
    }

    async fn child(&self, folder: &Path, sizes: &[usize], width: usize) -> Result<()> {
        if sizes[0] >= PAGE && sizes.len() > 1 {
            return self
                .split(folder, &HashSet::new(), &sizes[1..], width)
                .await;
        }
        match self.first_page(folder, false).await? {
            Some(page) => self.rest(folder, &page, width).await,
            None => Ok(()),
        }
    }

    /// Lists neighbouring subfolders of `folder` in one go.
    async fn run(&self, folder: &Path, children: &[&Path]) -> Result<()> {
        let last = children[children.len() - 1];
        let end = format!("{last}/");
        let is_past = |keys: &[Path]| {
            let key = &keys[keys.len() - 1];
            key.as_ref() > end.as_str() && !key.prefix_matches(last)
        };
        let (keys, _) = self.flat(folder, Some(children[0]), is_past).await?;
        // A store that orders folders otherwise still lists each in one piece.
        let seen: HashSet<_> = keys
            .iter()
            .filter_map(|key| child_of(folder, key))
            .collect();
        let open = keys.last().and_then(|key| child_of(folder, key));
        let is_cut = |child: &Path| open.as_ref() == Some(child) && is_past(&keys);
        let missed = children
            .iter()
            .filter(|child| !seen.contains(**child) || is_cut(child));
        try_join_all(missed.map(|child| self.flat(child, None, |_| false)))
            .await
            .map(drop)
    }
}

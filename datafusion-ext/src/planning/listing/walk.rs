//! Lists a large folder's subfolders side by side.
//!
//! The first page shows how many keys a folder of each depth holds. Large folders are then
//! split, and small neighbours share a listing, so that each LIST brings about a full page.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use futures::future::{BoxFuture, try_join, try_join_all};
use futures::{FutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, Result};
use parking_lot::Mutex;

use crate::planning::access::Access;
use crate::policy::TUNING;
use crate::store::{Ask, Attention, Class, Client};

/// The keys in a page of S3's and GCS's listings.
const PAGE: usize = 1000;

pub(super) struct Walk<'a> {
    access: &'a Access,
    client: Client,
    /// Whether a folder may hold files that are wanted.
    keeps: &'a (dyn Fn(&Path) -> bool + Sync),
    /// Called as each file is found, perhaps twice.
    found: &'a (dyn Fn(&ObjectMeta) + Sync),
    /// The walk ends early once it has this many files.
    most: usize,
    count: AtomicUsize,
    files: Mutex<Vec<ObjectMeta>>,
    is_partial: AtomicBool,
}

/// Lists `folder`, in order. Also returns whether nothing was left out.
pub(super) async fn walk(
    access: &Access,
    folder: &Path,
    keeps: &(dyn Fn(&Path) -> bool + Sync),
    found: &(dyn Fn(&ObjectMeta) + Sync),
    most: usize,
) -> Result<(Vec<ObjectMeta>, bool)> {
    let walk = Walk {
        client: access.store.client(),
        count: AtomicUsize::new(0),
        files: Mutex::default(),
        is_partial: AtomicBool::new(false),
        access,
        keeps,
        found,
        most,
    };
    if let Some(page) = walk.first_page(folder).await?
        && let Err(error) = walk.rest(folder, &page, TUNING.parallel_listings).await
    {
        // The store may allow stock's plain listing, and no other.
        tracing::debug!(%folder, %error, "folders not listed side by side");
        walk.flat(folder, None, |_| false).await?;
    }
    let mut files = walk.files.into_inner();
    files.sort_by(|a, b| a.location.cmp(&b.location));
    files.dedup_by(|a, b| a.location == b.location);
    files.shrink_to_fit();
    Ok((files, !walk.is_partial.into_inner()))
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
        let ask = Ask {
            class: Class::Opening,
            gets: 1,
            bytes: 0,
            floor: 1,
            is_speculative: false,
            is_typical: false,
        };
        let attention = Attention::default();
        self.access
            .store
            .send(&self.client, ask, &attention, |_| list())
            .await
    }

    fn add(&self, file: ObjectMeta) {
        self.access.store.totals.files_listed.fetch_add(1, Relaxed);
        self.count.fetch_add(1, Relaxed);
        (self.found)(&file);
        self.files.lock().push(file);
    }

    fn has_enough(&self) -> bool {
        let has_enough = self.count.load(Relaxed) >= self.most;
        self.is_partial.fetch_or(has_enough, Relaxed);
        has_enough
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
            while !self.has_enough()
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

    /// Lists all of `folder`, or returns its first page if the rest is better split.
    async fn first_page(&self, folder: &Path) -> Result<Option<Vec<Path>>> {
        let splits = |keys: &[Path]| {
            // S3 Express and disks list in no order, so there is no going on from a key.
            keys.len() == PAGE
                && !self.access.store.is_local
                && child_of(folder, &keys[PAGE - 1]).is_some()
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
        self.is_partial.fetch_or(!is_wanted, Relaxed);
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

    async fn child(&self, folder: &Path, sizes: &[usize], width: usize) -> Result<()> {
        if sizes[0] >= PAGE && sizes.len() > 1 {
            return self
                .split(folder, &HashSet::new(), &sizes[1..], width)
                .await;
        }
        match self.first_page(folder).await? {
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

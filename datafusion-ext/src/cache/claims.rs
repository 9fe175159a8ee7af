//! The ranges that are being fetched, so that two scans which want them share one request.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rangemap::{RangeMap, RangeSet};
use tokio::sync::watch;

use super::FileKey;
use crate::store::Attention;

#[derive(Debug, Default)]
pub(super) struct InFlight(Mutex<HashMap<Arc<FileKey>, RangeMap<u64, SharedRequest>>>);

/// Another reader's request.
#[derive(Debug, Clone)]
pub(super) struct SharedRequest {
    attention: Arc<Attention>,
    /// Closed when it is over, however it ends.
    end: watch::Receiver<()>,
}

impl PartialEq for SharedRequest {
    fn eq(&self, other: &Self) -> bool {
        self.end.same_channel(&other.end)
    }
}

impl Eq for SharedRequest {}

impl SharedRequest {
    /// Waits until it is over, or seems to hang. It is hurried when the waiter is.
    pub(super) async fn wait(mut self, waiter: &Attention) {
        let pass_hurry_on = async {
            self.attention.hurry(waiter.hurried().await);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            _ = self.end.changed() => {}
            () = self.attention.stalled() => {}
            () = pass_hurry_on => {}
        }
    }
}

/// Ranges that one reader has undertaken to fetch.
pub(super) struct Claim<'a> {
    claims: &'a InFlight,
    key: &'a Arc<FileKey>,
    pub(super) ranges: Vec<Range<u64>>,
    _end: watch::Sender<()>,
}

impl InFlight {
    /// Claims those of the `missing` ranges that nobody has. Returns the requests for the others.
    ///
    /// `missing` runs under the lock, or a request could end between the look at the cache and this.
    pub(super) fn claim<'a>(
        &'a self,
        key: &'a Arc<FileKey>,
        attention: &Arc<Attention>,
        missing: impl FnOnce() -> RangeSet<u64>,
    ) -> (Claim<'a>, Vec<SharedRequest>) {
        let (sender, end) = watch::channel(());
        let attention = Arc::clone(attention);
        let (own, mut ranges, mut others) = (SharedRequest { attention, end }, vec![], vec![]);
        let mut files = self.0.lock();
        for range in missing() {
            let claimed = files.entry(Arc::clone(key)).or_default();
            others.extend(claimed.overlapping(&range).map(|(_, other)| other.clone()));
            for gap in Vec::from_iter(claimed.gaps(&range)) {
                claimed.insert(gap.clone(), own.clone());
                ranges.push(gap);
            }
        }
        others.dedup();
        let claim = Claim {
            claims: self,
            key,
            ranges,
            _end: sender,
        };
        (claim, others)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut files = self.claims.0.lock();
        if let Some(claimed) = files.get_mut(self.key) {
            self.ranges
                .drain(..)
                .for_each(|range| claimed.remove(range));
            if claimed.is_empty() {
                files.remove(self.key);
            }
        }
    }
}

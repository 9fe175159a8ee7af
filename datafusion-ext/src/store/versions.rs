//! Keeps a query from mixing two versions of a file.
//!
//! Each response names a version. A new name is only a suspicion: the same bytes may
//! have been uploaded again, or have come from a mirror. So what the query has read
//! under other names is read again, and compared.

use std::error::Error;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use datafusion::parquet::errors::ParquetError;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use parking_lot::Mutex;

use super::{Store, store_error};
use crate::policy::TUNING;

/// What a response says of the object's version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) size: u64,
    pub(crate) name: u64,
}

impl Stamp {
    pub(crate) fn of(meta: &ObjectMeta) -> Self {
        let mut name = DefaultHasher::new();
        match (&meta.e_tag, &meta.version) {
            (None, None) => meta.last_modified.hash(&mut name),
            names => names.hash(&mut name),
        }
        let (size, name) = (meta.size, name.finish());
        Self { size, name }
    }
}

/// Enough of a response to tell whether its range still holds the same bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Witness {
    pub(crate) range: Range<u64>,
    pub(crate) stamp: Stamp,
    is_sampled: bool,
    pub(crate) digest: u64,
}

impl Witness {
    /// For a footer, in which any byte matters.
    pub(crate) fn whole(range: Range<u64>, bytes: &[u8], stamp: Stamp) -> Self {
        Self::new(range, bytes, stamp, false)
    }

    /// For data. Hashing every byte would cost each scan a twentieth of its CPU.
    pub(crate) fn sampled(range: Range<u64>, bytes: &[u8], stamp: Stamp) -> Self {
        Self::new(range, bytes, stamp, true)
    }

    fn new(range: Range<u64>, bytes: &[u8], stamp: Stamp, is_sampled: bool) -> Self {
        Self {
            range,
            stamp,
            is_sampled,
            digest: digest(bytes, is_sampled),
        }
    }
}

fn digest(bytes: &[u8], is_sampled: bool) -> u64 {
    const SAMPLE: usize = 32;
    let stride = match is_sampled {
        true => (bytes.len() / TUNING.samples_per_response).max(SAMPLE),
        false => SAMPLE,
    };
    let mut digest = DefaultHasher::new();
    for chunk in bytes.chunks(stride) {
        digest.write(&chunk[..chunk.len().min(SAMPLE)]);
    }
    digest.finish()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Replaced;

impl fmt::Display for Replaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the file was replaced after it was listed; run the query again")
    }
}

impl Error for Replaced {}

impl From<Replaced> for ParquetError {
    fn from(replaced: Replaced) -> Self {
        Self::External(Box::new(replaced))
    }
}

/// Whether `error` says that a file is no longer as it was listed.
pub(crate) fn is_stale(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    causes.any(|cause| cause.is::<Replaced>())
        || matches!(
            store_error(error),
            Some(object_store::Error::NotFound { .. })
        )
}

/// What one query has read of one file.
#[derive(Debug, Default)]
pub(crate) struct Versions {
    seen: Mutex<Seen>,
    settling: tokio::sync::Mutex<()>,
}

#[derive(Debug, Default)]
struct Seen {
    witnesses: Vec<Witness>,
    /// In the order in which they first appeared.
    stamps: Vec<Stamp>,
    /// How many witnesses have the latest stamp.
    current: usize,
    is_replaced: bool,
}

impl Seen {
    fn note(&mut self, stamp: Stamp) {
        if !self.stamps.contains(&stamp) {
            self.is_replaced |= self
                .stamps
                .first()
                .is_some_and(|first| first.size != stamp.size);
            self.stamps.push(stamp);
            self.current = 0;
        }
        self.current += usize::from(self.stamps.last() == Some(&stamp));
    }

    /// The witnesses to read again, with their positions.
    fn doubtful(&self, store: &Store) -> Result<Vec<(usize, Witness)>, Replaced> {
        if self.is_replaced {
            return Err(Replaced);
        }
        if self.current == self.witnesses.len()
            || self.stamps.len() <= store.stamps_per_version.load(Relaxed)
        {
            return Ok(vec![]);
        }
        let witnesses = self.witnesses.iter().cloned().enumerate();
        Ok((witnesses.filter(|(_, old)| Some(&old.stamp) != self.stamps.last())).collect())
    }
}

impl Versions {
    pub(crate) fn add(&self, witness: Witness) {
        let mut seen = self.seen.lock();
        if !seen.witnesses.last().is_some_and(|last| *last == witness) {
            seen.note(witness.stamp);
            seen.witnesses.push(witness);
        }
    }

    /// Makes sure that all witnesses so far are of one content. Returns the stamp
    /// that it has now, if that took any reading.
    pub(crate) async fn settle<E, F>(
        &self,
        store: &Store,
        read_again: impl Fn(Range<u64>) -> F,
    ) -> Result<Option<Stamp>, E>
    where
        E: From<Replaced>,
        F: Future<Output = Result<(Bytes, Stamp), E>>,
    {
        if self.seen.lock().doubtful(store)?.is_empty() {
            return Ok(None);
        }
        let _settling = self.settling.lock().await;
        for round in 0.. {
            let (doubtful, earlier) = {
                let seen = self.seen.lock();
                (seen.doubtful(store)?, seen.stamps.clone())
            };
            if doubtful.is_empty() {
                return Ok(earlier.last().copied());
            }
            let mut readings = stream::iter(doubtful)
                .map(|(position, old)| {
                    let reading = read_again(old.range.clone());
                    async move {
                        let (bytes, stamp) = reading.await?;
                        Ok::<_, E>((
                            position,
                            stamp,
                            digest(&bytes, old.is_sampled) == old.digest,
                        ))
                    }
                })
                .buffer_unordered(TUNING.stock_footers);
            // A store that has moved on never goes back. Nor does it move on at every round.
            let mut has_mirrors = round > 1;
            while let Some((position, stamp, is_same)) = readings.try_next().await? {
                let mut seen = self.seen.lock();
                seen.is_replaced |= !is_same;
                seen.witnesses[position].stamp = stamp;
                seen.note(stamp);
                has_mirrors |= earlier[..earlier.len() - 1].contains(&stamp);
            }
            let seen = self.seen.lock();
            if has_mirrors && !seen.is_replaced {
                // Once it has shown more than two, there is no telling how many.
                let stamps = if seen.stamps.len() > 2 {
                    TUNING.samples.max(2 * seen.stamps.len())
                } else {
                    2
                };
                store.stamps_per_version.fetch_max(stamps, Relaxed);
            }
        }
        unreachable!("a third round finds mirrors")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicUsize;

    use futures::FutureExt;

    use super::*;

    fn stamp(name: u64) -> Stamp {
        Stamp { size: 9, name }
    }

    /// Reads one byte under each of `names`, while the store holds `now` under `name`.
    /// Returns whether that was allowed, and how many ranges were read again.
    fn read(store: &Store, names: &[u64], now: &'static str, name: u64) -> (bool, usize) {
        let (versions, readings) = (Versions::default(), AtomicUsize::new(0));
        let is_allowed = names.iter().zip(0..).all(|(read_as, at)| {
            versions.add(Witness::sampled(at..at + 1, b"a", stamp(*read_as)));
            let settled = versions.settle(store, |_| {
                readings.fetch_add(1, Relaxed);
                async { Ok::<_, Replaced>((Bytes::from(now), stamp(name))) }
            });
            settled.now_or_never().unwrap().is_ok()
        });
        (is_allowed, readings.into_inner())
    }

    #[test]
    fn one_name_costs_nothing_and_a_new_one_is_settled_by_the_bytes() {
        let store = Store::new(false, &Arc::default());
        assert_eq!(read(&store, &[1, 1, 1], "b", 1), (true, 0));
        assert_eq!(read(&store, &[1, 1, 2, 2], "a", 2), (true, 2));
        assert_eq!(read(&store, &[1, 1, 2], "b", 2), (false, 2));
        assert!(!store.has_mirrors());
    }

    #[test]
    fn a_late_answer_of_the_old_version_is_checked_too() {
        let store = Store::new(false, &Arc::default());
        assert_eq!(read(&store, &[1, 2, 1], "a", 2), (true, 2));
    }

    #[test]
    fn mirrors_cost_a_round_trip_once_and_a_further_name_is_still_checked() {
        let store = Store::new(false, &Arc::default());
        assert_eq!(read(&store, &[1, 2, 1, 2], "a", 1), (true, 1));
        assert_eq!(read(&store, &[3, 4, 3, 4], "a", 3), (true, 0));
        assert!(!read(&store, &[3, 4, 5], "b", 5).0);
    }
}

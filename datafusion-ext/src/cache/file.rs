//! Reads one file through a cache.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use object_store::ObjectMeta;
use rangemap::{RangeMap, RangeSet};

use super::index::weight;
use super::{Cache, FileKey};
use crate::layout::{join, length_of, overlap};
use crate::policy::TUNING;
use crate::store::{Attention, ObjectKey, Segment, Version, VersionCheck};

#[derive(Debug)]
pub(crate) struct CachedFile {
    cache: Cache,
    key: Arc<FileKey>,
    /// A store may answer with an older or a newer version than it has listed.
    required: Option<Version>,
}

/// What a reader has returned for some ranges, and the responses that they are slices of.
pub(crate) struct Fetched {
    pub(crate) data: Vec<Bytes>,
    pub(crate) responses: Vec<Segment>,
}

/// The bytes at hand for one read, with their offsets.
#[derive(Default)]
struct Gathered {
    parts: Vec<(u64, Bytes)>,
    places: RangeMap<u64, usize>,
}

impl Gathered {
    fn add(&mut self, start: u64, bytes: Bytes) {
        if !bytes.is_empty() {
            (self.places).insert(start..start + bytes.len() as u64, self.parts.len());
            self.parts.push((start, bytes));
        }
    }

    fn missing(&self, ranges: &[Range<u64>]) -> RangeSet<u64> {
        ranges
            .iter()
            .flat_map(|range| self.places.gaps(range))
            .collect()
    }

    fn get(&self, range: &Range<u64>) -> Bytes {
        let slice = |(place, part): (&Range<u64>, &usize)| {
            let ((start, bytes), wanted) = (&self.parts[*part], overlap(place, range));
            bytes.slice((wanted.start - start) as usize..(wanted.end - start) as usize)
        };
        join(self.places.overlapping(range).map(slice).collect())
    }
}

impl CachedFile {
    pub(super) fn new(
        cache: &Cache,
        key: ObjectKey,
        file: &ObjectMeta,
        required: Option<Version>,
    ) -> Self {
        let time = file.last_modified.timestamp();
        Self {
            cache: cache.clone(),
            key: Arc::new(FileKey(key, Version::of(file), time)),
            required,
        }
    }

    fn size(&self) -> u64 {
        self.key.1.size
    }

    pub(crate) fn room(&self) -> u64 {
        self.cache.room()
    }

    /// The segment with the file's last byte.
    pub(crate) fn tail(&self) -> Option<Segment> {
        let last = self.size().checked_sub(1)?..self.size();
        self.cache
            .bytes
            .index
            .lock()
            .get(&self.key, &last, None)
            .pop()
    }

    /// Keeps `segment` if there is room. `query` is the one that uses it now.
    pub(crate) fn insert(&self, mut segment: Segment, query: Option<u64>) {
        let (index, version) = (&self.cache.bytes.index, segment.fingerprint.version);
        let is_listed = version.size == self.size() && self.required.is_none_or(|r| r == version);
        if !is_listed || segment.bytes.is_empty() || index.lock().covers(&self.key, segment.range())
        {
            return;
        }
        let Some(memory) = self.cache.reserve(weight(&segment)) else {
            return;
        };
        // A short body may be a slice of its connection's buffer.
        if segment.bytes.len() as u64 <= TUNING.connection_buffer {
            segment.bytes = Bytes::copy_from_slice(&segment.bytes);
        }
        let removed = index.lock().insert(&self.key, segment, query, memory);
        drop(removed);
    }

    pub(crate) fn forget(&self) {
        let all = 0..self.size();
        let removed = self.cache.bytes.index.lock().remove_within(&self.key, &all);
        drop(removed);
    }

    /// The bytes of `ranges`, and how many of them needed no `fetch`.
    /// Those are recorded in `check`, like any response.
    pub(crate) async fn read<E, F>(
        &self,
        ranges: &[Range<u64>],
        query: u64,
        check: &VersionCheck,
        attention: &Arc<Attention>,
        fetch: impl Fn(Vec<Range<u64>>) -> F,
    ) -> Result<(Vec<Bytes>, u64), E>
    where
        F: Future<Output = Result<Fetched, E>>,
    {
        if (ranges.iter()).any(|range| range.is_empty() || range.end > self.size()) {
            return Ok((fetch(ranges.to_vec()).await?.data, 0));
        }
        let look_up = |gathered: &mut Gathered| {
            for range in gathered.missing(ranges) {
                let index = &self.cache.bytes.index;
                let hits = index.lock().get(&self.key, &range, Some(query));
                for hit in hits {
                    check.record(&hit.fingerprint);
                    gathered.add(hit.range().start, hit.bytes);
                }
            }
            gathered.missing(ranges)
        };
        let (mut gathered, mut fetched) = (Gathered::default(), 0);
        let mut keep = |gathered: &mut Gathered, ranges: &[Range<u64>], answer: Fetched| {
            fetched += length_of(ranges);
            for (range, bytes) in ranges.iter().zip(answer.data) {
                gathered.add(range.start, bytes);
            }
            for response in (answer.responses.into_iter()).filter(|_| self.cache.is_shared()) {
                self.insert(response, Some(query));
            }
        };
        if self.cache.is_shared() {
            let claims = &self.cache.bytes.claims;
            let (claim, others) = claims.claim(&self.key, attention, || look_up(&mut gathered));
            let own = async {
                if !claim.ranges.is_empty() {
                    let answer = fetch(claim.ranges.clone()).await?;
                    keep(&mut gathered, &claim.ranges, answer);
                }
                drop(claim);
                Ok(())
            };
            let others = async {
                join_all(others.into_iter().map(|other| other.wait(attention))).await;
                Ok::<_, E>(())
            };
            futures::try_join!(own, others)?;
        }
        // Another's request may have failed, or found no room. Nobody waits twice.
        let rest = Vec::from_iter(look_up(&mut gathered));
        if !rest.is_empty() {
            let answer = fetch(rest.clone()).await?;
            keep(&mut gathered, &rest, answer);
        }
        let data = ranges.iter().map(|range| gathered.get(range)).collect();
        Ok((data, length_of(ranges).saturating_sub(fetched)))
    }
}

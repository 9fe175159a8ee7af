//! Which bytes are cached, and which go first.
//!
//! It is a segmented LRU. Bytes are protected once a second query has used them, and the
//! unprotected go first, so one large scan flushes nothing that is used often.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::ops::Range;

use crate::policy::TUNING;
use crate::store::Segment;

/// Whether an entry is protected, and when it was last used. The lowest is evicted first.
type Rank = (bool, u64);

/// `M` is an entry's memory. What is removed is returned, to be dropped outside any lock.
#[derive(Debug)]
pub(super) struct Index<K, M> {
    /// By their starts. No segment lies within another, so their ends are in order too.
    files: HashMap<K, BTreeMap<u64, Entry<M>>>,
    order: BTreeMap<Rank, (K, u64)>,
    clock: u64,
    bytes: u64,
    protected_bytes: u64,
    limit: u64,
}

#[derive(Debug)]
pub(super) struct Entry<M> {
    segment: Segment,
    rank: Rank,
    /// The first query that used it. Planning fetches bytes that none has used yet.
    query: Option<u64>,
    _memory: M,
}

/// What a segment counts for, with its key and its places in the maps.
pub(super) fn weight(segment: &Segment) -> u64 {
    segment.bytes.len() as u64 + 512
}

impl<K: Clone + Eq + Hash, M> Index<K, M> {
    pub(super) fn new(limit: u64) -> Self {
        Self {
            files: HashMap::new(),
            order: BTreeMap::new(),
            clock: 0,
            bytes: 0,
            protected_bytes: 0,
            limit,
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// What may be added before anything protected has to go.
    pub(super) fn room(&self) -> u64 {
        self.limit.saturating_sub(self.protected_bytes)
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn set_limit(&mut self, limit: u64) -> Vec<Entry<M>> {
        self.limit = limit;
        self.shrink_to(limit)
    }

    /// The segments that overlap `range`, in order.
    pub(super) fn get(&mut self, key: &K, range: &Range<u64>, query: Option<u64>) -> Vec<Segment> {
        let entries = self.files.get(key).into_iter();
        let overlapping = entries.flat_map(|entries| entries.range(..range.end).rev());
        let overlapping = overlapping.take_while(|(_, e)| e.segment.range().end > range.start);
        let mut found: Vec<_> = overlapping.map(|(_, e)| e.segment.clone()).collect();
        found.reverse();
        for segment in &found {
            self.rerank(key, segment.range().start, |entry| {
                entry.query = entry.query.or(query);
                entry.rank.0 || (query.is_some() && entry.query != query)
            });
        }
        while self.protected_bytes > self.limit - self.limit / TUNING.unprotected_parts
            && let Some((_, oldest)) = self.order.range((true, 0)..).next()
        {
            let (key, start) = oldest.clone();
            self.rerank(&key, start, |_| false);
        }
        found
    }

    /// Makes an entry the latest of the protected or the unprotected ones.
    fn rerank(&mut self, key: &K, start: u64, is_protected: impl FnOnce(&mut Entry<M>) -> bool) {
        let Some(entry) = (self.files.get_mut(key)).and_then(|entries| entries.get_mut(&start))
        else {
            return;
        };
        self.clock += 1;
        let (old, new) = (entry.rank, (is_protected(entry), self.clock));
        entry.rank = new;
        self.protected_bytes += weight(&entry.segment) * u64::from(new.0);
        self.protected_bytes -= weight(&entry.segment) * u64::from(old.0);
        if let Some(place) = self.order.remove(&old) {
            self.order.insert(new, place);
        }
    }

    pub(super) fn covers(&self, key: &K, range: &Range<u64>) -> bool {
        let entries = self.files.get(key);
        let before = entries.and_then(|entries| entries.range(..=range.start).next_back());
        before.is_some_and(|(_, entry)| entry.segment.range().end >= range.end)
    }

    pub(super) fn insert(
        &mut self,
        key: &K,
        segment: Segment,
        query: Option<u64>,
        memory: M,
    ) -> Vec<Entry<M>> {
        self.clock += 1;
        let (range, rank) = (segment.range().clone(), (false, self.clock));
        let entry = Entry {
            segment,
            rank,
            query,
            _memory: memory,
        };
        if self.covers(key, &range) {
            return vec![entry];
        }
        let mut removed = self.remove_within(key, &range);
        self.bytes += weight(&entry.segment);
        self.order.insert(rank, (key.clone(), range.start));
        let entries = self.files.entry(key.clone()).or_default();
        entries.insert(range.start, entry);
        removed.extend(self.shrink_to(self.limit));
        removed
    }

    pub(super) fn remove_within(&mut self, key: &K, range: &Range<u64>) -> Vec<Entry<M>> {
        let entries = self.files.get(key).into_iter();
        let later = entries.flat_map(|entries| entries.range(range.start..));
        let within = later.take_while(|(_, entry)| entry.segment.range().end <= range.end);
        let ranks: Vec<_> = within.map(|(_, entry)| entry.rank).collect();
        ranks.iter().filter_map(|rank| self.remove(rank)).collect()
    }

    pub(super) fn shrink_to(&mut self, bytes: u64) -> Vec<Entry<M>> {
        let mut removed = vec![];
        while self.bytes > bytes
            && let Some((&lowest, _)) = self.order.first_key_value()
        {
            removed.extend(self.remove(&lowest));
        }
        removed
    }

    fn remove(&mut self, rank: &Rank) -> Option<Entry<M>> {
        let (key, start) = self.order.remove(rank)?;
        let entries = self.files.get_mut(&key)?;
        let entry = entries.remove(&start)?;
        if entries.is_empty() {
            self.files.remove(&key);
        }
        self.bytes -= weight(&entry.segment);
        self.protected_bytes -= weight(&entry.segment) * u64::from(rank.0);
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use datafusion_datasource::PartitionedFile;

    use super::*;
    use crate::store::Version;

    fn segment(range: Range<u64>) -> Segment {
        let version = Version::of(&PartitionedFile::new("f", 1).object_meta);
        Segment::new(range.start, vec![0; range.count()].into(), version)
    }

    #[test]
    fn finds_what_overlaps_and_keeps_no_segment_within_another() {
        let mut index = Index::new(u64::MAX);
        for range in [10..20, 30..40, 15..35, 16..18, 30..50, 60..70] {
            index.insert(&0, segment(range), None, ());
        }
        let mut found = |range| {
            let segments = index.get(&0, &range, None);
            Vec::from_iter(segments.iter().map(|segment| segment.range().clone()))
        };
        assert_eq!(found(0..100), [10..20, 15..35, 30..50, 60..70]);
        assert_eq!(found(20..31), [15..35, 30..50]);
        assert_eq!(found(50..60), []);
        index.remove_within(&0, &(0..100));
        assert!(index.bytes == 0 && index.files.is_empty() && index.order.is_empty());
    }

    #[test]
    fn only_a_second_query_protects_and_not_for_good() {
        let mut index = Index::new(10 * weight(&segment(0..1)));
        let mut read = |files: Range<u32>, query| {
            let hits = files.filter(|file| {
                let is_hit = !index.get(file, &(0..1), Some(query)).is_empty();
                index.insert(file, segment(0..1), None, ());
                index.get(file, &(0..1), Some(query));
                is_hit
            });
            hits.count()
        };
        assert_eq!([read(0..5, 1), read(0..5, 2)], [0, 5]);
        assert_eq!([read(100..200, 3), read(0..5, 4)], [0, 5]);
        assert_eq!([read(10..15, 5), read(10..15, 6)], [0, 5]);
        assert_eq!([read(100..200, 7), read(10..15, 8)], [0, 5]);
        assert!(read(0..5, 9) < 5);
    }
}

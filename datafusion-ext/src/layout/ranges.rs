//! Byte ranges, and the GETs that `object_store` makes of them.

use std::ops::Range;

use bytes::Bytes;
use object_store::OBJECT_STORE_COALESCE_DEFAULT;

/// The gap that `object_store` merges, so stock DataFusion reads such gaps too.
pub(crate) const STOCK_GAP: u64 = OBJECT_STORE_COALESCE_DEFAULT;
/// The GETs of one call that `object_store` runs at once.
pub(crate) const STOCK_GETS: usize = 10;

pub(crate) fn length_of<'a>(ranges: impl IntoIterator<Item = &'a Range<u64>>) -> u64 {
    let lengths = ranges
        .into_iter()
        .map(|range| range.end.saturating_sub(range.start));
    lengths.fold(0, u64::saturating_add)
}

pub(crate) fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The GETs that `object_store` makes of `ranges`, which are sorted.
pub(crate) fn gets_of(ranges: &[Range<u64>]) -> impl Iterator<Item = &[Range<u64>]> {
    ranges.chunk_by(|a, b| b.start <= a.end.saturating_add(STOCK_GAP))
}

/// How many of those it has in flight at once.
pub(crate) fn gets_at_once(ranges: &[Range<u64>]) -> usize {
    gets_of(ranges).take(STOCK_GETS).count()
}

/// Copies only if there are several segments.
pub(crate) fn join(segments: Vec<Bytes>) -> Bytes {
    match <[Bytes; 1]>::try_from(segments) {
        Ok([bytes]) => bytes,
        Err(segments) => segments.concat().into(),
    }
}

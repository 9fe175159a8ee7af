//! Cuts wanted ranges into requests, sized by what the store is seen to cost.

use std::ops::Range;

use super::Conditions;
use crate::layout::{STOCK_GAP, length_of};
use crate::policy::{Situation, TUNING};

/// The least `max_request_size`, so that a tiny budget doesn't fetch byte by byte.
const SMALLEST_REQUEST: u64 = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    /// The largest request.
    pub(super) size: u64,
    /// The largest gap that a request bridges.
    gap: u64,
}

/// A range that a request may go on to cover.
pub(super) struct Next {
    pub(super) range: Range<u64>,
    /// Whether stock DataFusion would read it in another call.
    pub(super) is_separate: bool,
}

impl Shape {
    /// The shape of requests that share `window`.
    pub(super) fn new(window: u64, situation: &Situation) -> Self {
        let round_trip = situation.bytes_per_round_trip();
        let gap = (round_trip / TUNING.gaps_per_round_trip)
            .max((situation.bandwidth * TUNING.request_cost.as_secs_f64()) as u64);
        let size = (window / TUNING.requests_per_window)
            .min(TUNING.round_trips_per_request * round_trip)
            .max(TUNING.small_request);
        Self {
            size: size.min(situation.max_request_size),
            gap: gap.min(STOCK_GAP),
        }
    }

    /// The bytes that such requests may have in flight, if they and their
    /// connections' buffers are to fit in `memory`.
    pub(super) fn payload_within(self, memory: u64) -> u64 {
        let buffer = TUNING.connection_buffer.min(self.size * 3 / 5);
        (memory as f64 * self.size as f64 / (self.size + buffer) as f64) as u64
    }

    /// A shape that covers `ranges` in about `count` requests, if `max_request_size` allows.
    /// It reads no gap that stock would not.
    pub(super) fn in_at_most(
        self,
        count: usize,
        ranges: &[Range<u64>],
        situation: &Situation,
    ) -> Self {
        let mut gaps: Vec<_> = ranges
            .windows(2)
            .map(|pair| pair[1].start - pair[0].end)
            .collect();
        gaps.sort_unstable_by(|a, b| b.cmp(a));
        let gap = gaps
            .get(count - 1)
            .map_or(0, |gap| STOCK_GAP.min(*gap))
            .max(self.gap);
        let bytes = length_of(ranges) + gaps.iter().filter(|other| **other <= gap).sum::<u64>();
        let size = match count {
            1 => bytes,
            // Requests end where ranges do, and so are not all full.
            _ if bytes / self.size >= count as u64 => 2 * bytes / count as u64,
            _ => self.size,
        };
        let size = size.max(self.size).min(situation.max_request_size);
        Self { size, gap }
    }

    /// Leaves whole what would only wait longer in parts.
    pub(super) fn split_sparingly(self, conditions: &Conditions) -> Self {
        let whole = (conditions.worth_splitting).min(conditions.situation.max_request_size);
        let size = self.size.max(whole);
        Self { size, ..self }
    }

    pub(super) fn at_most(self, size: u64) -> Self {
        let size = self.size.min(size.max(SMALLEST_REQUEST));
        Self { size, ..self }
    }

    /// The request that starts with `first`. It ends where a range does if it
    /// can, since a range that spans requests must be copied together.
    pub(super) fn cut(
        self,
        first: Range<u64>,
        rest: impl IntoIterator<Item = Next>,
        may_bridge: impl Fn(&Range<u64>) -> bool,
    ) -> Range<u64> {
        let length = first.end - first.start;
        if length > self.size {
            return first.start..first.start + length.div_ceil(length.div_ceil(self.size));
        }
        let mut request = first;
        let limit = request.start + self.size;
        for Next { range, is_separate } in rest {
            let length = request.end - request.start;
            let gap = request.end..range.start;
            let allowed = if is_separate {
                length / TUNING.bytes_per_extra_gap
            } else {
                self.gap
            };
            if !gap.is_empty() && (gap.end - gap.start > allowed.min(self.gap) || !may_bridge(&gap))
            {
                break;
            }
            if range.end > limit {
                let is_split_anyway = range.end - range.start > self.size;
                if is_split_anyway && range.start < request.start + self.size / 2 {
                    request.end = limit;
                }
                break;
            }
            request.end = range.end;
        }
        request
    }

    /// Requests that cover `ranges`, which are sorted and disjoint.
    pub(super) fn cut_all(
        self,
        mut ranges: &[Range<u64>],
        may_bridge: impl Fn(&Range<u64>) -> bool,
    ) -> Vec<Range<u64>> {
        let mut requests = vec![];
        let mut covered = 0;
        while let [first, rest @ ..] = ranges {
            if first.end <= covered {
                ranges = rest;
                continue;
            }
            let rest = rest.iter().cloned().map(|range| Next {
                range,
                is_separate: false,
            });
            let request = self.cut(first.start.max(covered)..first.end, rest, &may_bridge);
            covered = request.end;
            requests.push(request);
        }
        requests
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SHAPE: Shape = Shape { size: 100, gap: 10 };

    #[test]
    fn merges_small_gaps_and_splits_evenly() {
        let ranges = [0..30, 35..60, 71..80, 200..450];
        let requests = SHAPE.cut_all(&ranges, |_| true);
        assert_eq!(requests, [0..60, 71..80, 200..284, 284..367, 367..450]);
    }

    #[test]
    fn a_gap_that_stock_would_skip_must_be_small_against_the_request() {
        let next = |range| {
            [Next {
                range,
                is_separate: true,
            }]
        };
        assert_eq!(SHAPE.cut(0..32, next(34..40), |_| true), 0..40);
        assert_eq!(SHAPE.cut(0..32, next(35..40), |_| true), 0..32);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn requests_cover_every_byte_once(steps in prop::collection::vec((0..30u64, 1..300u64), 1..20)) {
            let mut end = 0;
            let ranges: Vec<_> = steps.iter().map(|(gap, length)| {
                end += gap + length;
                end - length..end
            }).collect();
            let requests = SHAPE.cut_all(&ranges, |_| true);
            prop_assert!(requests.iter().all(|r| r.start < r.end && r.end - r.start <= SHAPE.size));
            for byte in ranges.into_iter().flatten() {
                prop_assert_eq!(requests.iter().filter(|r| r.contains(&byte)).count(), 1);
            }
        }
    }
}

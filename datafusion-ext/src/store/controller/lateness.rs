//! How the latest requests have fared.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use crate::policy::TUNING;

#[derive(Debug, Default)]
pub(super) struct Lateness {
    /// When each of the late ones became overdue.
    pub(super) late: VecDeque<Instant>,
    /// What came before has been answered by a cut.
    pub(super) judged_at: Option<Instant>,
    /// The waits of those that were answered in time, in the order of their ends.
    pub(super) served: VecDeque<Range<Instant>>,
    /// When the latest request was sent that has been answered.
    pub(super) overtaken: Option<Instant>,
    /// The GETs that each was sent beside, and whether it was slow.
    outcomes: VecDeque<(usize, bool)>,
    pub(super) stalled: usize,
}

fn push_recent<T>(recent: &mut VecDeque<T>, value: T) {
    if recent.len() >= TUNING.most_requests {
        recent.pop_front();
    }
    recent.push_back(value);
}

impl Lateness {
    pub(super) fn record_answer_to(&mut self, sent: Instant) {
        self.overtaken = self.overtaken.max(Some(sent));
    }

    pub(super) fn record_timely(&mut self, sent: Instant, now: Instant) {
        push_recent(&mut self.served, sent..now);
    }

    pub(super) fn record_outcome(&mut self, peers: usize, is_slow: bool) {
        push_recent(&mut self.outcomes, (peers, is_slow));
    }

    /// The most requests that the store has served at once.
    pub(super) fn most_served(&self) -> usize {
        let waits = self.served.iter();
        let mut changes: Vec<_> = waits.flat_map(|w| [(w.start, 1), (w.end, -1)]).collect();
        changes.sort_unstable();
        let counts = changes.iter().scan(0, |count: &mut isize, (_, change)| {
            *count += change;
            Some(*count)
        });
        counts.max().map_or(0, isize::unsigned_abs)
    }

    /// The share that is slow of the requests which had ample room, on a store that has served
    /// `served` at once. That is the store's own scatter, which fewer requests would not cure.
    pub(super) fn base_rate(&self, served: usize) -> f64 {
        let uncrowded = (self.outcomes.iter()).filter(|(peers, _)| *peers < served.div_ceil(2));
        let slow = uncrowded.clone().filter(|(_, is_slow)| *is_slow).count();
        // One may be chance.
        slow.saturating_sub(1) as f64 / uncrowded.count().max(1) as f64
    }
}

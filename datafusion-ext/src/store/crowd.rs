//! Learns how many requests a store serves at once.

use std::time::{Duration, Instant};

use crate::policy::TUNING;

/// A probe that fails costs a wait. So many pass before the next, that it costs little.
const WAITS_PER_PROBE: u32 = 20;

#[derive(Debug, Clone)]
pub(super) struct Crowd {
    limit: usize,
    /// Cuts since the limit last grew freely. Each doubles the wait for the next probe.
    cuts: u32,
    /// The requests that were turned away in that time.
    refusals: usize,
    /// The probes since the last cut. Each is twice as bold as the one before.
    probes: u32,
    /// There is no probe before this.
    quiet_until: Option<Instant>,
    /// By how much the limit grows when a whole crowd was served.
    growth: usize,
    /// The requests that were in flight when this round began, and the answers still to come.
    round: Option<(usize, usize)>,
}

impl Default for Crowd {
    fn default() -> Self {
        Self {
            limit: TUNING.first_requests,
            cuts: 0,
            refusals: 0,
            probes: 0,
            quiet_until: None,
            growth: TUNING.request_growth,
            round: None,
        }
    }
}

impl Crowd {
    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    /// Whether the limit is the store's own, not merely the most that has been tried.
    pub(super) fn is_cut(&self) -> bool {
        self.cuts > 0
    }

    /// Whether too many were turned away for the limit to be chance.
    pub(super) fn is_certain(&self) -> bool {
        self.refusals >= TUNING.certain_refusals
    }

    pub(super) fn record_refusals(&mut self, count: usize) {
        self.refusals += count;
    }

    /// The store has turned requests away while it served `served`.
    /// It has taken `wait` to find that out, as it will for each probe that fails.
    pub(super) fn cut(&mut self, served: usize, wait: Duration, now: Instant) {
        // The refusals of one burst are one cut.
        if self.cuts == 0 || self.probes > 0 {
            self.cuts += 1;
        }
        self.quiet_until = Some(now + wait * (WAITS_PER_PROBE << self.cuts.min(4)) / 4);
        self.limit = self.limit.min(served.max(1));
        (self.probes, self.growth, self.round) = (0, 2, None);
    }

    /// An answer came in time, with `running` requests in flight.
    pub(super) fn record_answer(&mut self, running: usize, now: Instant) {
        let answers = match self.cuts {
            0 => running - running / 8,
            // Long enough for throttling to show.
            _ if self.probes > 0 => 3 * self.limit,
            cuts => self.limit << cuts.min(4),
        };
        let (crowd, awaited) = self.round.get_or_insert((running, answers));
        *awaited = awaited.saturating_sub(1);
        if *awaited > 0 || Some(now) < self.quiet_until {
            return;
        }
        if self.cuts == 0 {
            let tried = *crowd * self.growth;
            self.limit = self.limit.max(tried.min(TUNING.most_requests));
        } else if let parts @ 2.. = TUNING.first_probe_parts >> self.probes {
            self.limit += self.limit.div_ceil(parts);
            self.probes += 1;
        } else {
            (self.cuts, self.refusals, self.probes) = (0, 0, 0);
        }
        self.round = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The answers until the limit changes.
    fn answers_until_change(crowd: &mut Crowd) -> usize {
        let limit = crowd.limit();
        let mut answers = 0;
        while crowd.limit() == limit {
            crowd.record_answer(limit, Instant::now());
            answers += 1;
        }
        answers
    }

    #[test]
    fn grows_once_a_whole_crowd_was_served() {
        let mut crowd = Crowd::default();
        assert_eq!(
            (answers_until_change(&mut crowd), crowd.limit()),
            (112, 512)
        );
    }

    #[test]
    fn each_probe_that_fails_doubles_the_wait_for_the_next() {
        let mut crowd = Crowd::default();
        for wait in [80, 160, 320] {
            crowd.cut(40, Duration::ZERO, Instant::now());
            assert_eq!(
                (answers_until_change(&mut crowd), crowd.limit()),
                (wait, 45)
            );
        }
    }

    #[test]
    fn probes_that_are_borne_grow_bolder_and_end_the_caution() {
        let mut crowd = Crowd::default();
        crowd.cut(40, Duration::ZERO, Instant::now());
        let steps = [(); 4].map(|()| {
            answers_until_change(&mut crowd);
            (crowd.is_cut(), crowd.limit())
        });
        assert_eq!(steps, [(true, 45), (true, 57), (true, 86), (false, 172)]);
    }
}

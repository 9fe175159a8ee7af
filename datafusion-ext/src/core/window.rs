//! Decides how many bytes one partition may hold ahead, and of which columns.
//!
//! As in TCP's slow start, the window starts small and grows with what the
//! decoder consumes, for as long as that has to wait. Before the scan is first polled,
//! it grows with what has arrived, up to a few first windows.

use std::time::Duration;

use super::Conditions;
use crate::policy::{MIB, TUNING};

/// How sure the scan is to need what its plan lists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Confidence {
    /// Nothing can end it early.
    Certain,
    /// It will be certain, unless a join's filter prunes it first.
    Expected,
    Likely,
    /// A limit or a dynamic filter can end it at any time.
    Doubtful,
}

#[derive(Debug)]
pub(super) struct Window {
    /// The partitions of the scan.
    siblings: u64,
    /// Those of them that have something to read.
    partitions: u64,
    confidence: Confidence,
    consumed: u64,
    /// A window that has kept the decoder busy since then is large enough.
    consumed_at_stall: u64,
    /// Counts as consumed only when the decoder comes back for more.
    last_demand: u64,
    abandoned: u64,
    /// What has come in before the scan was first polled.
    arrived: u64,
    /// What the pool last had room for, and what the scan had consumed by then.
    limit: Option<(u64, u64)>,
    /// By stage of the row filter.
    usage: Vec<Usage>,
    /// Changes whenever [`Self::admits_stage`] may answer differently.
    pub(super) epoch: usize,
}

/// Decaying sums of the bytes planned for a stage, and of those it used.
#[derive(Debug, Clone, Copy, Default)]
struct Usage {
    planned: f64,
    used: f64,
}

impl Usage {
    /// In a tiny row group, a second round trip costs more than unused columns.
    fn admits(self, is_tiny: bool) -> bool {
        self.used >= self.planned * if is_tiny { 0.5 } else { TUNING.dense }
    }
}

impl Window {
    pub(super) fn new(partitions: usize) -> Self {
        Self {
            partitions: partitions.max(1) as u64,
            siblings: partitions.max(1) as u64,
            confidence: Confidence::Likely,
            consumed: 0,
            consumed_at_stall: 0,
            last_demand: 0,
            abandoned: 0,
            arrived: 0,
            limit: None,
            usage: vec![],
            epoch: 0,
        }
    }

    /// DataFusion cuts files into equal ranges, and gives a row group to the one in which it
    /// starts. If its row groups take many times the `assigned` bytes, as many siblings idle.
    pub(super) fn stand_in(&mut self, stored: u64, assigned: u64) {
        let parts = (stored as f64 / assigned.max(1) as f64).round() as u64;
        self.partitions = (self.siblings / parts.max(1)).max(1);
    }

    /// For how many partitions this one reads. It sends as many requests as they would.
    pub(super) fn parts(&self) -> u64 {
        self.siblings / self.partitions
    }

    fn first(&self) -> u64 {
        (TUNING.first_window / self.partitions).max(MIB)
    }

    pub(super) fn set_confidence(&mut self, confidence: Confidence) {
        self.confidence = confidence;
    }

    /// The most bytes to hold, for a request within the row group being decoded
    /// (which stock DataFusion would fetch whole) or beyond it.
    pub(super) fn size(&self, is_current_group: bool, conditions: &Conditions) -> u64 {
        let risk = |time| self.risk(time, conditions);
        let (situation, grown) = (
            &conditions.situation,
            self.consumed_at_stall.saturating_mul(TUNING.window_growth),
        );
        let at_stake = risk(situation.latency.max(TUNING.link_time));
        let size = match self.confidence {
            Confidence::Certain => (self.first() + grown).max(self.first() * TUNING.window_growth),
            Confidence::Doubtful if !is_current_group => {
                return self.affordable(conditions).saturating_sub(self.abandoned);
            }
            // The link may idle until the scan is polled, and then be too slow for its decoder.
            Confidence::Expected => (2 * self.first() + self.arrived)
                .min(self.first() * TUNING.window_growth)
                .min(2 * at_stake),
            _ => self.first().min(at_stake) + grown,
        };
        match is_current_group {
            true => size.max(situation.least_streaming_window()),
            false => size.min(self.evictable(conditions)),
        }
    }

    /// This partition's part of what the link delivers in `time`: bytes that go to waste
    /// delay the needed ones by as much.
    fn risk(&self, time: Duration, conditions: &Conditions) -> u64 {
        (conditions.link * time.as_secs_f64()) as u64 / self.partitions
    }

    /// What can be lost for a round trip, and a small share of the scan's time.
    fn affordable(&self, conditions: &Conditions) -> u64 {
        let first = self
            .first()
            .min(self.risk(conditions.situation.latency, conditions));
        first + self.consumed / TUNING.used_per_wasted
    }

    /// The most to hold of later row groups. In a tight pool, operators that keep much of
    /// what the scan gives them will soon take it all.
    pub(super) fn evictable(&self, conditions: &Conditions) -> u64 {
        let grant = &conditions.grant;
        match grant.is_pool_short()
            && grant.operators >= self.consumed / TUNING.consumed_per_retained
        {
            true => self.affordable(conditions).max(TUNING.small_request),
            false => u64::MAX,
        }
    }

    /// The most that the pool is likely to let the scan keep.
    pub(super) fn ceiling(&self) -> u64 {
        self.limit.map_or(u64::MAX, |(bytes, consumed)| {
            bytes + (self.consumed - consumed) / TUNING.used_per_wasted
        })
    }

    pub(super) fn is_untouched(&self) -> bool {
        self.consumed + self.last_demand == 0
    }

    pub(super) fn record_demand(&mut self, bytes: u64, stalls: bool) {
        self.consumed += std::mem::replace(&mut self.last_demand, bytes);
        if stalls {
            self.consumed_at_stall = self.consumed;
        }
    }

    pub(super) fn record_early_arrival(&mut self, bytes: u64) {
        self.arrived += bytes;
    }

    /// `bytes` were requested, and then pruned.
    pub(super) fn record_abandoned(&mut self, bytes: u64) {
        self.abandoned += bytes;
    }

    /// The pool has had no room for more than `bytes`.
    pub(super) fn limit_to(&mut self, bytes: u64) {
        self.limit = Some((bytes, self.consumed));
    }

    pub(super) fn record_usage(&mut self, stage: usize, planned: u64, used: u64) {
        if self.usage.len() <= stage {
            self.usage.resize(stage + 1, Usage::default());
        }
        let usage = &mut self.usage[stage];
        let before = [true, false].map(|is_tiny| usage.admits(is_tiny));
        usage.planned = usage.planned * 0.9 + planned as f64;
        usage.used = usage.used * 0.9 + used as f64;
        self.epoch += usize::from(before != [true, false].map(|is_tiny| usage.admits(is_tiny)));
    }

    /// Whether to fetch a stage's columns before the earlier filters have run.
    pub(super) fn admits_stage(&self, stage: usize, group_bytes: u64) -> bool {
        let usage = self.usage.get(stage);
        stage == 0 || usage.is_none_or(|usage| usage.admits(group_bytes <= MIB))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::tests::conditions;

    #[test]
    fn grows_only_when_the_decoder_comes_back() {
        let mut window = Window::new(2);
        window.record_demand(5 * MIB, true);
        assert_eq!(window.size(false, &conditions(0)), 6 * MIB);
        window.record_demand(50 * MIB, true);
        assert_eq!(window.size(false, &conditions(0)), 26 * MIB);
        window.record_demand(0, true);
        assert_eq!(window.size(false, &conditions(0)), 226 * MIB);
    }

    #[test]
    fn does_not_grow_while_it_keeps_the_decoder_busy() {
        let mut window = Window::new(2);
        (0..9).for_each(|_| window.record_demand(MIB, false));
        assert_eq!(window.size(false, &conditions(0)), 6 * MIB);
        window.record_demand(MIB, true);
        assert_eq!(window.size(false, &conditions(0)), 42 * MIB);
    }

    #[test]
    fn a_doubtful_scan_pays_for_what_it_abandons() {
        let mut window = Window::new(1);
        window.set_confidence(Confidence::Doubtful);
        window.record_demand(20 * MIB, true);
        window.record_demand(0, true);
        assert_eq!(
            (
                window.size(false, &conditions(0)),
                window.size(true, &conditions(0))
            ),
            (13 * MIB, 92 * MIB)
        );
        window.record_abandoned(13 * MIB);
        assert_eq!(window.size(false, &conditions(0)), 0);
    }

    #[test]
    fn what_the_pool_took_back_returns_with_use() {
        let mut window = Window::new(1);
        window.limit_to(4 * MIB);
        assert_eq!(window.ceiling(), 4 * MIB);
        window.record_demand(40 * MIB, false);
        window.record_demand(0, false);
        assert_eq!(window.ceiling(), 6 * MIB);
    }

    #[test]
    fn a_tight_pool_shortens_the_window_while_operators_keep_what_they_get() {
        let mut window = Window::new(1);
        window.set_confidence(Confidence::Certain);
        window.record_demand(20 * MIB, false);
        window.record_demand(0, false);
        let sizes = [0, 8 * MIB].map(|operators| {
            let mut tight = conditions(128 * MIB);
            (tight.grant.ceiling, tight.grant.operators) = (28 * MIB, operators);
            window.size(false, &tight)
        });
        assert_eq!(sizes, [48 * MIB, 13 * MIB]);
    }

    #[test]
    fn on_a_thin_link_only_a_certain_scan_starts_with_much() {
        let thin = Conditions {
            link: 1e6,
            ..conditions(0)
        };
        let sizes = [
            Confidence::Certain,
            Confidence::Likely,
            Confidence::Doubtful,
        ]
        .map(|confidence| {
            let mut window = Window::new(1);
            window.set_confidence(confidence);
            window.size(false, &thin)
        });
        assert_eq!(sizes, [48 * MIB, 200_000, 50_000]);
    }

    #[test]
    fn a_stage_closes_while_its_bytes_go_unused() {
        let mut window = Window::new(1);
        window.record_usage(1, 100, 60);
        assert!(window.admits_stage(1, MIB) && !window.admits_stage(1, 2 * MIB));
        (0..3).for_each(|_| window.record_usage(1, 100, 100));
        assert!(window.admits_stage(1, 2 * MIB));
        assert_eq!(window.epoch, 2);
    }
}

//! Decides how many bytes one partition may hold ahead, and of which columns.
//!
//! Read-ahead earns its bytes: the window starts small and grows with what the
//! decoder consumes, for as long as that has to wait.

use crate::policy::{MIB, TUNING};

/// How sure the scan is to need what its plan lists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Appetite {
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
    first: u64,
    appetite: Appetite,
    consumed: u64,
    /// A window that has kept the decoder busy since then is large enough.
    consumed_at_stall: u64,
    /// Counts as consumed only when the decoder comes back for more.
    last_demand: u64,
    abandoned: u64,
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
            first: (TUNING.first_window / partitions.max(1) as u64).max(MIB),
            appetite: Appetite::Likely,
            consumed: 0,
            consumed_at_stall: 0,
            last_demand: 0,
            abandoned: 0,
            usage: vec![],
            epoch: 0,
        }
    }

    pub(super) fn set_appetite(&mut self, appetite: Appetite) {
        self.appetite = appetite;
    }

    /// The most bytes to hold, for a request within the row group being decoded
    /// (which stock DataFusion would fetch whole) or beyond it.
    pub(super) fn size(&self, is_current_group: bool) -> u64 {
        let earned = self
            .first
            .saturating_add(self.consumed_at_stall.saturating_mul(TUNING.growth));
        match self.appetite {
            Appetite::Certain => earned.max(self.first * TUNING.growth),
            Appetite::Doubtful if !is_current_group => {
                (self.first + self.consumed / TUNING.used_per_wasted).saturating_sub(self.abandoned)
            }
            Appetite::Expected => earned.max(self.first * 2),
            _ => earned,
        }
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

    /// `bytes` were requested, and then pruned.
    pub(super) fn record_abandoned(&mut self, bytes: u64) {
        self.abandoned += bytes;
    }

    /// After an eviction or a failure, the window must be earned again.
    pub(super) fn restart(&mut self) {
        (self.consumed, self.consumed_at_stall, self.abandoned) = (0, 0, 0);
        if self.appetite != Appetite::Doubtful {
            self.appetite = Appetite::Likely;
        }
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

    #[test]
    fn grows_only_when_the_decoder_comes_back() {
        let mut window = Window::new(2);
        window.record_demand(5 * MIB, true);
        assert_eq!(window.size(false), 6 * MIB);
        window.record_demand(50 * MIB, true);
        assert_eq!(window.size(false), 26 * MIB);
        window.record_demand(0, true);
        assert_eq!(window.size(false), 226 * MIB);
    }

    #[test]
    fn does_not_grow_while_it_keeps_the_decoder_busy() {
        let mut window = Window::new(2);
        (0..9).for_each(|_| window.record_demand(MIB, false));
        assert_eq!(window.size(false), 6 * MIB);
        window.record_demand(MIB, true);
        assert_eq!(window.size(false), 42 * MIB);
    }

    #[test]
    fn a_doubtful_scan_pays_for_what_it_abandons() {
        let mut window = Window::new(1);
        window.set_appetite(Appetite::Doubtful);
        window.record_demand(20 * MIB, true);
        window.record_demand(0, true);
        assert_eq!(
            (window.size(false), window.size(true)),
            (14 * MIB, 92 * MIB)
        );
        window.record_abandoned(14 * MIB);
        assert_eq!(window.size(false), 0);
    }

    #[test]
    fn a_restart_takes_back_a_window_that_was_not_earned() {
        for appetite in [Appetite::Certain, Appetite::Expected] {
            let mut window = Window::new(1);
            window.set_appetite(appetite);
            assert!(window.size(false) > TUNING.first_window);
            window.restart();
            assert_eq!(window.size(false), TUNING.first_window);
        }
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

//! One call at a time, for whole row groups: the patterns that are not concurrent.

use std::ops::Range;

use super::{Action, Conditions, Scheduler};
use crate::layout::STOCK_GAP;
use crate::policy::{Pattern, TUNING};

impl Scheduler {
    /// Fetches what the decoder lacks, and the next row groups with it.
    pub(super) fn send_with_later_groups(
        &mut self,
        at: usize,
        missing: Vec<Range<u64>>,
        decoding: u64,
        conditions: &Conditions,
    ) {
        let end = missing.last().map(|last| last.end);
        let mut ranges = self.later_groups(at, end, decoding, conditions);
        ranges.extend(missing.into_iter().map(|range| (range, 0)));
        ranges.sort_by_key(|(range, _)| range.start);
        self.send(at, ranges, None);
    }

    /// Fetches the next row groups while the decoder works on `decoding` bytes.
    pub(super) fn send_in_background(&mut self, at: usize, decoding: u64, conditions: &Conditions) {
        // Topping up after every row group would cost a round trip for each.
        let is_half_free = decoding + self.held() <= self.whole_groups_window(conditions) / 2;
        let file = &self.files[at];
        if self.strategy.pattern() == Pattern::Background
            && self.reads_ahead(conditions)
            && is_half_free
            && file.is_planned
            && file.buffer.has_arrived(&(0..file.size))
        {
            let mut ranges = self.later_groups(at, None, decoding, conditions);
            ranges.sort_by_key(|(range, _)| range.start);
            if !ranges.is_empty() {
                self.send(at, ranges, Some(conditions.now));
            }
        }
    }

    fn whole_groups_window(&self, conditions: &Conditions) -> u64 {
        let situation = &conditions.situation;
        // One call is one connection, which must be done well before it would time out.
        let carried =
            (situation.bandwidth * TUNING.drain_time.max(situation.latency).as_secs_f64()) as u64;
        let size = self
            .strategy
            .window(situation, situation.budget.min(carried));
        size.min(situation.budget)
    }

    /// The next row groups that fit the window beside the one being decoded, for a call
    /// whose other ranges stop at `end`. Each range comes with the bytes to reserve for it.
    fn later_groups(
        &mut self,
        at: usize,
        mut end: Option<u64>,
        decoding: u64,
        conditions: &Conditions,
    ) -> Vec<(Range<u64>, u64)> {
        let (window, mut held) = (self.whole_groups_window(conditions), self.held());
        let ceiling = self.window.ceiling().min(self.window.evictable(conditions));
        let (file, mut ahead) = (&mut self.files[at], vec![]);
        for chunks in file.schedule.later_groups(&file.buffer) {
            // The store fetches small gaps too, so each run pays for the one before it.
            let runs = chunks.chunk_by(|a, b| a.end == b.start).map(|run| {
                let run = run[0].start..run[run.len() - 1].end;
                let gap = end
                    .replace(run.end)
                    .and_then(|end| run.start.checked_sub(end));
                let held = run.end - run.start + gap.filter(|gap| *gap <= STOCK_GAP).unwrap_or(0);
                (run, held)
            });
            let runs: Vec<_> = runs.collect();
            held += runs.iter().map(|(_, held)| held).sum::<u64>();
            if decoding + held > window || held > ceiling {
                if window == conditions.situation.budget {
                    self.actions.push(Action::ShortOfMemory);
                }
                break;
            }
            if !conditions.grant.allows(held, true) {
                self.actions.push(Action::ShortOfMemory);
                break;
            }
            ahead.extend(runs);
        }
        ahead
    }
}

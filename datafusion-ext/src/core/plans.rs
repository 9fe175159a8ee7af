//! Takes in a file's plan, from its preview or in its turn.

use std::ops::Range;

use super::schedule::Schedule;
use super::window::Confidence;
use super::{Action, Conditions, Plan, ReadHint, Scheduler, is_drained};
use crate::policy::TUNING;

impl Scheduler {
    pub(super) fn bloom_filters(
        &mut self,
        at: usize,
        mut ranges: Vec<Range<u64>>,
        conditions: &Conditions,
    ) {
        if !self.is_concurrent() {
            return;
        }
        let file = &mut self.files[at];
        ranges.retain(|range| !range.is_empty() && range.end <= file.size);
        for range in &ranges {
            file.buffer.want(range.clone());
        }
        file.schedule.set_bloom_filters(ranges);
        if file.is_previewing {
            self.refill(conditions);
        }
    }

    pub(super) fn previewed(&mut self, at: usize, plan: Plan, conditions: &Conditions) {
        self.give_head_start(&plan, conditions);
        self.window.stand_in(plan.stored_bytes, self.assigned);
        if !self.is_active {
            // Its dynamic filters are still open.
            let is_expected = (self.read_hint == ReadHint::JoinProbe && !plan.has_row_filter)
                || self.confidence(&plan) == Confidence::Certain;
            self.window.set_confidence(match is_expected {
                true => Confidence::Expected,
                false if matches!(self.read_hint, ReadHint::Partial | ReadHint::TopK) => {
                    Confidence::Doubtful
                }
                false => Confidence::Likely,
            });
        }
        let file = &mut self.files[at];
        file.is_premature = plan.has_dynamic_filter && !self.is_active;
        file.schedule = Schedule::new(plan.groups);
        for range in file.schedule.ranges() {
            file.buffer.want(range);
        }
        self.claims
            .record_plan(file.schedule.bytes(), plan.footer_bytes);
    }

    /// Replaces a preview's plan, and keeps the requests that both have in common.
    pub(super) fn planned(&mut self, at: usize, plan: Plan, conditions: &Conditions) {
        self.give_head_start(&plan, conditions);
        self.window.stand_in(plan.stored_bytes, self.assigned);
        self.window.set_confidence(self.confidence(&plan));
        let file = &mut self.files[at];
        (file.schedule, file.is_planned) = (Schedule::new(plan.groups), true);
        let in_vain = file.buffer.want_only(file.schedule.ranges());
        self.window.record_abandoned(in_vain);
        if self.claims.is_unmeasured() {
            self.claims
                .record_plan(file.schedule.bytes(), plan.footer_bytes);
        }
        if !std::mem::replace(&mut self.is_active, true) {
            let waiting = self.files.iter_mut().filter(|file| !file.is_open);
            for file in waiting.filter(|file| file.is_premature) {
                (file.schedule, file.is_previewing) = (Schedule::default(), true);
                self.actions.push(Action::PreviewAgain(file.id));
            }
        }
    }

    fn confidence(&self, plan: &Plan) -> Confidence {
        if self.read_hint == ReadHint::Partial || plan.has_limit || plan.has_dynamic_filter {
            Confidence::Doubtful
        } else if is_drained(self.read_hint) && !plan.has_row_filter {
            Confidence::Certain
        } else {
            Confidence::Likely
        }
    }

    /// Where a caller waits for the first batch, read-ahead leaves it the link
    /// for as long as one connection would take to carry it.
    fn give_head_start(&mut self, plan: &Plan, conditions: &Conditions) {
        let is_awaited = self.strategy.opens_files_early() && !is_drained(self.read_hint);
        if let Some((first, _)) = plan.groups.first().filter(|_| is_awaited) {
            let situation = &conditions.situation;
            let most = match first.is_streamed {
                true => TUNING.small_request,
                false => situation.max_request_size,
            };
            // With a margin, since the bandwidth is a guess at first.
            let transfer = situation.transfer_time(first.bytes.min(most)) * 5 / 4;
            self.pace.give_head_start(conditions.now + transfer);
        }
    }
}

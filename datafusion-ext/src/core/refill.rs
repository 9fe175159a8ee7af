//! Keeps the window full of requests, under [`Pattern::Concurrent`](crate::policy::Pattern).

use std::ops::Range;

use super::schedule::{Need, Step};
use super::{Action, Conditions, Scheduler, shape};
use crate::policy::TUNING;

impl Scheduler {
    /// Starts the requests and previews that fit.
    pub(super) fn refill(&mut self, conditions: &Conditions) {
        if !self.is_concurrent() || !self.reads_ahead(conditions) {
            return;
        }
        let whole_window = self.window_size(true, conditions);
        let size = whole_window.min(conditions.situation.memory);
        let shape = shape(size / self.window.parts(), conditions)
            .split_sparingly(conditions)
            .at_most(size / TUNING.window_parts);
        let share = shape.payload_within(conditions.situation.memory);
        let beyond = self.window_size(false, conditions).min(share);
        let mut pieces: usize = self.files.iter().map(|file| file.buffer.len()).sum();
        let mut held = self.held();
        // Room for files that come earlier, but whose plans are not known yet.
        let mut promised = 0;
        for at in 0..self.files.len() {
            loop {
                let file = &mut self.files[at];
                let step =
                    (file.schedule).next_step(&file.buffer, &self.window, whole_window, shape);
                let (range, need) = match step {
                    Step::Request { range, need } => (range, need),
                    Step::Wait => return,
                    Step::Done => break,
                };
                let limit = match need {
                    Need::BloomFilter if file.is_open => share,
                    Need::CurrentGroup if file.is_planned => size.min(share),
                    _ => beyond,
                };
                held += range.end - range.start;
                if held + promised > limit && limit == share {
                    self.actions.push(Action::ShortOfMemory);
                }
                let fits = pieces < TUNING.max_pieces && held + promised <= limit;
                if !fits || !self.may_hold(held, conditions) {
                    return;
                }
                self.read_ahead(at, range, conditions);
                pieces += 1;
            }
            let file = &self.files[at];
            if file.is_previewing || (file.is_open && !file.is_planned) {
                promised += self.claims.likely_bytes(file);
            }
        }
        self.claim_files(beyond.saturating_sub(held + promised), conditions);
    }

    /// Whether the other scans leave this one room for `bytes` in all.
    pub(super) fn may_hold(&mut self, bytes: u64, conditions: &Conditions) -> bool {
        let fits = conditions.grant.allows(bytes, self.is_active);
        if !fits {
            self.actions.push(Action::ShortOfMemory);
        }
        fits
    }

    fn read_ahead(&mut self, at: usize, range: Range<u64>, conditions: &Conditions) {
        let bytes = range.end - range.start;
        let start = self.pace.start_of(bytes, conditions);
        self.send(at, vec![(range, bytes)], Some(start));
    }

    /// Reads `ranges` ahead for a preview, and leaves them in the buffer for the scan.
    /// Delivers nothing if there is no room.
    pub(super) fn peek(&mut self, at: usize, ranges: &[Range<u64>], conditions: &Conditions) {
        let file = &mut self.files[at];
        if ranges
            .iter()
            .any(|range| range.is_empty() || range.end > file.size)
        {
            return;
        }
        ranges
            .iter()
            .for_each(|range| file.buffer.want(range.clone()));
        let (buffer, missing) = (&file.buffer, file.buffer.missing(ranges));
        for request in shape(0, conditions).cut_all(&missing, |gap| buffer.is_unrequested(gap)) {
            let held = self.held() + request.end - request.start;
            if held > conditions.situation.memory || !self.may_hold(held, conditions) {
                return;
            }
            self.read_ahead(at, request, conditions);
        }
        let parts = ranges
            .iter()
            .map(|range| self.files[at].buffer.parts(range));
        self.actions.push(Action::Deliver(parts.collect()));
    }
}

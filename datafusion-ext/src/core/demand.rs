//! Serves the bytes that the decoder needs now. They never wait for budget.

use std::ops::Range;

use super::{Action, Conditions, Scheduler, shape};
use crate::layout::{gets_at_once, length_of};
use crate::policy::Pattern;

impl Scheduler {
    /// None of `ranges` is empty.
    pub(super) fn demand(
        &mut self,
        at: usize,
        ranges: Vec<Range<u64>>,
        is_streaming: bool,
        conditions: &Conditions,
    ) {
        let reads_ahead = self.reads_ahead(conditions);
        let file = &mut self.files[at];
        // A range outside the file comes from a bad footer: leave it to the reader to refuse.
        if ranges.iter().any(|range| range.end > file.size) {
            return self.actions.push(Action::ReadDirectly(ranges));
        }
        self.floor = gets_at_once(&ranges);
        let (bytes, missing) = (length_of(&ranges), file.buffer.missing(&ranges));
        let stage = (file.schedule)
            .record_taken(&ranges, &mut file.buffer, &mut self.window)
            .filter(|_| file.is_planned);

        let mut stalls = false;
        if reads_ahead || length_of(&missing) < bytes {
            match self.strategy.pattern() {
                _ if missing.is_empty() => {}
                Pattern::Concurrent if reads_ahead => self.send_cut(at, &missing, conditions),
                Pattern::WithDemand if reads_ahead && stage.is_some() => {
                    self.send_with_later_groups(at, missing, bytes, conditions);
                }
                _ => self.send(at, missing.into_iter().map(|r| (r, 0)).collect(), None),
            }
            let buffer = &self.files[at].buffer;
            stalls = ranges.iter().any(|range| !buffer.has_arrived(range));
            let parts = ranges.iter().map(|range| buffer.parts(range));
            self.actions.push(Action::Deliver(parts.collect()));
        } else {
            self.actions.push(Action::ReadDirectly(ranges.clone()));
        }

        let (file, window) = (&mut self.files[at], &mut self.window);
        ranges.iter().for_each(|range| file.buffer.take(range));
        if let Some(stage) = stage {
            window.record_demand(bytes, stalls);
            if !is_streaming {
                file.schedule.finish_stage(stage, &mut file.buffer, window);
            }
        }
        self.refill(conditions);
    }

    fn send_cut(&mut self, at: usize, ranges: &[Range<u64>], conditions: &Conditions) {
        // The first batch waits for these, so they are as small as requests get.
        let window = match self.window.is_untouched() {
            true => 0,
            false => self.window_size(true, conditions) / self.window.parts(),
        };
        // More than can be in flight at once would take more round trips than stock does.
        let count = conditions.requests.max(self.floor);
        let shape = shape(window, conditions)
            .split_sparingly(conditions)
            .in_at_most(count, ranges, &conditions.situation);
        let buffer = &self.files[at].buffer;
        for range in shape.cut_all(ranges, |gap| buffer.is_unrequested(gap)) {
            self.send(at, vec![(range, 0)], None);
        }
    }

    /// Reads each range on towards the offset beside it, as far as that saves a request.
    pub(super) fn page_demand(
        &mut self,
        at: usize,
        needs: &[(Range<u64>, u64)],
        conditions: &Conditions,
    ) {
        let (mut situation, file) = (conditions.situation, &self.files[at]);
        situation.memory = situation.memory.min(self.window.ceiling());
        // If the window has shrunk until streaming can't win, take the rest as stock would.
        let (size, buffer) = match self.strategy.streams(&situation, file.size, false) {
            true => (shape(0, conditions).size, &file.buffer),
            false => (file.size, &file.buffer),
        };
        let round_up = |(range, furthest): &(Range<u64>, u64)| {
            let onward = range.end - 1..(range.start + size).max(range.end);
            let end = match buffer.pieces(&onward).next().filter(|_| size < file.size) {
                Some(piece) if piece.range.start < range.end => piece.range.end,
                Some(piece) => piece.range.start,
                None => onward.end,
            };
            range.start..end.min(*furthest).max(range.end)
        };
        let mut ranges: Vec<_> = needs.iter().map(round_up).collect();
        ranges.sort_by_key(|range| range.start);
        // One need may have been rounded up over the next.
        ranges.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(later.end);
            }
            overlaps
        });
        self.demand(at, ranges, true, conditions);
    }
}

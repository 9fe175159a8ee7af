//! Follows the decoder through a file's layout, and says what to fetch next.

use std::collections::HashMap;
use std::ops::Range;

use super::buffer::Buffer;
use super::cut::{Next, Shape};
use super::window::Window;
use crate::layout::{Group, Sequence, length_of};
use crate::policy::TUNING;

#[derive(Default)]
pub(super) struct Schedule {
    /// In the order of decoding.
    groups: Vec<(Group, Vec<SequenceCursor>)>,
    /// From an index in the file to a position in `groups`.
    positions: HashMap<usize, usize>,
    /// Every range of every sequence, by offset.
    spans: Vec<Span>,
    bloom_filters: SequenceCursor,
    /// The row group being decoded.
    current: usize,
    /// Earlier row groups have nothing to request, as of the window's `epoch`.
    next: usize,
    epoch: usize,
}

struct Span {
    range: Range<u64>,
    group: usize,
    cursor: usize,
}

/// A sequence, and how far its requests and its decoder have come.
#[derive(Default)]
struct SequenceCursor {
    sequence: Sequence,
    /// Earlier ranges have nothing to request.
    next: usize,
    taken: u64,
    is_retired: bool,
    /// The fraction of the sequence that a streaming decoder allows to be requested.
    fetch_limit: Option<f64>,
}

pub(super) enum Step {
    Request {
        range: Range<u64>,
        need: Need,
    },
    /// A streaming decoder may yet need much of this file: keep the window free for it.
    Wait,
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    BloomFilter,
    CurrentGroup,
    LaterGroup,
}

impl SequenceCursor {
    fn new(sequence: Sequence) -> Self {
        Self {
            sequence,
            ..Self::default()
        }
    }

    fn first_unrequested(&mut self, buffer: &Buffer) -> Option<Range<u64>> {
        loop {
            match buffer.first_unrequested(self.sequence.ranges.get(self.next)?) {
                None => self.next += 1,
                found => return found,
            }
        }
    }

    /// The share of the row group's rows that come before `offset`, roughly.
    fn progress(&self, offset: u64) -> f64 {
        match (self.sequence.ranges.first(), self.sequence.ranges.last()) {
            (Some(first), Some(last)) if self.sequence.is_paced => {
                (offset - first.start) as f64 / (last.end - first.start) as f64
            }
            _ => 0.0,
        }
    }

    fn is_open(&self, offset: u64, group: &Group, window: &Window) -> bool {
        match self.fetch_limit {
            Some(fetch_limit) => self.progress(offset) < fetch_limit,
            None => window.admits_stage(self.sequence.stage, group.bytes),
        }
    }

    fn retire(&mut self, buffer: &mut Buffer, window: &mut Window) {
        if !std::mem::replace(&mut self.is_retired, true) {
            let in_vain = self
                .sequence
                .ranges
                .iter()
                .map(|range| buffer.abandon(range));
            window.record_abandoned(in_vain.sum());
            self.next = self.sequence.ranges.len();
        }
    }

    /// Retires a sequence that the decoder has passed, and learns how much of it was used.
    fn finish(&mut self, buffer: &mut Buffer, window: &mut Window) {
        if !self.is_retired {
            window.record_usage(
                self.sequence.stage,
                length_of(&self.sequence.ranges),
                self.taken,
            );
            self.retire(buffer, window);
        }
    }
}

impl Schedule {
    pub(super) fn new(layout: Vec<(Group, Vec<Sequence>)>) -> Self {
        let mut schedule = Self::default();
        for (position, (group, sequences)) in layout.into_iter().enumerate() {
            for (cursor, sequence) in sequences.iter().enumerate() {
                let ranges = sequence.ranges.iter().cloned();
                schedule.spans.extend(ranges.map(|range| Span {
                    range,
                    group: position,
                    cursor,
                }));
            }
            schedule.positions.insert(group.index, position);
            schedule.groups.push((
                group,
                sequences.into_iter().map(SequenceCursor::new).collect(),
            ));
        }
        schedule.spans.sort_by_key(|span| span.range.start);
        schedule
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.spans.iter().map(|span| span.range.clone())
    }

    pub(super) fn bytes(&self) -> u64 {
        self.groups.iter().map(|(group, _)| group.bytes).sum()
    }

    pub(super) fn set_bloom_filters(&mut self, mut ranges: Vec<Range<u64>>) {
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| later.start < earlier.end);
        self.bloom_filters = SequenceCursor::new(Sequence {
            ranges,
            ..Sequence::default()
        });
    }

    /// Looks at everything again, after requests were dropped.
    pub(super) fn rewind(&mut self) {
        self.next = self.current;
        let cursors = self.groups[self.current..]
            .iter_mut()
            .flat_map(|(_, cursors)| cursors);
        for cursor in cursors.chain([&mut self.bloom_filters]) {
            cursor.next = 0;
        }
    }

    /// The decoder starts the row group with this index in the file.
    pub(super) fn start(
        &mut self,
        index: usize,
        buffer: &mut Buffer,
        window: &mut Window,
    ) -> Option<&Group> {
        let position = *self.positions.get(&index)?;
        self.advance(position, buffer, window);
        Some(&self.groups[position].0)
    }

    fn advance(&mut self, position: usize, buffer: &mut Buffer, window: &mut Window) {
        for (_, cursors) in self.groups.iter_mut().take(position).skip(self.current) {
            cursors
                .iter_mut()
                .for_each(|cursor| cursor.finish(buffer, window));
        }
        self.current = self.current.max(position.min(self.groups.len()));
    }

    /// The decoder is done with the file.
    pub(super) fn finish_current(&mut self, buffer: &mut Buffer, window: &mut Window) {
        self.advance(self.current + 1, buffer, window);
    }

    pub(super) fn prune(&mut self, index: usize, buffer: &mut Buffer, window: &mut Window) {
        if let Some(position) = self.positions.get(&index) {
            let cursors = &mut self.groups[*position].1;
            cursors
                .iter_mut()
                .for_each(|cursor| cursor.retire(buffer, window));
        }
    }

    fn first_span_after(&self, offset: u64) -> usize {
        self.spans.partition_point(|span| span.range.end <= offset)
    }

    /// Notes that the decoder has taken `ranges`. Returns the last stage that
    /// they belong to, or `None` if they hold no planned data.
    pub(super) fn record_taken(
        &mut self,
        ranges: &[Range<u64>],
        buffer: &mut Buffer,
        window: &mut Window,
    ) -> Option<usize> {
        let mut last = None;
        for range in ranges {
            let span = self.spans.get(self.first_span_after(range.start));
            if let Some(span) = span.filter(|span| span.range.start < range.end) {
                let cursor = &mut self.groups[span.group].1[span.cursor];
                cursor.taken += range.end - range.start;
                last = last.max(Some((span.group, cursor.sequence.stage)));
            }
        }
        // A filter may have emptied the row groups in between, without a word.
        let (position, stage) = last?;
        self.advance(position, buffer, window);
        Some(stage)
    }

    fn current_cursors(&mut self) -> impl Iterator<Item = &mut SequenceCursor> {
        self.groups
            .get_mut(self.current)
            .into_iter()
            .flat_map(|(_, cursors)| cursors)
    }

    /// The decoder needs no more of the current row group's stages up to `stage`.
    pub(super) fn finish_stage(&mut self, stage: usize, buffer: &mut Buffer, window: &mut Window) {
        let cursors = self
            .current_cursors()
            .filter(|cursor| cursor.sequence.stage <= stage);
        cursors.for_each(|cursor| cursor.finish(buffer, window));
    }

    pub(super) fn set_fetch_limit(&mut self, stage: usize, fetch_limit: f64) {
        let cursors = self
            .current_cursors()
            .filter(|cursor| cursor.sequence.stage == stage);
        cursors.for_each(|cursor| cursor.fetch_limit = Some(fetch_limit));
        self.next = self.current;
    }

    /// The next request of a concurrent policy. Asking again gives the same
    /// one, until it is in the buffer.
    pub(super) fn next_step(
        &mut self,
        buffer: &Buffer,
        window: &Window,
        window_size: u64,
        shape: Shape,
    ) -> Step {
        let may_bridge = |gap: &Range<u64>| buffer.is_unrequested(gap);
        if let Some(first) = self.bloom_filters.first_unrequested(buffer) {
            let rest = self.bloom_filters.sequence.ranges[self.bloom_filters.next + 1..].iter();
            let rest = rest.take_while(|range| buffer.is_unrequested(range));
            let rest = rest.cloned().map(|range| Next {
                range,
                is_separate: true,
            });
            let range = shape.cut(first, rest, may_bridge);
            return Step::Request {
                range,
                need: Need::BloomFilter,
            };
        }
        if std::mem::replace(&mut self.epoch, window.epoch) != window.epoch {
            self.next = self.current;
        }
        self.next = self.next.max(self.current);
        while let Some((group, cursors)) = self.groups.get_mut(self.next) {
            let paced = cursors
                .iter()
                .filter(|cursor| cursor.sequence.is_paced)
                .count() as u64;
            let (mut furthest_behind, mut is_held_back) = (None, false);
            for cursor in cursors {
                let Some(range) = cursor.first_unrequested(buffer) else {
                    continue;
                };
                let rank = (cursor.progress(range.start), range.start);
                if !cursor.is_open(range.start, group, window) {
                    is_held_back |= cursor.sequence.is_paced;
                } else if furthest_behind
                    .as_ref()
                    .is_none_or(|(least, _)| rank < *least)
                {
                    furthest_behind = Some((rank, range));
                }
            }
            if let Some((_, first)) = furthest_behind {
                let share = window_size / (2 * paced).max(1);
                let shape = shape.at_most(share.max(TUNING.smallest_paced_request));
                let rest = self.following(&first, buffer, window);
                let range = shape.cut(first.clone(), rest, may_bridge);
                let is_current = self.next == self.current;
                let need = if is_current {
                    Need::CurrentGroup
                } else {
                    Need::LaterGroup
                };
                return Step::Request { range, need };
            }
            if is_held_back {
                return Step::Wait;
            }
            self.next += 1;
        }
        Step::Done
    }

    /// The ranges after `first` in the file that are needed at about the same time.
    fn following(
        &self,
        first: &Range<u64>,
        buffer: &Buffer,
        window: &Window,
    ) -> impl Iterator<Item = Next> {
        let at = self.first_span_after(first.start);
        let pairs = self.spans[at..].windows(2);
        let joins = pairs.map_while(move |pair| {
            let [before, span] = [&pair[0], &pair[1]];
            let cursor = |span: &Span| &self.groups[span.group].1[span.cursor];
            let is_same_sequence = (before.group, before.cursor) == (span.group, span.cursor);
            let is_unpaced = !cursor(before).sequence.is_paced && !cursor(span).sequence.is_paced;
            let is_in_order = span.group == before.group || span.group == before.group + 1;
            (is_same_sequence || (is_unpaced && is_in_order)).then_some((
                before,
                span,
                cursor(span),
            ))
        });
        joins.map_while(move |(before, span, cursor)| {
            let is_wanted = cursor.is_open(span.range.start, &self.groups[span.group].0, window)
                && buffer.first_unrequested(&span.range).as_ref() == Some(&span.range);
            is_wanted.then(|| Next {
                range: span.range.clone(),
                is_separate: span.group != before.group,
            })
        })
    }

    /// What is left to request of each row group after the current one.
    pub(super) fn later_groups(
        &mut self,
        buffer: &Buffer,
    ) -> impl Iterator<Item = Vec<Range<u64>>> {
        let unrequested = |(_, cursors): &(Group, Vec<SequenceCursor>)| {
            let ranges = cursors.iter().flat_map(|cursor| &cursor.sequence.ranges);
            let mut ranges: Vec<_> = ranges
                .filter_map(|range| buffer.first_unrequested(range))
                .collect();
            ranges.sort_by_key(|range| range.start);
            ranges
        };
        self.next = self.next.max(self.current + 1);
        while self
            .groups
            .get(self.next)
            .is_some_and(|group| unrequested(group).is_empty())
        {
            self.next += 1;
        }
        self.groups.iter().skip(self.next).map(unrequested)
    }
}

//! Follows the decoder through a file's layout, and says what to fetch next.

use std::collections::HashMap;
use std::ops::Range;

use super::buffer::Buffer;
use super::cut::{Next, Shape};
use super::window::Window;
use crate::layout::{Group, Lane, length_of};
use crate::policy::TUNING;

#[derive(Default)]
pub(super) struct Schedule {
    /// In the order of decoding.
    groups: Vec<(Group, Vec<Track>)>,
    /// From an index in the file to a position in `groups`.
    positions: HashMap<usize, usize>,
    /// Every range of every lane, by offset.
    spans: Vec<Span>,
    bloom_filters: Track,
    /// The row group being decoded.
    current: usize,
    /// Earlier row groups have nothing to request, as of the window's `epoch`.
    next: usize,
    epoch: usize,
}

struct Span {
    range: Range<u64>,
    group: usize,
    track: usize,
}

/// A lane, and how far its requests and its decoder have come.
#[derive(Default)]
struct Track {
    lane: Lane,
    /// Earlier ranges have nothing to request.
    next: usize,
    taken: u64,
    is_retired: bool,
    /// The fraction of the lane that a streaming decoder allows to be requested.
    horizon: Option<f64>,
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

impl Track {
    fn new(lane: Lane) -> Self {
        Self {
            lane,
            ..Self::default()
        }
    }

    fn first_unrequested(&mut self, buffer: &Buffer) -> Option<Range<u64>> {
        loop {
            match buffer.first_unrequested(self.lane.ranges.get(self.next)?) {
                None => self.next += 1,
                found => return found,
            }
        }
    }

    /// The share of the row group's rows that come before `offset`, roughly.
    fn progress(&self, offset: u64) -> f64 {
        match (self.lane.ranges.first(), self.lane.ranges.last()) {
            (Some(first), Some(last)) if self.lane.is_paced => {
                (offset - first.start) as f64 / (last.end - first.start) as f64
            }
            _ => 0.0,
        }
    }

    fn is_open(&self, offset: u64, group: &Group, window: &Window) -> bool {
        match self.horizon {
            Some(horizon) => self.progress(offset) < horizon,
            None => window.admits_stage(self.lane.stage, group.bytes),
        }
    }

    fn retire(&mut self, buffer: &mut Buffer, window: &mut Window) {
        if !std::mem::replace(&mut self.is_retired, true) {
            let in_vain = self.lane.ranges.iter().map(|range| buffer.abandon(range));
            window.record_abandoned(in_vain.sum());
            self.next = self.lane.ranges.len();
        }
    }

    /// Retires a lane that the decoder has passed, and learns how much of it was used.
    fn finish(&mut self, buffer: &mut Buffer, window: &mut Window) {
        if !self.is_retired {
            window.record_usage(self.lane.stage, length_of(&self.lane.ranges), self.taken);
            self.retire(buffer, window);
        }
    }
}

impl Schedule {
    pub(super) fn new(layout: Vec<(Group, Vec<Lane>)>) -> Self {
        let mut schedule = Self::default();
        for (position, (group, lanes)) in layout.into_iter().enumerate() {
            for (track, lane) in lanes.iter().enumerate() {
                let ranges = lane.ranges.iter().cloned();
                schedule.spans.extend(ranges.map(|range| Span {
                    range,
                    group: position,
                    track,
                }));
            }
            schedule.positions.insert(group.index, position);
            schedule
                .groups
                .push((group, lanes.into_iter().map(Track::new).collect()));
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
        self.bloom_filters = Track::new(Lane {
            ranges,
            ..Lane::default()
        });
    }

    /// Looks at everything again, after requests were dropped.
    pub(super) fn rewind(&mut self) {
        self.next = self.current;
        let tracks = self.groups[self.current..]
            .iter_mut()
            .flat_map(|(_, tracks)| tracks);
        for track in tracks.chain([&mut self.bloom_filters]) {
            track.next = 0;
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
        for (_, tracks) in self.groups.iter_mut().take(position).skip(self.current) {
            tracks
                .iter_mut()
                .for_each(|track| track.finish(buffer, window));
        }
        self.current = self.current.max(position.min(self.groups.len()));
    }

    /// The decoder is done with the file.
    pub(super) fn finish_current(&mut self, buffer: &mut Buffer, window: &mut Window) {
        self.advance(self.current + 1, buffer, window);
    }

    pub(super) fn prune(&mut self, index: usize, buffer: &mut Buffer, window: &mut Window) {
        if let Some(position) = self.positions.get(&index) {
            let tracks = &mut self.groups[*position].1;
            tracks
                .iter_mut()
                .for_each(|track| track.retire(buffer, window));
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
                let track = &mut self.groups[span.group].1[span.track];
                track.taken += range.end - range.start;
                last = last.max(Some((span.group, track.lane.stage)));
            }
        }
        // A filter may have emptied the row groups in between, without a word.
        let (position, stage) = last?;
        self.advance(position, buffer, window);
        Some(stage)
    }

    fn current_tracks(&mut self) -> impl Iterator<Item = &mut Track> {
        self.groups
            .get_mut(self.current)
            .into_iter()
            .flat_map(|(_, tracks)| tracks)
    }

    /// The decoder needs no more of the current row group's stages up to `stage`.
    pub(super) fn finish_stage(&mut self, stage: usize, buffer: &mut Buffer, window: &mut Window) {
        let tracks = self
            .current_tracks()
            .filter(|track| track.lane.stage <= stage);
        tracks.for_each(|track| track.finish(buffer, window));
    }

    pub(super) fn set_horizon(&mut self, stage: usize, horizon: f64) {
        let tracks = self
            .current_tracks()
            .filter(|track| track.lane.stage == stage);
        tracks.for_each(|track| track.horizon = Some(horizon));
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
            let rest = self.bloom_filters.lane.ranges[self.bloom_filters.next + 1..].iter();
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
        while let Some((group, tracks)) = self.groups.get_mut(self.next) {
            let paced = tracks.iter().filter(|track| track.lane.is_paced).count() as u64;
            let (mut furthest_behind, mut is_held_back) = (None, false);
            for track in tracks {
                let Some(range) = track.first_unrequested(buffer) else {
                    continue;
                };
                let rank = (track.progress(range.start), range.start);
                if !track.is_open(range.start, group, window) {
                    is_held_back |= track.lane.is_paced;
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
            let track = |span: &Span| &self.groups[span.group].1[span.track];
            let is_same_lane = (before.group, before.track) == (span.group, span.track);
            let is_unpaced = !track(before).lane.is_paced && !track(span).lane.is_paced;
            let is_in_order = span.group == before.group || span.group == before.group + 1;
            (is_same_lane || (is_unpaced && is_in_order)).then_some((before, span, track(span)))
        });
        joins.map_while(move |(before, span, track)| {
            let is_wanted = track.is_open(span.range.start, &self.groups[span.group].0, window)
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
        let unrequested = |(_, tracks): &(Group, Vec<Track>)| {
            let ranges = tracks.iter().flat_map(|track| &track.lane.ranges);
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

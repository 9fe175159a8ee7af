//! Keeps a file's requests, by range, until the decoder has read them.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;

use super::{Action, Piece, PieceId};
use crate::layout::overlap;

/// No method takes an empty range.
#[derive(Default)]
pub(super) struct Buffer {
    /// Disjoint, by start. Each lives while some of it is `unread`.
    pieces: BTreeMap<u64, BufferedPiece>,
    /// Bytes that the decoder is yet to ask for.
    unread: RangeSet<u64>,
    /// Bytes that must not be fetched again.
    requested: RangeSet<u64>,
    held: u64,
    /// For the pieces that have left since the scheduler last looked.
    pub(super) cancelled: Vec<Action>,
}

struct BufferedPiece {
    piece: Piece,
    /// Bytes that the decoder has not taken: wasted, if it never does. Stock reads gaps too.
    untaken: u64,
    has_arrived: bool,
}

impl Buffer {
    pub(super) fn len(&self) -> usize {
        self.pieces.len()
    }

    pub(super) fn held(&self) -> u64 {
        self.held
    }

    pub(super) fn want(&mut self, range: Range<u64>) {
        self.unread.insert(range);
    }

    /// Replaces what is wanted, and keeps the pieces that still are. Returns
    /// the bytes that were requested in vain.
    pub(super) fn want_only(&mut self, ranges: impl IntoIterator<Item = Range<u64>>) -> u64 {
        let wanted: RangeSet<u64> = ranges.into_iter().collect();
        let stale: Vec<_> = self
            .unread
            .iter()
            .flat_map(|old| wanted.gaps(old))
            .collect();
        for range in wanted {
            self.unread.insert(range);
        }
        stale.iter().map(|range| self.abandon(range)).sum()
    }

    /// The first bytes of `range` that are wanted and not yet requested.
    pub(super) fn first_unrequested(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let mut wanted = self
            .unread
            .overlapping(range)
            .map(|unread| overlap(unread, range));
        wanted.find_map(|wanted| self.requested.gaps(&wanted).next())
    }

    pub(super) fn is_unrequested(&self, range: &Range<u64>) -> bool {
        !self.requested.overlaps(range)
    }

    pub(super) fn insert(&mut self, piece: Piece) {
        self.requested.insert(piece.range.clone());
        self.held += piece.held;
        let wanted = self.unread.overlapping(&piece.range);
        let wanted = wanted.map(|unread| overlap(unread, &piece.range));
        let buffered = BufferedPiece {
            untaken: wanted.map(|range| range.end - range.start).sum(),
            has_arrived: false,
            piece,
        };
        self.pieces.insert(buffered.piece.range.start, buffered);
    }

    /// Returns the bytes that are held of `pieces`.
    pub(super) fn record_arrival(&mut self, pieces: &[PieceId]) -> u64 {
        let mut bytes = 0;
        for id in pieces {
            if let Some(buffered) = self.pieces.get_mut(&id.start)
                && buffered.piece.id == *id
            {
                buffered.has_arrived = true;
                bytes += buffered.piece.held;
            }
        }
        bytes
    }

    /// The keys of the pieces that overlap `range`.
    fn keys(&self, range: &Range<u64>) -> Range<u64> {
        let before = self.pieces.range(..range.start).next_back();
        let straddling = before.filter(|(_, buffered)| buffered.piece.range.end > range.start);
        straddling.map_or(range.start, |(start, _)| *start)..range.end
    }

    pub(super) fn pieces(&self, range: &Range<u64>) -> impl Iterator<Item = &Piece> {
        self.pieces
            .range(self.keys(range))
            .map(|(_, buffered)| &buffered.piece)
    }

    /// The pieces that overlap `range`, each with its part of it.
    pub(super) fn parts(&self, range: &Range<u64>) -> Vec<(PieceId, Range<u64>)> {
        let part = |piece: &Piece| (piece.id, overlap(&piece.range, range));
        self.pieces(range).map(part).collect()
    }

    /// Whether no request for a part of `range` is in flight.
    pub(super) fn has_arrived(&self, range: &Range<u64>) -> bool {
        let mut pieces = self.pieces.range(self.keys(range));
        pieces.all(|(_, buffered)| buffered.has_arrived)
    }

    /// The parts of `ranges` that no piece covers, sorted and disjoint.
    pub(super) fn missing(&self, ranges: &[Range<u64>]) -> Vec<Range<u64>> {
        let mut ranges = ranges.to_vec();
        ranges.sort_by_key(|range| range.start);
        let (mut missing, mut covered) = (vec![], 0);
        for range in &ranges {
            covered = covered.max(range.start);
            for piece in self.pieces(range) {
                missing.push(covered..piece.range.start);
                covered = covered.max(piece.range.end);
            }
            missing.push(covered..range.end);
            covered = covered.max(range.end);
        }
        missing.retain(|range| !range.is_empty());
        missing
    }

    /// Hands `range` over to the decoder.
    pub(super) fn take(&mut self, range: &Range<u64>) {
        for (_, BufferedPiece { piece, untaken, .. }) in self.pieces.range_mut(self.keys(range)) {
            let taken = overlap(&piece.range, range);
            *untaken = untaken.saturating_sub(taken.end - taken.start);
        }
        self.requested.insert(range.clone());
        self.forget(range);
    }

    /// The decoder will not ask for `range`. Returns the bytes requested in vain.
    pub(super) fn abandon(&mut self, range: &Range<u64>) -> u64 {
        let unread = self
            .unread
            .overlapping(range)
            .map(|unread| overlap(unread, range));
        let in_vain = unread.map(|unread| {
            let buffered = self
                .pieces(&unread)
                .map(|piece| overlap(&piece.range, &unread));
            buffered.map(|range| range.end - range.start).sum::<u64>()
        });
        let in_vain = in_vain.sum();
        self.forget(range);
        in_vain
    }

    fn forget(&mut self, range: &Range<u64>) {
        self.unread.remove(range.clone());
        let (keys, unread) = (self.keys(range), &self.unread);
        let is_spent =
            |_: &u64, buffered: &mut BufferedPiece| !unread.overlaps(&buffered.piece.range);
        for (_, spent) in self.pieces.extract_if(keys, is_spent) {
            self.held -= spent.piece.held;
            self.cancelled
                .push(Action::Cancel(spent.piece.id, spent.untaken));
        }
    }

    /// Drops the `chosen` among the pieces that were read ahead. They stay wanted.
    pub(super) fn evict(&mut self, chosen: impl Fn(&Piece) -> bool) {
        let is_evicted = |_: &u64, s: &mut BufferedPiece| s.piece.held > 0 && chosen(&s.piece);
        for (_, BufferedPiece { piece, untaken, .. }) in self.pieces.extract_if(.., is_evicted) {
            self.held -= piece.held;
            self.cancelled.push(Action::Cancel(piece.id, untaken));
            self.requested.remove(piece.range);
        }
    }
}

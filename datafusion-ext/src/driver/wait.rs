//! Waits for the pieces that a decoder needs. Read-ahead that goes wrong never changes the outcome.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::errors::Result;
use futures::future::try_join_all;

use super::request::Part;
use super::source::Source;
use crate::layout::gets_at_once;

/// Each range as consecutive segments, with their offsets.
pub(super) type Segments = Vec<Vec<(u64, Bytes)>>;

impl Source {
    pub(super) async fn wait_for(self: &Arc<Self>, parts: &[Vec<Part>]) -> Result<Segments> {
        let mut ranges: Vec<_> = parts
            .iter()
            .flatten()
            .map(|(_, range)| range.clone())
            .collect();
        ranges.sort_by_key(|range| range.start);
        let floor = gets_at_once(&ranges);
        parts
            .iter()
            .flatten()
            .for_each(|(piece, _)| piece.attention.hurry(floor));

        let (mut segments, mut missed) = (vec![vec![]; parts.len()], vec![]);
        let mut has_failed = false;
        for (which, parts) in parts.iter().enumerate() {
            for part @ (piece, range) in parts {
                let bytes = tokio::select! {
                    biased;
                    outcome = piece.read(range, self) => match outcome {
                        Err(error) if !piece.is_speculative || error.is_file_changed() => return Err(error.into()),
                        outcome => outcome.inspect_err(|_| has_failed = true).ok(),
                    },
                    () = piece.attention.stalled() => None,
                };
                if bytes.is_none() {
                    missed.push((part, which, segments[which].len()));
                }
                segments[which].push((range.start, bytes.unwrap_or_default()));
            }
        }
        if missed.is_empty() {
            return Ok(segments);
        }

        // Ask for no more than stock would. A request that is only slow may still win.
        missed.sort_by_key(|((_, range), ..)| range.start);
        let ranges: Vec<Range<u64>> = missed
            .iter()
            .map(|((_, range), ..)| range.clone())
            .collect();
        let slow: Vec<_> = missed
            .iter()
            .map(|((piece, range), ..)| piece.read(range, self))
            .collect();
        let data = tokio::select! {
            biased;
            Ok(data) = try_join_all(slow) => data,
            data = self.get_directly(ranges) => data?,
        };
        if has_failed {
            self.io.store.confirm_overload();
        }
        for ((_, which, segment), bytes) in missed.into_iter().zip(data) {
            segments[which][segment].1 = bytes;
        }
        Ok(segments)
    }
}

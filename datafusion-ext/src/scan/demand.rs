//! Serves the bytes that the decoder needs now. They never wait for budget.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::buffer::{Buffer, overlap};
use super::cut::Shape;
use super::error::FetchError;
use super::layout::length_of;
use super::request::{Piece, Purpose};
use super::source::Source;
use super::{Scan, State};
use crate::Policy;
use crate::memory::Evict;

/// Who is asking.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Decoder {
    /// Asks once for each stage of a row group.
    Stock,
    /// Asks page after page.
    Streaming,
}

/// The consecutive pieces that cover a range, each with its part of it.
pub(super) type Parts = Vec<(Piece, Range<u64>)>;

pub(super) fn parts_of(buffer: &Buffer, range: &Range<u64>) -> Parts {
    let parts = buffer
        .pieces(range)
        .map(|piece| (piece.clone(), overlap(&piece.range, range)));
    parts.collect()
}

struct Handover {
    /// `None` if the caller is to read as stock does.
    parts: Option<Vec<Parts>>,
    is_data: bool,
    has_refilled: bool,
}

impl Scan {
    /// Returns each of `ranges`, none empty, as consecutive segments.
    pub(super) async fn read(
        self: &Arc<Self>,
        source: &Arc<Source>,
        ranges: &[Range<u64>],
        decoder: Decoder,
    ) -> Result<Vec<Vec<Bytes>>, FetchError> {
        let handover = self.hand_over(&mut self.state.lock(), source, ranges, decoder);
        let timer = self.io.metrics.stall_time.timer();
        let segments = match handover.parts {
            Some(parts) => self.wait_for(source, parts).await?,
            None => source
                .get(ranges)
                .await?
                .into_iter()
                .map(|bytes| vec![bytes])
                .collect(),
        };
        timer.done();
        let has_started = self.settings.policy == Policy::Pipelined
            && handover.is_data
            && self.start_pipelined(source, length_of(ranges));
        if handover.has_refilled || has_started {
            // Let the new requests go out before this thread decodes.
            tokio::task::yield_now().await;
        }
        Ok(segments)
    }

    fn hand_over(
        self: &Arc<Self>,
        state: &mut State,
        source: &Arc<Source>,
        ranges: &[Range<u64>],
        decoder: Decoder,
    ) -> Handover {
        let mut handover = Handover {
            parts: None,
            is_data: false,
            has_refilled: false,
        };
        // A range outside the file comes from a bad footer: leave it to the reader to refuse.
        let is_inside = ranges.iter().all(|range| range.end <= source.size());
        let Some((file, window)) = state.file(source).filter(|_| is_inside) else {
            return handover;
        };
        let reads_ahead = self.reads_ahead(source);
        let missing = file.buffer.missing(ranges);
        let stage = file.schedule.record_taken(ranges, &mut file.buffer, window);
        handover.is_data = stage.is_some() && file.is_planned;

        if reads_ahead || self.io.has_own_runtime || length_of(&missing) < length_of(ranges) {
            if reads_ahead && self.settings.policy == Policy::Batched && handover.is_data {
                self.start_batched(file, missing, length_of(ranges));
            } else {
                // The first batch waits for these, so they are as small as requests get.
                let window = if window.is_untouched() {
                    0
                } else {
                    window.size(true)
                };
                let shape = reads_ahead.then(|| self.shape(window));
                let may_bridge = |gap: &Range<u64>| file.buffer.is_unrequested(gap);
                for piece in self.request_now(source, missing, shape, may_bridge) {
                    file.buffer.insert(piece, None);
                }
            }
            let parts: Vec<_> = ranges
                .iter()
                .map(|range| parts_of(&file.buffer, range))
                .collect();
            parts.iter().flatten().for_each(|(piece, _)| piece.hurry());
            handover.parts = Some(parts);
        }

        ranges.iter().for_each(|range| file.buffer.take(range));
        if let Some(stage) = stage.filter(|_| handover.is_data) {
            let mut pieces = handover.parts.iter().flatten().flatten();
            let stalls = pieces.any(|(piece, _)| !piece.has_arrived());
            window.record_demand(length_of(ranges), stalls);
            if decoder == Decoder::Stock {
                file.schedule.finish_stage(stage, &mut file.buffer, window);
            }
        }
        handover.has_refilled = reads_ahead && self.refill(state);
        handover
    }

    pub(super) fn shape(&self, window: u64) -> Shape {
        let bytes_per_round_trip = self.io.store.estimate().bytes_per_round_trip();
        Shape::new(window, bytes_per_round_trip, self.settings.max_request_size)
    }

    /// Requests `ranges`: cut to `shape` under a concurrent policy, else in one call.
    fn request_now(
        &self,
        source: &Arc<Source>,
        ranges: Vec<Range<u64>>,
        shape: Option<Shape>,
        may_bridge: impl Fn(&Range<u64>) -> bool,
    ) -> Vec<Piece> {
        match shape.filter(|_| self.settings.policy.is_concurrent()) {
            _ if ranges.is_empty() => vec![],
            None => source.request(ranges, Purpose::Demand),
            Some(shape) => {
                let requests = shape.cut_all(&ranges, may_bridge).into_iter();
                requests
                    .flat_map(|range| source.request(vec![range], Purpose::Demand))
                    .collect()
            }
        }
    }

    /// How long read-ahead may keep a decoder waiting before it counts as hung.
    pub(super) fn patience(&self, bytes: u64) -> Duration {
        Duration::from_secs(5) + 20 * self.io.store.estimate().time_for(bytes)
    }

    async fn wait_for(
        &self,
        source: &Arc<Source>,
        parts: Vec<Parts>,
    ) -> Result<Vec<Vec<Bytes>>, FetchError> {
        let bytes = length_of(parts.iter().flatten().map(|(_, range)| range));
        let deadline = Instant::now() + self.patience(bytes);
        let mut segments = vec![vec![]; parts.len()];
        let (mut failed, mut is_hung) = (vec![], false);
        for (which, parts) in parts.into_iter().enumerate() {
            for (piece, range) in parts {
                let bytes = match timeout_at(deadline, piece.read(&range, source)).await {
                    Ok(Ok(bytes)) => bytes,
                    Ok(Err(error)) if !piece.is_speculative || error.is_file_changed() => {
                        return Err(error);
                    }
                    outcome => {
                        is_hung |= outcome.is_err();
                        failed.push((range, which, segments[which].len()));
                        Bytes::new()
                    }
                };
                segments[which].push(bytes);
            }
        }
        if failed.is_empty() {
            return Ok(segments);
        }

        // Speculation never changes an outcome: ask again, for no more than stock would.
        if is_hung {
            self.io.store.gate.ease_off();
            self.evict();
        }
        let mut retries = Buffer::default();
        let ranges: Vec<_> = failed.iter().map(|(range, ..)| range.clone()).collect();
        for piece in self.request_now(
            source,
            retries.missing(&ranges),
            Some(self.shape(0)),
            |_| true,
        ) {
            retries.insert(piece, None);
        }
        for (range, which, segment) in failed {
            let mut bytes = vec![];
            for (piece, range) in parts_of(&retries, &range) {
                bytes.push(piece.read(&range, source).await?);
            }
            segments[which][segment] = join(bytes);
        }
        Ok(segments)
    }
}

/// Copies only if there are several segments.
pub(crate) fn join(segments: Vec<Bytes>) -> Bytes {
    match <[Bytes; 1]>::try_from(segments) {
        Ok([bytes]) => bytes,
        Err(segments) => segments.concat().into(),
    }
}

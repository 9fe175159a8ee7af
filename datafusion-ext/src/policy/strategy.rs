//! The choices that make a policy. The engine does everything else.

use std::fmt::Debug;
use std::time::Duration;

use super::TUNING;

/// A policy that runs on the engine, and so gets its budget, request limits,
/// retries, version checks and metrics.
///
/// Install one with [`ReadAhead::with_strategy`](crate::ReadAhead::with_strategy).
/// Every method has a default. They are called often, from any thread and under
/// a scan's lock, so they must be quick and must not block. No answer can change
/// a query's rows, or take more memory than the settings allow.
pub trait Strategy: Debug + Send + Sync {
    /// How requests are sent. It must always give the same answer.
    fn pattern(&self) -> Pattern {
        Pattern::Concurrent
    }

    /// Whether to read ahead at all. If not, the scan reads as stock does.
    fn reads_ahead(&self, _situation: &Situation) -> bool {
        true
    }

    /// The bytes that a partition should hold ahead of its decoder.
    ///
    /// `advised` is the engine's advice. It grows while the decoder has to wait,
    /// and shrinks when bytes go to waste.
    fn window(&self, _situation: &Situation, advised: u64) -> u64 {
        advised
    }

    /// Whether to decode a row group while its pages arrive, given the `bytes` that
    /// the scan reads of it and whether a pushed-down filter applies to it.
    /// Asked under [`Pattern::Concurrent`] only.
    fn streams(&self, _situation: &Situation, _bytes: u64, _is_filtered: bool) -> bool {
        false
    }

    /// Whether the window reaches into files whose turn has not come.
    /// Asked under [`Pattern::Concurrent`] only.
    fn opens_files_early(&self) -> bool {
        false
    }
}

/// How a [`Strategy`] sends its requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pattern {
    /// Many requests at once, each sized by what the store is seen to cost.
    Concurrent,
    /// The decoder's own call also takes whole row groups that follow.
    WithDemand,
    /// One call in the background takes whole row groups that follow.
    Background,
}

/// What a [`Strategy`] knows of one partition of a scan, at one moment.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Situation {
    /// `readahead.budget`.
    pub budget: u64,
    /// The part of the budget that `readahead.max_memory` and the pool allow now.
    pub memory: u64,
    /// `readahead.max_request_size`.
    pub max_request_size: u64,
    /// The store's usual time to the first byte.
    pub latency: Duration,
    /// Bytes per second on one connection.
    pub bandwidth: f64,
    /// Whether the store answers within `readahead.min_latency`.
    pub is_store_fast: bool,
}

impl Situation {
    /// The bytes that a connection could carry while it waits for the first.
    pub fn bytes_per_round_trip(&self) -> u64 {
        (self.latency.as_secs_f64() * self.bandwidth) as u64
    }

    /// With less, a row group arrives more slowly than through stock's one request.
    pub(crate) fn least_streaming_window(&self) -> u64 {
        2 * (self.bytes_per_round_trip() + TUNING.small_request.min(self.max_request_size))
    }

    pub(crate) fn transfer_time(&self, bytes: u64) -> Duration {
        Duration::from_secs_f64(bytes as f64 / self.bandwidth)
    }
}

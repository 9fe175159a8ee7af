//! `streaming`: every batch is decoded as soon as its own pages are in.

use super::{Situation, Strategy, TUNING};

#[derive(Debug)]
pub(super) struct Streaming;

impl Strategy for Streaming {
    fn streams(&self, situation: &Situation, bytes: u64, _is_filtered: bool) -> bool {
        // A small budget is the user's choice. A tight pool must not cost round trips.
        let is_squeezed =
            situation.memory < situation.budget.min(situation.least_streaming_window());
        bytes > 0 && (!is_squeezed || bytes <= situation.memory / TUNING.window_parts)
    }
}

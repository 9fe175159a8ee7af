//! `adaptive`: many requests in flight, across files, wherever that hides a wait.

use super::{Situation, Strategy, TUNING};

#[derive(Debug)]
pub(super) struct Adaptive;

impl Strategy for Adaptive {
    fn reads_ahead(&self, situation: &Situation) -> bool {
        !situation.is_store_fast
    }

    fn streams(&self, situation: &Situation, bytes: u64, is_filtered: bool) -> bool {
        let is_large =
            bytes > (situation.budget / TUNING.window_parts).max(situation.max_request_size);
        // A filter costs a round trip for each stretch of rows, and so does a window
        // that holds less than one connection carries meanwhile.
        let keeps_up = !is_filtered && situation.memory >= situation.least_streaming_window();
        is_large && (keeps_up || situation.is_store_fast)
    }

    fn opens_files_early(&self) -> bool {
        true
    }
}

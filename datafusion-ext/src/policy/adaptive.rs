//! `adaptive`: many requests in flight, across files, wherever that hides a wait.

use super::{Situation, Strategy, TUNING};

#[derive(Debug)]
pub(super) struct Adaptive;

impl Strategy for Adaptive {
    fn reads_ahead(&self, situation: &Situation) -> bool {
        !situation.is_store_fast
    }

    fn streams(&self, situation: &Situation, bytes: u64, _is_filtered: bool) -> bool {
        bytes > (situation.budget / TUNING.window_parts).max(situation.max_request_size)
    }

    fn opens_files_early(&self) -> bool {
        true
    }
}

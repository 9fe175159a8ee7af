//! `streaming`: every batch is decoded as soon as its own pages are in.

use super::{Situation, Strategy};

#[derive(Debug)]
pub(super) struct Streaming;

impl Strategy for Streaming {
    fn streams(&self, _: &Situation, bytes: u64, _is_filtered: bool) -> bool {
        bytes > 0
    }
}

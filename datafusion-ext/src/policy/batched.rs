//! `batched`: the decoder's fetch also takes the next row groups, up to the budget.

use super::{Pattern, Strategy};

#[derive(Debug)]
pub(super) struct Batched;

impl Strategy for Batched {
    fn pattern(&self) -> Pattern {
        Pattern::WithDemand
    }
}

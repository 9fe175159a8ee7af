//! `pipelined`: one background fetch takes the next row groups while this one decodes.

use super::{Pattern, Strategy};

#[derive(Debug)]
pub(super) struct Pipelined;

impl Strategy for Pipelined {
    fn pattern(&self) -> Pattern {
        Pattern::Background
    }
}

//! Upstream's `datafusion-distributed`, with the diffs in `patches/` applied.
#![allow(warnings, clippy::all, rustdoc::all)]

include!(env!("UPSTREAM_ROOT"));

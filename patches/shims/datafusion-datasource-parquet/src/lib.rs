//! Upstream's `datafusion-datasource-parquet`, with the diffs in `patches/` applied.
#![allow(warnings, clippy::all, rustdoc::all)]

include!(env!("UPSTREAM_ROOT"));

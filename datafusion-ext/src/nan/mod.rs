//! Keeps a scan from losing or inventing rows over a NaN.
//!
//! Parquet's bounds leave out NaN, while DataFusion sorts it beyond the infinity of its sign. So a
//! float's bounds are used only if the file is known to have no NaN, or the scan's filter drops it.

mod filter;
mod footer;
mod scan;

pub use filter::drops_nan;
pub(crate) use footer::forget_false_bounds;
pub(crate) use scan::guard;

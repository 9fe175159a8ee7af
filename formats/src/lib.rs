//! Delta Lake and Apache Iceberg tables, read through [`datafusion_readahead`]'s scan.
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//! use datafusion_readahead::{ReadAhead, ReadAheadExt};
//! use datafusion_readahead_formats::FormatsExt;
//!
//! let state = SessionStateBuilder::new()
//!     .with_default_features()
//!     .with_read_ahead(ReadAhead::new().with_formats())
//!     .build();
//! let ctx = SessionContext::new_with_state(state);
//! ```
//!
//! Each format has a cargo feature, `delta` and `iceberg`. Both are on by default.
#![warn(missing_docs)]
// Each format uses its own part of what they share.
#![cfg_attr(
    not(all(feature = "delta", feature = "iceberg")),
    allow(dead_code, unused_imports)
)]

mod columns;
#[cfg(feature = "delta")]
mod delta;
#[cfg(feature = "iceberg")]
mod iceberg;
mod options;
mod scan;
mod storage;

use datafusion_readahead::ReadAhead;

#[cfg(feature = "delta")]
pub use crate::delta::Delta;
#[cfg(feature = "iceberg")]
pub use crate::iceberg::Iceberg;

/// Adds this crate's formats to a [`ReadAhead`].
pub trait FormatsExt {
    /// Reads the formats whose cargo features are on, by URL and with `STORED AS`.
    #[must_use]
    fn with_formats(self) -> Self;
}

impl FormatsExt for ReadAhead {
    fn with_formats(self) -> Self {
        let formats: &[fn(Self) -> Self] = &[
            #[cfg(feature = "delta")]
            |this| this.with_table_format(Delta),
            #[cfg(feature = "iceberg")]
            |this| this.with_table_format(Iceberg),
        ];
        formats.iter().fold(self, |this, add| add(this))
    }
}

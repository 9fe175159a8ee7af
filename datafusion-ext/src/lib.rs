//! Concurrent, budgeted read-ahead for DataFusion's Parquet scans.
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//! use datafusion_readahead::{ReadAhead, ReadAheadExt};
//!
//! let state = SessionStateBuilder::new()
//!     .with_default_features()
//!     .with_read_ahead(ReadAhead::new())
//!     .build();
//! let ctx = SessionContext::new_with_state(state);
//! ```
//!
//! Queries must run on a tokio runtime with its time driver enabled, as
//! `#[tokio::main]` gives.
#![warn(missing_docs)]

mod cache;
mod core;
mod decode;
#[cfg(feature = "distributed")]
mod distributed;
mod driver;
mod engine;
mod footers;
mod install;
mod int96;
mod late_selection;
mod layout;
mod memory;
mod metrics;
mod nan;
mod policy;
mod progress;
mod read_hint;
mod session;
mod settings;
mod store;
mod table_source;
mod tables;

pub use install::{ReadAhead, ReadAheadExt, guard_memory_pool};
pub use late_selection::LateSelection;
pub use metrics::{Bound, ScanMetrics};
pub use nan::drops_nan;
pub use policy::{Pattern, Policy, Situation, Strategy};
pub use progress::Progress;
pub use session::restore_plan;
#[cfg(feature = "sql")]
pub use session::{Sql, statement_to_plan};
pub use settings::{Tables, parse_size};
pub use table_source::TableSource;
pub use tables::{FileCounts, Location, Snapshot, Statement, TableFormat};

#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
#[doc = include_str!("../../docs/policies.md")]
struct Manual;

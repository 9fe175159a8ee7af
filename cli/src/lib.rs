//! A [`Session`] that opens any URL with read-ahead, and the shell on top of it.
//!
//! The Python package is built on both, so that it has the shell's defaults.
#![warn(missing_docs)]

mod session;
mod shell;
mod stores;

pub use session::{Query, Rows, Session, Summary, Watch};
pub use shell::run_shell;
pub use stores::{Traffic, without_signatures};

//! An [`ObjectStore`](object_store::ObjectStore) with a remote one's delays and faults.
//!
//! [`SimStore`] wraps a fast store. Each read waits for its first byte as its [`Profile`] says,
//! then shares a link with the other transfers. Every request is logged. All waiting is on
//! `tokio::time`, so tests can run on a paused clock.

mod call;
mod get;
mod index;
mod link;
mod listing;
mod log;
mod profile;
mod quirk;
mod retry;
mod server;
mod store;
#[cfg(test)]
mod tests;

pub use call::Fault;
pub use log::{Kind, Outcome, Request, Stats};
pub use profile::{ParseProfileError, Profile};
pub use quirk::Quirk;
pub use store::SimStore;

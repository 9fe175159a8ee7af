//! Every policy gives the answers of `off`, and cleans up after itself.

mod bad_files;
mod fixtures;
mod logged;
mod properties;
mod protobuf;
mod public_files;
mod shapes;
#[path = "../shared/mod.rs"]
mod shared;
mod slt;
mod split_records;
mod streaming;
mod table;

use std::io::Write;

/// Bypasses the test harness, which hides what a passing test prints.
fn announce(message: &str) {
    writeln!(std::io::stderr().lock(), "{message}").unwrap();
}

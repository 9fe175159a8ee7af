//! mimalloc 2, fitted to programs that pass large buffers between threads and wait on a store.
#![expect(unsafe_code, reason = "an allocator has no safe interface")]

mod purge;
mod reclaim;

pub use purge::keep_freed_memory;
pub use reclaim::MiMalloc;

//! mimalloc 2 and file descriptors, fitted to programs that pass large buffers between
//! threads and wait on a store.
#![expect(unsafe_code, reason = "an allocator has no safe interface")]

mod descriptors;
mod purge;
mod reclaim;

pub use descriptors::{grow_descriptor_table, make_room_for_sockets};
pub use purge::keep_freed_memory;
pub use reclaim::MiMalloc;

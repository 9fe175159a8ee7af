//! What read-ahead asks of a store, and what it holds.
//!
//! The tests count requests and bytes on a simulated store. Their clock is
//! paused, so times are exact and leave the CPU out.

mod budget;
mod byte_cache;
mod caches;
mod custom_readers;
mod faults;
mod hedging;
mod io_runtime;
mod lakes;
mod like_stock;
mod links;
mod memory;
mod off;
mod opening;
mod optimistic;
mod overlap;
mod policies;
mod pressure;
mod previews;
mod progress;
mod scale;
mod settings;
mod simulation;
mod strategies;
mod streamed;
mod support;
mod thrift;
mod versions;
mod wrong_answers;

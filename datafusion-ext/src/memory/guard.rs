//! Gives a memory pool the callback that it lacks.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

use super::{Memory, evict_until};

/// Refuses an operator only when nothing of the cache or of read-ahead is left to evict.
#[derive(Debug)]
pub(super) struct GuardedPool {
    pub(super) inner: Arc<dyn MemoryPool>,
    pub(super) memory: Arc<Memory>,
}

impl GuardedPool {
    fn evict_until_granted(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let grow = || self.inner.try_grow(reservation, bytes).is_ok();
        if evict_until(&self.memory.caches, grow) || evict_until(&self.memory.scans, grow) {
            return Ok(());
        }
        // A scan may have let go of its bytes by itself since the refusal.
        self.inner.try_grow(reservation, bytes)
    }
}

impl MemoryPool for GuardedPool {
    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        self.inner.try_grow(reservation, additional).or_else(|_| {
            self.memory.reclaimers.fetch_add(1, SeqCst);
            let result = self.evict_until_granted(reservation, additional);
            self.memory.reclaimers.fetch_sub(1, SeqCst);
            result
        })
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.inner.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.inner.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.inner.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.inner.shrink(reservation, shrink);
    }

    fn reserved(&self) -> usize {
        self.inner.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.inner.memory_limit()
    }
}

impl fmt::Display for GuardedPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

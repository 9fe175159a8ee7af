//! A memory pool such as a user might write.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryPool, MemoryReservation,
};
use parking_lot::Mutex;

/// Has a limit that `memory_limit` does not tell, and watches read-ahead's share.
#[derive(Debug)]
pub(crate) struct OwnPool {
    limit: usize,
    usage: Mutex<Usage>,
}

#[derive(Debug, Default)]
struct Usage {
    total: usize,
    read_ahead: usize,
    peak_read_ahead: usize,
}

impl Usage {
    fn add(&mut self, reservation: &MemoryReservation, bytes: isize) {
        self.total = self.total.strict_add_signed(bytes);
        if reservation.consumer().name().starts_with("ReadAhead") {
            self.read_ahead = self.read_ahead.strict_add_signed(bytes);
            self.peak_read_ahead = self.peak_read_ahead.max(self.read_ahead);
        }
    }
}

impl OwnPool {
    pub(crate) fn new(limit: usize) -> Self {
        let usage = Mutex::default();
        Self { limit, usage }
    }

    pub(crate) fn peak_read_ahead(&self) -> usize {
        self.usage.lock().peak_read_ahead
    }
}

impl MemoryPool for OwnPool {
    fn name(&self) -> &str {
        "own"
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.usage.lock().add(reservation, bytes as isize);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.usage.lock().add(reservation, -(bytes as isize));
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let mut usage = self.usage.lock();
        if usage.total + bytes > self.limit {
            return resources_err!("no room for {bytes} more bytes");
        }
        usage.add(reservation, bytes as isize);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.usage.lock().total
    }
}

impl fmt::Display for OwnPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One pool of each kind.
pub(crate) fn pools(limit: usize) -> [Arc<dyn MemoryPool>; 3] {
    [
        Arc::new(GreedyMemoryPool::new(limit)),
        Arc::new(FairSpillPool::new(limit)),
        Arc::new(OwnPool::new(limit)),
    ]
}

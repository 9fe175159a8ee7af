//! The most memory that a run has held.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use parking_lot::Mutex;

/// Takes all memory at times, as no query's operator does.
pub(super) const INTRUDER: &str = "intruder";

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Peaks {
    pub(super) operators: usize,
    pub(super) read_ahead: usize,
    pub(super) cache: usize,
    /// All that was allocated, whether or not the pool knew.
    pub(super) heap: usize,
}

impl Peaks {
    fn of(&mut self, consumer: &str) -> Option<&mut usize> {
        match consumer {
            INTRUDER => None,
            "ReadAheadCache" => Some(&mut self.cache),
            _ if consumer.starts_with("ReadAhead") => Some(&mut self.read_ahead),
            _ => Some(&mut self.operators),
        }
    }
}

#[derive(Debug)]
pub(super) struct MeteredPool {
    inner: Arc<dyn MemoryPool>,
    /// What is held now, and the most.
    usage: Mutex<[Peaks; 2]>,
}

impl MeteredPool {
    pub(super) fn new(inner: Arc<dyn MemoryPool>) -> Arc<Self> {
        let usage = Mutex::default();
        Arc::new(Self { inner, usage })
    }

    pub(super) fn peaks(&self) -> Peaks {
        self.usage.lock()[1]
    }

    fn add(&self, reservation: &MemoryReservation, bytes: isize) {
        let ([now, most], name) = (&mut *self.usage.lock(), reservation.consumer().name());
        if let Some((now, most)) = now.of(name).zip(most.of(name)) {
            *now = now.strict_add_signed(bytes);
            *most = *now.max(most);
        }
    }
}

impl MemoryPool for MeteredPool {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.inner.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.inner.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.inner.grow(reservation, bytes);
        self.add(reservation, bytes as isize);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.inner.shrink(reservation, bytes);
        self.add(reservation, -(bytes as isize));
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.inner.try_grow(reservation, bytes)?;
        self.add(reservation, bytes as isize);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.inner.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.inner.memory_limit()
    }
}

impl fmt::Display for MeteredPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

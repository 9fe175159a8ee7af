//! Lends the cache what a pool has to spare.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

use super::{Evict, GuardedPool, Memory};
use crate::policy::TUNING;

/// `None` in a pool without a limit, where nothing need be reserved.
#[derive(Debug)]
pub(crate) struct CacheAccount(Option<Lender>);

#[derive(Debug)]
struct Lender {
    memory: Arc<Memory>,
    pool: Arc<dyn MemoryPool>,
    reservation: MemoryReservation,
}

impl CacheAccount {
    /// `None` if `pool` has a limit and can't call `cache` back.
    pub(crate) fn open(pool: &Arc<dyn MemoryPool>, cache: Weak<dyn Evict>) -> Option<Self> {
        let Some(GuardedPool { inner, memory }) = pool.downcast_ref() else {
            return matches!(pool.memory_limit(), MemoryLimit::Infinite).then_some(Self(None));
        };
        let reservation = MemoryConsumer::new("ReadAheadCache").register(inner);
        let mut caches = memory.caches.lock();
        caches.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&cache));
        caches.push(cache);
        Some(Self(Some(Lender {
            memory: Arc::clone(memory),
            pool: Arc::clone(inner),
            reservation,
        })))
    }

    /// What the cache may hold of `pool` while nothing else uses that.
    pub(crate) fn most(pool: &Arc<dyn MemoryPool>) -> u64 {
        match pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit as u64 / TUNING.pool_parts,
            _ => u64::MAX,
        }
    }

    /// What it may hold now.
    pub(crate) fn share(&self) -> u64 {
        match &self.0 {
            Some(Lender { memory, pool, .. })
                if let MemoryLimit::Finite(limit) = pool.memory_limit() =>
            {
                (limit as u64).saturating_sub(memory.operators(pool)) / TUNING.pool_parts
            }
            _ => u64::MAX,
        }
    }

    pub(crate) fn borrow(&self, bytes: u64) -> Option<Loan> {
        let Some(lender) = &self.0 else {
            return Some(Loan(None));
        };
        let (memory, reservation) = (&lender.memory, lender.reservation.new_empty());
        if memory.reclaimers.load(SeqCst) > 0 || reservation.try_grow(bytes as usize).is_err() {
            return None;
        }
        memory.cached.fetch_add(bytes, SeqCst);
        Some(Loan(Some((Arc::clone(memory), reservation))))
    }
}

/// Bytes of the cache, refunded on drop.
#[derive(Debug)]
pub(crate) struct Loan(Option<(Arc<Memory>, MemoryReservation)>);

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some((memory, reservation)) = &self.0 {
            memory.cached.fetch_sub(reservation.free() as u64, SeqCst);
        }
    }
}

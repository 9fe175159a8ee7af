//! Accounts for the bytes that scans hold ahead of their decoders.

mod grant;
mod guard;
mod spare;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use parking_lot::Mutex;

use crate::metrics::Metrics;
use crate::policy::TUNING;
pub(crate) use grant::{Grant, automatic_limit};
use guard::GuardedPool;
pub(crate) use spare::{CacheAccount, Loan};

/// What can give back what it holds: a scan, a cache, or the kept rows of an aggregate.
pub(crate) trait Evict: Send + Sync {
    /// Returns whether it held anything.
    fn evict(&self) -> bool;
}

/// The read-ahead of all scans together.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    buffered: AtomicU64,
    /// Scans that have begun to decode.
    active_scans: AtomicUsize,
    /// Operators that are waiting for bytes to come back. Nothing is buffered meanwhile.
    reclaimers: AtomicUsize,
    scans: Mutex<Vec<Weak<dyn Evict>>>,
    /// What `caches` have reserved. It gives way to scans and operators, and `max_memory` leaves it out.
    cached: AtomicU64,
    caches: Mutex<Vec<Weak<dyn Evict>>>,
}

impl Memory {
    /// The scans that `pool` can call back, if it is guarded.
    pub(crate) fn guarding(pool: &Arc<dyn MemoryPool>) -> Option<Arc<Self>> {
        Some(Arc::clone(&pool.downcast_ref::<GuardedPool>()?.memory))
    }

    /// Returns `runtime` with a pool that evicts read-ahead before it refuses an operator.
    pub(crate) fn guard(self: &Arc<Self>, runtime: &Arc<RuntimeEnv>) -> Arc<RuntimeEnv> {
        let pool = &runtime.memory_pool;
        if pool.is::<GuardedPool>() || matches!(pool.memory_limit(), MemoryLimit::Infinite) {
            return Arc::clone(runtime);
        }
        let mut guarded = RuntimeEnv::clone(runtime);
        guarded.memory_pool = Arc::new(GuardedPool {
            inner: Arc::clone(pool),
            memory: Arc::clone(self),
        });
        Arc::new(guarded)
    }

    /// What operators hold of `pool`.
    fn operators(&self, pool: &Arc<dyn MemoryPool>) -> u64 {
        let ours = self.buffered.load(SeqCst) + self.cached.load(SeqCst);
        (pool.reserved() as u64).saturating_sub(ours)
    }

    fn active_scans(&self) -> usize {
        self.active_scans.load(SeqCst).max(1)
    }
}

/// Asks each of `holders`, the latest first, until `is_enough` or none holds anything.
fn evict_until(holders: &Mutex<Vec<Weak<dyn Evict>>>, is_enough: impl Fn() -> bool) -> bool {
    let holders = holders.lock().clone();
    for holder in holders.iter().rev().filter_map(Weak::upgrade) {
        while holder.evict() {
            if is_enough() {
                return true;
            }
        }
    }
    false
}

/// Counts a scan as active while it lives.
#[derive(Debug)]
pub(crate) struct Active(Arc<Memory>);

impl Drop for Active {
    fn drop(&mut self) {
        self.0.active_scans.fetch_sub(1, SeqCst);
    }
}

/// The read-ahead of one partition of a scan.
#[derive(Debug)]
pub(crate) struct Account {
    memory: Arc<Memory>,
    pool: Arc<dyn MemoryPool>,
    is_guarded: bool,
    reservation: MemoryReservation,
    metrics: Option<Arc<Metrics>>,
}

impl Account {
    pub(crate) fn open(
        memory: &Arc<Memory>,
        pool: &Arc<dyn MemoryPool>,
        partition: usize,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let name = format!("ReadAhead[{partition}]");
        let account = Self::new(memory, pool, name, Some(Arc::clone(&metrics)));
        if !account.is_guarded && matches!(pool.memory_limit(), MemoryLimit::Finite(_)) {
            metrics.fallback.add(
                "kept to an eighth of the free memory because the pool cannot reclaim read-ahead",
            );
        }
        account
    }

    /// For what is held outside any scan.
    pub(crate) fn named(memory: &Arc<Memory>, pool: &Arc<dyn MemoryPool>, name: &str) -> Arc<Self> {
        Self::new(memory, pool, name.into(), None)
    }

    fn new(
        memory: &Arc<Memory>,
        pool: &Arc<dyn MemoryPool>,
        name: String,
        metrics: Option<Arc<Metrics>>,
    ) -> Arc<Self> {
        // Reserving behind the guard keeps one scan from evicting another.
        let guard = pool.downcast_ref::<GuardedPool>();
        let (pool, memory) = guard.map_or((pool, memory), |guard| (&guard.inner, &guard.memory));
        Arc::new(Self {
            memory: Arc::clone(memory),
            pool: Arc::clone(pool),
            is_guarded: guard.is_some(),
            // Not spillable: that would shrink every sort's share of a fair pool.
            reservation: MemoryConsumer::new(name).register(pool),
            metrics,
        })
    }

    pub(crate) fn held(&self) -> u64 {
        self.reservation.size() as u64
    }

    /// Lets the pool call `scan` back.
    pub(crate) fn evict_with(&self, scan: Weak<dyn Evict>) {
        if self.is_guarded {
            let mut scans = self.memory.scans.lock();
            scans.retain(|scan| scan.strong_count() > 0);
            scans.push(scan);
        }
    }

    pub(crate) fn activate(&self) -> Active {
        self.memory.active_scans.fetch_add(1, SeqCst);
        Active(Arc::clone(&self.memory))
    }

    pub(crate) fn grant(&self, max_memory: u64) -> Grant {
        let buffered = self.memory.buffered.load(SeqCst);
        let (ceiling, operators) = match self.pool.memory_limit() {
            MemoryLimit::Finite(limit) => {
                let operators = self.memory.operators(&self.pool);
                let parts = match self.is_guarded {
                    true => TUNING.pool_parts,
                    false => TUNING.unguarded_pool_parts,
                };
                let free = (limit as u64).saturating_sub(operators);
                (max_memory.min(free / parts), operators)
            }
            _ => (max_memory, 0),
        };
        Grant {
            ceiling,
            max_memory,
            others: buffered.saturating_sub(self.held()),
            operators,
            active_scans: self.memory.active_scans(),
        }
    }

    /// Reserves `bytes`, unless another scan or an operator has taken them since the `grant`.
    pub(crate) fn charge(self: &Arc<Self>, bytes: u64, grant: &Grant) -> Result<Charge, Refusal> {
        let fits = |buffered: u64| Some(buffered + bytes).filter(|total| *total <= grant.ceiling);
        let buffered = self.memory.buffered.fetch_update(SeqCst, SeqCst, fits);
        buffered.map_err(|_| Refusal::Scans)?;
        let grow = || self.reservation.try_grow(bytes as usize).is_ok();
        let metrics = self.metrics.as_ref();
        if self.memory.reclaimers.load(SeqCst) > 0
            || !(grow() || evict_until(&self.memory.caches, grow))
        {
            self.memory.buffered.fetch_sub(bytes, SeqCst);
            metrics.inspect(|metrics| metrics.pool_refusals.add(1));
            return Err(Refusal::Pool);
        }
        metrics.inspect(|metrics| metrics.peak_staged.set_max(self.reservation.size()));
        let account = Arc::clone(self);
        Ok(Charge { account, bytes })
    }
}

/// Who has the bytes that a scan was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refusal {
    Scans,
    /// Operators, or nobody: a pool need not tell its size.
    Pool,
}

/// Reserved bytes, refunded on drop.
#[derive(Debug)]
pub(crate) struct Charge {
    account: Arc<Account>,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.reservation.shrink(self.bytes as usize);
        self.account.memory.buffered.fetch_sub(self.bytes, SeqCst);
    }
}

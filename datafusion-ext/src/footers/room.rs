//! Keeps the footers in flight within `max_memory` and the pool.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::execution::memory_pool::MemoryPool;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use super::Requester;
use crate::memory::{Account, Charge, Evict, Memory};
use crate::store::Class;

#[derive(Debug)]
pub(super) struct Room {
    account: Arc<Account>,
    max_memory: u64,
    charges: Arc<Charges>,
    reads: AtomicU64,
    freed: Notify,
    /// As many as stock reads at once need no memory, or nothing might ever be read.
    uncharged: Semaphore,
}

/// An operator that takes these does not wait for the reads to end.
#[derive(Debug, Default)]
struct Charges(Mutex<HashMap<u64, Charge>>);

impl Evict for Charges {
    fn evict(&self) -> bool {
        let charges = std::mem::take(&mut *self.0.lock());
        !charges.is_empty()
    }
}

/// The right to read, until it is dropped.
#[derive(Debug)]
pub(super) struct Permit<'a> {
    room: &'a Room,
    read: u64,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Room {
    pub(super) fn new(
        memory: &Arc<Memory>,
        pool: &Arc<dyn MemoryPool>,
        max_memory: u64,
        uncharged: usize,
    ) -> Self {
        let account = Account::named(memory, pool, "ReadAheadFooters");
        let charges = Arc::<Charges>::default();
        account.evict_with(Arc::downgrade(&charges) as _);
        Self {
            account,
            max_memory,
            charges,
            reads: AtomicU64::new(0),
            freed: Notify::new(),
            uncharged: Semaphore::new(uncharged.min(Semaphore::MAX_PERMITS)),
        }
    }

    /// Waits until `bytes` fit, or until stock would read them too.
    pub(super) async fn enter(&self, bytes: u64, requester: &Requester) -> Permit<'_> {
        let read = self.reads.fetch_add(1, Relaxed);
        let charged = async {
            loop {
                let grant = self.account.grant(self.max_memory);
                // The other half is for what is kept of them, and for scans.
                if self.account.held() + bytes <= grant.ceiling / 2
                    && let Ok(charge) = self.account.charge(bytes, &grant)
                {
                    self.charges.0.lock().insert(read, charge);
                    // There may be room for the next as well.
                    return self.freed.notify_one();
                }
                self.freed.notified().await;
            }
        };
        let permit = tokio::select! {
            biased;
            () = charged => None,
            permit = self.uncharged.acquire(), if requester.class == Class::Opening => permit.ok(),
            _ = requester.attention.hurried() => None,
        };
        Permit {
            room: self,
            read,
            _permit: permit,
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let charge = self.room.charges.0.lock().remove(&self.read);
        drop(charge);
        self.room.freed.notify_one();
    }
}

//! Keeps bytes of remote files in memory, by store, path, version and range.
//!
//! The engine has one cache, of `readahead.cache`. For what that doesn't take, a statement has
//! its own, which carries footers and small files from planning to the scan as read-ahead.

mod claims;
mod file;
mod index;
mod size;

use std::sync::{Arc, OnceLock};

use datafusion::execution::memory_pool::MemoryPool;
use object_store::ObjectMeta;
use parking_lot::Mutex;

use crate::memory::{Account, CacheAccount, Charge, Evict, Loan, Memory};
use crate::store::{ObjectKey, Version};
use claims::InFlight;
pub(crate) use file::{CachedFile, Fetched};
use index::Index;

/// A file as it was listed. The time is there for stores whose ETags can come back.
#[derive(Debug, PartialEq, Eq, Hash)]
struct FileKey(ObjectKey, Version, i64);

#[derive(Debug)]
pub(crate) struct ByteCache {
    index: Mutex<Index<Arc<FileKey>, Held>>,
    claims: InFlight,
    automatic_size: OnceLock<u64>,
}

/// An entry's memory.
#[derive(Debug)]
#[expect(dead_code, reason = "held for their `Drop`")]
enum Held {
    Loan(Loan),
    Charge(Charge),
}

impl Default for ByteCache {
    fn default() -> Self {
        Self {
            index: Mutex::new(Index::new(0)),
            claims: InFlight::default(),
            automatic_size: OnceLock::new(),
        }
    }
}

impl ByteCache {
    fn shrink_to(&self, bytes: u64) {
        let removed = self.index.lock().shrink_to(bytes);
        drop(removed);
    }

    fn set_limit(&self, bytes: u64) {
        let removed = self.index.lock().set_limit(bytes);
        drop(removed);
    }
}

impl Evict for ByteCache {
    /// Gives up an eighth, and is asked again if that is too little.
    fn evict(&self) -> bool {
        let bytes = self.index.lock().bytes();
        self.shrink_to(bytes - bytes.div_ceil(8));
        bytes > 0
    }
}

/// A cache, and where the memory for its new entries comes from.
#[derive(Debug, Clone)]
pub(crate) struct Cache {
    bytes: Arc<ByteCache>,
    funds: Funds,
}

#[derive(Debug, Clone)]
enum Funds {
    Spare(Arc<CacheAccount>),
    /// With `max_memory`.
    ReadAhead(Arc<Account>, u64),
}

impl Cache {
    /// The engine's cache, for a session with this `readahead.cache`, which then holds for all.
    /// `None` if that is 0, or if `pool` could not take its memory back.
    pub(crate) fn shared(
        bytes: &Arc<ByteCache>,
        size: Option<u64>,
        pool: &Arc<dyn MemoryPool>,
    ) -> Option<Self> {
        let size = size.unwrap_or_else(|| *bytes.automatic_size.get_or_init(size::automatic));
        bytes.set_limit(size.min(CacheAccount::most(pool)));
        let open = || CacheAccount::open(pool, Arc::downgrade(bytes) as _);
        Some(Self {
            funds: Funds::Spare(Arc::new((size > 0).then(open)??)),
            bytes: Arc::clone(bytes),
        })
    }

    /// A statement's own. It takes no more when it is full, since a scan needs the oldest first.
    pub(crate) fn private(
        memory: &Arc<Memory>,
        pool: &Arc<dyn MemoryPool>,
        max_memory: u64,
    ) -> Self {
        let (bytes, account) = (
            Arc::<ByteCache>::default(),
            Account::named(memory, pool, "ReadAheadFiles"),
        );
        bytes.set_limit(u64::MAX);
        account.evict_with(Arc::downgrade(&bytes) as _);
        let funds = Funds::ReadAhead(account, max_memory);
        Self { bytes, funds }
    }

    /// Whether it takes what scans fetch. A statement's own would hold that for nobody.
    fn is_shared(&self) -> bool {
        matches!(self.funds, Funds::Spare(_))
    }

    /// The bytes that it could take now, and keep for a while.
    pub(crate) fn room(&self) -> u64 {
        match &self.funds {
            Funds::Spare(account) => self.bytes.index.lock().room().min(account.share()),
            Funds::ReadAhead(account, max_memory) => {
                let (grant, held) = (account.grant(*max_memory), account.held());
                let free = grant.ceiling.saturating_sub(grant.others + held);
                // The scans get at least half.
                free.min((grant.ceiling / 2).saturating_sub(held))
            }
        }
    }

    fn reserve(&self, bytes: u64) -> Option<Held> {
        match &self.funds {
            Funds::Spare(account) => {
                let limit = self.bytes.index.lock().limit().min(account.share());
                self.bytes.shrink_to(limit.checked_sub(bytes)?);
                account.borrow(bytes).map(Held::Loan)
            }
            Funds::ReadAhead(..) if bytes > self.room() => None,
            Funds::ReadAhead(account, max_memory) => {
                let charge = account.charge(bytes, &account.grant(*max_memory));
                charge.ok().map(Held::Charge)
            }
        }
    }

    /// The part that is about `file`, which takes only bytes of the version that was listed.
    /// `None` if the listing names none.
    pub(crate) fn versioned(&self, key: ObjectKey, file: &ObjectMeta) -> Option<CachedFile> {
        let listed = Some(Version::of(file)).filter(|version| version.is_named)?;
        Some(CachedFile::new(self, key, file, Some(listed)))
    }

    /// The same for a file that is not rewritten while this cache lives.
    pub(crate) fn unversioned(&self, key: ObjectKey, file: &ObjectMeta) -> CachedFile {
        CachedFile::new(self, key, file, None)
    }
}

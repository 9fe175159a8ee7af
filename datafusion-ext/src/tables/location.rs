//! What a format is given to make a snapshot.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::common::config::TableParquetOptions;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::{ParquetFileReaderFactory, ParquetSource};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_datasource::TableSchema;
use object_store::ObjectStore;
use parking_lot::Mutex;

use super::folder::{Listing, RecentListings};
use super::log_store::LogStore;
use super::{FileCounts, Snapshot, Statement};
use crate::footers::{Footers, TableReaders, Use};
use crate::policy::TUNING;
use crate::store::{Access, Environment};

/// Where a table is, and the means to read it, for one statement.
#[derive(Clone)]
pub struct Location {
    pub(super) place: Arc<Place>,
    pub(super) environment: Environment,
    /// Weak, or each snapshot would keep the one before.
    pub(super) previous: Option<Weak<dyn TableProvider>>,
    /// What the statement has listed of the table's folder already.
    pub(crate) listed: Option<Arc<Listing>>,
    pub(super) counts: Arc<Mutex<FileCounts>>,
    pub(super) recent: Arc<RecentListings>,
    pub(super) purpose: Use,
    /// Whether a folder may start from an earlier listing, which the caller will confirm.
    pub(crate) may_assume: bool,
}

/// The part of a [`Location`] that is the same for all statements.
pub(super) struct Place {
    pub(super) text: String,
    pub(super) options: HashMap<String, String>,
    /// The store that the table was created on.
    pub(super) store: Option<(ObjectStoreUrl, Arc<dyn ObjectStore>)>,
}

impl Place {
    /// A folder's, on the store that `runtime` has for it now.
    pub(super) fn of_url(url: &ListingTableUrl, runtime: &RuntimeEnv) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            text: url.to_string(),
            options: HashMap::new(),
            store: Some((url.object_store(), runtime.object_store(url)?)),
        }))
    }
}

impl Location {
    pub(super) fn new(statement: &Statement, place: &Arc<Place>, purpose: Use) -> Self {
        Self {
            place: Arc::clone(place),
            environment: statement.environment.clone(),
            previous: None,
            listed: None,
            counts: Arc::clone(&statement.counts),
            recent: Arc::clone(&statement.layer.listings),
            purpose,
            may_assume: false,
        }
    }

    /// As the user wrote it.
    pub fn as_str(&self) -> &str {
        &self.place.text
    }

    /// The same as a URL. A local path becomes `file://`.
    pub fn url(&self) -> Result<ListingTableUrl> {
        ListingTableUrl::parse(self.as_str())
    }

    /// The `OPTIONS` of the table's `CREATE`, without the `format.` that the parser puts before a plain name.
    pub fn options(&self) -> &HashMap<String, String> {
        &self.place.options
    }

    /// An earlier statement's snapshot of this table, so that only what is new need be read.
    pub fn previous(&self) -> Option<Snapshot> {
        self.previous.as_ref()?.upgrade()
    }

    /// The store at `url`, for logs, manifests and deletes. Its requests share the limits of
    /// all others. It may remember listings, so it serves this statement alone.
    pub fn store(&self, url: &ObjectStoreUrl) -> Result<Arc<dyn ObjectStore>> {
        let is_own = (self.place.store.as_ref()).is_some_and(|(own, _)| own == url);
        let listed = self.listed.clone().filter(|_| is_own);
        Ok(Arc::new(LogStore::new(self.access(url)?, listed)))
    }

    /// What `FileScanConfigBuilder::new` needs to read Parquet files at `url`, with the session's options.
    pub fn parquet_source(
        &self,
        url: &ObjectStoreUrl,
        schema: TableSchema,
    ) -> Result<(ObjectStoreUrl, ParquetSource)> {
        let options = TableParquetOptions {
            global: self.environment.options.execution.parquet.clone(),
            ..TableParquetOptions::default()
        };
        let hint = options.global.metadata_size_hint;
        let footers = Footers::new(self.access(url)?, Use::ScanImmutable, hint);
        let url = footers.access.url.clone();
        Ok((url, parquet_source(schema, options, TableReaders(footers))))
    }

    /// Adds a scan's files to [`Statement::files`].
    pub fn count_files(&self, listed: usize, pruned: usize) {
        let mut counts = self.counts.lock();
        counts.listed += listed as u64;
        counts.pruned += pruned as u64;
    }

    /// Whether the wait for a listing is worth hiding. On a near store it shows how near that is.
    pub(crate) fn is_far(&self) -> bool {
        let access = self.place.store.as_ref().map(|(url, _)| self.access(url));
        access.and_then(Result::ok).is_some_and(|access| {
            let far = access.settings.min_latency * TUNING.slow_store;
            !access.store.is_local && access.store.estimate().quickest >= far
        })
    }

    pub(crate) fn access(&self, url: &ObjectStoreUrl) -> Result<Access> {
        let objects = match &self.place.store {
            Some((own, objects)) if own == url => Arc::clone(objects),
            _ => self.environment.runtime.object_store(url)?,
        };
        Access::new(&self.environment, url, objects)
    }
}

pub(super) fn parquet_source(
    schema: TableSchema,
    options: TableParquetOptions,
    readers: impl ParquetFileReaderFactory,
) -> ParquetSource {
    let hint = options.global.metadata_size_hint;
    let source = ParquetSource::new(schema)
        .with_table_parquet_options(options)
        .with_parquet_file_reader_factory(Arc::new(readers));
    match hint {
        Some(hint) => source.with_metadata_size_hint(hint),
        None => source,
    }
}

// Options hold secrets.
impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Location").field(&self.place).finish()
    }
}

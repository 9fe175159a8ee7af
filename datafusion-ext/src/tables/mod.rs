//! Opens tables. A [`Statement`] owns a [`Snapshot`] of each, which a [`TableFormat`] makes.

pub(crate) mod folder;
mod location;
mod log_store;
pub(crate) mod logs;
#[cfg(feature = "sql")]
mod open;
mod statement;
mod table;

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use tokio::runtime::Handle;

use crate::engine::Engine;
use crate::settings::{Settings, Tables};
use crate::store::Environment;
use folder::RecentListings;
pub use location::Location;
#[cfg(feature = "sql")]
pub(crate) use open::{Opened, open_url};
pub use statement::{FileCounts, Statement};
pub(crate) use table::{Origin, RecentLogs, Table};

/// A table as one statement sees it: a provider whose schema and files never change.
pub type Snapshot = Arc<dyn TableProvider>;

/// A kind of table. Add one with [`ReadAhead::with_table_format`](crate::ReadAhead::with_table_format).
///
/// Its tables are read-only.
#[async_trait]
pub trait TableFormat: Debug + Send + Sync {
    /// Its name in `STORED AS`. A URL with a Delta or an Iceberg log goes to the
    /// format named `DELTA` or `ICEBERG`.
    fn name(&self) -> &str;

    /// The table as it is now. Called by `CREATE`, and once for each statement that reads it.
    ///
    /// The snapshot's `scan` prunes the files by its filters, and reads the
    /// rest through [`Location::parquet_source`].
    async fn snapshot(&self, session: &dyn Session, location: &Location) -> Result<Snapshot>;
}

/// A session extension. Its clones share what earlier statements have found.
#[derive(Debug, Clone, Default)]
pub(crate) struct TableLayer {
    pub(crate) formats: Vec<Arc<dyn TableFormat>>,
    pub(crate) is_optimistic: bool,
    pub(crate) listings: Arc<RecentListings>,
    pub(crate) logs: Arc<RecentLogs>,
}

impl TableLayer {
    /// `None` if the session is to open its tables as stock does.
    pub(crate) fn of(session: &dyn Session) -> Option<(Arc<Self>, Environment)> {
        let config = session.config();
        let is_on = Settings::of(config).tables == Tables::Lake && Handle::try_current().is_ok();
        let engine = config.get_extension::<Engine>().filter(|_| is_on)?;
        Some((config.get_extension()?, Environment::new(&engine, session)))
    }

    pub(crate) fn format(&self, name: &str) -> Option<&Arc<dyn TableFormat>> {
        let mut formats = self.formats.iter().rev();
        formats.find(|format| format.name().eq_ignore_ascii_case(name))
    }
}

//! A table that is the files of a folder, a glob's matches, or one file.

mod commits;
mod create;
mod files;
mod fit;
mod format;
mod glob;
mod groups;
mod listing;
mod merge;
mod partitions;
mod rule;
mod schema;
mod snapshot;
mod source;
mod summaries;
mod text;
#[cfg(feature = "sql")]
mod url;
mod walk;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::{ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion_catalog_listing::SchemaSource;
use datafusion_datasource_parquet::file_format::ParquetFormat;

use super::{Location, Snapshot, TableFormat};
use crate::store::Environment;
pub(crate) use create::create;
pub(crate) use files::Files;
use glob::Glob;
pub(crate) use listing::{Listing, PAGE, RecentListings};
use rule::Rule;
pub(crate) use snapshot::FolderSnapshot;
pub(crate) use summaries::SummaryReader;
#[cfg(feature = "sql")]
pub(crate) use url::{UrlFolder, open_listed};

#[derive(Debug, Clone)]
pub(crate) struct Folder {
    /// Holds the schema, the options and the URLs. It is never scanned.
    pub(super) shape: Arc<ListingTable>,
    /// The files that the schema was inferred from, in words. `None` if it was declared.
    inferred_from: Option<String>,
}

impl Folder {
    /// DataFusion doesn't record whether `register_parquet` was given its schema, so it counts as declared.
    pub(super) fn of_listing_table(table: &ListingTable, environment: &Environment) -> Self {
        let settings = environment.settings();
        let is_inferred = table.schema_source() == SchemaSource::Inferred;
        let is_sampled =
            settings.schema_files.is_some() && table.options().format.is::<ParquetFormat>();
        Self {
            inferred_from: (is_inferred || is_sampled)
                .then(|| schema::origin(settings.schema_files)),
            shape: Arc::new(table.clone()),
        }
    }

    pub(super) fn first_url(&self) -> &ListingTableUrl {
        &self.shape.table_paths()[0]
    }

    fn format(&self) -> &Arc<dyn FileFormat> {
        &self.shape.options().format
    }

    /// The columns that are in the files, which come before those of the folders.
    fn file_schema(&self) -> Result<SchemaRef> {
        let schema = self.shape.schema();
        let count = schema.fields().len() - self.shape.options().table_partition_cols.len();
        Ok(Arc::new(schema.project(&Vec::from_iter(0..count))?))
    }

    pub(super) fn writable_url(&self) -> Result<&ListingTableUrl> {
        match self.first_url() {
            url if url.get_glob().is_none() && Glob::is_meant(url) => {
                plan_err!("Cannot write to {url}, which is a glob")
            }
            url => Ok(url),
        }
    }

    /// DataFusion's own table, on the store that this one was created on.
    pub(super) fn for_writing(&self, location: &Location) -> Result<ListingTable> {
        let url = self.writable_url()?;
        let (store, access) = (url.object_store(), location.access(&url.object_store())?);
        location.recent.forget_around(&access.key(url.prefix()));
        if access.url == store {
            return Ok(ListingTable::clone(&self.shape));
        }
        let moved = url
            .as_str()
            .replacen(store.as_str(), access.url.as_str(), 1);
        let config = ListingTableConfig::new(ListingTableUrl::parse(moved)?)
            .with_listing_options(self.shape.options().clone())
            .with_schema(self.shape.schema());
        ListingTable::try_new(config)
    }
}

#[async_trait]
impl TableFormat for Folder {
    fn name(&self) -> &str {
        "FOLDER"
    }

    /// Sends no request: a scan lists only the folders that its filters keep.
    async fn snapshot(&self, _: &dyn Session, location: &Location) -> Result<Snapshot> {
        let files = Files::new(location, self.shape.table_paths(), Some(self.format()))?;
        Ok(Arc::new(FolderSnapshot::new(self.clone(), Arc::new(files))))
    }
}

/// `format`, if we read its footers. Keys, and dictionaries by encoding, are left to DataFusion.
pub(crate) fn plain_parquet(format: &dyn FileFormat) -> Option<&ParquetFormat> {
    format.downcast_ref::<ParquetFormat>().filter(|format| {
        let (crypto, global) = (&format.options().crypto, &format.options().global);
        crypto.file_decryption.is_none()
            && crypto.factory_id.is_none()
            && !global.enable_rle_to_dictionary
    })
}

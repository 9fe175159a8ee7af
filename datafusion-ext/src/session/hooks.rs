//! Answers DataFusion while it opens a listing table itself, as in `read_parquet`. No state is kept.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion_datasource::url::FileLister;
use datafusion_datasource_parquet::file_format::{FooterSource, ParquetFormat};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};

use crate::footers::{Footers, Use};
use crate::store::Access;
use crate::tables::folder::{Files, SummaryReader, plain_parquet};
use crate::tables::{Statement, TableLayer};

#[derive(Debug)]
pub(super) struct Hooks;

#[async_trait]
impl FileLister for Hooks {
    /// Leaves the prefix out, which DataFusion spells from a filter's values: `hour=7` for `hour=07`.
    async fn list(
        &self,
        session: &dyn Session,
        store: &dyn ObjectStore,
        url: &ListingTableUrl,
        _: Option<&Path>,
        extension: &str,
    ) -> Result<Option<Vec<ObjectMeta>>> {
        // A caller may bring a store of its own.
        let is_registered = session
            .runtime_env()
            .object_store(url)
            .is_ok_and(|registered| {
                std::ptr::addr_eq(registered.as_ref(), store)
                    || registered.to_string() == store.to_string()
            });
        let Some(statement) = Statement::begin(session).filter(|_| is_registered) else {
            return Ok(None);
        };
        let location = statement.location_of(url, Use::Footers)?;
        let files = Files::new(&location, std::slice::from_ref(url), None)?;
        files.named(session, extension).await.map(Some)
    }
}

#[async_trait]
impl FooterSource for Hooks {
    async fn infer_schema(
        &self,
        format: &ParquetFormat,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<Option<SchemaRef>> {
        let Some((_, environment)) = TableLayer::of(session) else {
            return Ok(None);
        };
        let Some((url, format)) =
            (environment.engine.identities.url(store)).zip(plain_parquet(format))
        else {
            return Ok(None);
        };
        let access = Access::new(&environment, &url, Arc::clone(store))?;
        let sample = access.settings.schema_files;
        let footers = Footers::new(access, Use::Footers, format.metadata_size_hint());
        let mut files = files.to_vec();
        files.sort_by(|a, b| a.location.cmp(&b.location));
        SummaryReader::new(&footers, format)
            .schema(&files, sample)
            .await
            .map(Some)
    }
}

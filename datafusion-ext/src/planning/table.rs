//! Opens a Parquet table in as few round trips as its layout allows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::Result;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::logical_expr::CreateExternalTable;

use super::adaptive_state;
use super::answers::Answers;
use super::footers::cache_footers;
use crate::store::is_local;

#[derive(Debug)]
pub(super) struct ReadAheadTableFactory(pub(super) Arc<dyn TableProviderFactory>);

#[async_trait]
impl TableProviderFactory for ReadAheadTableFactory {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let locations = command.locations.iter();
        let urls: Vec<_> = locations
            .filter_map(|location| ListingTableUrl::parse(location).ok())
            .filter(|url| !is_local(&url.object_store()))
            .map(|url| url.with_table_ref(command.name.clone()))
            .collect();
        let reads_footers =
            command.schema.fields().is_empty() || session.config().collect_statistics();
        let Some(state) = adaptive_state(session).filter(|_| reads_footers && !urls.is_empty())
        else {
            return self.0.create(session, command).await;
        };

        let footer_hint = state.config_options().execution.parquet.metadata_size_hint;
        let files: Vec<_> = urls
            .iter()
            .filter(|url| !url.is_collection())
            .cloned()
            .collect();
        let answers = Answers::fetch(state, &files, footer_hint).await;
        for url in urls
            .iter()
            .filter(|url| url.is_collection() || answers.is_absent(url))
        {
            // The factory meets any error again, and reports it as it always has.
            if let Err(error) = cache_footers(&answers.state, url).await {
                tracing::debug!(%url, %error, "footers not read ahead");
            }
        }
        self.0.create(&answers.state, command).await
    }
}

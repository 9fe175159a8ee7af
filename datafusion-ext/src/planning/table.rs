//! Runs a `CREATE EXTERNAL TABLE` as one statement: one listing, and no footer that the schema doesn't need.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::Result;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use futures::future::join_all;

use super::active_state;
use super::footers::Use;
use super::hooks::Tables;
use super::listing::Glob;
use super::statement::Statement;

#[derive(Debug)]
pub(super) struct ReadAheadTableFactory(pub(super) Arc<dyn TableProviderFactory>);

#[async_trait]
impl TableProviderFactory for ReadAheadTableFactory {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let Some((state, tables)) =
            active_state(session).zip(session.config().get_extension::<Tables>())
        else {
            return self.0.create(session, command).await;
        };
        let declares_schema = !command.schema.fields().is_empty();
        let statement = Statement::new(
            state,
            Arc::clone(&tables.shared),
            Use::Footers,
            Some(declares_schema),
        );
        let mut state = statement.state();
        // A query gathers them, for the files that it needs.
        state
            .config_mut()
            .options_mut()
            .execution
            .collect_statistics = false;

        let mut command = command.clone();
        if !declares_schema || !command.table_partition_cols.is_empty() {
            let locations = command
                .locations
                .iter()
                .map(|location| look_at(&state, &command, location));
            command.locations = join_all(locations).await;
        }
        let table = self.0.create(&state, &command).await;
        if table.is_err()
            && let Some(listings) = session.runtime_env().cache_manager.get_list_files_cache()
        {
            listings.drop_table_entries(&command.name)?;
        }
        table
    }
}

/// Lists `location` for the factory, if that has several or a glob. Returns a glob as a folder,
/// since only those can have partitions. The factory meets any error again.
async fn look_at(state: &SessionState, command: &CreateExternalTable, location: &str) -> String {
    if let Ok(url) = ListingTableUrl::parse(location)
        && (command.locations.len() > 1 || Glob::of(&url).is_some())
        && let url = url.with_table_ref(command.name.clone())
        && let Ok(store) = state.runtime_env().object_store(&url)
        && url.list_all_files(state, &store, "").await.is_ok()
        && url.notes().root.get().is_some()
    {
        return format!("{}/", super::location_key(&url));
    }
    location.into()
}

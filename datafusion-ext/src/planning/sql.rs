//! Opens all the files and folders that a SQL statement names together.

use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::common::{Result, TableReference};
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use futures::future::try_join_all;

use super::active_state;
use super::note::Note;

/// Does what [`SessionState::statement_to_plan`] does, but opens the statement's
/// tables at once, where DataFusion opens one `FROM 'url'` after another.
///
/// ```
/// # use datafusion::prelude::SessionContext;
/// # async fn query(ctx: &SessionContext) -> datafusion::common::Result<()> {
/// let (state, sql) = (ctx.state(), "SELECT * FROM 's3://b/a/' JOIN 's3://b/c/' USING (id)");
/// let statement = state.sql_to_statement(sql, &Default::default())?;
/// let plan = datafusion_readahead::statement_to_plan(&state, statement).await?;
/// ctx.execute_logical_plan(plan).await?.show().await
/// # }
/// ```
pub async fn statement_to_plan(state: &SessionState, statement: Statement) -> Result<LogicalPlan> {
    let names = state.resolve_table_references(&statement)?;
    let urls = names.iter().filter(|name| is_url(name));
    // Those are made from the whole catalog.
    let lists_tables = names
        .iter()
        .any(|name| name.schema() == Some("information_schema"));
    if active_state(state).is_none() || urls.count() < 2 || lists_tables {
        return state.statement_to_plan(statement).await;
    }
    let tables = names.iter().map(|name| async move {
        match state.schema_for_ref(name.clone()) {
            Ok(schema) => schema.table(name.table()).await,
            Err(_) => Ok(None),
        }
    });
    let tables = try_join_all(tables.collect::<Vec<_>>()).await?;
    let catalogs = MemoryCatalogProviderList::new();
    for (name, table) in names.into_iter().zip(tables) {
        if let Some(table) = table {
            // It may have waited long for the others.
            let opened = table
                .downcast_ref::<ListingTable>()
                .filter(|_| is_url(&name));
            for url in opened.into_iter().flat_map(ListingTable::table_paths) {
                Note::of(url).renew();
            }
            register(&catalogs, state, name, table)?;
        }
    }
    let mut state = state.clone();
    state.register_catalog_list(Arc::new(catalogs));
    state.statement_to_plan(statement).await
}

fn is_url(name: &TableReference) -> bool {
    name.table().contains("://")
}

fn register(
    catalogs: &MemoryCatalogProviderList,
    state: &SessionState,
    name: TableReference,
    table: Arc<dyn TableProvider>,
) -> Result<()> {
    let defaults = &state.config_options().catalog;
    let name = name.resolve(&defaults.default_catalog, &defaults.default_schema);
    let catalog = catalogs.catalog(&name.catalog).unwrap_or_else(|| {
        let catalog: Arc<dyn CatalogProvider> = Arc::new(MemoryCatalogProvider::new());
        catalogs.register_catalog(name.catalog.to_string(), Arc::clone(&catalog));
        catalog
    });
    let schema: Arc<dyn SchemaProvider> =
        (catalog.schema(&name.schema)).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
    catalog.register_schema(&name.schema, Arc::clone(&schema))?;
    if !schema.table_exist(&name.table) {
        schema.register_table(name.table.to_string(), table)?;
    }
    Ok(())
}

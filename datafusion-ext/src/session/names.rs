//! The tables that a SQL statement names, opened together.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, DynamicFileCatalog, MemoryCatalogProvider,
    MemoryCatalogProviderList, MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::common::{DataFusionError, ParamValues, Result, TableReference};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast;
use futures::future::{join_all, try_join_all};

use super::sql::bind;
use crate::footers::Use;
use crate::tables::folder::UrlFolder;
use crate::tables::{Opened, Statement, Table, open_url};

pub(super) struct Names<'a> {
    pub(super) state: &'a SessionState,
    statement: &'a Statement,
    pub(super) parsed: &'a parser::Statement,
    params: Option<&'a ParamValues>,
    tables: Vec<(TableReference, Arc<dyn TableProvider>)>,
    /// Those whose schema is still to be found.
    pub(super) folders: Vec<(TableReference, UrlFolder)>,
    /// No error yet: the statement may be about to create a table of that name.
    failures: Vec<(TableReference, Arc<DataFusionError>)>,
}

enum Found {
    /// As DataFusion would find it.
    InCatalog(Option<Arc<dyn TableProvider>>),
    Opened(Opened),
}

async fn find(state: &SessionState, statement: &Statement, name: &TableReference) -> Result<Found> {
    let (Ok(schema), text) = (state.schema_for_ref(name.clone()), name.table()) else {
        return Ok(Found::InCatalog(None));
    };
    if state.catalog_list().is::<DynamicFileCatalog>() && !schema.table_exist(text) {
        match open_url(state, statement, text).await? {
            Opened::Nothing(_) if !text.contains(['/', '.']) => {}
            opened => return Ok(Found::Opened(opened)),
        }
    }
    let provider = schema.table(text).await?;
    match provider
        .as_ref()
        .and_then(|provider| provider.downcast_ref::<Table>())
    {
        // Its log may have changed its columns.
        Some(table) if table.has_log() => {
            let location = statement.location(&table.origin, Use::Scan);
            let now = Table::open(state, statement, &table.origin, location).await?;
            let definition = table.get_table_definition().map(Into::into);
            Ok(Found::Opened(Opened::Table(
                now.with_definition(definition),
            )))
        }
        _ => Ok(Found::InCatalog(provider)),
    }
}

impl<'a> Names<'a> {
    /// `None` if DataFusion finds them as well by itself.
    pub(super) async fn open(
        state: &'a SessionState,
        statement: &'a Statement,
        parsed: &'a parser::Statement,
        params: Option<&'a ParamValues>,
    ) -> Result<Option<Self>> {
        let reads_nothing = match parsed {
            parser::Statement::CreateExternalTable(_) => true,
            parser::Statement::Statement(sql) => matches!(**sql, ast::Statement::Drop { .. }),
            _ => false,
        };
        let references = state.resolve_table_references(parsed)?;
        // Those are made from the whole catalog.
        let lists_tables =
            (references.iter()).any(|name| name.schema() == Some("information_schema"));
        if reads_nothing || lists_tables {
            return Ok(None);
        }
        let found = references.iter().map(|name| find(state, statement, name));
        let found = join_all(found.collect::<Vec<_>>()).await;
        if found
            .iter()
            .all(|found| matches!(found, Ok(Found::InCatalog(_))))
        {
            return Ok(None);
        }
        let (mut tables, mut folders, mut failures) = (vec![], vec![], vec![]);
        for (name, found) in references.into_iter().zip(found) {
            match found {
                Ok(Found::InCatalog(table)) => tables.extend(table.map(|table| (name, table))),
                Ok(Found::Opened(Opened::Table(table))) => {
                    tables.push((name, Arc::new(table) as _))
                }
                Ok(Found::Opened(Opened::Folder(folder))) => folders.push((name, *folder)),
                Ok(Found::Opened(Opened::Nothing(error))) | Err(error) => {
                    failures.push((name, Arc::new(error)))
                }
            }
        }
        Ok(Some(Self {
            state,
            statement,
            parsed,
            params,
            tables,
            folders,
            failures,
        }))
    }

    /// Completes `known`, which has an entry for each folder, with the schemas of all their files.
    pub(super) async fn with_whole_schemas(
        &self,
        known: Vec<Option<SchemaRef>>,
    ) -> Result<Vec<SchemaRef>> {
        let schemas = self
            .folders
            .iter()
            .zip(known)
            .map(|((_, folder), known)| async move {
                match known {
                    Some(schema) => Ok(schema),
                    None => folder.whole_schema(self.state).await,
                }
            });
        try_join_all(schemas.collect::<Vec<_>>()).await
    }

    /// Plans the statement with these schemas for its folders.
    pub(super) async fn plan(&self, schemas: &[SchemaRef]) -> Result<LogicalPlan> {
        let catalogs = MemoryCatalogProviderList::new();
        for (name, table) in &self.tables {
            self.register(&catalogs, name, Arc::clone(table))?;
        }
        for ((name, folder), schema) in self.folders.iter().zip(schemas) {
            let table = folder.table(self.statement, Arc::clone(schema))?;
            self.register(&catalogs, name, Arc::new(table))?;
        }
        let mut state = self.state.clone();
        state.register_catalog_list(Arc::new(catalogs));
        let plan = state.statement_to_plan(self.parsed.clone()).await;
        bind(plan.map_err(|error| self.cause_of(error))?, self.params)
    }

    /// Why a table is missing, if `error` is about one that could not be opened.
    fn cause_of(&self, error: DataFusionError) -> DataFusionError {
        let message = error.to_string();
        let failure = (self.failures.iter()).find(|(name, _)| message.contains(name.table()));
        failure.map_or(error, |(_, cause)| {
            DataFusionError::Shared(Arc::clone(cause))
        })
    }

    fn register(
        &self,
        catalogs: &MemoryCatalogProviderList,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
    ) -> Result<()> {
        let defaults = &self.state.config_options().catalog;
        let name = (name.clone()).resolve(&defaults.default_catalog, &defaults.default_schema);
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
}

//! Runs a `CREATE EXTERNAL TABLE` as one statement.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;

use crate::footers::Use;
use crate::tables::{Origin, Statement, Table, TableFormat, TableLayer, folder};

/// A factory of the user's own stays.
pub(super) fn install(
    factories: &mut HashMap<String, Arc<dyn TableProviderFactory>>,
    layer: &TableLayer,
) {
    // The trait has no downcast.
    let stock = format!("{:?}", DefaultTableFactory::new());
    for factory in factories.values_mut() {
        if format!("{factory:?}") == stock {
            *factory = Arc::new(FolderFactory(Arc::clone(factory)));
        }
    }
    for format in &layer.formats {
        let factory = Arc::new(FormatFactory(Arc::clone(format)));
        factories.insert(format.name().to_uppercase(), factory);
    }
}

/// Holds DataFusion's own, for streams and for `readahead.tables = stock`.
#[derive(Debug)]
struct FolderFactory(Arc<dyn TableProviderFactory>);

#[async_trait]
impl TableProviderFactory for FolderFactory {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let is_stream = command.unbounded
            || command.options.iter().any(|(name, value)| {
                name.eq_ignore_ascii_case("unbounded") && value.eq_ignore_ascii_case("true")
            });
        if !is_stream
            && let Some(state) = session.as_any().downcast_ref::<SessionState>()
            && let Some(statement) = Statement::current(session)
            && let Some(format) = state.get_file_format_factory(&command.file_type)
        {
            let format = format.create(state, &command.options)?;
            return Ok(Arc::new(
                folder::create(state, &statement, command, format).await?,
            ));
        }
        self.0.create(session, command).await
    }
}

#[derive(Debug)]
struct FormatFactory(Arc<dyn TableFormat>);

#[async_trait]
impl TableProviderFactory for FormatFactory {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let name = self.0.name();
        let [text] = &command.locations[..] else {
            return plan_err!("A table STORED AS {name} has one location");
        };
        if !command.schema.fields().is_empty()
            || !command.table_partition_cols.is_empty()
            || !command.order_exprs.is_empty()
            || command.unbounded
        {
            return plan_err!(
                "A table STORED AS {name} takes its columns, partitions and order from its log: \
                 give only LOCATION and OPTIONS"
            );
        }
        let statement = Statement::even_if_stock(session)?;
        let origin = Origin::logged(&self.0, text, &command.options, session.runtime_env());
        let location = statement.location(&origin, Use::Footers);
        let table = Table::open(session, &statement, &origin, location).await?;
        Ok(Arc::new(table.with_definition(command.definition.clone())))
    }
}

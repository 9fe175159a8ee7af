//! Where statements begin: the query planner, the `CREATE` factory and `ReadAhead::sql`.

mod factory;
pub(crate) mod guards;
mod hooks;
#[cfg(feature = "sql")]
mod names;
#[cfg(feature = "sql")]
mod narrow;
mod optimistic;
mod planner;
mod scans;
#[cfg(feature = "sql")]
mod sql;
mod writes;

use std::any::Any;
use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionConfig;
use datafusion_datasource::url::SessionFileLister;
use datafusion_datasource_parquet::file_format::SessionFooterSource;

use crate::tables::TableLayer;
pub use guards::restore_plan;
use hooks::Hooks;
use planner::ReadAheadPlanner;
#[cfg(feature = "sql")]
pub use sql::{Sql, statement_to_plan};

pub(crate) fn install(builder: &mut SessionStateBuilder, layer: TableLayer) {
    factory::install(builder.table_factories().get_or_insert_default(), &layer);
    let config = builder.config().get_or_insert_with(SessionConfig::new);
    config.set_extension(Arc::new(SessionFileLister(Arc::new(Hooks))));
    config.set_extension(Arc::new(SessionFooterSource(Arc::new(Hooks))));
    config.set_extension(Arc::new(layer));

    let planner = builder.query_planner();
    let is_installed = planner
        .as_deref()
        .is_some_and(|planner| (planner as &dyn Any).is::<ReadAheadPlanner>());
    if !is_installed {
        *planner = Some(Arc::new(ReadAheadPlanner(planner.take())));
    }
}

//! Lets a path or a URL stand for a table, without a folder taking a table's name.
//!
//! `CREATE` asks the catalog whether its name is free, and DataFusion's own answer looks in the
//! working directory. A query still reads a folder by its bare name, since `ReadAhead::sql` opens it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{DynamicFileCatalog, TableProvider, UrlTableFactory};
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::prelude::SessionContext;

/// In place of `SessionContext::enable_url_table`.
pub(super) fn enable(ctx: &SessionContext) {
    let stock = DynamicListTableFactory::default();
    stock.session_store().with_state(ctx.state_weak_ref());
    let catalogs = Arc::clone(ctx.state().catalog_list());
    let factory = Arc::new(Factory { stock });
    ctx.register_catalog_list(Arc::new(DynamicFileCatalog::new(catalogs, factory)));
}

pub(super) fn open_as_stock(options: &ConfigOptions) -> bool {
    let mut settings = options.entries().into_iter();
    settings.any(|entry| entry.key == "readahead.tables" && entry.value.as_deref() == Some("stock"))
}

#[derive(Debug)]
struct Factory {
    stock: DynamicListTableFactory,
}

impl Factory {
    fn is_stock(&self) -> bool {
        let state = self.stock.session_store().get_session().upgrade();
        state.is_some_and(|state| open_as_stock(state.read().config().options()))
    }
}

#[async_trait]
impl UrlTableFactory for Factory {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if name.contains(['/', '.']) || self.is_stock() {
            return self.stock.try_new(name).await;
        }
        Ok(None)
    }
}

//! Guards a scan that was not planned here.

use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::common::Result;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::utils::collect_columns;
use object_store::path::Path;

use super::{Int96Adapters, as_bytes};
use crate::footers::{PrepareFooter, with_prepared_footers};
use crate::table_source::with_parquet_source;

/// `scan`, reading `INT96` as a folder's does. `None` if the user has chosen a unit for it.
pub(crate) fn guard(scan: &FileScanConfig, source: &ParquetSource) -> Option<FileScanConfig> {
    if source.table_parquet_options().global.coerce_int96.is_some() {
        return None;
    }
    let mut used = source.projection()?.column_indices();
    let filtered = source.filter().as_ref().map(collect_columns);
    used.extend(filtered.iter().flatten().map(|column| column.index()));
    let stored = source.table_schema().file_schema().fields();
    let used = used.into_iter().filter_map(|at| stored.get(at).cloned());
    let mut guarded =
        with_parquet_source(scan, with_prepared_footers(source, Used(used.collect()))?);
    guarded.expr_adapter_factory = Some(Int96Adapters::around(scan.expr_adapter_factory.as_ref()));
    Some(guarded)
}

#[derive(Debug)]
struct Used(Fields);

impl PrepareFooter for Used {
    fn prepare(&self, _: &Path, footer: Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>> {
        Ok(as_bytes(footer, &self.0)?)
    }
}

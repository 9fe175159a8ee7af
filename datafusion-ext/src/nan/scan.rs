//! Gives a scan that filters on floats only the bounds that hold for its filter.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::logical_expr::Operator;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{
    PhysicalExpr, PhysicalExprSimplifier, conjunction, split_conjunction,
};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapterFactory,
};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion_datasource::{PartitionedFile, TableSchema};
use object_store::path::Path;

use super::drops_nan;
use super::footer::{Cover, cover, floats, without_false_bounds};
use crate::footers::{PrepareFooter, with_prepared_footers};

/// What is to take the place of `source` in `scan`. `None` if it filters on no float.
pub(crate) fn guard(scan: &FileScanConfig, source: &ParquetSource) -> Option<ParquetSource> {
    let (filter, table) = (source.filter()?, source.table_schema());
    let stored = table.file_schema();
    let is_stored_float = |column: &Column| {
        (stored.fields().get(column.index())).is_some_and(|field| is_float(field.data_type()))
    };
    let mut columns = Vec::from_iter(collect_columns(&filter).into_iter().filter(is_stored_float));
    if columns.is_empty() {
        return None;
    }
    columns.sort_by_key(Column::index);

    let mut conjuncts = Vec::from_iter(split_conjunction(&filter).into_iter().cloned());
    for column in &columns {
        let mut files = scan.file_groups.iter().flat_map(|group| group.iter());
        let unprovable = unprovable(column);
        if !files.all(|file| has_bounds(file, column)) && !conjuncts.contains(&unprovable) {
            conjuncts.push(unprovable);
        }
    }
    let default = || Arc::new(DefaultPhysicalExprAdapterFactory) as _;
    let floats = FilteredFloats {
        columns,
        filter,
        table: table.clone(),
        max_in_list_size: source.table_parquet_options().global.max_in_list_size,
        adapters: scan.expr_adapter_factory.clone().unwrap_or_else(default),
    };
    with_prepared_footers(&source.with_predicate(conjunction(conjuncts)), floats)
}

fn is_float(kind: &DataType) -> bool {
    match kind {
        DataType::Dictionary(_, values) => values.is_floating(),
        other => other.is_floating(),
    }
}

/// Our tables give a file bounds only where it has no NaN.
fn has_bounds(file: &PartitionedFile, column: &Column) -> bool {
    let statistics = file.statistics.as_ref();
    let known = statistics.and_then(|known| known.column_statistics.get(column.index()));
    known.is_some_and(|known| known.max_value.get_value().is_some())
}

/// True of every row, but not provably so from bounds. Without it, the scan would not
/// filter a row group whose numbers all pass, and would return its NaN too.
fn unprovable(column: &Column) -> Arc<dyn PhysicalExpr> {
    let column = || Arc::new(column.clone());
    Arc::new(BinaryExpr::new(
        column(),
        Operator::IsNotDistinctFrom,
        column(),
    ))
}

/// The float columns in a scan's filter.
#[derive(Debug)]
struct FilteredFloats {
    columns: Vec<Column>,
    filter: Arc<dyn PhysicalExpr>,
    table: TableSchema,
    max_in_list_size: usize,
    adapters: Arc<dyn PhysicalExprAdapterFactory>,
}

impl FilteredFloats {
    /// With the values that subqueries and joins have given the filter by now.
    fn pruning(&self) -> Option<Arc<PruningPredicate>> {
        let schema = self.table.table_schema();
        let filter = PhysicalExprSimplifier::new(schema).simplify(Arc::clone(&self.filter));
        PruningPredicateBuilder::new()
            .with_file_schema(Arc::clone(schema))
            .with_max_in_list_size(self.max_in_list_size)
            .build(filter.ok()?)
    }

    /// What their bounds must cover, by their names in a file, which a table may have changed since.
    fn needs(&self, footer: &ParquetMetaData) -> Result<Vec<(String, Cover)>> {
        let (file, table) = (footer.file_metadata(), self.table.file_schema());
        let stored = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
        let adapter = self.adapters.create(Arc::clone(table), Arc::new(stored))?;
        let (pruning, mut needs) = (self.pruning(), vec![]);
        for column in &self.columns {
            let need = match &pruning {
                Some(filter) if drops_nan(filter, column.index()) => Cover::Numbers,
                _ => Cover::Everything,
            };
            let sources = collect_columns(&adapter.rewrite(Arc::new(column.clone()))?);
            needs.extend(sources.iter().map(|source| (source.name().into(), need)));
        }
        Ok(needs)
    }
}

impl PrepareFooter for FilteredFloats {
    fn prepare(&self, _: &Path, footer: Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>> {
        if floats(&footer).all(|(leaf, _)| cover(&footer, leaf) == Cover::Everything) {
            return Ok(footer);
        }
        // The scan may have a schema for the file that fits where this one doesn't.
        let needs = self.needs(&footer).ok();
        let unmet = floats(&footer).filter_map(|(leaf, name)| {
            let need = needs.as_ref().map_or(Some(Cover::Everything), |needs| {
                let own = needs.iter().filter(|(other, _)| other == name);
                own.map(|(_, need)| *need).max()
            })?;
            (cover(&footer, leaf) < need).then_some((leaf, need))
        });
        Ok(match &Vec::from_iter(unmet)[..] {
            [] => footer,
            unmet => Arc::new(without_false_bounds(&footer, unmet)?),
        })
    }
}

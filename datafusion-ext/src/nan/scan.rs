//! Gives a scan that filters on floats only the bounds that hold for its filter.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::logical_expr::Operator;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapterFactory,
};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion_datasource::PartitionedFile;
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

    let pruning = PruningPredicateBuilder::new()
        .with_file_schema(Arc::clone(table.table_schema()))
        .with_max_in_list_size(source.table_parquet_options().global.max_in_list_size)
        .build(Arc::clone(&filter));
    let mut conjuncts = Vec::from_iter(split_conjunction(&filter).into_iter().cloned());
    let mut needs = vec![];
    for column in columns {
        let is_dropped = (pruning.as_ref()).is_some_and(|filter| drops_nan(filter, column.index()));
        let mut files = scan.file_groups.iter().flat_map(|group| group.iter());
        if is_dropped && !files.all(|file| has_bounds(file, &column)) {
            let unprovable = unprovable(&column);
            if !conjuncts.contains(&unprovable) {
                conjuncts.push(unprovable);
            }
        }
        let need = match is_dropped {
            true => Cover::Numbers,
            false => Cover::Everything,
        };
        needs.push((column, need));
    }
    let default = || Arc::new(DefaultPhysicalExprAdapterFactory) as _;
    let needs = Needs {
        needs,
        schema: Arc::clone(stored),
        adapters: scan.expr_adapter_factory.clone().unwrap_or_else(default),
    };
    with_prepared_footers(&source.with_predicate(conjunction(conjuncts)), needs)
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

/// What the bounds of each float in a scan's filter must cover.
#[derive(Debug)]
struct Needs {
    needs: Vec<(Column, Cover)>,
    schema: SchemaRef,
    adapters: Arc<dyn PhysicalExprAdapterFactory>,
}

impl Needs {
    /// The same by the names in a file, which a table may have changed since.
    fn in_file(&self, footer: &ParquetMetaData) -> Result<Vec<(String, Cover)>> {
        let file = footer.file_metadata();
        let stored = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
        let adapter = (self.adapters).create(Arc::clone(&self.schema), Arc::new(stored))?;
        let mut needs = vec![];
        for (column, need) in &self.needs {
            let sources = collect_columns(&adapter.rewrite(Arc::new(column.clone()))?);
            needs.extend(sources.iter().map(|source| (source.name().into(), *need)));
        }
        Ok(needs)
    }
}

impl PrepareFooter for Needs {
    fn prepare(&self, _: &Path, footer: Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>> {
        if floats(&footer).all(|(leaf, _)| cover(&footer, leaf) == Cover::Everything) {
            return Ok(footer);
        }
        // The scan may have a schema for the file that fits where this one doesn't.
        let needs = self.in_file(&footer).ok();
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

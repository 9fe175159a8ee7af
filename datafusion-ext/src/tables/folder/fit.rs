//! Checks a file against its table, and gives its statistics in the table's terms.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics, plan_err};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use object_store::path::Path;

use super::merge::widen;
use crate::footers::{PrepareFooter, SchemaOptions, Summary};
use crate::int96;

/// The columns that a scan uses, which each of its files must be able to give.
#[derive(Debug, Clone)]
pub(super) struct Fit {
    pub(super) columns: Fields,
    /// What to say of a file with a wider type. `None` if the user has declared the types.
    pub(super) inferred_from: Option<String>,
}

impl Fit {
    /// The file's `int96` columns are read in whichever unit the table has.
    pub(super) fn check(&self, path: &Path, file: &Schema, int96: &[String]) -> Result<()> {
        let is_checked = |column: &&FieldRef| {
            !int96.contains(column.name()) || !matches!(column.data_type(), DataType::Timestamp(..))
        };
        let columns = self.columns.iter().filter(is_checked).cloned().collect();
        self.check_fields(path, &columns, file.fields())
    }

    fn check_fields(&self, path: &Path, table: &Fields, file: &Fields) -> Result<()> {
        let by_name: HashMap<_, _> = file.iter().map(|field| (field.name(), field)).collect();
        for column in table {
            let name = column.name();
            if let Some(field) = by_name.get(name) {
                self.check_type(path, name, column.data_type(), field.data_type())?;
                continue;
            }
            let lower = name.to_lowercase();
            if let Some(other) = file.iter().find(|f| f.name().to_lowercase() == lower) {
                let other = other.name();
                return plan_err!(
                    "{path} has a column \"{other}\" where its table has \"{name}\", which would \
                     be read as NULL. Give both one spelling; a declared name keeps its case in quotes"
                );
            }
        }
        Ok(())
    }

    fn check_type(&self, path: &Path, name: &str, table: &DataType, file: &DataType) -> Result<()> {
        use DataType::*;
        let is_text = |kind: &DataType| match kind {
            Dictionary(_, values) => values.is_string(),
            other => other.is_string(),
        };
        match (table, file, &self.inferred_from) {
            _ if table == file => Ok(()),
            (Struct(table), Struct(file), _) => self.check_fields(path, table, file),
            (List(a) | LargeList(a), List(b) | LargeList(b), _) | (Map(a, _), Map(b, _), _) => {
                self.check_type(path, name, a.data_type(), b.data_type())
            }
            // An integer that doesn't fit fails its cast.
            _ if table.is_integer() && file.is_integer() || is_text(table) && is_text(file) => {
                Ok(())
            }
            (_, _, Some(source)) if widen(table, file).as_ref() != Some(table) => plan_err!(
                "{path} does not fit the schema taken from {source}: its column {name} is {file}, \
                 not {table}. Create the table again, declare its schema, or rewrite the file"
            ),
            _ => Ok(()),
        }
    }
}

/// Whether every value that can be cast from one to the other keeps its place in their order.
fn keeps_order(file: &DataType, table: &DataType) -> bool {
    file.is_integer() && table.is_integer()
        || file.is_string() && table.is_string()
        || widen(table, file).as_ref() == Some(table)
}

/// The statistics and the order of a file, for a table with these `columns`.
pub(super) fn in_table(summary: &Summary, columns: &Schema) -> (Statistics, Option<LexOrdering>) {
    let (mut statistics, own) = (summary.statistics(), summary.schema.fields());
    let is_alike =
        |(a, b): (&Arc<Field>, &Arc<Field>)| (a.name(), a.data_type()) == (b.name(), b.data_type());
    if own.len() == columns.fields().len() && own.iter().zip(columns.fields()).all(is_alike) {
        return (statistics, summary.ordering.clone());
    }
    let known = own
        .iter()
        .zip(std::mem::take(&mut statistics.column_statistics));
    let mut known: HashMap<_, _> = known.map(|(f, known)| (f.name(), (f, known))).collect();
    let column = |column: &Arc<Field>| match known.remove(column.name()) {
        Some((field, known)) if field.data_type() == column.data_type() => known,
        Some((field, known)) if keeps_order(field.data_type(), column.data_type()) => {
            let cast = |bound: Precision<ScalarValue>| {
                bound.cast_to(column.data_type()).unwrap_or_default()
            };
            ColumnStatistics {
                null_count: known.null_count,
                min_value: cast(known.min_value),
                max_value: cast(known.max_value),
                byte_size: known.byte_size.to_inexact(),
                ..ColumnStatistics::new_unknown()
            }
        }
        _ => ColumnStatistics::new_unknown(),
    };
    statistics.column_statistics = columns.fields().iter().map(column).collect();
    statistics.calculate_total_byte_size(columns);

    let sort = |sort: &PhysicalSortExpr| {
        let field = own.get(sort.expr.downcast_ref::<Column>()?.index())?;
        let (position, column) = columns.column_with_name(field.name())?;
        let expr = Arc::new(Column::new(column.name(), position));
        keeps_order(field.data_type(), column.data_type())
            .then(|| PhysicalSortExpr::new(expr, sort.options))
    };
    let sorts = summary.ordering.iter().flat_map(|sorts| sorts.iter());
    (statistics, LexOrdering::new(sorts.map_while(sort)))
}

/// What a scan does with each file as it is opened.
#[derive(Debug)]
pub(super) struct Opening {
    /// For a scan that was planned without its footers.
    pub(super) check: Option<(Fit, SchemaOptions)>,
    /// The columns that may be `INT96` and have no unit chosen for them.
    pub(super) guarded: Fields,
}

impl PrepareFooter for Opening {
    fn prepare(&self, path: &Path, footer: Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>> {
        if let Some((fit, options)) = &self.check {
            let schema = options.schema_of(path, &footer)?;
            fit.check(path, &schema, &options.unconverted_int96(&footer))?;
        }
        Ok(int96::as_bytes(footer, &self.guarded)?)
    }
}

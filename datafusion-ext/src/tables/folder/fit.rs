//! Checks a file against its table, and gives its statistics in the table's terms.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics, plan_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource_parquet::ParquetFileReaderFactory;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::path::Path;

use super::merge::widen;
use crate::footers::{SchemaOptions, Summary};

/// The columns that a scan uses, which each of its files must be able to give.
#[derive(Debug, Clone)]
pub(super) struct Fit {
    pub(super) columns: Fields,
    /// What to say of a file with a wider type. `None` if the user has declared the types.
    pub(super) inferred_from: Option<String>,
}

impl Fit {
    pub(super) fn check(&self, path: &Path, file: &Schema) -> Result<()> {
        self.check_fields(path, &self.columns, file.fields())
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

/// Checks each file as it is opened, for a scan that was planned without its footers.
#[derive(Debug, Clone)]
pub(super) struct CheckedReaders {
    pub(super) readers: Arc<dyn ParquetFileReaderFactory>,
    pub(super) fit: Fit,
    pub(super) options: SchemaOptions,
}

impl ParquetFileReaderFactory for CheckedReaders {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(CheckedReader {
            path: file.object_meta.location.clone(),
            reader: self.readers.create_reader(partition, file, hint, metrics)?,
            check: self.clone(),
        }))
    }
}

struct CheckedReader {
    path: Path,
    reader: Box<dyn AsyncFileReader + Send>,
    check: CheckedReaders,
}

impl AsyncFileReader for CheckedReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.reader.get_bytes(range)
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        self.reader.get_byte_ranges(ranges)
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        async move {
            let footer = self.reader.get_metadata(options).await?;
            (self.check.options.schema_of(&self.path, &footer))
                .and_then(|schema| self.check.fit.check(&self.path, &schema))
                .map_err(|error| ParquetError::External(error.into()))?;
            Ok(footer)
        }
        .boxed()
    }
}

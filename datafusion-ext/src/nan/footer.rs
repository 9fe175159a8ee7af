//! What a footer says of NaN, and a footer without the bounds that one may lie beyond.

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::parquet::basic::{LogicalType, Type};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::page_index::PageIndexProvider;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData};
use datafusion::parquet::file::page_index::column_index::ColumnIndexMetaData;
use datafusion::parquet::file::page_index::offset_index::OffsetIndexMetaData;
use datafusion::parquet::file::statistics::Statistics as Bounds;

/// What a column chunk's bounds are good for.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Cover {
    /// One of them is a NaN, so it is not known how they were found.
    Nothing,
    /// There may be a NaN besides.
    Numbers,
    Everything,
}

impl Cover {
    pub(super) fn of(file: &FileMetaData, chunk: &ColumnChunkMetaData) -> Self {
        let Some(known) = chunk.statistics() else {
            return Self::Numbers;
        };
        let bounds = [known.min_bytes_opt(), known.max_bytes_opt()];
        let is_all_null = known.null_count_opt() == Some(chunk.num_values() as u64);
        match known.nan_count_opt() {
            _ if bounds.into_iter().flatten().any(is_nan) => Self::Nothing,
            Some(0) => Self::Everything,
            None if is_all_null || bounds[1].is_some() && shows_nan(file) => Self::Everything,
            _ => Self::Numbers,
        }
    }
}

fn is_nan(bound: &[u8]) -> bool {
    match *bound {
        [a, b] => u16::from_le_bytes([a, b]) & 0x7fff > 0x7c00,
        [a, b, c, d] => f32::from_le_bytes([a, b, c, d]).is_nan(),
        _ => bound
            .try_into()
            .map_or(true, |b| f64::from_le_bytes(b).is_nan()),
    }
}

/// Given a NaN, DuckDB writes no bounds. Java's library makes it the upper one, since
/// the version that first wrote column orders.
fn shows_nan(file: &FileMetaData) -> bool {
    let writer = file.created_by().unwrap_or_default();
    writer.starts_with("DuckDB")
        || writer.starts_with("parquet-mr") && file.column_orders().is_some()
}

/// The float columns that are not nested, since no others are pruned by. Each has its leaf.
pub(super) fn floats(footer: &ParquetMetaData) -> impl Iterator<Item = (usize, &str)> {
    let columns = footer.file_metadata().schema_descr().columns().iter();
    columns.enumerate().filter_map(|(leaf, column)| {
        let is_float = matches!(column.physical_type(), Type::FLOAT | Type::DOUBLE)
            || column.logical_type_ref() == Some(&LogicalType::Float16);
        (is_float && column.path().parts().len() == 1).then(|| (leaf, column.name()))
    })
}

/// The least that the bounds of `leaf` are good for in any row group.
pub(super) fn cover(footer: &ParquetMetaData, leaf: usize) -> Cover {
    let groups = footer.row_groups().iter();
    let covers = groups.map(|group| Cover::of(footer.file_metadata(), group.column(leaf)));
    covers.min().unwrap_or(Cover::Everything)
}

/// Removes from a file's `statistics` the bounds that a NaN may lie beyond.
pub(crate) fn forget_false_bounds(
    footer: &ParquetMetaData,
    schema: &Schema,
    statistics: &mut Statistics,
) {
    let doubtful = floats(footer).filter(|(leaf, _)| cover(footer, *leaf) < Cover::Everything);
    let doubtful: HashSet<_> = doubtful.map(|(_, name)| name).collect();
    for (field, known) in schema
        .fields()
        .iter()
        .zip(&mut statistics.column_statistics)
    {
        if doubtful.contains(field.name().as_str()) {
            (known.min_value, known.max_value) = (Precision::Absent, Precision::Absent);
        }
    }
}

/// `footer` without the bounds, of chunks and of their pages, that cover less than their leaf `needs`.
pub(super) fn without_false_bounds(
    footer: &ParquetMetaData,
    needs: &[(usize, Cover)],
) -> Result<ParquetMetaData> {
    let mut builder = footer.clone().into_builder();
    let (mut groups, mut hidden) = (builder.take_row_groups(), HashSet::new());
    for (position, group) in groups.iter_mut().enumerate() {
        for (leaf, need) in needs {
            let chunk = &mut group.columns_mut()[*leaf];
            if Cover::of(footer.file_metadata(), chunk) < *need {
                *chunk = without_bounds(chunk)?;
                hidden.insert((position, *leaf));
            }
        }
    }
    let index = footer.page_index().cloned();
    let index = index.map(|all| Arc::new(IndexWithout { all, hidden }) as _);
    Ok(builder.set_row_groups(groups).set_page_index(index).build())
}

fn without_bounds(chunk: &ColumnChunkMetaData) -> Result<ColumnChunkMetaData> {
    let nulls = chunk.statistics().and_then(Bounds::null_count_opt);
    let counts = match chunk.column_type() {
        Type::FLOAT => Bounds::float(None, None, None, nulls, false),
        Type::DOUBLE => Bounds::double(None, None, None, nulls, false),
        _ => Bounds::fixed_len_byte_array(None, None, None, nulls, false),
    };
    (chunk.clone().into_builder().set_statistics(counts))
        .set_column_index_offset(None)
        .set_column_index_length(None)
        .build()
}

/// A page index that lacks the column index of some row groups' leaves.
#[derive(Debug)]
struct IndexWithout {
    all: Arc<dyn PageIndexProvider>,
    hidden: HashSet<(usize, usize)>,
}

impl PageIndexProvider for IndexWithout {
    fn has_offset_indexes(&self) -> bool {
        self.all.has_offset_indexes()
    }

    fn has_column_indexes(&self) -> bool {
        self.all.has_column_indexes()
    }

    fn column_index(&self, group: usize, leaf: usize) -> Option<&ColumnIndexMetaData> {
        (self.all.column_index(group, leaf)).filter(|_| !self.hidden.contains(&(group, leaf)))
    }

    fn offset_index(&self, group: usize, leaf: usize) -> Option<&OffsetIndexMetaData> {
        self.all.offset_index(group, leaf)
    }

    fn as_any(&self) -> &dyn Any {
        self
    }
}

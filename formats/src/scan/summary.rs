//! What a log says of the values in some files, as DataFusion's statistics.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};

/// Of some files, or of groups of files. Each array has an item for each, and null is unknown.
pub(crate) struct Summary {
    /// Deleted rows included.
    pub(crate) rows: UInt64Array,
    /// One for each of the scan's columns, in its type.
    pub(crate) columns: Vec<Bounds>,
}

#[derive(Debug, Clone)]
pub(crate) enum Bounds {
    Unknown,
    /// Partition values, which the files need not hold. Here null is the value.
    Constant(ArrayRef),
    /// No value of a file lies outside its `min` and `max`.
    Range {
        min: ArrayRef,
        max: ArrayRef,
        nulls: UInt64Array,
        /// Whether the bounds are values of the files.
        are_tight: bool,
        /// The files that may have a NaN, which the bounds leave out.
        hides_nan: BooleanBuffer,
    },
}

/// A string above all that begin with `prefix`, if there is one.
pub(crate) fn above_prefix(prefix: &str) -> Option<String> {
    let mut text = prefix.trim_end_matches(char::MAX).to_owned();
    let next = (text.pop()?..=char::MAX).nth(1)?;
    text.push(next);
    Some(text)
}

impl Bounds {
    pub(crate) fn cast(mut self, data_type: &DataType) -> Result<Self> {
        match &mut self {
            Self::Unknown => {}
            Self::Constant(values) => *values = cast(values, data_type)?,
            Self::Range { min, max, .. } => {
                (*min, *max) = (cast(min, data_type)?, cast(max, data_type)?)
            }
        }
        Ok(self)
    }

    pub(crate) fn min(&self) -> Option<&ArrayRef> {
        match self {
            Self::Unknown => None,
            Self::Constant(min) | Self::Range { min, .. } => Some(min),
        }
    }

    pub(crate) fn max(&self) -> Option<&ArrayRef> {
        match self {
            Self::Unknown => None,
            Self::Constant(max) | Self::Range { max, .. } => Some(max),
        }
    }

    pub(super) fn are_tight(&self) -> bool {
        !matches!(
            self,
            Self::Range {
                are_tight: false,
                ..
            }
        )
    }

    pub(crate) fn hides_nan(&self, file: usize) -> bool {
        matches!(self, Self::Range { hides_nan, .. } if hides_nan.value(file))
    }

    /// `rows` is the number of the file's rows.
    pub(crate) fn nulls(&self, file: usize, rows: Option<u64>) -> Option<u64> {
        match self {
            Self::Unknown => None,
            Self::Constant(values) if values.is_null(file) => rows,
            Self::Constant(_) => Some(0),
            Self::Range { nulls, .. } => nulls.is_valid(file).then(|| nulls.value(file)),
        }
    }
}

impl Summary {
    pub(crate) fn rows_of(&self, file: usize) -> Option<u64> {
        self.rows.is_valid(file).then(|| self.rows.value(file))
    }

    /// The Parquet scan prunes a file only by `Exact` bounds, which need not be tight for that.
    /// And it takes a column whose bounds meet for a constant, so partition values go this way too.
    pub(super) fn statistics(&self, file: usize, size: u64) -> Result<Arc<Statistics>> {
        let rows = self.rows_of(file);
        let count =
            |count: Option<u64>| count.map_or(Precision::Absent, |n| Precision::Exact(n as usize));
        let value = |values: Option<&ArrayRef>| match values.filter(|values| values.is_valid(file))
        {
            Some(values) => ScalarValue::try_from_array(values, file).map(Precision::Exact),
            None => Ok(Precision::Absent),
        };
        let column = |bounds: &Bounds| {
            let [min, max] =
                [bounds.min(), bounds.max()].map(|b| b.filter(|_| !bounds.hides_nan(file)));
            Ok(ColumnStatistics::new_unknown()
                .with_null_count(count(bounds.nulls(file, rows)))
                .with_min_value(value(min)?)
                .with_max_value(value(max)?))
        };
        Ok(Arc::new(Statistics {
            num_rows: count(rows),
            total_byte_size: Precision::Inexact(size as usize),
            column_statistics: self.columns.iter().map(column).collect::<Result<_>>()?,
        }))
    }
}

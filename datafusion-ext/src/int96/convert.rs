//! The expression that turns the bytes of `INT96` values into timestamps.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, Int64Array, ListArray, MapArray, RecordBatch,
    StructArray,
};
use datafusion::arrow::compute::{cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use datafusion::common::cast::as_fixed_size_binary_array;
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

use super::WIDTH;

/// The Julian day of 1970-01-01.
const EPOCH: i64 = 2_440_588;

/// `value` is the nanosecond of a day, and then its Julian day. `None` if `unit` can't hold it.
pub(super) fn since_epoch(value: &[u8], unit: TimeUnit) -> Option<i64> {
    let nanos = i64::from_le_bytes(*value.first_chunk()?);
    let days = i64::from(i32::from_le_bytes(*value.last_chunk()?)) - EPOCH;
    let nanos = i128::from(days) * 86_400_000_000_000 + i128::from(nanos);
    // Toward zero, as stock's cast from nanoseconds rounds.
    match unit {
        TimeUnit::Second => (nanos / 1_000_000_000).try_into().ok(),
        TimeUnit::Millisecond => (nanos / 1_000_000).try_into().ok(),
        // Spark's own arithmetic wraps for its very last years, and this undoes that.
        TimeUnit::Microsecond => Some((nanos / 1_000) as i64),
        TimeUnit::Nanosecond => nanos.try_into().ok(),
    }
}

/// Gives `input`, in which timestamps are bytes, the type of `field`.
#[derive(Debug, Eq)]
pub(super) struct FromInt96 {
    pub(super) input: Arc<dyn PhysicalExpr>,
    pub(super) field: FieldRef,
}

impl FromInt96 {
    fn convert(&self, array: &ArrayRef, kind: &DataType) -> Result<ArrayRef> {
        Ok(match kind {
            _ if array.data_type() == kind => Arc::clone(array),
            DataType::Struct(fields) => {
                // What lies under a null struct is no timestamp.
                let (_, children) = array.as_struct().flatten();
                let children = children.iter().zip(fields);
                let children =
                    children.map(|(child, field)| self.convert(child, field.data_type()));
                let (children, nulls) = (children.collect::<Result<_>>()?, array.nulls().cloned());
                Arc::new(StructArray::try_new(fields.clone(), children, nulls)?)
            }
            DataType::List(field) => {
                let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
                let (values, field) =
                    (self.convert(&values, field.data_type())?, Arc::clone(field));
                Arc::new(ListArray::try_new(field, offsets, values, nulls)?)
            }
            DataType::Map(field, is_sorted) => {
                let (_, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
                let entries = self.convert(&(Arc::new(entries) as _), field.data_type())?;
                let (field, entries) = (Arc::clone(field), entries.as_struct().clone());
                Arc::new(MapArray::try_new(
                    field, offsets, entries, nulls, *is_sorted,
                )?)
            }
            _ => {
                let unit = match kind {
                    DataType::Timestamp(unit, _) => *unit,
                    _ => TimeUnit::Nanosecond,
                };
                let counts = self.counts(as_fixed_size_binary_array(array)?, unit)?;
                let times = cast(&counts, &DataType::Timestamp(unit, None))?;
                cast_with_options(&times, kind, &DEFAULT_CAST_OPTIONS)?
            }
        })
    }

    fn counts(&self, values: &FixedSizeBinaryArray, unit: TimeUnit) -> Result<Int64Array> {
        let mut counts = Vec::with_capacity(values.len());
        for (row, value) in values.value_data().chunks_exact(WIDTH as usize).enumerate() {
            counts.push(match since_epoch(value, unit) {
                Some(count) => count,
                None if values.is_null(row) => 0,
                None => return self.overflow(value, unit),
            });
        }
        Ok(Int64Array::new(counts.into(), values.nulls().cloned()))
    }

    fn overflow<T>(&self, value: &[u8], unit: TimeUnit) -> Result<T> {
        // A Gregorian year has so many seconds on average.
        let years = since_epoch(value, TimeUnit::Second).map(|s| s.div_euclid(31_556_952));
        exec_err!(
            "The column {} has an INT96 timestamp near the year {}, which {} can't hold. \
             Open the table after SET datafusion.execution.parquet.coerce_int96 = 'us'",
            self.field.name(),
            1970 + years.unwrap_or_default(),
            DataType::Timestamp(unit, None)
        )
    }
}

impl PhysicalExpr for FromInt96 {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let stored = self.input.evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(self.convert(&stored, self.field.data_type())?.into())
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let (input, field) = (children.swap_remove(0), Arc::clone(&self.field));
        Ok(Arc::new(Self { input, field }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.input.fmt_sql(f)
    }
}

// A derive can't compare an `Arc<dyn Trait>`: rust-lang/rust#78808.
impl PartialEq for FromInt96 {
    fn eq(&self, other: &Self) -> bool {
        self.input.eq(&other.input) && self.field == other.field
    }
}

impl Hash for FromInt96 {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.input, &self.field).hash(state);
    }
}

impl fmt::Display for FromInt96 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from_int96({})", self.input)
    }
}

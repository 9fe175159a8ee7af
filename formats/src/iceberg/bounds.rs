//! Gathers what a manifest's entries say of each column.

use std::collections::HashMap;

use datafusion::common::{Result, exec_datafusion_err};
use iceberg::spec::{PartitionField, PrimitiveLiteral, PrimitiveType, Transform};

use super::avro::Value;
use super::partitions::{Span, array_of};
use super::schema::{decoded, scalar};
use crate::scan::Bounds;

/// One file's statistics, by field id.
pub(super) struct Metrics<'a> {
    pub(super) lower: HashMap<i32, &'a [u8]>,
    pub(super) upper: HashMap<i32, &'a [u8]>,
    nulls: HashMap<i32, u64>,
    nans: HashMap<i32, u64>,
}

impl<'a> Metrics<'a> {
    pub(super) fn of(file: &Value<'a>) -> Self {
        let bounds = |name: &str| -> HashMap<i32, &'a [u8]> {
            (file.list(name).iter())
                .filter_map(|pair| pair.number::<i32>("key").zip(pair.bytes("value")))
                .collect()
        };
        let counts = |name: &str| -> HashMap<i32, u64> {
            (file.list(name).iter())
                .filter_map(|pair| pair.number::<i32>("key").zip(pair.number::<u64>("value")))
                .collect()
        };
        Self {
            lower: bounds("lower_bounds"),
            upper: bounds("upper_bounds"),
            nulls: counts("null_value_counts"),
            nans: counts("nan_value_counts"),
        }
    }
}

/// The bounds of one column, in the files that were added so far.
pub(super) struct BoundsBuilder<'a> {
    id: i32,
    of_type: &'a PrimitiveType,
    spec: &'a [PartitionField],
    /// The position of the partition that is this column's value.
    identity: Option<usize>,
    spans: Vec<Span>,
    are_tight: bool,
}

impl<'a> BoundsBuilder<'a> {
    pub(super) fn new(id: i32, of_type: &'a PrimitiveType, spec: &'a [PartitionField]) -> Self {
        use PrimitiveType as P;
        Self {
            identity: (spec.iter())
                .position(|field| field.source_id == id && field.transform == Transform::Identity),
            spans: vec![],
            // Writers truncate strings and bytes.
            are_tight: !matches!(
                of_type,
                P::String | P::Binary | P::Fixed(_) | P::Float | P::Double
            ),
            id,
            of_type,
            spec,
        }
    }

    pub(super) fn add(
        &mut self,
        metrics: &Metrics<'_>,
        partition: &[Option<PrimitiveLiteral>],
    ) -> Result<()> {
        let (id, of_type, spec) = (self.id, self.of_type, self.spec);
        if let Some(position) = self.identity {
            let name = &spec[position].name;
            let invalid =
                || exec_datafusion_err!("A value of the partition {name} is no {of_type}");
            let value = partition[position].as_ref();
            let value = value.map(|value| scalar(value, of_type).ok_or_else(invalid));
            self.spans.push(Span {
                min: value.transpose()?,
                ..Span::default()
            });
            return Ok(());
        }
        let [min, max] =
            [&metrics.lower, &metrics.upper].map(|bounds| decoded(bounds.get(&id)?, of_type));
        let may_have_nan = metrics.nans.get(&id) != Some(&0);
        let mut span = Span {
            nulls: metrics.nulls.get(&id).copied(),
            ..Span::between(min.as_ref(), max.as_ref(), of_type, may_have_nan)
        };
        if span.min.is_none() || span.max.is_none() {
            self.are_tight = false;
            for (field, value) in spec.iter().zip(partition) {
                if let Some(value) = value.as_ref().filter(|_| field.source_id == id) {
                    let values = (value, value);
                    span = span.and(Span::of_partitions(field.transform, values, of_type, false));
                }
            }
        }
        self.spans.push(span);
        Ok(())
    }

    /// With the column's id.
    pub(super) fn finish(self) -> Result<(i32, Bounds)> {
        let bounds = match self.identity {
            Some(_) => {
                let values = self.spans.into_iter().map(|span| span.min);
                Bounds::Constant(array_of(values.collect(), self.of_type)?)
            }
            None => Span::collect(self.spans, self.of_type, self.are_tight)?,
        };
        Ok((self.id, bounds))
    }
}

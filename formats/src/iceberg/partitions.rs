//! What partition values say of the columns that they were derived from.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use datafusion::arrow::array::{ArrayRef, UInt64Array, new_empty_array};
use datafusion::arrow::datatypes::Date32Type;
use datafusion::common::{Result, ScalarValue};
use iceberg::spec::{Datum, PartitionSpec, PrimitiveLiteral, PrimitiveType, Transform};
use iceberg::transform::create_transform_function;

use super::schema::{data_type, scalar};
use crate::scan::{Bounds, Scan, above_prefix};

const MICROS_PER_HOUR: i64 = 3_600_000_000;
const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;

/// What is known of one column, in a file or in a manifest.
#[derive(Default)]
pub(super) struct Span {
    pub(super) min: Option<ScalarValue>,
    pub(super) max: Option<ScalarValue>,
    pub(super) nulls: Option<u64>,
    /// Whether there may be a NaN, which the bounds leave out.
    pub(super) hides_nan: bool,
}

impl Span {
    /// From the bounds of a manifest's entry or of a partition's summary.
    pub(super) fn between(
        min: Option<&PrimitiveLiteral>,
        max: Option<&PrimitiveLiteral>,
        of_type: &PrimitiveType,
        may_have_nan: bool,
    ) -> Self {
        use PrimitiveLiteral::{Double, Float};
        // Writers don't agree on which zero is less.
        let bound = |bound: Option<&PrimitiveLiteral>, zero: f32| match bound? {
            nan if nan.is_nan() => None,
            Float(value) if value.0 == 0.0 => Some(ScalarValue::from(zero)),
            Double(value) if value.0 == 0.0 => Some(ScalarValue::from(f64::from(zero))),
            // Java orders UUIDs as signed numbers.
            _ if *of_type == PrimitiveType::Uuid => None,
            value => scalar(value, of_type),
        };
        let hides_nan =
            may_have_nan && matches!(of_type, PrimitiveType::Float | PrimitiveType::Double);
        Self {
            min: bound(min, -0.0),
            max: bound(max, 0.0),
            nulls: None,
            hides_nan,
        }
    }

    /// Of a column whose `transform` lies between `low` and `high`.
    pub(super) fn of_partitions(
        transform: Transform,
        (low, high): (&PrimitiveLiteral, &PrimitiveLiteral),
        source: &PrimitiveType,
        may_have_nan: bool,
    ) -> Self {
        use PrimitiveLiteral::{Int, Int128, Long, String};
        let between = |min: &_, max: &_| Self::between(Some(min), Some(max), source, may_have_nan);
        // The least numbers wrap around when they are truncated. Then the end overflows.
        let until =
            |end: Option<PrimitiveLiteral>| end.map(|end| between(low, &end)).unwrap_or_default();
        match (transform, low, high) {
            (Transform::Identity, ..) => between(low, high),
            (Transform::Truncate(width @ 1..), _, Int(high)) => {
                until(high.checked_add_unsigned(width - 1).map(Int))
            }
            (Transform::Truncate(width @ 1..), _, Long(high)) => {
                until(high.checked_add(i64::from(width - 1)).map(Long))
            }
            (Transform::Truncate(width @ 1..), _, Int128(high)) => {
                until(high.checked_add(i128::from(width - 1)).map(Int128))
            }
            (Transform::Truncate(_), _, String(high)) => until(above_prefix(high).map(String)),
            (_, Int(low), Int(high)) => {
                // Early writers rounded times before 1970 up.
                let first = if *low <= 0 {
                    low.checked_sub(1)
                } else {
                    Some(*low)
                };
                let min = first.and_then(|first| start_of(transform, first));
                let max = high
                    .checked_add(1)
                    .and_then(|next| Some(start_of(transform, next)? - 1));
                let [min, max] = [min, max].map(|time| time_as(time?, source));
                // The last nanosecond lies within the microsecond after.
                let max = max.and_then(|max| match (max, source) {
                    (Long(end), PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs) => {
                        end.checked_add(999).map(Long)
                    }
                    (max, _) => Some(max),
                });
                Self::between(min.as_ref(), max.as_ref(), source, false)
            }
            _ => Self::default(),
        }
    }

    /// What both say.
    pub(super) fn and(self, other: Self) -> Self {
        let pick = |a: Option<ScalarValue>, b: Option<ScalarValue>, wants_less: bool| match (a, b) {
            (Some(a), Some(b)) => Some(if (a < b) == wants_less { a } else { b }),
            (a, b) => a.or(b),
        };
        Self {
            min: pick(self.min, other.min, false),
            max: pick(self.max, other.max, true),
            nulls: self.nulls.or(other.nulls),
            hides_nan: self.hides_nan || other.hides_nan,
        }
    }

    pub(super) fn collect(
        spans: Vec<Self>,
        of_type: &PrimitiveType,
        are_tight: bool,
    ) -> Result<Bounds> {
        let nulls = UInt64Array::from_iter(spans.iter().map(|span| span.nulls));
        let hides_nan = spans.iter().map(|span| span.hides_nan).collect();
        let (min, max) = spans.into_iter().map(|span| (span.min, span.max)).unzip();
        let (min, max) = (array_of(min, of_type)?, array_of(max, of_type)?);
        Ok(Bounds::Range {
            min,
            max,
            nulls,
            are_tight,
            hides_nan,
        })
    }
}

pub(super) fn array_of(
    values: Vec<Option<ScalarValue>>,
    of_type: &PrimitiveType,
) -> Result<ArrayRef> {
    if values.is_empty() {
        return Ok(new_empty_array(&data_type(of_type)));
    }
    let null = ScalarValue::try_new_null(&data_type(of_type))?;
    ScalarValue::iter_to_array(
        values
            .into_iter()
            .map(|value| value.unwrap_or_else(|| null.clone())),
    )
}

/// When the year, month, day or hour of this number begins, in microseconds.
fn start_of(transform: Transform, number: i32) -> Option<i64> {
    let days = match transform {
        Transform::Year => Date32Type::add_year_months_opt(0, number.checked_mul(12)?)?,
        Transform::Month => Date32Type::add_year_months_opt(0, number)?,
        Transform::Day => number,
        Transform::Hour => return i64::from(number).checked_mul(MICROS_PER_HOUR),
        _ => return None,
    };
    i64::from(days).checked_mul(MICROS_PER_DAY)
}

fn time_as(micros: i64, source: &PrimitiveType) -> Option<PrimitiveLiteral> {
    match source {
        PrimitiveType::Date => {
            (micros.div_euclid(MICROS_PER_DAY).try_into().ok()).map(PrimitiveLiteral::Int)
        }
        PrimitiveType::Timestamp | PrimitiveType::Timestamptz => {
            Some(PrimitiveLiteral::Long(micros))
        }
        PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => {
            micros.checked_mul(1000).map(PrimitiveLiteral::Long)
        }
        _ => None,
    }
}

/// The buckets that a scan's filters leave, by the position of their field in a partition spec.
pub(super) struct Buckets(Vec<(usize, BTreeSet<i32>)>);

impl Buckets {
    pub(super) fn new(spec: &PartitionSpec, scan: &Scan) -> Self {
        let mut wanted = vec![];
        for (position, field) in spec.fields().iter().enumerate() {
            let source = scan
                .columns
                .iter()
                .find(|column| column.id == Some(field.source_id));
            if let (Some(column), Transform::Bucket(1..)) = (source, field.transform)
                && let Ok(hash) = create_transform_function(&field.transform)
            {
                let data_type = column.kind.data_type();
                let bucket = |value: &ScalarValue| {
                    let value = hashed_as(value).filter(|_| value.data_type() == data_type)?;
                    match hash.transform_literal(&value).ok()??.literal() {
                        PrimitiveLiteral::Int(bucket) => Some(*bucket),
                        _ => None,
                    }
                };
                for values in scan.filters.choices(&column.name) {
                    let buckets: Option<_> = values.iter().map(bucket).collect();
                    wanted.extend(buckets.map(|buckets| (position, buckets)));
                }
            }
        }
        Self(wanted)
    }

    /// `held` gives the buckets that a file or a manifest has in a field, if they are known.
    pub(super) fn admit(&self, held: impl Fn(usize) -> Option<RangeInclusive<i32>>) -> bool {
        self.0.iter().all(|(position, wanted)| {
            held(*position).is_none_or(|held| wanted.iter().any(|bucket| held.contains(bucket)))
        })
    }
}

/// A value with the same hash. Iceberg hashes all numbers as longs, and all else as bytes.
fn hashed_as(value: &ScalarValue) -> Option<Datum> {
    use ScalarValue as V;
    Some(match value {
        V::Int32(Some(number)) | V::Date32(Some(number)) => Datum::long(*number),
        V::Int64(Some(number))
        | V::Time64Microsecond(Some(number))
        | V::TimestampMicrosecond(Some(number), _) => Datum::long(*number),
        V::TimestampNanosecond(Some(time), _) => Datum::long(time.div_euclid(1000)),
        V::Utf8(Some(text)) | V::Utf8View(Some(text)) => Datum::string(text),
        V::Binary(Some(bytes))
        | V::BinaryView(Some(bytes))
        | V::FixedSizeBinary(_, Some(bytes)) => Datum::binary(bytes.iter().copied()),
        V::Decimal128(Some(number), ..) => {
            // The fewest bytes that keep its sign.
            let sign_bits = number.leading_zeros().max(number.leading_ones());
            Datum::binary(
                number
                    .to_be_bytes()
                    .into_iter()
                    .skip((sign_bits as usize - 1) / 8),
            )
        }
        _ => return None,
    })
}

//! Merges the schemas of a table's files. No value is lost.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::{Result, plan_err};
use datafusion_datasource::file_format::ensure_unique_field_names;
use object_store::path::Path;

/// The schema of a table of these files. Columns come in the order in which they first appear.
pub(super) fn merge<'a>(
    files: impl IntoIterator<Item = (&'a Path, &'a SchemaRef)>,
) -> Result<Schema> {
    let mut kinds: Vec<_> = files.into_iter().collect();
    // Files with one schema share it.
    let mut seen = std::collections::HashSet::new();
    kinds.retain(|(_, schema)| seen.insert(Arc::as_ptr(schema)));
    let (mut columns, mut positions) = (Vec::<(Field, Vec<&Path>)>::new(), HashMap::new());
    for (path, schema) in &kinds {
        ensure_unique_field_names(schema, &mut Default::default())
            .map_err(|error| error.context(format!("Error when processing Parquet file {path}")))?;
        for field in schema.fields() {
            let position = *positions.entry(field.name()).or_insert_with(|| {
                columns.push((Field::clone(field), vec![]));
                columns.len() - 1
            });
            let (merged, files) = &mut columns[position];
            match merge_fields(merged, field) {
                Some(wider) => *merged = wider,
                None => return conflict(&kinds, path, field),
            }
            files.push(path);
        }
    }
    let fields = columns.into_iter().map(|(field, files)| {
        let is_nullable = field.is_nullable() || files.len() < kinds.len();
        field.with_nullable(is_nullable)
    });
    let bare =
        |(_, schema): &(_, &SchemaRef)| Schema::empty().with_metadata(schema.metadata().clone());
    let metadata = Schema::try_merge(kinds.iter().map(bare))?.metadata;
    Ok(Schema::new_with_metadata(
        fields.collect::<Fields>(),
        metadata,
    ))
}

fn conflict<T>(kinds: &[(&Path, &SchemaRef)], path: &Path, field: &Field) -> Result<T> {
    let name = field.name();
    let earlier = kinds.iter().take_while(|(other, _)| *other != path);
    let earlier: Vec<_> = earlier
        .filter_map(|(path, schema)| Some((path, schema.field_with_name(name).ok()?)))
        .collect();
    // Two files that each merge with a third may still not merge with each other.
    let culprit = earlier
        .iter()
        .find(|(_, other)| merge_fields(other, field).is_none());
    let (other_path, other) = culprit
        .or(earlier.last())
        .expect("a field merges with itself");
    plan_err!(
        "Cannot merge the column {name}: it is {} in {other_path}, and {} in {path}. \
         Declare the table's schema, or rewrite one of them",
        other.data_type(),
        field.data_type()
    )
}

fn merge_fields(a: &Field, b: &Field) -> Option<Field> {
    let kind = widen(a.data_type(), b.data_type())?;
    let has_no_values = |field: &Field| field.data_type().is_null() && !kind.is_null();
    let is_nullable = a.is_nullable() || b.is_nullable() || has_no_values(a) || has_no_values(b);
    let mut metadata = Field::new("", DataType::Null, true).with_metadata(a.metadata().clone());
    let other = Field::new("", DataType::Null, true).with_metadata(b.metadata().clone());
    metadata.try_merge(&other).ok()?;
    Some(Field::new(a.name(), kind, is_nullable).with_metadata(metadata.metadata().clone()))
}

fn merge_children(a: &Fields, b: &Fields) -> Option<Fields> {
    let optional = |field: &FieldRef| Field::clone(field).with_nullable(true);
    let known = a.iter().map(|field| match b.find(field.name()) {
        Some((_, other)) => merge_fields(field, other),
        None => Some(optional(field)),
    });
    let new = b.iter().filter(|field| a.find(field.name()).is_none());
    known.chain(new.map(optional).map(Some)).collect()
}

/// A type that holds every value of both, exactly.
pub(super) fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let child = |a: &FieldRef, b: &FieldRef| merge_fields(a, b).map(Arc::new);
    let wider = || match a.primitive_width() >= b.primitive_width() {
        true => a.clone(),
        false => b.clone(),
    };
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Struct(a), Struct(b)) => Struct(merge_children(a, b)?),
        (List(a), List(b)) => List(child(a, b)?),
        (List(a) | LargeList(a), List(b) | LargeList(b)) => LargeList(child(a, b)?),
        (Map(a, is_sorted), Map(b, also)) => Map(child(a, b)?, *is_sorted && *also),
        (Dictionary(_, a), Dictionary(_, b)) => Dictionary(Int32.into(), widen(a, b)?.into()),
        (Dictionary(_, a), b) => widen(a, b)?,
        (a, Dictionary(_, b)) => widen(a, b)?,
        (Utf8View, other) | (other, Utf8View) if other.is_string() => Utf8View,
        (Utf8 | LargeUtf8, Utf8 | LargeUtf8) => LargeUtf8,
        (BinaryView, Binary | LargeBinary) | (Binary | LargeBinary, BinaryView) => BinaryView,
        (Binary | LargeBinary, Binary | LargeBinary) => LargeBinary,
        (Date32, Date64) | (Date64, Date32) => Date64,
        (Timestamp(a, zone), Timestamp(b, other)) if zone.is_some() == other.is_some() => {
            Timestamp(*a.max(b), zone.clone())
        }
        _ if a.is_floating() && b.is_floating() => wider(),
        _ if a.is_signed_integer() && b.is_signed_integer() => wider(),
        _ if a.is_unsigned_integer() && b.is_unsigned_integer() => wider(),
        (UInt64, other) | (other, UInt64) if other.is_integer() => Decimal128(20, 0),
        _ if a.is_integer() && b.is_integer() => Int64,
        // A double has 53 bits.
        (float, Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32)
        | (Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32, float)
            if float.is_floating() =>
        {
            Float64
        }
        _ => {
            let ((whole, scale), (other_whole, other_scale)) = (digits(a)?, digits(b)?);
            let scale = scale.max(other_scale);
            match whole.max(other_whole) + scale {
                precision @ ..=38 => Decimal128(precision as u8, scale as i8),
                precision @ ..=76 => Decimal256(precision as u8, scale as i8),
                _ => return None,
            }
        }
    })
}

/// The digits before and after the point.
fn digits(kind: &DataType) -> Option<(i16, i16)> {
    use DataType::*;
    match *kind {
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => {
            Some((i16::from(p) - i16::from(s), s.into()))
        }
        UInt64 => Some((20, 0)),
        _ if kind.is_integer() => Some((if kind.primitive_width()? > 4 { 19 } else { 10 }, 0)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::TimeUnit::{Microsecond, Nanosecond};

    use super::DataType::*;
    use super::*;

    #[test]
    fn types_widen_only_where_every_value_stays_exact() {
        for (a, b, wide) in [
            (Int32, Int64, Some(Int64)),
            (UInt32, Int8, Some(Int64)),
            (UInt64, Int64, Some(Decimal128(20, 0))),
            (Float32, Float64, Some(Float64)),
            (Int32, Float32, Some(Float64)),
            (Int64, Float64, None),
            (Decimal128(9, 2), Decimal128(8, 4), Some(Decimal128(11, 4))),
            (LargeUtf8, Utf8View, Some(Utf8View)),
            (Utf8, Int64, None),
            (
                Timestamp(Microsecond, None),
                Timestamp(Nanosecond, None),
                Some(Timestamp(Nanosecond, None)),
            ),
            (
                Timestamp(Microsecond, None),
                Timestamp(Microsecond, Some("UTC".into())),
                None,
            ),
            (
                DataType::new_list(Int32, true),
                DataType::new_list(Int64, true),
                Some(DataType::new_list(Int64, true)),
            ),
        ] {
            assert_eq!(
                (widen(&a, &b), widen(&b, &a)),
                (wide.clone(), wide),
                "{a} and {b}"
            );
        }
    }
}

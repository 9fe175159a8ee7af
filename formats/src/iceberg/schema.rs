//! An Iceberg schema as our columns, and its values as DataFusion's.

use std::sync::Arc;

use datafusion::arrow::array::StructArray;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err};
use iceberg::spec::{
    Datum, Literal, MappedField, NameMapping, NestedField, PrimitiveLiteral, PrimitiveType, Schema,
    StructType, TableMetadata, Type,
};

use crate::columns::{Column, Kind, struct_fields};

const NAME_MAPPING: &str = "schema.name-mapping.default";

pub(super) fn columns(table: &TableMetadata, schema: &Schema) -> Result<Vec<Column>> {
    let mapping = table.properties().get(NAME_MAPPING);
    let mapping = (mapping
        .map(|json| serde_json::from_str::<NameMapping>(json))
        .transpose())
    .map_err(|error| plan_datafusion_err!("Its {NAME_MAPPING} is invalid: {error}"))?;
    let mapped = Vec::from_iter(mapping.iter().flat_map(NameMapping::fields));
    Ok(children(schema.as_struct(), &mapped))
}

/// All the schemas that the table has had. A field's type only ever widens.
pub(super) fn oldest_first(table: &TableMetadata) -> Vec<&Schema> {
    let mut schemas: Vec<&Schema> = table.schemas_iter().map(|schema| &**schema).collect();
    let current = table.current_schema_id();
    schemas.sort_by_key(|schema| (schema.schema_id() == current, schema.schema_id()));
    schemas
}

fn children(fields: &StructType, mapped: &[&MappedField]) -> Vec<Column> {
    fields
        .fields()
        .iter()
        .map(|field| column(field, mapped))
        .collect()
}

/// `siblings` are the name mapping's fields at its level.
fn column(field: &NestedField, siblings: &[&MappedField]) -> Column {
    let mapped = siblings
        .iter()
        .find(|mapped| mapped.field_id() == Some(field.id));
    let within = Vec::from_iter(
        mapped
            .iter()
            .flat_map(|mapped| mapped.fields())
            .map(|f| &**f),
    );
    let part = |field: &NestedField| column(field, &within).kind;
    let mut kind = match &*field.field_type {
        Type::Primitive(primitive) => Kind::Primitive(data_type(primitive)),
        Type::Struct(fields) => Kind::Struct(children(fields, &within)),
        Type::List(list) => Kind::List(Box::new(part(&list.element_field))),
        Type::Map(map) => Kind::Map(Box::new([part(&map.key_field), part(&map.value_field)])),
        Type::Variant(_) => Kind::Refused("the type variant".into()),
    };
    let default =
        (field.initial_default.as_ref()).map(|value| default(value, &field.field_type, &kind));
    if matches!(default, Some(None)) {
        kind = Kind::Refused(format!("a default value of the type {}", field.field_type));
    }
    Column {
        name: field.name.clone(),
        kind,
        is_nullable: !field.required,
        id: Some(field.id),
        stored_names: mapped
            .map(|mapped| mapped.names().to_vec())
            .unwrap_or_default(),
        default: default.flatten(),
    }
}

fn default(value: &Literal, of_type: &Type, kind: &Kind) -> Option<ScalarValue> {
    match (value, of_type, kind) {
        (Literal::Primitive(value), Type::Primitive(of_type), _) => scalar(value, of_type),
        (Literal::Struct(values), Type::Struct(fields), Kind::Struct(children)) => {
            let mut arrays = vec![];
            for ((value, field), child) in values.iter().zip(fields.fields()).zip(children) {
                let value = match value {
                    Some(value) => default(value, &field.field_type, &child.kind)?,
                    None => child.filler().ok()?,
                };
                arrays.push(value.to_array().ok()?);
            }
            let row = StructArray::try_new_with_length(struct_fields(children), arrays, None, 1);
            Some(ScalarValue::Struct(Arc::new(row.ok()?)))
        }
        _ => None,
    }
}

pub(super) fn data_type(primitive: &PrimitiveType) -> DataType {
    let utc = || Some("UTC".into());
    match primitive {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision, scale } => {
            DataType::Decimal128(*precision as u8, *scale as i8)
        }
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(TimeUnit::Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        PrimitiveType::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, utc()),
        PrimitiveType::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        PrimitiveType::TimestamptzNs => DataType::Timestamp(TimeUnit::Nanosecond, utc()),
        PrimitiveType::String => DataType::Utf8,
        PrimitiveType::Uuid => DataType::FixedSizeBinary(16),
        PrimitiveType::Fixed(length) => DataType::FixedSizeBinary(*length as i32),
        PrimitiveType::Binary => DataType::Binary,
    }
}

/// `None` if `bytes` are no value of that type, as when a writer has cut a bound within a character.
pub(super) fn decoded(bytes: &[u8], of_type: &PrimitiveType) -> Option<PrimitiveLiteral> {
    let value = match of_type {
        PrimitiveType::Boolean | PrimitiveType::Decimal { .. } if bytes.is_empty() => return None,
        // Avro also has UUIDs as text.
        PrimitiveType::Uuid if bytes.len() != 16 => {
            Datum::uuid_from_str(std::str::from_utf8(bytes).ok()?)
        }
        _ => Datum::try_from_bytes(bytes, of_type.clone()),
    };
    Some(value.ok()?.literal().clone())
}

/// `None` if `value` is not of that type.
pub(super) fn scalar(value: &PrimitiveLiteral, of_type: &PrimitiveType) -> Option<ScalarValue> {
    use PrimitiveLiteral as L;
    Some(match (value, data_type(of_type)) {
        (L::Boolean(value), DataType::Boolean) => (*value).into(),
        (L::Int(value), DataType::Int32) => (*value).into(),
        (L::Int(days), DataType::Date32) => ScalarValue::Date32(Some(*days)),
        (L::Long(value), DataType::Int64) => (*value).into(),
        (L::Long(time), DataType::Time64(_)) => ScalarValue::Time64Microsecond(Some(*time)),
        (L::Long(time), DataType::Timestamp(TimeUnit::Microsecond, zone)) => {
            ScalarValue::TimestampMicrosecond(Some(*time), zone)
        }
        (L::Long(time), DataType::Timestamp(_, zone)) => {
            ScalarValue::TimestampNanosecond(Some(*time), zone)
        }
        (L::Float(value), DataType::Float32) => value.0.into(),
        (L::Double(value), DataType::Float64) => value.0.into(),
        (L::Int128(value), DataType::Decimal128(digits, scale)) => {
            ScalarValue::Decimal128(Some(*value), digits, scale)
        }
        (L::String(text), DataType::Utf8) => text.as_str().into(),
        (L::Binary(bytes), DataType::Binary) => ScalarValue::Binary(Some(bytes.clone())),
        (L::Binary(bytes), DataType::FixedSizeBinary(length)) if bytes.len() == length as usize => {
            ScalarValue::FixedSizeBinary(length, Some(bytes.clone()))
        }
        (L::UInt128(uuid), DataType::FixedSizeBinary(16)) => {
            ScalarValue::FixedSizeBinary(16, Some(uuid.to_be_bytes().into()))
        }
        _ => return None,
    })
}

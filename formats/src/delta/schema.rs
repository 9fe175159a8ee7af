//! A Delta schema as our columns.

use datafusion::arrow::datatypes::DataType as ArrowType;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::schema::{DataType, PrimitiveType, StructType};
use delta_kernel::table_features::ColumnMappingMode;

use crate::columns::{Column, Kind};

pub(super) fn columns(fields: &StructType, mapping: ColumnMappingMode) -> Vec<Column> {
    let columns = fields.fields().map(|field| Column {
        name: field.name().clone(),
        kind: kind(field.data_type(), mapping),
        is_nullable: field.is_nullable(),
        id: (field.column_mapping_id())
            .filter(|_| mapping == ColumnMappingMode::Id)
            .and_then(|id| id.try_into().ok()),
        stored_names: vec![field.physical_name(mapping).to_owned()],
        // Delta's defaults are for writers.
        default: None,
    });
    columns.collect()
}

fn kind(data_type: &DataType, mapping: ColumnMappingMode) -> Kind {
    match data_type {
        DataType::Struct(fields) => Kind::Struct(columns(fields, mapping)),
        DataType::Array(list) => Kind::List(Box::new(kind(list.element_type(), mapping))),
        DataType::Map(map) => Kind::Map(Box::new(
            [map.key_type(), map.value_type()].map(|t| kind(t, mapping)),
        )),
        DataType::Variant(_) => Kind::Refused("the type variant".into()),
        DataType::Primitive(PrimitiveType::IntervalYearMonth | PrimitiveType::IntervalDayTime) => {
            Kind::Refused("the type interval".into())
        }
        DataType::Primitive(_) => ArrowType::try_from_kernel(data_type).map_or_else(
            |_| Kind::Refused(format!("the type {data_type}")),
            Kind::Primitive,
        ),
    }
}

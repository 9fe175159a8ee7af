//! One manifest's live files, with their statistics as columns.

use std::collections::HashMap;

use datafusion::arrow::array::UInt64Array;
use datafusion::common::{Result, exec_datafusion_err};
use iceberg::spec::{
    self, DataContentType, DataFile, DataFileFormat, Datum, Literal, ManifestFile, PartitionField,
    PrimitiveLiteral, PrimitiveType, Transform,
};

use super::partitions::{Span, array_of};
use super::schema::scalar;
use crate::columns::Column;
use crate::scan::{Bounds, Summary};
use crate::storage::external;

/// A spec's id and a value for each of its fields.
pub(super) type Partition = (i32, Vec<Option<PrimitiveLiteral>>);

#[derive(Debug)]
pub(super) struct Manifest {
    pub(super) entries: Vec<Entry>,
    /// By field id, in the types that the table had when this was written.
    bounds: HashMap<i32, Bounds>,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) path: String,
    pub(super) format: DataFileFormat,
    pub(super) is_encrypted: bool,
    pub(super) size: u64,
    pub(super) rows: u64,
    /// Orders data and deletes.
    pub(super) sequence: i64,
    pub(super) partition: Partition,
    /// All else about a delete file.
    pub(super) deletes: Option<Box<DataFile>>,
}

impl Manifest {
    pub(super) fn parse(avro: &[u8], listed: &ManifestFile) -> Result<Self> {
        let (mut live, header) = spec::Manifest::parse_avro(avro)
            .map_err(external)?
            .into_parts();
        live.retain(|entry| entry.is_alive());
        let files = Vec::from_iter(live.iter().map(|entry| entry.data_file()));
        let mut bounds = HashMap::new();
        for field in header.schema.as_struct().fields() {
            if let Some(of_type) = field.field_type.as_primitive_type() {
                bounds.insert(
                    field.id,
                    bounds_of(&files, field.id, of_type, header.partition_spec.fields())?,
                );
            }
        }
        let entries = live.iter().zip(files).map(|(entry, file)| Entry {
            path: file.file_path().to_owned(),
            format: file.file_format(),
            is_encrypted: file.key_metadata().is_some(),
            size: file.file_size_in_bytes(),
            rows: file.record_count(),
            sequence: entry.sequence_number().unwrap_or(listed.sequence_number),
            partition: (
                listed.partition_spec_id,
                file.partition().iter().map(widened).collect(),
            ),
            deletes: (file.content_type() != DataContentType::Data).then(|| Box::new(file.clone())),
        });
        let entries = entries.collect();
        Ok(Self { entries, bounds })
    }

    pub(super) fn bounds(&self, id: i32) -> &Bounds {
        self.bounds.get(&id).unwrap_or(&Bounds::Unknown)
    }

    pub(super) fn summary(&self, columns: &[Column]) -> Result<Summary> {
        let bounds = |column: &Column| {
            let bounds = column.id.map_or(&Bounds::Unknown, |id| self.bounds(id));
            bounds.clone().cast(&column.kind.data_type())
        };
        Ok(Summary {
            rows: UInt64Array::from_iter_values(self.entries.iter().map(|entry| entry.rows)),
            columns: columns.iter().map(bounds).collect::<Result<_>>()?,
        })
    }
}

/// A partition stays the same when its column's type is promoted.
fn widened(value: Option<&Literal>) -> Option<PrimitiveLiteral> {
    Some(match value?.as_primitive_literal()? {
        PrimitiveLiteral::Int(value) => PrimitiveLiteral::Long(value.into()),
        PrimitiveLiteral::Float(value) => PrimitiveLiteral::Double(f64::from(value.0).into()),
        value => value,
    })
}

fn partition_value(file: &DataFile, position: usize) -> Option<&PrimitiveLiteral> {
    match file.partition().fields().get(position)? {
        Some(Literal::Primitive(value)) => Some(value),
        _ => None,
    }
}

fn bounds_of(
    files: &[&DataFile],
    id: i32,
    of_type: &PrimitiveType,
    spec: &[PartitionField],
) -> Result<Bounds> {
    let derived = || {
        spec.iter()
            .enumerate()
            .filter(|(_, field)| field.source_id == id)
    };
    if let Some((position, field)) =
        derived().find(|(_, field)| field.transform == Transform::Identity)
    {
        let invalid =
            || exec_datafusion_err!("A value of the partition {} is no {of_type}", field.name);
        let values = files.iter().map(|file| {
            let value = partition_value(file, position);
            value
                .map(|value| scalar(value, of_type).ok_or_else(invalid))
                .transpose()
        });
        return array_of(values.collect::<Result<_>>()?, of_type).map(Bounds::Constant);
    }
    // Writers truncate strings and bytes.
    let mut are_tight = !matches!(
        of_type,
        PrimitiveType::String
            | PrimitiveType::Binary
            | PrimitiveType::Fixed(_)
            | PrimitiveType::Float
            | PrimitiveType::Double
    );
    let mut spans = Vec::with_capacity(files.len());
    for file in files {
        let [min, max] = [file.lower_bounds(), file.upper_bounds()]
            .map(|bounds| bounds.get(&id).map(Datum::literal));
        let mut span = Span {
            nulls: file.null_value_counts().get(&id).copied(),
            ..Span::between(
                min,
                max,
                of_type,
                file.nan_value_counts().get(&id) != Some(&0),
            )
        };
        if span.min.is_none() || span.max.is_none() {
            are_tight = false;
            for (position, field) in derived() {
                if let Some(value) = partition_value(file, position) {
                    span = span.and(Span::of_partitions(
                        field.transform,
                        (value, value),
                        of_type,
                        false,
                    ));
                }
            }
        }
        spans.push(span);
    }
    Span::collect(spans, of_type, are_tight)
}

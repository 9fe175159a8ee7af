//! One manifest's live files, with their statistics as columns.

use std::collections::HashMap;

use datafusion::arrow::array::UInt64Array;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH;
use iceberg::spec::{
    DataContentType, DataFileFormat, PartitionField, PrimitiveLiteral, PrimitiveType,
    TableMetadata, Transform,
};

use super::avro::{self, Value};
use super::bounds::{BoundsBuilder, Metrics};
use super::manifest_list::ManifestFile;
use super::schema::{decoded, oldest_first};
use crate::columns::Column;
use crate::scan::{Bounds, Summary};
use crate::storage::external;

/// An entry's status.
const DELETED: i64 = 2;

/// A spec's id and a value for each of its fields.
pub(super) type Partition = (i32, Vec<Option<PrimitiveLiteral>>);

#[derive(Debug)]
pub(super) struct Manifest {
    pub(super) entries: Vec<Entry>,
    /// By field id, in the types that the table had when this was read.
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
    /// `None` for a data file.
    pub(super) deletes: Option<Box<DeletesBy>>,
}

#[derive(Debug)]
pub(super) enum DeletesBy {
    Position {
        /// The one data file whose rows it names, if its entry tells.
        target: Option<String>,
        /// A deletion vector's offset and size.
        place: Option<(i64, i64)>,
    },
    /// With the ids of its keys.
    Equality(Vec<i32>),
}

impl Manifest {
    /// The schema and the spec are the `table`'s, since not every writer copies them into the header.
    pub(super) fn parse(
        bytes: &[u8],
        listed: &ManifestFile,
        table: &TableMetadata,
    ) -> Result<Self> {
        let Some(spec) = table.partition_spec_by_id(listed.spec) else {
            return exec_err!("The table lacks its partition spec {}", listed.spec);
        };
        let (spec, schemas) = (spec.fields(), oldest_first(table));
        let mut types = HashMap::new();
        for field in schemas.iter().flat_map(|s| s.as_struct().fields()) {
            if let Some(of_type) = field.field_type.as_primitive_type() {
                types.insert(field.id, of_type);
            }
        }
        let mut columns = Vec::from_iter(
            (types.into_iter()).map(|(id, of_type)| BoundsBuilder::new(id, of_type, spec)),
        );
        let partition_types = Vec::from_iter(spec.iter().map(|field| {
            match field.transform {
                Transform::Identity | Transform::Truncate(_) => (schemas.iter().rev())
                    .find_map(|schema| schema.field_by_id(field.source_id))
                    .and_then(|source| source.field_type.as_primitive_type().cloned()),
                Transform::Void | Transform::Unknown => None,
                _ => Some(PrimitiveType::Int),
            }
        }));

        let mut entries = vec![];
        avro::read(bytes, |entry| {
            match entry.need("status", Value::number::<i64>)? {
                DELETED => return Ok(()),
                0 | 1 => {}
                other => return exec_err!("An entry has the unknown status {other}"),
            }
            let file = entry.need("data_file", Value::get)?;
            let (metrics, partition) = (
                Metrics::of(file),
                partition_of(file, spec, &partition_types)?,
            );
            for column in &mut columns {
                column.add(&metrics, &partition)?;
            }
            let format = file.need("file_format", Value::text)?;
            entries.push(Entry {
                path: file.need("file_path", Value::text)?.to_owned(),
                format: format.parse::<DataFileFormat>().map_err(external)?,
                is_encrypted: file.get("key_metadata").is_some(),
                size: file.need("file_size_in_bytes", Value::number::<u64>)?,
                rows: file.need("record_count", Value::number::<u64>)?,
                sequence: entry.number("sequence_number").unwrap_or(listed.sequence),
                partition: (listed.spec, partition.into_iter().map(widened).collect()),
                deletes: DeletesBy::of(file, &metrics)?.map(Box::new),
            });
            Ok(())
        })?;
        // Avro may end after any block. Some tools leave a wrong size or a wrong count in the list.
        if Some(bytes.len()) < listed.size && Some(entries.len()) < listed.live_files {
            return exec_err!("It is shorter than the table's log says");
        }
        let bounds = columns.into_iter().map(BoundsBuilder::finish);
        let bounds = bounds.collect::<Result<_>>()?;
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

impl DeletesBy {
    fn of(file: &Value<'_>, metrics: &Metrics<'_>) -> Result<Option<Self>> {
        let content = file.number::<i32>("content").unwrap_or(0);
        Ok(
            match DataContentType::try_from(content).map_err(external)? {
                DataContentType::Data => None,
                DataContentType::PositionDeletes => {
                    let id = RESERVED_FIELD_ID_DELETE_FILE_PATH;
                    let only =
                        (metrics.lower.get(&id)).filter(|low| metrics.upper.get(&id) == Some(*low));
                    let only = only.and_then(|path| std::str::from_utf8(path).ok());
                    Some(Self::Position {
                        target: file
                            .text("referenced_data_file")
                            .or(only)
                            .map(str::to_owned),
                        place: (file.number("content_offset"))
                            .zip(file.number("content_size_in_bytes")),
                    })
                }
                DataContentType::EqualityDeletes => {
                    let ids = file
                        .list("equality_ids")
                        .iter()
                        .map(Value::as_number::<i32>);
                    Some(Self::Equality(
                        ids.collect::<Option<Vec<_>>>().unwrap_or_default(),
                    ))
                }
            },
        )
    }
}

/// A value for each field of `spec`, as its type among `types` if that is known.
fn partition_of(
    file: &Value<'_>,
    spec: &[PartitionField],
    types: &[Option<PrimitiveType>],
) -> Result<Vec<Option<PrimitiveLiteral>>> {
    use {PrimitiveLiteral as L, PrimitiveType as P};
    let mut values = Vec::with_capacity(spec.len());
    for (position, (field, of_type)) in spec.iter().zip(types).enumerate() {
        let invalid = || exec_datafusion_err!("An entry has no valid partition {}", field.name);
        let value = (file.get("partition")).and_then(|all| all.by_id(field.field_id, position));
        values.push(match (value.ok_or_else(invalid)?, of_type) {
            (Value::Null, _) => None,
            (Value::Boolean(flag), _) => Some(L::Boolean(*flag)),
            (Value::Integer(number), Some(P::Int | P::Date)) => {
                Some(L::Int(i32::try_from(*number).map_err(|_| invalid())?))
            }
            (Value::Integer(number), _) => Some(L::Long(*number)),
            (Value::Float(number), Some(P::Float)) => Some(L::Float((*number).into())),
            (Value::Float(number), _) => Some(L::Double(f64::from(*number).into())),
            (Value::Double(number), _) => Some(L::Double((*number).into())),
            (Value::Bytes(bytes), Some(of_type)) => {
                Some(decoded(bytes, of_type).ok_or_else(invalid)?)
            }
            (Value::Bytes(bytes), None) => Some(L::Binary(bytes.to_vec())),
            (Value::Array(_) | Value::Record(..), _) => return Err(invalid()),
        });
    }
    Ok(values)
}

/// A partition stays the same when its column's type is promoted.
fn widened(value: Option<PrimitiveLiteral>) -> Option<PrimitiveLiteral> {
    Some(match value? {
        PrimitiveLiteral::Int(value) => PrimitiveLiteral::Long(value.into()),
        PrimitiveLiteral::Float(value) => PrimitiveLiteral::Double(f64::from(value.0).into()),
        value => value,
    })
}

//! Writes Delta and Iceberg tables in memory, one commit at a time, with any feature and any flaw.
//!
//! It is for tests and benchmarks, so it checks nothing, and panics on what it can't write.

mod delta;
mod iceberg;

use std::sync::Arc;

use arrow::json::ReaderBuilder;
use bytes::Bytes;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, parquet_to_arrow_schema};
use parquet::file::properties::WriterProperties;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;
use roaring::RoaringTreemap;
use serde_json::Value;

pub use crate::delta::{Checkpoint, DeltaWriter, Place, delta_fields};
pub use crate::iceberg::{IcebergWriter, iceberg_fields};

/// Names within a table's folder, with their contents.
pub type Files = Vec<(String, Bytes)>;

/// A Parquet file with row groups of 100 rows. `fields` is the body of a Parquet schema.
pub fn parquet(fields: &str, rows: impl IntoIterator<Item = Value>) -> Bytes {
    in_row_groups(100, fields, rows)
}

fn in_row_groups(group_rows: usize, fields: &str, rows: impl IntoIterator<Item = Value>) -> Bytes {
    let message = parse_message_type(&format!("message table {{ {fields} }}")).unwrap();
    let schema = parquet_to_arrow_schema(&SchemaDescriptor::new(Arc::new(message)), None);
    let (schema, rows) = (Arc::new(schema.unwrap()), Vec::from_iter(rows));
    let decoder = ReaderBuilder::new(Arc::clone(&schema)).build_decoder();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows));
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    let writer = ArrowWriter::try_new_with_options(vec![], schema, options);
    let (mut decoder, mut writer) = (decoder.unwrap(), writer.unwrap());
    decoder.serialize(&rows).unwrap();
    if let Some(batch) = decoder.flush().unwrap() {
        writer.write(&batch).unwrap();
    }
    writer.into_inner().unwrap().into()
}

/// A deletion vector, as both formats store it.
fn vector(positions: &[u64]) -> Vec<u8> {
    let mut bytes = vec![0xD1, 0xD3, 0x39, 0x64];
    let bitmap = RoaringTreemap::from_iter(positions.iter().copied());
    bitmap.serialize_into(&mut bytes).unwrap();
    bytes
}

/// The same in a file: between its length and its checksum.
fn framed(vector: &[u8]) -> Vec<u8> {
    let (length, checksum) = (vector.len() as u32, crc32fast::hash(vector));
    [&length.to_be_bytes(), vector, &checksum.to_be_bytes()].concat()
}

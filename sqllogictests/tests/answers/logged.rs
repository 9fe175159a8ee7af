//! The same rows as a Delta table and as an Iceberg table.

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use readahead_table_writer::{
    DeltaWriter, Files, IcebergWriter, Place, delta_fields, iceberg_fields,
};
use serde_json::json;

use crate::fixtures::{events, layout, write};
use crate::table::STORE_URL;

const FILE_ROWS: u64 = 500;

/// The first four columns, with field ids from 1.
fn with_ids(rows: &RecordBatch) -> RecordBatch {
    let field = |id: usize| {
        let field = Field::clone(rows.schema_ref().field(id - 1));
        field.with_metadata([(PARQUET_FIELD_ID_META_KEY, id.to_string())])
    };
    let schema = Schema::new(Vec::from_iter((1..=4).map(field)));
    RecordBatch::try_new(schema.into(), rows.columns()[..4].to_vec()).unwrap()
}

pub(crate) fn tables() -> Files {
    let fields = [
        ("id", "long"),
        ("k", "integer"),
        ("v", "long"),
        ("name", "string"),
    ];
    let mut delta = DeltaWriter::new(delta_fields(&fields), &[], &["deletionVectors"]);
    let fields = [
        (1, "id", "long"),
        (2, "k", "int"),
        (3, "v", "long"),
        (4, "name", "string"),
    ];
    let root = format!("{}/iceberg", STORE_URL.trim_end_matches('/'));
    let mut iceberg = IcebergWriter::new(&root, 3, iceberg_fields(&fields));
    let mut files = Files::new();
    let mut keep = |folder: &str, new: Files| {
        files.extend((new.into_iter()).map(|(name, file)| (format!("{folder}/{name}"), file)));
    };
    for first in (0..4).map(|part| part * FILE_ROWS) {
        let rows = with_ids(&events(first as i64..(first + FILE_ROWS) as i64));
        let (name, file) = (
            format!("{first}.parquet"),
            write(&rows, layout(250, 50, true)),
        );
        let deleted = Vec::from_iter((0..FILE_ROWS).filter(|row| (first + row) % 9 == 0));
        delta.add(
            &name,
            file.clone(),
            json!({}),
            json!({"numRecords": FILE_ROWS}),
        );
        keep("delta", delta.commit());
        delta.delete_rows(&name, &deleted, Place::File);
        let data = iceberg.store(&name, file, FILE_ROWS);
        let vector = iceberg.vector(&format!("{first}.puffin"), &name, &deleted);
        iceberg.add(&data);
        iceberg.add(&vector);
    }
    keep("delta", delta.commit());
    keep("iceberg", iceberg.commit());
    files
}

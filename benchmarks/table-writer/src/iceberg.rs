//! An Iceberg table's metadata. The `iceberg` crate encodes the manifests.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use futures::executor::block_on;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, ManifestFile, ManifestListWriter,
    ManifestWriterBuilder,
};
use serde_json::{Value, json};

use crate::{Files, framed, parquet, vector};

const SCRATCH: &str = "memory://scratch";

/// A `struct` type's optional fields, from their ids, names and types.
pub fn iceberg_fields(columns: &[(i32, &str, &str)]) -> Value {
    let field = |(id, name, kind): &(i32, &str, &str)| json!({"id": id, "name": name, "type": kind, "required": false});
    columns.iter().map(field).collect()
}

pub struct IcebergWriter {
    root: String,
    format_version: u8,
    schemas: Vec<Value>,
    specs: Vec<Value>,
    properties: Value,
    snapshots: Vec<Value>,
    manifests: Vec<ManifestFile>,
    added: Vec<DataFile>,
    files: Files,
}

impl IcebergWriter {
    /// `root` is the URL of the table's folder, with no slash at its end.
    pub fn new(root: &str, format_version: u8, fields: Value) -> Self {
        let mut writer = Self {
            root: root.to_owned(),
            format_version,
            schemas: vec![],
            specs: vec![],
            properties: json!({}),
            snapshots: vec![],
            manifests: vec![],
            added: vec![],
            files: vec![],
        };
        writer.set_fields(fields);
        writer.set_partitions(&[]);
        writer
    }

    pub fn set_fields(&mut self, fields: Value) {
        let id = self.schemas.len();
        (self.schemas).push(json!({"type": "struct", "schema-id": id, "fields": fields}));
    }

    /// Each is a column's id and a transform.
    pub fn set_partitions(&mut self, fields: &[(i32, &str)]) {
        let spec = self.specs.len();
        let field = |(position, (source, transform)): (usize, &(i32, &str))| {
            let id = 1000 + spec * 10 + position;
            json!({"source-id": source, "field-id": id, "name": format!("p{id}"), "transform": transform})
        };
        let fields = Value::from_iter(fields.iter().enumerate().map(field));
        self.specs.push(json!({"spec-id": spec, "fields": fields}));
    }

    pub fn set_property(&mut self, name: &str, value: &str) {
        self.properties[name] = value.into();
    }

    pub fn url(&self, name: &str) -> String {
        format!("{}/{name}", self.root)
    }

    /// A Parquet data file's entry, to complete and [`add`](Self::add).
    pub fn entry(&self, url: String, size: u64, rows: u64) -> DataFileBuilder {
        let mut entry = DataFileBuilder::default();
        entry
            .content(DataContentType::Data)
            .file_path(url)
            .file_format(DataFileFormat::Parquet)
            .file_size_in_bytes(size)
            .record_count(rows)
            .partition_spec_id(self.specs.len() as i32 - 1);
        entry
    }

    /// Stores a file, and returns its entry.
    pub fn store(&mut self, name: &str, file: Bytes, rows: u64) -> DataFileBuilder {
        let entry = self.entry(self.url(name), file.len() as u64, rows);
        self.files.push((name.to_owned(), file));
        entry
    }

    /// Stores a file of the names of data files and the positions in them.
    pub fn position_deletes(&mut self, name: &str, rows: &[(&str, u64)]) -> DataFileBuilder {
        let file = parquet(
            "required binary file_path (STRING) = 2147483546; required int64 pos = 2147483545;",
            (rows.iter()).map(|(name, row)| json!({"file_path": self.url(name), "pos": row})),
        );
        let mut entry = self.store(name, file, rows.len() as u64);
        entry.content(DataContentType::PositionDeletes);
        entry
    }

    /// Stores a deletion vector for the data file `target`. Its Puffin file has no footer.
    pub fn vector(&mut self, name: &str, target: &str, positions: &[u64]) -> DataFileBuilder {
        let blob = framed(&vector(positions));
        let file = [b"PFA1".as_slice(), &blob].concat();
        let mut entry = self.store(name, file.into(), positions.len() as u64);
        entry
            .content(DataContentType::PositionDeletes)
            .file_format(DataFileFormat::Puffin)
            .referenced_data_file(Some(self.url(target)))
            .content_offset(Some(4))
            .content_size_in_bytes(Some(blob.len() as i64));
        entry
    }

    pub fn add(&mut self, entry: &DataFileBuilder) {
        self.added.push(entry.build().unwrap());
    }

    /// Drops all that earlier commits have added.
    pub fn truncate(&mut self) {
        self.manifests.clear();
    }

    /// Makes a snapshot, whose id is its number from 1. Returns the files that are new since the last.
    pub fn commit(&mut self) -> Files {
        let id = self.snapshots.len() as i64 + 1;
        let is_data = |file: &DataFile| file.content_type() == DataContentType::Data;
        let (data, deletes) = mem::take(&mut self.added).into_iter().partition(is_data);
        block_on(self.write_manifest(id, true, data));
        block_on(self.write_manifest(id, false, deletes));
        let list = block_on(self.write_list(id));
        self.snapshots.push(json!({
            "snapshot-id": id, "sequence-number": id, "timestamp-ms": id, "manifest-list": list,
            "schema-id": self.schemas.len() - 1, "summary": {"operation": "overwrite"},
        }));
        let (name, hint) = (self.metadata_name(), "metadata/version-hint.text".into());
        self.files.push((name, self.metadata().to_string().into()));
        self.files.push((hint, id.to_string().into()));
        mem::take(&mut self.files)
    }

    pub fn metadata_name(&self) -> String {
        format!("metadata/v{}.metadata.json", self.snapshots.len())
    }

    pub fn metadata(&self) -> Value {
        let (last, spec) = (self.snapshots.len(), self.specs.last().unwrap());
        json!({
            "format-version": self.format_version, "location": self.root,
            "table-uuid": "00000000-0000-4000-8000-000000000000",
            "last-sequence-number": last, "last-updated-ms": last,
            "last-column-id": 999, "last-partition-id": 9999, "next-row-id": 0,
            "schema": self.schemas.last(), "schemas": self.schemas,
            "current-schema-id": self.schemas.len() - 1,
            "partition-spec": spec["fields"], "partition-specs": self.specs,
            "default-spec-id": spec["spec-id"],
            "sort-orders": [{"order-id": 0, "fields": []}], "default-sort-order-id": 0,
            "properties": self.properties, "snapshots": self.snapshots,
            "current-snapshot-id": (last > 0).then_some(last),
        })
    }

    async fn write_manifest(&mut self, id: i64, is_data: bool, files: Vec<DataFile>) {
        if files.is_empty() {
            return;
        }
        let (io, last) = (FileIO::new_with_memory(), |all: &[Value]| {
            all[all.len() - 1].clone()
        });
        let builder = ManifestWriterBuilder::new(
            io.new_output(SCRATCH).unwrap(),
            Some(id),
            Arc::new(serde_json::from_value(last(&self.schemas)).unwrap()),
            serde_json::from_value(last(&self.specs)).unwrap(),
        );
        let mut writer = match (self.format_version, is_data) {
            (1, _) => builder.build_v1(),
            (2, true) => builder.build_v2_data(),
            (2, false) => builder.build_v2_deletes(),
            (_, true) => builder.build_v3_data(),
            (_, false) => builder.build_v3_deletes(),
        };
        for file in files {
            // The entries inherit their sequence number.
            writer.add_file(file, -1).unwrap();
        }
        let mut manifest = writer.write_manifest_file().await.unwrap();
        let kind = if is_data { "data" } else { "deletes" };
        manifest.manifest_path = self.keep(&io, format!("metadata/{id}-{kind}.avro")).await;
        (manifest.sequence_number, manifest.min_sequence_number) = (id, id);
        self.manifests.push(manifest);
    }

    async fn write_list(&mut self, id: i64) -> String {
        let io = FileIO::new_with_memory();
        let output = io.new_output(SCRATCH).unwrap().writer().await.unwrap();
        let mut writer = match self.format_version {
            1 => ManifestListWriter::v1(output, id, None),
            2 => ManifestListWriter::v2(output, id, None, id),
            _ => ManifestListWriter::v3(output, id, None, id, Some(0)),
        };
        (writer.add_manifests(self.manifests.iter().cloned())).unwrap();
        writer.close().await.unwrap();
        self.keep(&io, format!("metadata/snap-{id}.avro")).await
    }

    /// Stores what was written to `io`, and returns its URL.
    async fn keep(&mut self, io: &FileIO, name: String) -> String {
        let (url, input) = (self.url(&name), io.new_input(SCRATCH).unwrap());
        self.files.push((name, input.read().await.unwrap()));
        url
    }
}

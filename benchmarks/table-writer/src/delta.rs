//! A Delta log.

use std::collections::BTreeMap;
use std::mem;

use bytes::Bytes;
use serde_json::{Value, json};

use crate::{Files, framed, in_row_groups, vector};

const UUID: &str = "00000000-0000-4000-8000-000000000000";

/// A `struct` type's nullable fields, from their names and types.
pub fn delta_fields(columns: &[(&str, &str)]) -> Value {
    let field = |(name, kind): &(&str, &str)| json!({"name": name, "type": kind, "nullable": true, "metadata": {}});
    columns.iter().map(field).collect()
}

#[derive(Debug, Clone, Copy)]
pub enum Checkpoint {
    Classic,
    Parts(usize),
    /// A JSON file, with the data files in a sidecar.
    V2,
}

/// Where a deletion vector is kept.
#[derive(Debug, Clone, Copy)]
pub enum Place {
    Inline,
    File,
}

pub struct DeltaWriter {
    protocol: Value,
    metadata: Value,
    /// The `add` actions of the table's files, by path.
    live: BTreeMap<String, Value>,
    actions: Vec<Value>,
    next_version: u64,
    files: Files,
}

impl DeltaWriter {
    /// `features` are those for readers.
    pub fn new(fields: Value, partitions: &[&str], features: &[&str]) -> Self {
        let protocol = match features {
            [] => json!({"minReaderVersion": 1, "minWriterVersion": 2}),
            _ => json!({
                "minReaderVersion": 3, "minWriterVersion": 7,
                "readerFeatures": features, "writerFeatures": features,
            }),
        };
        let mut writer = Self {
            metadata: json!({
                "id": UUID, "format": {"provider": "parquet", "options": {}},
                "partitionColumns": partitions, "configuration": {}, "createdTime": 0,
            }),
            live: BTreeMap::new(),
            actions: vec![json!({"protocol": protocol})],
            protocol,
            next_version: 0,
            files: vec![],
        };
        writer.set_fields(fields);
        writer
    }

    pub fn set_fields(&mut self, fields: Value) {
        let schema = json!({"type": "struct", "fields": fields});
        self.metadata["schemaString"] = schema.to_string().into();
        self.note_metadata();
    }

    pub fn set_property(&mut self, name: &str, value: &str) {
        self.metadata["configuration"][name] = value.into();
        self.note_metadata();
    }

    fn note_metadata(&mut self) {
        self.actions.retain(|action| action["metaData"].is_null());
        self.actions.push(json!({"metaData": self.metadata}));
    }

    /// Adds a file and stores it. Its `stats` may be null.
    pub fn add(&mut self, name: &str, file: Bytes, partition: Value, stats: Value) {
        self.name(name, file.len() as u64, partition, stats);
        self.files.push((name.to_owned(), file));
    }

    /// Adds a file to the log alone.
    pub fn name(&mut self, name: &str, size: u64, partition: Value, stats: Value) {
        self.push(json!({
            "path": name.replace('%', "%25").replace(' ', "%20"),
            "partitionValues": partition, "size": size, "modificationTime": 0, "dataChange": true,
            "stats": (!stats.is_null()).then(|| stats.to_string()),
        }));
    }

    fn push(&mut self, add: Value) {
        self.actions.push(json!({"add": add}));
        self.live.insert(add["path"].as_str().unwrap().into(), add);
    }

    /// Returns the action that had added it.
    pub fn remove(&mut self, path: &str) -> Value {
        let add = self.live.remove(path).unwrap();
        self.actions.push(json!({"remove": {
            "path": path, "deletionTimestamp": 0, "dataChange": true,
            "deletionVector": add["deletionVector"],
        }}));
        add
    }

    /// Gives a file a deletion vector, in place of any that it had.
    pub fn delete_rows(&mut self, path: &str, positions: &[u64], place: Place) {
        let (mut add, mut vector) = (self.remove(path), vector(positions));
        let size = vector.len();
        let (kind, text, offset) = match place {
            Place::Inline => {
                vector.resize(size.next_multiple_of(4), 0);
                ("i", z85::encode(vector), None)
            }
            Place::File => {
                let id = self.next_version << 32 | self.actions.len() as u64;
                let name = format!(
                    "deletion_vector_00000000-0000-0000-{:04x}-{:012x}.bin",
                    id >> 48,
                    id << 16 >> 16
                );
                let file = [vec![1], framed(&vector)].concat();
                self.files.push((name, file.into()));
                ("u", z85::encode(u128::from(id).to_be_bytes()), Some(1))
            }
        };
        add["deletionVector"] = json!({
            "storageType": kind, "pathOrInlineDv": text, "offset": offset,
            "sizeInBytes": size, "cardinality": positions.len(),
        });
        self.push(add);
    }

    /// Returns the files that are new since the last commit.
    pub fn commit(&mut self) -> Files {
        let name = format!("_delta_log/{:020}.json", self.next_version);
        self.files
            .push((name, lines(&mem::take(&mut self.actions))));
        self.next_version += 1;
        mem::take(&mut self.files)
    }

    /// The same with a time of its own, in a table with the feature `inCommitTimestamp`.
    pub fn commit_at(&mut self, milliseconds: i64) -> Files {
        let info = json!({"commitInfo": {"inCommitTimestamp": milliseconds}});
        self.actions.insert(0, info);
        self.commit()
    }

    /// Before the first commit, in a table that has features.
    pub fn add_writer_feature(&mut self, feature: &str) {
        let features = self.protocol["writerFeatures"].as_array_mut().unwrap();
        features.push(feature.into());
        self.actions[0] = json!({"protocol": self.protocol});
    }

    /// The files of a checkpoint of the last commit, with its hint.
    pub fn checkpoint(&self, kind: Checkpoint) -> Files {
        let version = self.next_version - 1;
        let stem = format!("_delta_log/{version:020}.checkpoint");
        let head = [
            json!({"protocol": self.protocol}),
            json!({"metaData": self.metadata}),
        ];
        let adds = self.live.values().map(|add| json!({"add": add}));
        let all = head.iter().cloned().chain(adds.clone());
        let mut hint = json!({"version": version, "size": self.live.len() + 2});
        let mut files = match kind {
            Checkpoint::Classic => vec![(format!("{stem}.parquet"), actions(all))],
            Checkpoint::Parts(parts) => {
                hint["parts"] = parts.into();
                let part = |part: usize| {
                    let name = format!("{stem}.{:010}.{parts:010}.parquet", part + 1);
                    (name, actions(all.clone().skip(part).step_by(parts)))
                };
                (0..parts).map(part).collect()
            }
            Checkpoint::V2 => {
                let (name, sidecar) = (format!("{version}.parquet"), actions(adds));
                let own = [
                    json!({"checkpointMetadata": {"version": version}}),
                    json!({"sidecar": {"path": name, "sizeInBytes": sidecar.len(), "modificationTime": 0}}),
                ];
                vec![
                    (format!("_delta_log/_sidecars/{name}"), sidecar),
                    (format!("{stem}.{UUID}.json"), lines(&[own, head].concat())),
                ]
            }
        };
        let hint = hint.to_string().into();
        files.push(("_delta_log/_last_checkpoint".into(), hint));
        files
    }
}

fn lines(actions: &[Value]) -> Bytes {
    String::from_iter(actions.iter().map(|action| format!("{action}\n"))).into()
}

fn actions(rows: impl Iterator<Item = Value>) -> Bytes {
    let text = |name: &str| format!("optional binary {name} (STRING);");
    let map = |name: &str| {
        format!(
            "optional group {name} (MAP) {{ repeated group key_value {{
               required binary key (STRING); optional binary value (STRING); }} }}"
        )
    };
    let list = |name: &str| {
        format!(
            "optional group {name} (LIST) {{ repeated group list {{ required binary element (STRING); }} }}"
        )
    };
    let fields = format!(
        "optional group add {{
           {} {} {} optional int64 size; optional int64 modificationTime; optional boolean dataChange;
           optional group deletionVector {{
             {} {} optional int32 offset; optional int32 sizeInBytes; optional int64 cardinality;
           }}
         }}
         optional group metaData {{ {} optional group format {{ {} {} }} {} {} {} optional int64 createdTime; }}
         optional group protocol {{ optional int32 minReaderVersion; optional int32 minWriterVersion; {} {} }}",
        text("path"),
        map("partitionValues"),
        text("stats"),
        text("storageType"),
        text("pathOrInlineDv"),
        text("id"),
        text("provider"),
        map("options"),
        text("schemaString"),
        list("partitionColumns"),
        map("configuration"),
        list("readerFeatures"),
        list("writerFeatures"),
    );
    in_row_groups(1 << 20, &fields, rows)
}

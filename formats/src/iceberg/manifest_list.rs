//! A snapshot's manifests: which of them a scan needs, and each one's files once they are read.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::UInt64Array;
use datafusion::common::{Result, not_impl_err};
use iceberg::spec::{
    self, ManifestContentType, PrimitiveLiteral, PrimitiveType, Schema, TableMetadata, Transform,
};
use tokio::sync::{OnceCell, Semaphore};

use super::avro::{self, Value};
use super::manifest::Manifest;
use super::partitions::{Buckets, Span};
use super::schema::decoded;
use crate::columns::Column;
use crate::scan::{Bounds, Scan, Summary};
use crate::storage::{Storage, external, unblock};

/// Manifests and their lists never change, so later snapshots share what has been read.
#[derive(Debug, Default)]
pub(super) struct ManifestList {
    path: String,
    pub(super) manifests: Vec<Arc<Listed>>,
}

#[derive(Debug)]
pub(super) struct Listed {
    pub(super) file: ManifestFile,
    content: OnceCell<Arc<Manifest>>,
}

/// What the list says of a manifest.
#[derive(Debug, PartialEq)]
pub(super) struct ManifestFile {
    path: String,
    pub(super) size: Option<usize>,
    pub(super) spec: i32,
    pub(super) is_data: bool,
    /// That of its entries that have none.
    pub(super) sequence: i64,
    pub(super) live_files: Option<usize>,
    is_encrypted: bool,
    /// One for each field of its spec, or none.
    partitions: Vec<PartitionSummary>,
}

#[derive(Debug, PartialEq)]
struct PartitionSummary {
    may_have_null: bool,
    may_have_nan: bool,
    bounds: Option<(Vec<u8>, Vec<u8>)>,
}

impl ManifestFile {
    fn of(entry: &Value<'_>) -> Result<Self> {
        // Older writers use the second name.
        let count = |name: &str, older: &str| {
            (entry.number::<usize>(name)).or_else(|| entry.number::<usize>(older))
        };
        let added = count("added_files_count", "added_data_files_count");
        let existing = count("existing_files_count", "existing_data_files_count");
        let content = entry.number::<i32>("content").unwrap_or(0);
        let content = ManifestContentType::try_from(content).map_err(external)?;
        let partitions = entry
            .list("partitions")
            .iter()
            .map(|field| PartitionSummary {
                may_have_null: field.flag("contains_null") != Some(false),
                may_have_nan: field.flag("contains_nan") != Some(false),
                bounds: (field.bytes("lower_bound").zip(field.bytes("upper_bound")))
                    .map(|(low, high)| (low.to_vec(), high.to_vec())),
            });
        Ok(Self {
            path: entry.need("manifest_path", Value::text)?.to_owned(),
            size: entry.number("manifest_length"),
            spec: entry.need("partition_spec_id", Value::number::<i32>)?,
            is_data: content == ManifestContentType::Data,
            sequence: entry.number("sequence_number").unwrap_or(0),
            live_files: added.zip(existing).and_then(|(a, b)| a.checked_add(b)),
            is_encrypted: entry.get("key_metadata").is_some(),
            partitions: partitions.collect(),
        })
    }
}

impl ManifestList {
    pub(super) async fn read(
        storage: &Storage,
        snapshot: &spec::Snapshot,
        previous: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let path = snapshot.manifest_list().to_owned();
        if let Some(same) = previous.filter(|previous| previous.path == path) {
            return Ok(Arc::clone(same));
        }
        if snapshot.encryption_key_id().is_some() {
            return not_impl_err!("It is encrypted, and cannot be read");
        }
        let address = storage.at_text(&path)?;
        let bytes = storage.read(&address).await?;
        let parse = move || -> Result<Vec<ManifestFile>> {
            let mut files = vec![];
            avro::read(&bytes, |entry| {
                files.push(ManifestFile::of(entry)?);
                Ok(())
            })?;
            Ok(files)
        };
        let list = unblock(parse)
            .await
            .map_err(|error| address.unreadable(error))?;
        let known = previous.iter().flat_map(|previous| &previous.manifests);
        let known = HashMap::<_, _>::from_iter(known.map(|listed| (&listed.file.path, listed)));
        let manifests = (list.into_iter())
            .filter(|file| file.live_files != Some(0))
            .map(|file| match known.get(&file.path) {
                Some(known) if known.file == file => Arc::clone(known),
                _ => Arc::new(Listed {
                    file,
                    content: OnceCell::new(),
                }),
            });
        let manifests = manifests.collect();
        Ok(Arc::new(Self { path, manifests }))
    }

    /// Those whose partitions may hold a row that passes the scan's filters.
    pub(super) fn needed_by(
        &self,
        scan: &Scan,
        buckets: &HashMap<i32, Buckets>,
        (table, schema): (&TableMetadata, &Schema),
    ) -> Result<Vec<Arc<Listed>>> {
        let bounds = |column: &Column| {
            let field = column.id.and_then(|id| schema.field_by_id(id));
            let Some((id, of_type)) =
                field.and_then(|f| Some((f.id, f.field_type.as_primitive_type()?)))
            else {
                return Ok(Bounds::Unknown);
            };
            let spans = self
                .manifests
                .iter()
                .map(|listed| listed.span(table, id, of_type));
            Span::collect(spans.collect(), of_type, false)?.cast(&column.kind.data_type())
        };
        let summary = Summary {
            rows: UInt64Array::new_null(self.manifests.len()),
            columns: scan.columns.iter().map(bounds).collect::<Result<_>>()?,
        };
        let is_in_bucket = |listed: &Listed| {
            let held = |position: usize| match range(
                listed.file.partitions.get(position)?,
                &PrimitiveType::Int,
            )? {
                (PrimitiveLiteral::Int(low), PrimitiveLiteral::Int(high)) => Some(low..=high),
                _ => None,
            };
            (buckets.get(&listed.file.spec)).is_none_or(|buckets| buckets.admit(held))
        };
        let judged = self.manifests.iter().zip(scan.filters.survivors(&summary)?);
        let needed = judged.filter(|(listed, survives)| *survives && is_in_bucket(listed));
        Ok(needed.map(|(listed, _)| Arc::clone(listed)).collect())
    }
}

fn range(
    summary: &PartitionSummary,
    of_type: &PrimitiveType,
) -> Option<(PrimitiveLiteral, PrimitiveLiteral)> {
    let (low, high) = summary.bounds.as_ref()?;
    decoded(low, of_type).zip(decoded(high, of_type))
}

impl Listed {
    fn span(&self, table: &TableMetadata, id: i32, source: &PrimitiveType) -> Span {
        let spec = table.partition_spec_by_id(self.file.spec);
        let fields = spec.iter().flat_map(|spec| spec.fields());
        let mut span = Span::default();
        for (field, summary) in fields.zip(&self.file.partitions) {
            let of_type = match field.transform {
                _ if field.source_id != id => continue,
                Transform::Void | Transform::Unknown => continue,
                Transform::Identity | Transform::Truncate(_) => source,
                _ => &PrimitiveType::Int,
            };
            span.nulls = span.nulls.or((!summary.may_have_null).then_some(0));
            if let Some((low, high)) = range(summary, of_type) {
                span = span.and(Span::of_partitions(
                    field.transform,
                    (&low, &high),
                    source,
                    summary.may_have_nan,
                ));
            }
        }
        span
    }

    /// Each of the `parsers` is a thread.
    pub(super) async fn read(
        self: Arc<Self>,
        storage: &Storage,
        table: &Arc<TableMetadata>,
        parsers: &Semaphore,
    ) -> Result<Arc<Manifest>> {
        let read = || async {
            let address = storage.at_text(&self.file.path)?;
            if self.file.is_encrypted {
                return not_impl_err!("{address} is encrypted, and cannot be read");
            }
            let bytes = storage.read(&address).await?;
            let (this, table) = (Arc::clone(&self), Arc::clone(table));
            let _parser = parsers.acquire().await;
            let manifest = unblock(move || Manifest::parse(&bytes, &this.file, &table)).await;
            manifest
                .map(Arc::new)
                .map_err(|error| address.unreadable(error))
        };
        self.content.get_or_try_init(read).await.cloned()
    }
}

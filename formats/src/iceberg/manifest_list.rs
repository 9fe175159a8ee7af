//! A snapshot's manifests: which of them a scan needs, and each one's files once they are read.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::UInt64Array;
use datafusion::common::{Result, not_impl_err};
use iceberg::spec::{
    self, Datum, FieldSummary, ManifestFile, PrimitiveLiteral, PrimitiveType, Schema,
    TableMetadata, Transform,
};
use tokio::sync::{OnceCell, Semaphore};

use super::manifest::Manifest;
use super::partitions::{Buckets, Span};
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

impl ManifestList {
    pub(super) async fn read(
        storage: &Storage,
        table: &TableMetadata,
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
        let (address, version) = (storage.at_text(&path)?, table.format_version());
        let avro = storage.read(&address).await?;
        let parse =
            move || spec::ManifestList::parse_with_version(&avro, version).map_err(external);
        let list = unblock(parse)
            .await
            .map_err(|error| address.unreadable(error))?;
        let known = previous.iter().flat_map(|previous| &previous.manifests);
        let known =
            HashMap::<_, _>::from_iter(known.map(|listed| (&listed.file.manifest_path, listed)));
        let manifests = (list.consume_entries().into_iter())
            .filter(|file| file.has_added_files() || file.has_existing_files())
            .map(|file| match known.get(&file.manifest_path) {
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
                listed.file.partitions.as_ref()?.get(position)?,
                &PrimitiveType::Int,
            )? {
                (PrimitiveLiteral::Int(low), PrimitiveLiteral::Int(high)) => Some(low..=high),
                _ => None,
            };
            (buckets.get(&listed.file.partition_spec_id)).is_none_or(|buckets| buckets.admit(held))
        };
        let judged = self.manifests.iter().zip(scan.filters.survivors(&summary)?);
        let needed = judged.filter(|(listed, survives)| *survives && is_in_bucket(listed));
        Ok(needed.map(|(listed, _)| Arc::clone(listed)).collect())
    }
}

fn range(
    summary: &FieldSummary,
    of_type: &PrimitiveType,
) -> Option<(PrimitiveLiteral, PrimitiveLiteral)> {
    let [low, high] = [&summary.lower_bound, &summary.upper_bound].map(|bound| {
        let bound = Datum::try_from_bytes(bound.as_ref()?, of_type.clone()).ok()?;
        Some(bound.literal().clone())
    });
    low.zip(high)
}

impl Listed {
    pub(super) fn live_files(&self) -> usize {
        let counts = [self.file.added_files_count, self.file.existing_files_count];
        counts
            .into_iter()
            .flatten()
            .map(|count| count as usize)
            .sum()
    }

    fn span(&self, table: &TableMetadata, id: i32, source: &PrimitiveType) -> Span {
        let spec = table.partition_spec_by_id(self.file.partition_spec_id);
        let fields = spec.iter().flat_map(|spec| spec.fields());
        let mut span = Span::default();
        for (field, summary) in fields.zip(self.file.partitions.iter().flatten()) {
            let of_type = match field.transform {
                _ if field.source_id != id => continue,
                Transform::Void | Transform::Unknown => continue,
                Transform::Identity | Transform::Truncate(_) => source,
                _ => &PrimitiveType::Int,
            };
            span.nulls = span.nulls.or((!summary.contains_null).then_some(0));
            if let Some((low, high)) = range(summary, of_type) {
                let may_have_nan = summary.contains_nan != Some(false);
                span = span.and(Span::of_partitions(
                    field.transform,
                    (&low, &high),
                    source,
                    may_have_nan,
                ));
            }
        }
        span
    }

    /// Each of the `parsers` is a thread.
    pub(super) async fn read(
        self: Arc<Self>,
        storage: &Storage,
        parsers: &Semaphore,
    ) -> Result<Arc<Manifest>> {
        let read = || async {
            let address = storage.at_text(&self.file.manifest_path)?;
            if self.file.key_metadata.is_some() {
                return not_impl_err!("{address} is encrypted, and cannot be read");
            }
            let (avro, this) = (storage.read(&address).await?, Arc::clone(&self));
            let _parser = parsers.acquire().await;
            let manifest = unblock(move || Manifest::parse(&avro, &this.file)).await;
            manifest
                .map(Arc::new)
                .map_err(|error| address.unreadable(error))
        };
        self.content.get_or_try_init(read).await.cloned()
    }
}

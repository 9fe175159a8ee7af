//! Which delete files apply to a data file, and the rows that they remove from it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::cast::{as_int64_array, as_string_array};
use datafusion::common::{Result, exec_err, not_impl_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::try_join_all;
use futures::{TryFutureExt, TryStreamExt};
use iceberg::metadata_columns::{
    RESERVED_FIELD_ID_DELETE_FILE_PATH, RESERVED_FIELD_ID_DELETE_FILE_POS,
};
use iceberg::spec::{DataFileFormat, TableMetadata};
use roaring::RoaringTreemap;
use tokio::sync::OnceCell;

use super::equality::{EqualityDeletes, Keys};
use super::manifest::{DeletesBy, Entry, Manifest, Partition};
use super::stored_file::StoredFile;
use crate::columns::{Column, Kind};
use crate::scan::deletes::{DeletedRows, Deletes, read_vector};
use crate::storage::Storage;

enum Content {
    Vector {
        place: (i64, i64),
        count: u64,
    },
    /// By the path of their data file.
    Positions(OnceCell<HashMap<String, RoaringTreemap>>),
    Equality(EqualityDeletes),
}

struct DeleteFile {
    file: StoredFile,
    sequence: i64,
    content: Content,
}

/// The delete files of one scan. Each is read once, for the first data file that needs it.
pub(super) struct DeleteIndex {
    by_path: HashMap<String, Vec<Arc<DeleteFile>>>,
    by_partition: HashMap<Partition, Vec<Arc<DeleteFile>>>,
    global: Vec<Arc<DeleteFile>>,
    memory: Arc<MemoryReservation>,
}

impl DeleteIndex {
    pub(super) fn new(
        manifests: &[Arc<Manifest>],
        table: &TableMetadata,
        storage: &Arc<Storage>,
        memory: &Arc<MemoryReservation>,
    ) -> Result<Self> {
        let mut index = Self {
            by_path: HashMap::new(),
            by_partition: HashMap::new(),
            global: vec![],
            memory: Arc::clone(memory),
        };
        let mut keys = HashMap::<Vec<i32>, Arc<Keys>>::new();
        let rows = (manifests.iter())
            .flat_map(|manifest| (0..manifest.entries.len()).map(move |row| (manifest, row)));
        for (manifest, row) in rows {
            let entry = &manifest.entries[row];
            let Some(by) = entry.deletes.as_deref() else {
                return exec_err!("A manifest of deletes names the data file {}", entry.path);
            };
            let (is_equality, target) = match by {
                DeletesBy::Position { target, .. } => (false, target.clone()),
                DeletesBy::Equality(_) => (true, None),
            };
            let content = match (entry.format, by) {
                (DataFileFormat::Parquet, DeletesBy::Equality(ids)) => {
                    if !keys.contains_key(ids) {
                        keys.insert(ids.clone(), Arc::new(Keys::new(table, ids)?));
                    }
                    Content::Equality(EqualityDeletes::new(&keys[ids], manifest, row))
                }
                (DataFileFormat::Parquet, _) => Content::Positions(OnceCell::new()),
                (
                    DataFileFormat::Puffin,
                    DeletesBy::Position {
                        target: Some(_),
                        place: Some(place),
                    },
                ) => Content::Vector {
                    place: *place,
                    count: entry.rows,
                },
                (format, _) => {
                    return not_impl_err!(
                        "The delete file {} is {format}, and cannot be read",
                        entry.path
                    );
                }
            };
            let spec = table.partition_spec_by_id(entry.partition.0);
            let is_global = is_equality && spec.is_some_and(|spec| spec.is_unpartitioned());
            let files = match target {
                Some(path) => index.by_path.entry(path).or_default(),
                None if is_global => &mut index.global,
                None => index
                    .by_partition
                    .entry(entry.partition.clone())
                    .or_default(),
            };
            let (file, sequence) = (StoredFile::new(storage, entry)?, entry.sequence);
            files.push(Arc::new(DeleteFile {
                file,
                sequence,
                content,
            }));
        }
        Ok(index)
    }

    /// Those of `file`, which is at `index` in `manifest`.
    pub(super) fn of(
        &self,
        file: &StoredFile,
        manifest: &Arc<Manifest>,
        index: usize,
    ) -> Option<Deletes> {
        let entry = &manifest.entries[index];
        let candidates = [
            self.by_path.get(&entry.path),
            self.by_partition.get(&entry.partition),
            Some(&self.global),
        ];
        let applies = |deletes: &&Arc<DeleteFile>| match &deletes.content {
            // A commit's equality deletes spare its own rows.
            Content::Equality(keys) => {
                entry.sequence < deletes.sequence && keys.may_match(manifest, index)
            }
            _ => entry.sequence <= deletes.sequence,
        };
        let mut files = Vec::from_iter(
            candidates
                .into_iter()
                .flatten()
                .flatten()
                .filter(applies)
                .cloned(),
        );
        // A vector includes all earlier position deletes.
        if files
            .iter()
            .any(|deletes| matches!(deletes.content, Content::Vector { .. }))
        {
            files.retain(|deletes| !matches!(deletes.content, Content::Positions(_)));
        }
        let count = match files.as_slice() {
            [] => return None,
            [only] => match only.content {
                Content::Vector { count, .. } => Some(count),
                _ => None,
            },
            _ => None,
        };
        let inputs = Arc::new((
            files,
            file.clone(),
            Arc::clone(manifest),
            Arc::clone(&self.memory),
        ));
        Some(Deletes::new(count, &self.memory, move || {
            let inputs = Arc::clone(&inputs);
            async move {
                let (files, file, manifest, memory) = &*inputs;
                let entry = &manifest.entries[index];
                let by_position =
                    try_join_all(files.iter().map(|deletes| deletes.positions(entry, memory)));
                let equalities = files.iter().filter_map(|deletes| match &deletes.content {
                    Content::Equality(keys) => Some((keys, &deletes.file)),
                    _ => None,
                });
                let by_equality =
                    EqualityDeletes::find(equalities.collect(), file, (manifest, index), memory);
                let (by_position, by_equality) = futures::try_join!(by_position, by_equality)?;
                Ok(DeletedRows {
                    positions: by_position
                        .into_iter()
                        .fold(by_equality, |all, more| all | more),
                    of_rows: entry.rows,
                })
            }
        }))
    }
}

impl DeleteFile {
    async fn positions(&self, data: &Entry, memory: &MemoryReservation) -> Result<RoaringTreemap> {
        let StoredFile {
            storage, address, ..
        } = &self.file;
        match &self.content {
            Content::Vector { place, count } => read_vector(storage, address, *place, *count).await,
            Content::Positions(all) => {
                let read = || {
                    self.read_positions(memory)
                        .map_err(|error| address.unreadable(error))
                };
                Ok(all
                    .get_or_try_init(read)
                    .await?
                    .get(&data.path)
                    .cloned()
                    .unwrap_or_default())
            }
            Content::Equality(_) => Ok(RoaringTreemap::new()),
        }
    }

    async fn read_positions(
        &self,
        memory: &MemoryReservation,
    ) -> Result<HashMap<String, RoaringTreemap>> {
        let column = |name: &str, id, data_type| Column {
            name: name.to_owned(),
            kind: Kind::Primitive(data_type),
            is_nullable: false,
            id: Some(id),
            stored_names: vec![name.to_owned()],
            default: None,
        };
        let columns = [
            column(
                "file_path",
                RESERVED_FIELD_ID_DELETE_FILE_PATH,
                DataType::Utf8,
            ),
            column("pos", RESERVED_FIELD_ID_DELETE_FILE_POS, DataType::Int64),
        ];
        let mut batches = self.file.read_all_of(&columns).await?;
        let mut all = HashMap::<String, RoaringTreemap>::new();
        while let Some(arrays) = batches.try_next().await? {
            for row in as_string_array(&arrays[0])?
                .iter()
                .zip(as_int64_array(&arrays[1])?)
            {
                let (Some(path), Some(position @ 0..)) = row else {
                    return exec_err!("A position delete has no file or no position");
                };
                match all.get_mut(path) {
                    Some(positions) => positions.insert(position as u64),
                    None => all
                        .entry(path.to_owned())
                        .or_default()
                        .insert(position as u64),
                };
            }
        }
        memory.try_grow(
            all.iter()
                .map(|(path, rows)| path.len() + rows.serialized_size())
                .sum(),
        )?;
        Ok(all)
    }
}

//! Finds the rows that equality deletes remove, by reading a data file's key columns first.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::try_join_all;
use futures::{TryFutureExt, TryStreamExt};
use iceberg::spec::TableMetadata;
use roaring::RoaringTreemap;
use tokio::sync::OnceCell;

use super::manifest::Manifest;
use super::schema::{columns, oldest_first};
use super::stored_file::StoredFile;
use crate::columns::{Column, Kind};
use crate::scan::Bounds;

/// What a set spends on a key besides its bytes.
const KEY_OVERHEAD: usize = 40;

type KeySet = HashSet<Box<[u8]>>;

/// The fields by which some delete files name rows.
pub(super) struct Keys {
    ids: Vec<i32>,
    /// For a field within structs, those structs with nothing else in them.
    columns: Vec<Column>,
    converter: RowConverter,
}

impl Keys {
    pub(super) fn new(table: &TableMetadata, ids: &[i32]) -> Result<Self> {
        if ids.is_empty() {
            return exec_err!("An equality delete file names no columns");
        }
        // A column that was dropped still deletes. Its last type is its widest.
        let schemas = oldest_first(table);
        let (mut keys, mut fields) = (vec![], vec![]);
        for id in ids {
            let schema = schemas
                .iter()
                .rfind(|schema| schema.field_by_id(*id).is_some());
            let all = schema.map(|schema| columns(table, schema)).transpose()?;
            let Some((key, field)) = all.and_then(|all| narrow(&all, *id)) else {
                return exec_err!("An equality delete names the field {id}, which cannot be a key");
            };
            keys.push(key);
            fields.push(field);
        }
        Ok(Self {
            ids: ids.to_vec(),
            columns: keys,
            converter: RowConverter::new(fields)?,
        })
    }

    fn rows(&self, arrays: Vec<ArrayRef>) -> Result<Rows> {
        let leaf = |mut array: ArrayRef| {
            // Flattening makes the field null where its struct is.
            while let Some(parent) = array.as_struct_opt() {
                array = parent.flatten().1.swap_remove(0);
            }
            array
        };
        Ok(self
            .converter
            .convert_columns(&Vec::from_iter(arrays.into_iter().map(leaf)))?)
    }

    /// Where a data file lacks a key, its partition's value stands for it.
    fn columns_in(&self, (manifest, index): (&Manifest, usize)) -> Result<Vec<Column>> {
        let mut columns = self.columns.clone();
        for (column, id) in columns.iter_mut().zip(&self.ids) {
            if let Bounds::Constant(values) = manifest.bounds(*id) {
                column.default = Some(ScalarValue::try_from_array(values, index)?);
            }
        }
        Ok(columns)
    }
}

fn narrow(columns: &[Column], id: i32) -> Option<(Column, SortField)> {
    columns.iter().find_map(|column| match &column.kind {
        Kind::Primitive(data_type) if column.id == Some(id) => {
            Some((column.clone(), SortField::new(data_type.clone())))
        }
        Kind::Struct(children) => {
            let (child, field) = narrow(children, id)?;
            let kind = Kind::Struct(vec![child]);
            Some((
                Column {
                    kind,
                    ..column.clone()
                },
                field,
            ))
        }
        _ => None,
    })
}

fn value(values: Option<&ArrayRef>, index: usize) -> Option<ScalarValue> {
    ScalarValue::try_from_array(values.filter(|values| values.is_valid(index))?, index).ok()
}

/// One equality delete file.
pub(super) struct EqualityDeletes {
    keys: Arc<Keys>,
    /// The least and greatest value of each key that has no null or NaN, by its id.
    ranges: Vec<(i32, ScalarValue, ScalarValue)>,
    deleted: OnceCell<KeySet>,
}

impl EqualityDeletes {
    /// Of the file at `index` in `manifest`.
    pub(super) fn new(keys: &Arc<Keys>, manifest: &Manifest, index: usize) -> Self {
        let range = |id: &i32| {
            let bounds = manifest.bounds(*id);
            let (min, max) = (value(bounds.min(), index)?, value(bounds.max(), index)?);
            let has_only_those = bounds.nulls(index, None) == Some(0) && !bounds.hides_nan(index);
            has_only_those.then_some((*id, min, max))
        };
        Self {
            ranges: keys.ids.iter().filter_map(range).collect(),
            keys: Arc::clone(keys),
            deleted: OnceCell::new(),
        }
    }

    /// By the bounds of the data file at `index` in `manifest`.
    pub(super) fn may_match(&self, manifest: &Manifest, index: usize) -> bool {
        !self.ranges.iter().any(|(id, min, max)| {
            let data = manifest.bounds(*id);
            value(data.min(), index).is_some_and(|least| least > *max)
                || value(data.max(), index).is_some_and(|greatest| greatest < *min)
        })
    }

    async fn load(&self, file: &StoredFile, memory: &MemoryReservation) -> Result<&KeySet> {
        let read = || async {
            let (mut batches, mut deleted) =
                (file.read_all_of(&self.keys.columns).await?, KeySet::new());
            while let Some(arrays) = batches.try_next().await? {
                let rows = self.keys.rows(arrays)?;
                memory.try_grow(rows.size() + rows.num_rows() * KEY_OVERHEAD)?;
                deleted.extend(rows.iter().map(|row| row.data().into()));
            }
            Result::<_>::Ok(deleted)
        };
        (self.deleted.get_or_try_init(read))
            .map_err(|error| file.address.unreadable(error))
            .await
    }

    /// The positions in `data` of the rows that any of `deletes` names.
    pub(super) async fn find(
        mut deletes: Vec<(&Self, &StoredFile)>,
        data: &StoredFile,
        entry: (&Manifest, usize),
        memory: &MemoryReservation,
    ) -> Result<RoaringTreemap> {
        let mut positions = RoaringTreemap::new();
        while let Some(keys) = deletes.first().map(|(first, _)| Arc::clone(&first.keys)) {
            let alike = deletes.extract_if(.., |(other, _)| Arc::ptr_eq(&other.keys, &keys));
            let sets = try_join_all(Vec::from_iter(
                alike.map(|(deletes, file)| deletes.load(file, memory)),
            ));
            let columns = keys.columns_in(entry)?;
            let (sets, mut batches) = futures::try_join!(sets, data.read(&columns))?;
            let mut next = 0;
            while let Some(arrays) = batches.try_next().await? {
                for row in &keys.rows(arrays)? {
                    if sets.iter().any(|deleted| deleted.contains(row.data())) {
                        positions.insert(next);
                    }
                    next += 1;
                }
            }
        }
        Ok(positions)
    }
}

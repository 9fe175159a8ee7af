//! Reads the kernel's rows of data files: their paths, statistics and deletion vectors.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, RecordBatch, StringArray, StructArray, UInt64Array,
    new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, TimestampMicrosecondType};
use datafusion::common::cast::{
    as_int32_array, as_int64_array, as_string_array, as_struct_array, as_uint64_array,
};
use datafusion::common::{Result, exec_datafusion_err, internal_datafusion_err};
use delta_kernel::Snapshot;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use roaring::RoaringTreemap;
use url::Url;

use crate::columns::Column;
use crate::scan::deletes::{DeletedRows, Deletes, decode_vector, read_vector};
use crate::scan::{Bounds, DataFile, Reader, Scan, Summary, above_prefix};
use crate::storage::{Storage, external};

/// Writers cut the bounds of strings to this many characters, and some don't round them up.
const STRING_PREFIX: usize = 32;
/// Some writers pass the bounds of decimals through a double.
const DOUBLE_DIGITS: u8 = 15;

pub(super) struct Files<'a> {
    snapshot: &'a Snapshot,
    rows: StructArray,
}

impl<'a> Files<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, rows: &RecordBatch) -> Self {
        let rows = rows.clone().into();
        Self { snapshot, rows }
    }

    fn find(&self, path: &[&str]) -> Option<&ArrayRef> {
        let (last, parents) = path.split_last()?;
        let mut parent = &self.rows;
        for name in parents {
            parent = parent.column_by_name(name)?.as_struct_opt()?;
        }
        parent.column_by_name(last)
    }

    fn get(&self, path: &[&str]) -> Result<&ArrayRef> {
        let missing = || internal_datafusion_err!("delta_kernel gave no {}", path.join("."));
        self.find(path).ok_or_else(missing)
    }

    /// All null if the log has no such statistic.
    fn statistic(&self, path: &[&str], data_type: &DataType) -> Result<ArrayRef> {
        match self.find(&[&["stats_parsed"], path].concat()) {
            Some(values) => Ok(cast(values, data_type)?),
            None => Ok(new_null_array(data_type, self.rows.len())),
        }
    }

    fn counts(&self, path: &[&str]) -> Result<UInt64Array> {
        as_uint64_array(&self.statistic(path, &DataType::UInt64)?).cloned()
    }

    pub(super) fn summary(&self, columns: &[Column]) -> Result<Summary> {
        Ok(Summary {
            rows: self.counts(&["numRecords"])?,
            columns: columns
                .iter()
                .map(|c| self.bounds(c))
                .collect::<Result<_>>()?,
        })
    }

    fn bounds(&self, column: &Column) -> Result<Bounds> {
        let (name, data_type) = (column.stored_names[0].as_str(), column.kind.data_type());
        let partitions = self
            .snapshot
            .table_configuration()
            .logical_partition_columns();
        if partitions
            .iter()
            .any(|partition| partition.eq_ignore_ascii_case(&column.name))
        {
            let values = self.get(&["partitionValues_parsed", name])?;
            return Bounds::Constant(Arc::clone(values)).cast(&data_type);
        }
        if data_type.is_nested() || data_type.is_null() {
            return Ok(Bounds::Unknown);
        }
        let mut min = self.statistic(&["minValues", name], &data_type)?;
        let mut max = self.statistic(&["maxValues", name], &data_type)?;
        let unknown = || new_null_array(&data_type, self.rows.len());
        let mut are_tight = false;
        match &data_type {
            // They are cut to milliseconds.
            DataType::Timestamp(..) => {
                let cut = max.as_primitive::<TimestampMicrosecondType>();
                let end = cut.unary::<_, TimestampMicrosecondType>(|time| time.saturating_add(999));
                max = Arc::new(end.with_data_type(data_type.clone()));
            }
            DataType::Utf8 | DataType::Utf8View => {
                let round_up = |text: &str| match text.chars().count() {
                    STRING_PREFIX.. => above_prefix(text),
                    _ => Some(text.to_owned()),
                };
                let cut = self.statistic(&["maxValues", name], &DataType::Utf8)?;
                let ends = as_string_array(&cut)?
                    .iter()
                    .map(|text| text.and_then(round_up));
                max = cast(&StringArray::from_iter(ends), &data_type)?;
            }
            DataType::Float32 | DataType::Float64 => {
                (min, max) = (widened(&min, f32::next_down)?, widened(&max, f32::next_up)?);
            }
            DataType::Decimal128(digits, _) if *digits > DOUBLE_DIGITS => {
                (min, max) = (unknown(), unknown())
            }
            DataType::Binary | DataType::BinaryView => (min, max) = (unknown(), unknown()),
            _ => {
                let marks = self.statistic(&["tightBounds"], &DataType::Boolean)?;
                are_tight = marks.as_boolean().false_count() == 0;
            }
        }
        let nulls = self.counts(&["nullCount", name])?;
        Ok(Bounds::Range {
            min,
            max,
            nulls,
            are_tight,
            // The log doesn't say which files have one.
            hides_nan: vec![data_type.is_floating(); self.rows.len()].into(),
        })
    }

    pub(super) fn data_file(
        &self,
        index: usize,
        summary: &Summary,
        storage: &Arc<Storage>,
        scan: &Scan,
    ) -> Result<DataFile> {
        let root = self.snapshot.table_root();
        let path = as_string_array(self.get(&["path"])?)?.value(index);
        let invalid = || exec_datafusion_err!("The log's entry for the file '{path}' is invalid");
        let address = storage.at_url(&root.join(path).map_err(|_| invalid())?)?;
        let size = as_int64_array(self.get(&["size"])?)?.value(index);
        let size = size.try_into().map_err(|_| invalid())?;
        let deletes = self.vector(index)?.map(|vector| {
            let (count, rows) = (vector.cardinality as u64, summary.rows_of(index));
            let inputs = Arc::new((vector, root.clone(), Arc::clone(storage), address.clone()));
            Deletes::new(Some(count), &scan.memory, move || {
                let inputs = Arc::clone(&inputs);
                async move {
                    let (vector, root, storage, file) = &*inputs;
                    let positions = load(vector, root, storage).await?;
                    let of_rows = match rows {
                        Some(rows) => rows,
                        None => {
                            let reader = Reader::open(storage, file, size).await?;
                            reader.metadata().file_metadata().num_rows() as u64
                        }
                    };
                    Ok(DeletedRows { positions, of_rows })
                }
            })
        });
        Ok(DataFile {
            modified: as_int64_array(self.get(&["modificationTime"])?)?.value(index),
            address,
            size,
            deletes,
        })
    }

    fn vector(&self, index: usize) -> Result<Option<DeletionVectorDescriptor>> {
        let get = |name| self.get(&["deletionVector", name]);
        if as_struct_array(self.get(&["deletionVector"])?)?.is_null(index)
            || get("storageType")?.is_null(index)
        {
            return Ok(None);
        }
        let offsets = as_int32_array(get("offset")?)?;
        let vector = DeletionVectorDescriptor::try_new(
            (as_string_array(get("storageType")?)?.value(index).parse()).map_err(external)?,
            as_string_array(get("pathOrInlineDv")?)?.value(index),
            offsets.is_valid(index).then(|| offsets.value(index)),
            as_int32_array(get("sizeInBytes")?)?.value(index),
            as_int64_array(get("cardinality")?)?.value(index),
        );
        vector.map(Some).map_err(external)
    }
}

/// A `step` beyond the floats that were printed as `bounds`, even if they have since become doubles.
fn widened(bounds: &ArrayRef, step: fn(f32) -> f32) -> Result<ArrayRef> {
    let doubles = cast(bounds, &DataType::Float64)?;
    let beyond = doubles.as_primitive::<Float64Type>().iter().map(|bound| {
        let bound = bound.filter(|bound| !bound.is_nan())?;
        Some(f64::from(step(bound as f32)))
    });
    Ok(cast(&Float64Array::from_iter(beyond), bounds.data_type())?)
}

/// The kernel's own reader blocks, and fetches the whole file for each vector in it.
async fn load(
    vector: &DeletionVectorDescriptor,
    root: &Url,
    storage: &Storage,
) -> Result<RoaringTreemap> {
    let count = vector.cardinality as u64;
    match vector.absolute_path(root).map_err(external)? {
        Some(url) => {
            let place = (
                vector.offset.unwrap_or(1).into(),
                i64::from(vector.size_in_bytes) + 8,
            );
            read_vector(storage, &storage.at_url(&url)?, place, count).await
        }
        None => {
            let damaged =
                |error| exec_datafusion_err!("An inline deletion vector is damaged: {error}");
            decode_vector(
                &z85::decode(&vector.path_or_inline_dv).map_err(damaged)?,
                count,
            )
        }
    }
}

//! Random Parquet files: a unique, ascending `id`, a small `k`, and columns of any type.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, FixedSizeBinaryArray, Int64Array, ListArray, MapArray, RecordBatch, StringArray,
    StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields};
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, Encoding, Type};
use parquet::file::properties::{WriterPropertiesBuilder, WriterVersion};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::fixtures::{integers, layout, write};

pub(super) const MAX_COLUMNS: usize = 4;

#[derive(Debug, Clone)]
pub(super) struct Files {
    count: usize,
    /// In each file.
    pub(super) rows: usize,
    columns: Vec<DataType>,
    null_share: f64,
    group_rows: usize,
    page_rows: usize,
    version: WriterVersion,
    compression: Compression,
    indexed: bool,
    bloom_filters: bool,
    /// Picks the values, and each column's encoding.
    seed: u64,
}

fn data_type() -> impl Strategy<Value = DataType> {
    let leaf = select(vec![
        DataType::Int32,
        DataType::Int64,
        DataType::Float64,
        DataType::Boolean,
        DataType::Utf8,
        DataType::Binary,
        DataType::Decimal128(30, 2),
        DataType::FixedSizeBinary(8),
        DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()),
    ]);
    leaf.prop_recursive(2, 4, 2, |inner| {
        prop_oneof![
            inner
                .clone()
                .prop_map(|item| DataType::new_list(item, true)),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| {
                DataType::Struct(vec![Field::new("a", a, true), Field::new("b", b, true)].into())
            }),
            inner.prop_map(|value| {
                let key = Field::new("key", DataType::Int64, false);
                let entries = vec![key, Field::new("value", value, true)];
                DataType::Map(Field::new_struct("entries", entries, false).into(), false)
            }),
        ]
    })
}

prop_compose! {
    pub(super) fn strategy()(
        count in 1..4usize,
        rows in 1..500usize,
        columns in vec(data_type(), 1..=MAX_COLUMNS),
        null_share in select(&[0.0, 0.1, 0.9][..]),
        group_rows in 30..400usize,
        page_rows in 3..100usize,
        version in select(&[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][..]),
        compression in select(&[Compression::UNCOMPRESSED, Compression::SNAPPY][..]),
        indexed in any::<bool>(),
        bloom_filters in prop::bool::weighted(0.2),
        seed in any::<u64>().no_shrink(),
    ) -> Files {
        Files {
            count, rows, columns, null_share, group_rows, page_rows, version, compression,
            indexed, bloom_filters, seed,
        }
    }
}

impl Files {
    pub(super) fn column_names(&self) -> impl Iterator<Item = String> {
        let random = (0..self.columns.len()).map(|column| format!("c{column}"));
        ["id", "k"].map(String::from).into_iter().chain(random)
    }

    pub(super) fn write(&self) -> Vec<Bytes> {
        let rng = &mut StdRng::seed_from_u64(self.seed);
        let files = (0..self.count).map(|file| {
            let first = (file * self.rows) as i64;
            let id = integers(first..first + self.rows as i64);
            let k = integers((0..self.rows).map(|_| rng.random_range(0..10)));
            let random = (self.columns.iter()).map(|kind| self.array(rng, kind, self.rows));
            let columns = self.column_names().zip([id, k].into_iter().chain(random));
            let columns = columns.map(|(name, array)| (name.clone(), array, name != "id"));
            let rows = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
            write(&rows, self.properties(rng, &rows))
        });
        files.collect()
    }

    fn properties(&self, rng: &mut StdRng, rows: &RecordBatch) -> WriterPropertiesBuilder {
        let mut properties = layout(self.group_rows, self.page_rows, self.indexed)
            .set_writer_version(self.version)
            .set_compression(self.compression)
            .set_write_page_header_statistics(rng.random());
        if self.bloom_filters {
            properties = properties.set_column_bloom_filter_max_ndv("k".into(), 10);
        }
        let schema = ArrowSchemaConverter::new().convert(&rows.schema()).unwrap();
        for leaf in schema.columns() {
            let encodings: &[_] = match leaf.physical_type() {
                Type::BOOLEAN => &[Encoding::PLAIN, Encoding::RLE],
                Type::INT32 | Type::INT64 => &[Encoding::PLAIN, Encoding::DELTA_BINARY_PACKED],
                Type::BYTE_ARRAY => &[
                    Encoding::PLAIN,
                    Encoding::DELTA_BYTE_ARRAY,
                    Encoding::DELTA_LENGTH_BYTE_ARRAY,
                ],
                _ => &[Encoding::PLAIN, Encoding::BYTE_STREAM_SPLIT],
            };
            // Small limits give each column its own page boundaries, and make
            // dictionaries give way to the other encoding in the middle of a chunk.
            let mut limit = || *[100, 1000, 1 << 20].choose(rng).unwrap();
            let path = || leaf.path().clone();
            properties = properties
                .set_column_data_page_size_limit(path(), limit())
                .set_column_dictionary_page_size_limit(path(), limit())
                .set_column_dictionary_enabled(path(), rng.random())
                .set_column_encoding(path(), *encodings.choose(rng).unwrap());
        }
        properties
    }

    fn array(&self, rng: &mut StdRng, kind: &DataType, rows: usize) -> ArrayRef {
        let nulls: NullBuffer = (0..rows)
            .map(|_| !rng.random_bool(self.null_share))
            .collect();
        let mut offsets = || {
            let lengths = nulls
                .iter()
                .map(|valid| usize::from(valid) * rng.random_range(0..4));
            let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
            (offsets[rows] as usize, offsets)
        };
        match kind {
            DataType::List(item) => {
                let (length, offsets) = offsets();
                let items = self.array(rng, item.data_type(), length);
                Arc::new(ListArray::new(
                    Arc::clone(item),
                    offsets,
                    items,
                    Some(nulls),
                ))
            }
            DataType::Map(entry, _) => {
                let (length, offsets) = offsets();
                let fields = fields_of(entry.data_type());
                let values = self.array(rng, fields[1].data_type(), length);
                let entries =
                    StructArray::new(fields, vec![integers(0..length as i64), values], None);
                Arc::new(MapArray::new(
                    Arc::clone(entry),
                    offsets,
                    entries,
                    Some(nulls),
                    false,
                ))
            }
            DataType::Struct(fields) => {
                let children = fields
                    .iter()
                    .map(|field| self.array(rng, field.data_type(), rows));
                Arc::new(StructArray::new(
                    fields.clone(),
                    children.collect(),
                    Some(nulls),
                ))
            }
            _ => leaf(rng, kind, &nulls),
        }
    }
}

fn fields_of(kind: &DataType) -> Fields {
    match kind {
        DataType::Struct(fields) => fields.clone(),
        _ => unreachable!("a map's entries are structs"),
    }
}

fn leaf(rng: &mut StdRng, kind: &DataType, nulls: &NullBuffer) -> ArrayRef {
    let distinct = *[2, 30, 1_000_000].choose(rng).unwrap();
    let values = (nulls.iter()).map(|valid| valid.then(|| rng.random_range(0..distinct)));
    match kind {
        DataType::FixedSizeBinary(size) => {
            let values = values.map(|value| value.map(i64::to_le_bytes));
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, *size).unwrap())
        }
        DataType::Utf8 | DataType::Binary | DataType::Dictionary(..) => {
            let text = |value: i64| value.to_string().repeat(value as usize % 6);
            cast(
                &StringArray::from_iter(values.map(|value| value.map(text))),
                kind,
            )
            .unwrap()
        }
        _ => cast(&Int64Array::from_iter(values), kind).unwrap(),
    }
}

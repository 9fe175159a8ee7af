//! Parquet files for the tests.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, DictionaryArray, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    StructArray,
};
use arrow::datatypes::{Int32Type, Int64Type};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{
    OffsetIndexBuilder, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader,
};
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;

/// Rows whose every value follows from `id`; `test_files/README.md` has the formulas.
pub(crate) fn events(ids: Range<i64>) -> RecordBatch {
    let ids = || ids.clone();
    let k = Int32Array::from_iter_values(ids().map(|id| (id % 7) as i32));
    let v = Int64Array::from_iter(ids().map(|id| (id % 10 != 0).then_some(id * 37 % 1000)));
    let name = strings(ids().map(|id| format!("name-{:04}", id * 7919 % 2000)));
    let colour = ids().map(|id| ["red", "green", "blue"][id as usize % 3]);
    let colour = DictionaryArray::<Int32Type>::from_iter(colour);
    let tags = ids().map(|id| (id % 11 != 0).then(|| (id..id + id % 4).map(Some)));
    let tags = ListArray::from_iter_primitive::<Int64Type, _, _>(tags);
    let x = integers(ids().map(|id| id % 13));
    let y = strings(ids().map(|id| format!("p{}", id % 5)));
    let point = StructArray::try_from(vec![("x", x), ("y", y)]).unwrap();
    batch([
        ("id", integers(ids())),
        ("k", Arc::new(k)),
        ("v", Arc::new(v)),
        ("name", name),
        ("colour", Arc::new(colour)),
        ("tags", Arc::new(tags)),
        ("point", Arc::new(point)),
    ])
}

pub(crate) fn integers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub(crate) fn strings(values: impl IntoIterator<Item = String>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

pub(crate) fn batch<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

/// Row groups and pages of exactly so many rows, with or without a page index.
pub(crate) fn layout(
    group_rows: usize,
    page_rows: usize,
    indexed: bool,
) -> WriterPropertiesBuilder {
    let layout = WriterProperties::builder()
        .set_max_row_group_row_count(Some(group_rows))
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows);
    if indexed {
        return layout;
    }
    layout
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
}

pub(crate) fn write(rows: &RecordBatch, layout: WriterPropertiesBuilder) -> Bytes {
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(layout.build())).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap().into()
}

pub(crate) fn metadata(file: &Bytes) -> ParquetMetaData {
    ParquetMetaDataReader::new()
        .with_page_index_policy(PageIndexPolicy::Optional)
        .parse_and_finish(file)
        .unwrap()
}

/// The data pages of one column chunk of a file that has an offset index.
pub(crate) fn pages(metadata: &ParquetMetaData, group: usize, column: usize) -> Vec<PageLocation> {
    let index = metadata.page_index_for_row_group(group);
    index.page_locations(column).unwrap().clone()
}

/// Copies a file that has a page index. `index` turns the row group, column and true pages
/// of each chunk into the pages that its new offset index lists, if it is to have one.
pub(crate) fn with_offset_index(
    file: &Bytes,
    mut index: impl FnMut(usize, usize, Vec<PageLocation>) -> Option<Vec<PageLocation>>,
) -> Bytes {
    let metadata = metadata(file);
    let schema = metadata.file_metadata().schema_descr().root_schema_ptr();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    for (group, chunks) in metadata.row_groups().iter().enumerate() {
        let page_index = metadata.page_index_for_row_group(group);
        let mut group_writer = writer.next_row_group().unwrap();
        for (column, chunk) in chunks.columns().iter().enumerate() {
            let offset_index = index(group, column, pages(&metadata, group, column)).map(|pages| {
                let mut offset_index = OffsetIndexBuilder::new().build();
                offset_index.page_locations = pages;
                offset_index
            });
            let column_index = offset_index.as_ref().and(page_index.column_index(column));
            let close = ColumnCloseResult {
                bytes_written: chunk.compressed_size() as u64,
                rows_written: chunks.num_rows() as u64,
                metadata: chunk.clone(),
                bloom_filter: None,
                column_index: column_index.cloned(),
                offset_index,
            };
            group_writer.append_column(file, close).unwrap();
        }
        group_writer.close().unwrap();
    }
    writer.into_inner().unwrap().into()
}

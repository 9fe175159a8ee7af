//! Tells from a column's first dictionary whether it needs more years than nanoseconds have.
//!
//! Such a date stands for "never" or "always", and so is repeated from the first rows on.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::TimeUnit;
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;

use super::WIDTH;
use super::convert::since_epoch;

/// The names of the `INT96` columns that are not nested.
pub(crate) fn columns(footer: &ParquetMetaData) -> Box<[String]> {
    let columns = footer.file_metadata().schema_descr().columns().iter();
    let int96 = columns.filter(|column| column.physical_type() == PhysicalType::INT96);
    let roots = int96.filter(|column| column.path().parts().len() == 1);
    roots.map(|column| column.name().into()).collect()
}

pub(crate) struct Dictionary<'a> {
    chunk: &'a ColumnChunkMetaData,
    pub(crate) range: Range<u64>,
}

impl<'a> Dictionary<'a> {
    /// That of the first row group. A column whose values rarely repeat has none.
    pub(crate) fn first(footer: &'a ParquetMetaData, column: &str) -> Option<Self> {
        let mut chunks = footer.row_groups().first()?.columns().iter();
        let chunk = chunks.find(|chunk| chunk.column_path().parts() == [column])?;
        let start = u64::try_from(chunk.dictionary_page_offset()?).ok()?;
        let range = start..u64::try_from(chunk.data_page_offset()).ok()?;
        (start > 0 && !range.is_empty()).then_some(Self { chunk, range })
    }

    /// `bytes` are those of its range.
    pub(crate) fn overflows(&self, bytes: Bytes) -> Result<bool> {
        let alone = (self.chunk.clone().into_builder())
            .set_dictionary_page_offset(Some(0))
            .set_total_compressed_size(bytes.len() as i64)
            .build()?;
        let page = SerializedPageReader::new(Arc::new(bytes), &alone, 0, None)?.get_next_page()?;
        let Some(Page::DictionaryPage { buf, .. }) = page else {
            return Ok(false);
        };
        let mut values = buf.chunks_exact(WIDTH as usize);
        Ok(values.any(|value| since_epoch(value, TimeUnit::Nanosecond).is_none()))
    }
}

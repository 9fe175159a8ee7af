//! Parquet files whose sizes are easy to reckon with, and cheap to decode.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use datafusion::parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder,
};

/// 32 row groups of 1 MB.
pub(crate) static GROUPS: LazyLock<Bytes> = LazyLock::new(|| Layout::megabytes(32).file());

/// The columns are `id` (ascending), `key` (scattered, and even) and `payload`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) row_groups: usize,
    pub(crate) group_rows: usize,
    pub(crate) page_rows: usize,
    pub(crate) payload_bytes: usize,
    pub(crate) first_id: i64,
}

/// How a file differs from the one that it replaces.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Difference {
    /// Every value and so the footer, but not the size.
    AllValues,
    /// Every value, and the size.
    Longer,
    Shorter,
    /// Every byte of `payload`. The size, the footer and the other columns stay.
    Payload,
    /// One byte of the first row's `payload`, and one of the last row's.
    TwoBytes,
    /// Other rows, and so few that the file ends before most of its old ranges begin.
    Stub,
}

impl Difference {
    pub(crate) const ALL: [Self; 6] = [
        Self::AllValues,
        Self::Longer,
        Self::Shorter,
        Self::Payload,
        Self::TwoBytes,
        Self::Stub,
    ];

    pub(crate) fn keeps_size(self) -> bool {
        matches!(self, Self::AllValues | Self::Payload | Self::TwoBytes)
    }
}

impl Layout {
    /// Row groups of 1 MB: 100 rows, in four pages.
    pub(crate) fn megabytes(row_groups: usize) -> Self {
        Self {
            row_groups,
            group_rows: 100,
            page_rows: 25,
            payload_bytes: 9_976,
            first_id: 0,
        }
    }

    /// Row groups of 10 KB.
    pub(crate) fn small(row_groups: usize) -> Self {
        Self {
            group_rows: 10,
            page_rows: 5,
            payload_bytes: 976,
            ..Self::megabytes(row_groups)
        }
    }

    pub(crate) fn rows(self) -> RecordBatch {
        let ids = self.first_id..self.first_id + (self.row_groups * self.group_rows) as i64;
        let keys = ids.clone().map(|id| id * 7919 % 100_003 * 2);
        let payload = |id: i64| id.to_be_bytes().repeat(self.payload_bytes / 8);
        let payloads = BinaryArray::from_iter_values(ids.clone().map(payload));
        RecordBatch::try_from_iter([
            (
                "id",
                Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef,
            ),
            ("key", Arc::new(Int64Array::from_iter_values(keys))),
            ("payload", Arc::new(payloads)),
        ])
        .unwrap()
    }

    pub(crate) fn properties(self) -> WriterPropertiesBuilder {
        properties(self.group_rows, self.page_rows)
            .set_column_statistics_enabled("payload".into(), EnabledStatistics::None)
    }

    pub(crate) fn file(self) -> Bytes {
        write(&self.rows(), self.properties())
    }

    /// Another version of [`Self::file`], which is written with `properties`.
    pub(crate) fn replacement_with(
        self,
        difference: Difference,
        properties: WriterPropertiesBuilder,
    ) -> Bytes {
        let first_id = match difference {
            Difference::Payload | Difference::TwoBytes => self.first_id,
            _ => self.first_id + 1000,
        };
        let rows = Self { first_id, ..self }.rows();
        let (mut columns, last) = (rows.columns().to_vec(), rows.num_rows() - 1);
        let change = |(row, payload): (usize, &[u8])| {
            let mut payload = payload.to_vec();
            match difference {
                Difference::TwoBytes => payload[0] ^= u8::from(row == 0 || row == last),
                _ => {
                    payload = Vec::from_iter(payload[..8].iter().map(|byte| !byte))
                        .repeat(payload.len() / 8)
                }
            }
            payload
        };
        let payloads = rows["payload"].as_binary::<i32>().iter().flatten();
        columns[2] = Arc::new(BinaryArray::from_iter_values(
            payloads.enumerate().map(change),
        ));
        let rows = RecordBatch::try_new(rows.schema(), columns).unwrap();
        match difference {
            Difference::Longer => write(&rows, properties.set_created_by("x".repeat(60))),
            Difference::Shorter => write(&rows, properties.set_created_by("x".into())),
            Difference::Stub => write(&rows.slice(0, 1), properties),
            _ => write(&rows, properties),
        }
    }

    pub(crate) fn replacement(self, difference: Difference) -> Bytes {
        self.replacement_with(difference, self.properties())
    }

    /// `count` files whose ids follow on from each other.
    pub(crate) fn files(self, count: usize) -> Vec<Bytes> {
        let file = |n: usize| {
            let first_id = self.first_id + (n * self.row_groups * self.group_rows) as i64;
            Self { first_id, ..self }.file()
        };
        (0..count).map(file).collect()
    }
}

pub(crate) fn properties(group_rows: usize, page_rows: usize) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_max_row_group_row_count(Some(group_rows))
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows)
}

pub(crate) fn write(rows: &RecordBatch, properties: WriterPropertiesBuilder) -> Bytes {
    let mut writer = ArrowWriter::try_new(vec![], rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap().into()
}

pub(crate) fn footer(file: &Bytes) -> ParquetMetaData {
    ParquetMetaDataReader::new().parse_and_finish(file).unwrap()
}

/// Where a row group lies in its file.
pub(crate) fn row_group(file: &Bytes, index: usize) -> Range<u64> {
    let footer = footer(file);
    let chunks = footer.row_group(index).columns();
    let (last, length) = chunks.last().unwrap().byte_range();
    chunks[0].byte_range().0..last + length
}

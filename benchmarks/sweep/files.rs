//! The tables, in memory.
//!
//! Rows are few and long, so that a debug build decodes many megabytes in little time.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, BinaryArray, Int64Array, RecordBatch};
use bytes::Bytes;
use futures::executor::block_on;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::point::Point;

/// Of the usual rows of 2 kB, as many bytes as 8,192 rows of eight numbers.
pub(crate) const BATCH_ROWS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Layout {
    /// 34 MB in 32 row groups.
    RowGroups,
    /// 34 MB in one row group.
    HugeRowGroup,
    HugeIndexedRowGroup,
    /// 256 files of 33 kB.
    SmallFiles,
    /// 64 files of 260 kB.
    SortedFiles,
    /// 4 MB in pages of 1 kB.
    TinyPages,
    FewRows,
    /// 128 files of seven columns of 1.1 MB, which is further than object_store merges ranges.
    LongColumns,
    /// 256 files of 42 MB.
    LargeFiles,
}

struct Shape {
    files: usize,
    /// Whether all files are one allocation, and so have the same rows.
    is_shared: bool,
    row_groups: usize,
    group_rows: usize,
    page_rows: usize,
    is_indexed: bool,
    /// Beside `id` and `page` there are this many binary columns: `b0`, `b1`, ...
    columns: usize,
    value_bytes: usize,
}

impl Layout {
    #[rustfmt::skip]
    fn shape(self) -> Shape {
        let usual = Shape {
            files: 1, is_shared: false, row_groups: 1, group_rows: 16_384, page_rows: 128,
            is_indexed: false, columns: 4, value_bytes: 512,
        };
        let long = Shape { is_shared: true, page_rows: 1, ..usual };
        match self {
            Self::RowGroups => Shape { row_groups: 32, group_rows: 512, is_indexed: true, ..usual },
            Self::HugeRowGroup => usual,
            Self::HugeIndexedRowGroup => Shape { is_indexed: true, ..usual },
            Self::SmallFiles => Shape { files: 256, group_rows: 16, ..usual },
            Self::SortedFiles => Shape { files: 64, group_rows: 128, ..usual },
            Self::TinyPages => Shape { row_groups: 2, group_rows: 1024, page_rows: 2, is_indexed: true, ..usual },
            Self::FewRows => Shape { group_rows: 16, ..usual },
            Self::LongColumns => Shape { files: 128, group_rows: 2, columns: 7, value_bytes: 550_000, ..long },
            Self::LargeFiles => Shape { files: 256, row_groups: 4, group_rows: 5, columns: 2, value_bytes: 1 << 20, ..long },
        }
    }

    pub(crate) fn folder(self) -> String {
        format!("{self:?}/")
    }
}

impl Shape {
    fn file(&self, number: usize) -> Result<Bytes> {
        let rows = self.row_groups * self.group_rows;
        let batch = self.batch(number * rows..(number + 1) * rows)?;
        let statistics = match self.is_indexed {
            true => EnabledStatistics::Page,
            false => EnabledStatistics::Chunk,
        };
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_max_row_group_row_count(Some(self.group_rows))
            .set_write_batch_size(self.page_rows)
            .set_data_page_row_count_limit(self.page_rows)
            .set_offset_index_disabled(!self.is_indexed)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_column_statistics_enabled("id".into(), statistics)
            .set_column_statistics_enabled("page".into(), statistics);
        let mut writer =
            ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()))?;
        writer.write(&batch)?;
        Ok(writer.into_inner()?.into())
    }

    fn batch(&self, rows: Range<usize>) -> Result<RecordBatch> {
        let numbers = |of_row: &dyn Fn(usize) -> usize| -> ArrayRef {
            let values = rows.clone().map(|row| of_row(row) as i64);
            Arc::new(Int64Array::from_iter_values(values))
        };
        let mut columns = vec![
            ("id".to_owned(), numbers(&|row| row)),
            ("page".to_owned(), numbers(&|row| row / self.page_rows % 4)),
        ];
        for column in 0..self.columns {
            // Each value says throughout where it belongs.
            let value = |row| {
                let place = (row * self.columns + column) as u64;
                place.to_be_bytes().repeat(self.value_bytes / 8)
            };
            let values = BinaryArray::from_iter_values(rows.clone().map(value));
            columns.push((format!("b{column}"), Arc::new(values)));
        }
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}

pub(crate) struct Files(Arc<InMemory>);

impl Files {
    pub(crate) fn for_points(points: &[Point]) -> Result<Self> {
        let tables = points.iter().flat_map(|point| point.workload.tables());
        let store = InMemory::new();
        for layout in BTreeSet::from_iter(tables.map(|(_, layout)| *layout)) {
            let shape = layout.shape();
            let mut file = Bytes::new();
            for number in 0..shape.files {
                if number == 0 || !shape.is_shared {
                    file = shape.file(number)?;
                }
                let path = format!("{}{number:03}.parquet", layout.folder());
                block_on(store.put(&path.into(), file.clone().into()))?;
            }
        }
        Ok(Self(Arc::new(store)))
    }

    pub(crate) fn store(&self) -> Arc<dyn ObjectStore> {
        Arc::clone(&self.0) as _
    }
}

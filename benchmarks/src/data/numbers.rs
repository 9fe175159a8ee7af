//! Uncompressed tables of a rising `id` and random integers `c0`, `c1`, ...

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::error::ArrowError;

use super::file::{DataFile, layout};
use super::random;

const BATCH_ROWS: usize = 8192;
/// Leaves room to sum the largest table in 64 bits.
const VALUE_BITS: u32 = 36;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shape {
    /// 335 MB in 64 row groups.
    Groups,
    /// 335 MB in one row group.
    Giant,
    /// The same without a page index.
    GiantBare,
    /// Four row groups of 71.5 MB.
    FourLarge,
    /// 512 files of 330 kB.
    Small,
    /// 8 files of 105 columns.
    Wide,
    /// One file of 4 kB.
    Tiny,
    /// One file of 105 columns in pages of 16 rows, which make a large page index.
    TinyPages,
}

impl Shape {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Groups => "groups",
            Self::Giant => "giant",
            Self::GiantBare => "giant_bare",
            Self::FourLarge => "four_large",
            Self::Small => "small",
            Self::Wide => "wide",
            Self::Tiny => "tiny",
            Self::TinyPages => "tiny_pages",
        }
    }

    pub(super) fn files(self, scale: usize) -> Vec<DataFile> {
        let (files, groups, group_rows) = match self {
            Self::Groups => (1, 64 * scale, 1 << 17),
            Self::Giant | Self::GiantBare => (1, 1, scale << 23),
            Self::FourLarge => (1, 4 * scale, 1_787_500),
            Self::Small => (512 * scale, 1, 8192),
            Self::Wide => (8 * scale, 2, 30_000),
            Self::Tiny => (1, 1, 100 * scale),
            Self::TinyPages => (1, 8 * scale, 1 << 14),
        };
        let is_wide = matches!(self, Self::Wide | Self::TinyPages);
        let columns = if is_wide { 104 } else { 4 };
        let indexed = !matches!(
            self,
            Self::GiantBare | Self::Small | Self::Wide | Self::Tiny
        );
        let rows = groups * group_rows;
        let file = |number: usize| {
            let mut layout = layout(group_rows, indexed).set_dictionary_enabled(false);
            if self == Self::TinyPages {
                layout = (layout.set_write_batch_size(16)).set_data_page_row_count_limit(16);
            }
            let end = (number + 1) * rows;
            DataFile::generated(format!("{number:04}"), rows, layout, move || {
                let starts = (end - rows..end).step_by(BATCH_ROWS);
                Box::new(
                    starts.map(move |start| batch(start..end.min(start + BATCH_ROWS), columns)),
                )
            })
        };
        (0..files).map(file).collect()
    }
}

fn batch(rows: Range<usize>, columns: u64) -> Result<RecordBatch, ArrowError> {
    let ids = Int64Array::from_iter_values(rows.map(|row| row as i64));
    let values = (0..columns).map(|column| {
        let values: Int64Array =
            ids.unary(|id| (random(column, id as u64) >> (64 - VALUE_BITS)) as i64);
        (format!("c{column}"), values)
    });
    let all = [("id".to_owned(), ids.clone())].into_iter().chain(values);
    // Nullable, as most writers make them.
    RecordBatch::try_from_iter_with_nullable(
        all.map(|(name, array)| (name, Arc::new(array) as ArrayRef, true)),
    )
}

//! Finds a column chunk's pages, without trusting the footer.

use std::ops::Range;

use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::file::page_index::offset_index::PageLocation;

/// `None` where [`ColumnChunkMetaData::byte_range`] would panic.
pub(crate) fn chunk_range(column: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = column
        .dictionary_page_offset()
        .unwrap_or(column.data_page_offset());
    let start = u64::try_from(start).ok()?;
    Some(start..start + u64::try_from(column.compressed_size()).ok()?)
}

/// `None` for a negative offset or size.
pub(crate) fn page_range(page: &PageLocation) -> Option<Range<u64>> {
    let start = u64::try_from(page.offset).ok()?;
    Some(start..start + u64::try_from(page.compressed_page_size).ok()?)
}

/// Whether the pages follow each other within `chunk`, in bytes and in rows.
pub(crate) fn is_orderly(pages: &[PageLocation], chunk: &Range<u64>, rows: i64) -> bool {
    let Some(first) = pages.first().and_then(page_range) else {
        return false;
    };
    let (mut end, mut row) = (first.start, 0);
    let follows = |page: &PageLocation| {
        page_range(page).is_some_and(|range| {
            let follows = end == range.start && (row..=rows).contains(&page.first_row_index);
            (end, row) = (range.end, page.first_row_index);
            follows && !range.is_empty()
        })
    };
    chunk.start <= first.start
        && pages[0].first_row_index == 0
        && pages.iter().all(follows)
        && end <= chunk.end
}

/// Whether the chunk has no offset index, or one that can be followed.
pub(super) fn has_sound_index(metadata: &ParquetMetaData, group: usize, leaf: usize) -> bool {
    let (row_group, index) = (metadata.row_group(group), metadata.page_index());
    let pages = index.and_then(|index| index.page_locations(group, leaf));
    chunk_range(row_group.column(leaf)).is_some_and(|chunk| {
        pages.is_none_or(|pages| is_orderly(pages, &chunk, row_group.num_rows()))
    })
}

/// The dictionary and the pages that hold selected rows, or else the whole chunk.
pub(crate) fn column_ranges(
    metadata: &ParquetMetaData,
    group: usize,
    leaf: usize,
    selection: Option<&RowSelection>,
) -> Option<Vec<Range<u64>>> {
    let row_group = metadata.row_group(group);
    let chunk = chunk_range(row_group.columns().get(leaf)?)?;
    let pages = metadata
        .page_index()
        .and_then(|index| index.page_locations(group, leaf));
    let mut ranges = match (selection, pages) {
        (Some(selection), Some(pages)) if is_orderly(pages, &chunk, row_group.num_rows()) => {
            let dictionary = chunk.start..pages[0].offset as u64;
            let pages = selection.scan_ranges(pages);
            let dictionary = (!pages.is_empty()).then_some(dictionary);
            dictionary.into_iter().chain(pages).collect()
        }
        _ => vec![chunk],
    };
    ranges.retain(|range| !range.is_empty());
    Some(ranges)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pages(pages: &[(i64, i32, i64)]) -> Vec<PageLocation> {
        let page = |&(offset, compressed_page_size, first_row_index)| PageLocation {
            offset,
            compressed_page_size,
            first_row_index,
        };
        pages.iter().map(page).collect()
    }

    #[test]
    fn an_index_that_lies_is_not_orderly() {
        let is_orderly = |index| is_orderly(&pages(index), &(10..50), 8);
        assert!(is_orderly(&[(20, 10, 0), (30, 20, 4)]));
        assert!(!is_orderly(&[]));
        assert!(!is_orderly(&[(5, 10, 0)]), "before the chunk");
        assert!(!is_orderly(&[(20, 10, 0), (30, 21, 4)]), "past the chunk");
        assert!(!is_orderly(&[(20, 11, 0), (30, 20, 4)]), "overlapping");
        assert!(!is_orderly(&[(20, 9, 0), (30, 20, 4)]), "a page left out");
        assert!(!is_orderly(&[(20, -1, 0)]), "negative");
        assert!(
            !is_orderly(&[(20, 10, 0), (30, 20, 9)]),
            "past the last row"
        );
    }
}

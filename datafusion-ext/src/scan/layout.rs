//! Turns a file's plan into the byte ranges that its decoder will read.

use std::collections::BTreeMap;
use std::ops::Range;

use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use datafusion_datasource_parquet::fetch::{FilePlan, PlannedRowGroup};

/// How a policy wants row groups laid out.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rules {
    pub(super) file_size: u64,
    /// Whether to take whole column chunks, even if few pages are selected.
    pub(super) whole_chunks: bool,
    /// Row groups with more bytes than this are streamed.
    pub(super) stream_above: u64,
    /// In a streamed row group, a longer column is fetched in step with its rows.
    pub(super) paced_above: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Group {
    pub(crate) index: usize,
    /// The planned selection, cut short by the limit.
    pub(crate) selection: Option<RowSelection>,
    pub(crate) fully_matched: bool,
    pub(super) is_streamed: bool,
    pub(super) bytes: u64,
}

/// Ranges of one row group that are needed together, or one after another.
#[derive(Debug, Default)]
pub(super) struct Lane {
    /// The predicate that first needs them; one more than the last for the projection.
    pub(super) stage: usize,
    /// Whether it is one long column of a streamed row group.
    pub(super) is_paced: bool,
    pub(super) ranges: Vec<Range<u64>>,
}

/// `None` if the footer puts a column chunk outside the file.
pub(super) fn lay_out(plan: &FilePlan, rules: Rules) -> Option<Vec<(Group, Vec<Lane>)>> {
    let metadata = plan.metadata.metadata();
    let filter = plan.row_filter();
    let predicates = filter.iter().flat_map(|filter| filter.predicates());
    let mut masks: Vec<&ProjectionMask> = predicates.map(|p| p.projection()).collect();
    masks.push(&plan.projection);
    let leaves = 0..metadata.file_metadata().schema_descr().num_columns();
    let stage_of = |leaf| masks.iter().position(|mask| mask.leaf_included(leaf));
    let columns: Vec<_> = leaves
        .filter_map(|leaf| Some((leaf, stage_of(leaf)?)))
        .collect();
    // The decoder reads nothing of a file whose footer counts no rows.
    let can_stream = plan.batch_size > 0 && metadata.file_metadata().num_rows() > 0;

    let mut limit = plan.limit.filter(|_| filter.is_none());
    let mut groups = vec![];
    for planned in &plan.row_groups {
        if limit == Some(0) {
            break;
        }
        let rows = usize::try_from(metadata.row_group(planned.index).num_rows()).ok()?;
        let selection = apply_limit(planned, rows, &mut limit);
        let selected = selection.as_ref().filter(|_| !rules.whole_chunks);
        let is_filtered = filter.is_some() && !planned.fully_matched;
        // `cached` is the selection for columns that are both filtered and returned.
        let lanes = |cached: Option<&RowSelection>| {
            let read = columns
                .iter()
                .filter(|(leaf, _)| is_filtered || plan.projection.leaf_included(*leaf));
            let lanes = read.map(|&(leaf, stage)| {
                let is_cached = stage + 1 < masks.len() && plan.projection.leaf_included(leaf);
                let selection = if is_cached { cached } else { selected };
                let ranges = column_ranges(metadata, planned.index, leaf, selection)?;
                let chunk = chunk_range(metadata.row_group(planned.index).column(leaf))?;
                let stage = if is_filtered { stage } else { 0 };
                (chunk.end <= rules.file_size).then_some(Lane {
                    stage,
                    is_paced: false,
                    ranges,
                })
            });
            lanes.collect::<Option<Vec<_>>>()
        };
        let mut columns = lanes(selected)?;
        // The stock decoder fetches a lone batch filter by filter too, and skips more pages.
        let fewest_rows = if filter.is_some() { plan.batch_size } else { 0 };
        let is_streamed =
            can_stream && rows > fewest_rows && bytes_of(&columns) > rules.stream_above;
        if let Some(selected) = selected.filter(|_| is_filtered && !is_streamed) {
            // The stock decoder caches those columns in whole batches.
            columns = lanes(Some(&whole_batches(selected, plan.batch_size, rows)))?;
        }
        let group = Group {
            index: planned.index,
            selection,
            fully_matched: planned.fully_matched,
            is_streamed,
            bytes: bytes_of(&columns),
        };
        let paced_above = if is_streamed {
            rules.paced_above
        } else {
            u64::MAX
        };
        groups.push((group, join_short_columns(columns, paced_above)));
    }
    Some(groups)
}

pub(crate) fn length_of<'a>(ranges: impl IntoIterator<Item = &'a Range<u64>>) -> u64 {
    let lengths = ranges
        .into_iter()
        .map(|range| range.end.saturating_sub(range.start));
    lengths.fold(0, u64::saturating_add)
}

fn bytes_of(lanes: &[Lane]) -> u64 {
    length_of(lanes.iter().flat_map(|lane| &lane.ranges))
}

fn join_short_columns(columns: Vec<Lane>, paced_above: u64) -> Vec<Lane> {
    let mut lanes = vec![];
    let mut by_stage = BTreeMap::<usize, Vec<Range<u64>>>::new();
    for column in columns {
        if length_of(&column.ranges) > paced_above {
            lanes.push(Lane {
                is_paced: true,
                ..column
            });
        } else {
            by_stage
                .entry(column.stage)
                .or_default()
                .extend(column.ranges);
        }
    }
    for (stage, mut ranges) in by_stage {
        ranges.sort_by_key(|range| range.start);
        lanes.push(Lane {
            stage,
            is_paced: false,
            ranges,
        });
    }
    lanes
}

fn apply_limit(
    planned: &PlannedRowGroup,
    rows: usize,
    limit: &mut Option<usize>,
) -> Option<RowSelection> {
    let selected = planned
        .selection
        .as_ref()
        .map_or(rows, RowSelection::row_count);
    let Some(wanted) = *limit else {
        return planned.selection.clone();
    };
    *limit = Some(wanted.saturating_sub(selected));
    if wanted >= selected {
        return planned.selection.clone();
    }
    let first = vec![
        RowSelector::select(wanted),
        RowSelector::skip(selected - wanted),
    ]
    .into();
    Some(match &planned.selection {
        Some(selection) => selection.and_then(&first),
        None => first,
    })
}

/// The runs of rows in `selection`.
pub(crate) fn selected_rows(selection: &RowSelection) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    selection.iter().filter_map(move |selector| {
        end += selector.row_count;
        (!selector.skip && selector.row_count > 0).then(|| end - selector.row_count..end)
    })
}

fn whole_batches(selection: &RowSelection, batch_size: usize, rows: usize) -> RowSelection {
    let batch_size = batch_size.max(1);
    let mut covered = 0;
    let batches = selected_rows(selection).map(|run| {
        let start = (run.start / batch_size * batch_size).max(covered).min(rows);
        covered = run.end.next_multiple_of(batch_size).min(rows);
        start..covered
    });
    RowSelection::from_consecutive_ranges(batches.filter(|run| !run.is_empty()), rows)
}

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

    #[test]
    fn cached_columns_cover_whole_batches() {
        let selection = RowSelection::from_consecutive_ranges([1..2, 3..5, 17..18].into_iter(), 19);
        let batches = whole_batches(&selection, 4, 19);
        assert_eq!(selected_rows(&batches).collect::<Vec<_>>(), [0..8, 16..19]);
    }
}

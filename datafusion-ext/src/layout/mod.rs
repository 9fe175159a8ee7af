//! Turns a file's plan into the byte ranges that its decoder will read.

mod pages;
mod ranges;

use std::collections::BTreeMap;
use std::ops::Range;

use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use datafusion::parquet::arrow::push_decoder::{ParquetPushDecoderBuilder, RowGroupSelection};
use datafusion_datasource_parquet::fetch::{FilePlan, PlannedRowGroup};

use pages::has_sound_index;
pub(crate) use pages::{chunk_range, column_ranges, is_orderly, page_range};
pub(crate) use ranges::{STOCK_GAP, STOCK_GETS, gets_at_once, gets_of, join, length_of, overlap};

/// How a policy wants row groups laid out.
pub(crate) struct Rules<'a> {
    pub(crate) file_size: u64,
    /// Whether to take whole column chunks, even if few pages are selected.
    pub(crate) whole_chunks: bool,
    /// Whether to stream a row group, given its bytes and whether it is filtered.
    pub(crate) streams: &'a dyn Fn(u64, bool) -> bool,
    /// In a streamed row group, a longer column is fetched in step with its rows.
    pub(crate) paced_above: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Group {
    pub(crate) index: usize,
    /// The planned selection, cut short by the limit.
    pub(crate) selection: Option<RowSelection>,
    pub(crate) fully_matched: bool,
    pub(crate) is_streamed: bool,
    pub(crate) bytes: u64,
}

/// Ranges of one row group that are needed together, or one after another.
#[derive(Debug, Default)]
pub(crate) struct Sequence {
    /// The predicate that first needs them; one more than the last for the projection.
    pub(crate) stage: usize,
    /// Whether it is one long column of a streamed row group.
    pub(crate) is_paced: bool,
    pub(crate) ranges: Vec<Range<u64>>,
}

/// `None` if the footer puts a column chunk outside the file, or over another.
pub(crate) fn lay_out(plan: &FilePlan, rules: Rules<'_>) -> Option<Vec<(Group, Vec<Sequence>)>> {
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
        let read = || {
            let is_read = |leaf| is_filtered || plan.projection.leaf_included(leaf);
            columns.iter().filter(move |(leaf, _)| is_read(*leaf))
        };
        let sequences = read().map(|&(leaf, stage)| {
            let ranges = column_ranges(metadata, planned.index, leaf, selected)?;
            let chunk = chunk_range(metadata.row_group(planned.index).column(leaf))?;
            let stage = if is_filtered { stage } else { 0 };
            (chunk.end <= rules.file_size).then_some(Sequence {
                stage,
                is_paced: false,
                ranges,
            })
        });
        let mut sequences = sequences.collect::<Option<Vec<_>>>()?;
        // The stock decoder fetches a lone batch filter by filter too, and skips more pages.
        let fewest_rows = if filter.is_some() { plan.batch_size } else { 0 };
        let is_streamed =
            can_stream && rows > fewest_rows && (rules.streams)(bytes_of(&sequences), is_filtered);
        if let Some(selected) = selected.filter(|_| is_filtered && !is_streamed)
            && read().all(|(leaf, _)| has_sound_index(metadata, planned.index, *leaf))
            && let Some(mut pages) = stock_pages(plan, planned.index, selected)
        {
            for ((leaf, _), sequence) in read().zip(&mut sequences) {
                sequence.ranges = pages.remove(leaf).unwrap_or_default();
            }
        }
        let group = Group {
            index: planned.index,
            selection,
            fully_matched: planned.fully_matched,
            is_streamed,
            bytes: bytes_of(&sequences),
        };
        let paced_above = if is_streamed {
            rules.paced_above
        } else {
            u64::MAX
        };
        groups.push((group, join_short_columns(sequences, paced_above)));
    }
    is_disjoint(&groups).then_some(groups)
}

fn bytes_of(sequences: &[Sequence]) -> u64 {
    length_of(sequences.iter().flat_map(|sequence| &sequence.ranges))
}

fn join_short_columns(columns: Vec<Sequence>, paced_above: u64) -> Vec<Sequence> {
    let mut sequences = vec![];
    let mut by_stage = BTreeMap::<usize, Vec<Range<u64>>>::new();
    for column in columns {
        if length_of(&column.ranges) > paced_above {
            sequences.push(Sequence {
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
        sequences.push(Sequence {
            stage,
            is_paced: false,
            ranges,
        });
    }
    sequences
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

/// The pages that the stock decoder may ask for, by leaf. It reads more than the
/// selection of a column that is both filtered and returned.
fn stock_pages(
    plan: &FilePlan,
    group: usize,
    selection: &RowSelection,
) -> Option<BTreeMap<usize, Vec<Range<u64>>>> {
    let decoder = ParquetPushDecoderBuilder::new_with_metadata(plan.metadata.clone())
        .with_row_group_selections(vec![RowGroupSelection::new(group, Some(selection.clone()))])
        .with_projection(plan.projection.clone())
        .with_batch_size(plan.batch_size)
        .with_row_filter(plan.row_filter()?)
        .build();
    let mut pages = BTreeMap::<_, Vec<_>>::new();
    for page in decoder.ok()?.scan_plan().filter(|page| !page.is_empty()) {
        pages.entry(page.column).or_default().push(page.range);
    }
    Some(pages)
}

fn is_disjoint(groups: &[(Group, Vec<Sequence>)]) -> bool {
    let sequences = groups.iter().flat_map(|(_, sequences)| sequences);
    let mut ranges: Vec<_> = sequences.flat_map(|sequence| &sequence.ranges).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.is_sorted_by(|a, b| a.end <= b.start)
}

//! Says which rows of a row group each batch holds.

use std::ops::Range;

use datafusion::parquet::arrow::arrow_reader::RowSelection;

use crate::layout::selected_rows;

pub(super) struct Batches {
    /// Each run of selected rows, after the number of selected rows before it.
    runs: Vec<(usize, Range<usize>)>,
    selected: usize,
    has_selection: bool,
    pub(super) rows: usize,
    pub(super) size: usize,
}

impl Batches {
    pub(super) fn new(selection: Option<&RowSelection>, rows: usize, size: usize) -> Self {
        let runs: Vec<_> = match selection {
            Some(selection) => selected_rows(selection).collect(),
            None => std::iter::once(0..rows).collect(),
        };
        let mut selected = 0;
        let runs = runs.into_iter().map(|run| {
            selected += run.len();
            (selected - run.len(), run)
        });
        let runs = runs.collect();
        Self {
            runs,
            selected,
            has_selection: selection.is_some(),
            rows,
            size,
        }
    }

    pub(super) fn count(&self) -> usize {
        self.selected.div_ceil(self.size)
    }

    /// The rows that the batches before `batch` select.
    pub(super) fn selected_before(&self, batch: usize) -> usize {
        batch.saturating_mul(self.size).min(self.selected)
    }

    fn row_of(&self, ordinal: usize) -> usize {
        let (before, run) =
            &self.runs[self.runs.partition_point(|(before, _)| *before <= ordinal) - 1];
        run.start + ordinal - before
    }

    /// From the first row of `batch` to its last. Without a selection the decoder
    /// reads to the end of each column, whatever the footer counts: so does the last batch.
    pub(super) fn rows_of(&self, batch: usize) -> Option<Range<usize>> {
        let ordinals = self.selected_before(batch)..self.selected_before(batch + 1);
        if !self.has_selection && ordinals.end == self.selected {
            return Some(ordinals.start..usize::MAX);
        }
        (!ordinals.is_empty())
            .then(|| self.row_of(ordinals.start)..self.row_of(ordinals.end - 1) + 1)
    }

    /// The selection for a reader whose first batch is `batch`.
    pub(super) fn selection_from(&self, batch: usize) -> Option<RowSelection> {
        if batch == 0 && !self.has_selection {
            return None;
        }
        let first = self.rows_of(batch).map_or(usize::MAX, |rows| rows.start);
        let runs = self
            .runs
            .iter()
            .map(|(_, run)| run.start.max(first)..run.end);
        let end = self.runs.last().map_or(0, |(_, run)| run.end);
        Some(RowSelection::from_consecutive_ranges(
            runs.filter(|run| !run.is_empty()),
            end,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_follow_the_selection() {
        let selection = RowSelection::from_consecutive_ranges([2..5, 10..14].into_iter(), 20);
        let batches = Batches::new(Some(&selection), 20, 4);
        let rows = [0, 1, 2].map(|batch| batches.rows_of(batch));
        assert_eq!(rows, [Some(2..11), Some(11..14), None]);
        let rest = batches.selection_from(1).unwrap();
        assert_eq!(selected_rows(&rest).next(), Some(11..14));
    }

    #[test]
    fn the_last_batch_of_all_rows_is_open_ended() {
        let batches = Batches::new(None, 6, 4);
        assert_eq!(batches.rows_of(0), Some(0..4));
        assert_eq!(batches.rows_of(1), Some(4..usize::MAX));
    }
}

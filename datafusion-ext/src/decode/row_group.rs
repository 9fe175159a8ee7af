//! Loads the pages of a row group for its readers, and frees those that all have passed.

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::schema::types::SchemaDescriptor;
use rangemap::RangeMap;

use super::StreamedFile;
use super::column::Column;
use super::pages::PageStore;
use super::rows::Batches;
use super::sliced::SlicedDecoder;
use crate::layout::Group;

/// The pages of one row group, shared by its readers.
pub(super) struct RowGroup {
    pub(super) file: Arc<StreamedFile>,
    pub(super) batches: Batches,
    pub(super) group: Group,
    pub(super) store: PageStore,
    /// Whether a page header has asked for more memory than its file can hold, or miscounts its rows.
    pub(super) has_bad_header: bool,
    /// Each with the row that each of its readers has reached.
    columns: Vec<(Column, Vec<usize>)>,
    /// From a leaf to its position in `columns`.
    positions: HashMap<usize, usize>,
    /// From an offset to a position in `columns`.
    chunks: RangeMap<u64, usize>,
}

/// Some columns of a row group, and how far they are decoded.
pub(super) struct StageReader {
    pub(super) leaves: Vec<usize>,
    /// Positions in the row group's columns, and in each one's readers.
    columns: Vec<(usize, usize)>,
    pub(super) decoder: Option<SlicedDecoder>,
    pub(super) next_batch: usize,
    /// Whether most batches are skipped, so that reading past a page would be waste.
    pub(super) is_sparse: bool,
}

impl RowGroup {
    pub(super) fn new(file: Arc<StreamedFile>, group: Group) -> Self {
        let metadata = file.metadata();
        let rows = metadata.row_group(group.index).num_rows() as usize;
        // As the reader's builder does.
        let size = file
            .plan
            .batch_size
            .min(metadata.file_metadata().num_rows() as usize);
        Self {
            batches: Batches::new(group.selection.as_ref(), rows, size),
            file,
            group,
            store: PageStore::default(),
            has_bad_header: false,
            columns: vec![],
            positions: HashMap::new(),
            chunks: RangeMap::new(),
        }
    }

    pub(super) fn schema(&self) -> &SchemaDescriptor {
        self.file.metadata().file_metadata().schema_descr()
    }

    pub(super) fn corrupt(&self, leaves: &[usize], cause: impl Display) -> ParquetError {
        let names: Vec<_> = leaves
            .iter()
            .map(|leaf| self.schema().column(*leaf).path().string())
            .collect();
        let (path, group, names) = (self.file.source.path(), self.group.index, names.join(", "));
        ParquetError::General(format!(
            "Cannot decode {path}, row group {group}, column {names}: {cause}"
        ))
    }

    /// The error for stages that disagree on the rows of a batch: any may be wrong.
    pub(super) fn uneven(&self) -> ParquetError {
        let leaves: Vec<_> = self.columns.iter().map(|(column, _)| column.leaf).collect();
        self.corrupt(&leaves, "the pages of one hold too few or too many rows")
    }

    pub(super) fn reader(&mut self, leaves: Vec<usize>) -> Result<StageReader> {
        let mut columns = vec![];
        for &leaf in &leaves {
            let position = *self.positions.entry(leaf).or_insert(self.columns.len());
            if position == self.columns.len() {
                let column = Column::new(self.file.metadata(), &self.group, leaf);
                let column = column.map_err(|cause| self.corrupt(&[leaf], cause))?;
                if self.chunks.overlaps(&column.chunk) {
                    return Err(self.corrupt(&[leaf], "its chunk overlaps another"));
                } else if !column.chunk.is_empty() {
                    self.chunks.insert(column.chunk.clone(), position);
                }
                self.columns.push((column, vec![]));
            }
            let readers = &mut self.columns[position].1;
            columns.push((position, readers.len()));
            readers.push(0);
        }
        Ok(StageReader {
            leaves,
            columns,
            decoder: None,
            next_batch: 0,
            is_sparse: false,
        })
    }

    pub(super) fn bytes(&self) -> u64 {
        self.columns.iter().map(|(column, _)| column.bytes()).sum()
    }

    pub(super) fn can_skip(&self, reader: &StageReader) -> bool {
        reader
            .columns
            .iter()
            .all(|(column, _)| self.columns[*column].0.can_skip())
    }

    /// What `reader` must load next for `rows`, each with its column.
    pub(super) fn needs(
        &mut self,
        reader: &StageReader,
        rows: &[Range<usize>],
    ) -> Result<Vec<(Range<u64>, u64)>> {
        let mut needs = vec![];
        for (position, _) in &reader.columns {
            let column = &mut self.columns[*position].0;
            let leaf = column.leaf;
            let result = rows
                .iter()
                .try_for_each(|rows| column.add_needs(rows, &self.store, &mut needs));
            self.has_bad_header |= result.is_err();
            result.map_err(|cause| self.corrupt(&[leaf], cause))?;
        }
        if reader.is_sparse {
            needs
                .iter_mut()
                .for_each(|(range, furthest)| *furthest = range.end);
        }
        Ok(needs)
    }

    /// Loads the pages that hold `rows`, for all of the reader's columns at once.
    pub(super) async fn load(
        &mut self,
        reader: &mut StageReader,
        rows: &[Range<usize>],
    ) -> Result<()> {
        loop {
            let needs = self.needs(reader, rows)?;
            let mut has_new_guide = false;
            for (position, _) in &reader.columns {
                let column = &mut self.columns[*position].0;
                if column.awaits_hint() {
                    column.take_hint(
                        self.file
                            .page_locations(self.group.index, column.leaf)
                            .await,
                    );
                    has_new_guide = true;
                }
                if let Some(because) = column.whole_because.take() {
                    self.file.note_whole_column(column.leaf, because);
                }
            }
            if has_new_guide {
                continue;
            }
            if needs.is_empty() {
                return Ok(());
            }
            for (offset, bytes) in self.file.source.read_pages(needs).await? {
                let position = self.chunks.get(&offset).ok_or_else(|| {
                    self.corrupt(
                        &reader.leaves,
                        format!("byte {offset} is in no column chunk"),
                    )
                })?;
                self.columns[*position]
                    .0
                    .record_loaded(offset..offset + bytes.len() as u64);
                self.store.insert(offset, bytes);
            }
        }
    }

    /// Frees what no reader needs, now that `reader` needs nothing before `row`.
    pub(super) fn release_before(&mut self, reader: &StageReader, row: usize) {
        for &(position, which) in &reader.columns {
            let (column, readers) = &mut self.columns[position];
            readers[which] = row;
            let row = readers.iter().copied().min().unwrap_or(row);
            if let Some(skipped) = column.release_before(row, &self.store) {
                self.file.source.skip(skipped);
            }
        }
    }

    pub(super) async fn load_and_check(
        &mut self,
        reader: &mut StageReader,
        rows: &Range<usize>,
    ) -> Result<()> {
        self.load(reader, std::slice::from_ref(rows)).await?;
        for (position, _) in &reader.columns {
            let column = &mut self.columns[*position].0;
            let (leaf, mut result) = (column.leaf, column.check_headers(rows.end, &self.store));
            // Rows are skipped by the index, so the columns would no longer line up.
            let skips_rows =
                || self.group.selection.is_some() || self.file.plan.row_filter().is_some();
            if std::mem::take(&mut column.contradicts_index) && skips_rows() {
                result = Err("a page has another number of rows than its offset index says".into());
            }
            self.has_bad_header |= result.is_err();
            result.map_err(|cause| self.corrupt(&[leaf], cause))?;
        }
        Ok(())
    }

    /// Loads the reader's columns whole from now on.
    pub(super) fn start_over(&mut self, reader: &StageReader) {
        for (position, _) in &reader.columns {
            let column = &mut self.columns[*position].0;
            column.start_over(&self.store);
            column
                .whole_because
                .get_or_insert("a page was not where its index or header put it");
        }
    }
}

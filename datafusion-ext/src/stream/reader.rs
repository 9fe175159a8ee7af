//! Decodes some columns of a row group, batch by batch, as their pages arrive.

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelectionPolicy,
};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::schema::types::SchemaDescriptor;
use rangemap::RangeMap;

use super::StreamedFile;
use super::column::Column;
use super::pages::PageStore;
use super::rows::Batches;
use crate::scan::layout::Group;

/// Past this many rows, a new reader that skips them beats decoding them.
const MOST_ROWS_DISCARDED: usize = 32 << 10;

/// The pages of one row group, shared by its readers.
pub(super) struct RowGroup {
    pub(super) file: Arc<StreamedFile>,
    pub(super) batches: Batches,
    group: Group,
    store: PageStore,
    /// Each with the row that each of its readers has reached.
    columns: Vec<(Column, Vec<usize>)>,
    /// From a leaf to its position in `columns`.
    positions: HashMap<usize, usize>,
    /// From an offset to a position in `columns`.
    chunks: RangeMap<u64, usize>,
}

pub(super) struct Reader {
    leaves: Vec<usize>,
    /// Positions in the row group's columns, and in each one's readers.
    columns: Vec<(usize, usize)>,
    decoder: Option<ParquetRecordBatchReader>,
    next_batch: usize,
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
            columns: vec![],
            positions: HashMap::new(),
            chunks: RangeMap::new(),
        }
    }

    fn schema(&self) -> &SchemaDescriptor {
        self.file.metadata().file_metadata().schema_descr()
    }

    pub(super) fn corrupt(&self, leaves: &[usize], cause: impl Display) -> ParquetError {
        let names: Vec<_> = leaves
            .iter()
            .map(|leaf| self.schema().column(*leaf).path().string())
            .collect();
        let (path, group, names) = (self.file.open.path(), self.group.index, names.join(", "));
        ParquetError::General(format!(
            "Cannot decode {path}, row group {group}, column {names}: {cause}"
        ))
    }

    /// The error for stages that disagree on the rows of a batch: any may be wrong.
    pub(super) fn uneven(&self) -> ParquetError {
        let leaves: Vec<_> = self.columns.iter().map(|(column, _)| column.leaf).collect();
        self.corrupt(&leaves, "the pages of one hold too few or too many rows")
    }

    pub(super) fn reader(&mut self, leaves: Vec<usize>) -> Result<Reader> {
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
        Ok(Reader {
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

    pub(super) fn can_skip(&self, reader: &Reader) -> bool {
        reader
            .columns
            .iter()
            .all(|(column, _)| self.columns[*column].0.can_skip())
    }

    /// What `reader` must load next for `rows`, each with its column.
    fn needs(&mut self, reader: &Reader, rows: &[Range<usize>]) -> Result<Vec<(Range<u64>, u64)>> {
        let mut needs = vec![];
        for (position, _) in &reader.columns {
            let column = &mut self.columns[*position].0;
            let leaf = column.leaf;
            let result = rows
                .iter()
                .try_for_each(|rows| column.add_needs(rows, &self.store, &mut needs));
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
    pub(super) async fn load(&mut self, reader: &mut Reader, rows: &[Range<usize>]) -> Result<()> {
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
            for (offset, bytes) in self.file.open.read_pages(&needs).await? {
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
    fn release_before(&mut self, reader: &Reader, row: usize) {
        for &(position, which) in &reader.columns {
            let (column, readers) = &mut self.columns[position];
            readers[which] = row;
            let row = readers.iter().copied().min().unwrap_or(row);
            if let Some(skipped) = column.release_before(row, &self.store) {
                self.file.open.skip(&skipped);
            }
        }
    }

    /// Batch number `batch`, which is after any that `reader` has returned.
    pub(super) async fn read(
        &mut self,
        reader: &mut Reader,
        batch: usize,
    ) -> Result<Option<RecordBatch>> {
        let Some(rows) = self.batches.rows_of(batch) else {
            return Ok(None);
        };
        let skipped = self
            .batches
            .rows_of(reader.next_batch)
            .map_or(0, |next| next.start)..rows.start;
        if !skipped.is_empty()
            && self.can_skip(reader)
            && (skipped.len() > MOST_ROWS_DISCARDED || !self.needs(reader, &[skipped])?.is_empty())
        {
            (reader.decoder, reader.next_batch) = (None, batch);
            self.release_before(reader, rows.start);
        }
        loop {
            let (number, decoded) = (reader.next_batch, self.read_next(reader).await?);
            if number == batch || decoded.is_none() {
                return Ok(decoded);
            }
            tokio::task::consume_budget().await;
        }
    }

    async fn read_next(&mut self, reader: &mut Reader) -> Result<Option<RecordBatch>> {
        let batch = reader.next_batch;
        let Some(rows) = self.batches.rows_of(batch) else {
            return Ok(None);
        };
        self.load_and_check(reader, &rows).await?;
        let decoded = match self.decode(&reader.leaves, &mut reader.decoder, batch) {
            Ok(decoded) => decoded,
            Err(_) => self.replay(reader, &rows).await?,
        };
        reader.next_batch += 1;
        self.release_before(reader, rows.end.min(self.batches.rows) - 1);
        Ok(decoded)
    }

    async fn load_and_check(&mut self, reader: &mut Reader, rows: &Range<usize>) -> Result<()> {
        self.load(reader, std::slice::from_ref(rows)).await?;
        for (position, _) in &reader.columns {
            let column = &mut self.columns[*position].0;
            let (leaf, result) = (column.leaf, column.check_headers(rows.end, &self.store));
            result.map_err(|cause| self.corrupt(&[leaf], cause))?;
        }
        Ok(())
    }

    /// The next batch of `decoder`, which is built to start at `batch` if there is none.
    fn decode(
        &self,
        leaves: &[usize],
        decoder: &mut Option<ParquetRecordBatchReader>,
        batch: usize,
    ) -> Result<Option<RecordBatch>, String> {
        let decode = || {
            let decoder = match decoder {
                Some(decoder) => decoder,
                None => decoder.insert(
                    self.build_decoder(leaves, batch)
                        .map_err(|e| e.to_string())?,
                ),
            };
            decoder
                .next()
                .transpose()
                .map_err(|error| error.to_string())
        };
        // `parquet` trusts much of what a page says about itself.
        catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err("a page is malformed".into()))
    }

    fn build_decoder(&self, leaves: &[usize], batch: usize) -> Result<ParquetRecordBatchReader> {
        let metadata = self.file.plan.metadata.clone();
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.store.clone(), metadata)
                .with_row_groups(vec![self.group.index])
                .with_projection(ProjectionMask::leaves(
                    self.schema(),
                    leaves.iter().copied(),
                ))
                .with_batch_size(self.batches.size)
                // A mask would decode pages that hold no selected row.
                .with_row_selection_policy(RowSelectionPolicy::Selectors);
        match self.batches.selection_from(batch) {
            Some(selection) => builder.with_row_selection(selection).build(),
            None => builder.build(),
        }
    }

    /// A page may hold other rows than its index or header says. Stock doesn't
    /// notice, so decode as it does, from whole chunks, before blaming the file.
    async fn replay(
        &mut self,
        reader: &mut Reader,
        rows: &Range<usize>,
    ) -> Result<Option<RecordBatch>> {
        for (position, _) in &reader.columns {
            let column = &mut self.columns[*position].0;
            column.start_over(&self.store);
            column
                .whole_because
                .get_or_insert("a page was not where its index or header put it");
        }
        self.load_and_check(reader, rows).await?;
        let batch = reader.next_batch;
        reader.decoder = None;
        let result = (0..=batch).try_fold(None, |_, _| {
            self.decode(&reader.leaves, &mut reader.decoder, 0)
        });
        result.map_err(|cause| self.blame(reader, cause))
    }

    /// The error for the first column that fails when it is decoded alone.
    pub(super) fn blame(&self, reader: &Reader, cause: impl Display) -> ParquetError {
        let root = |leaf: &usize| self.schema().get_column_root_idx(*leaf);
        for leaves in reader.leaves.chunk_by(|a, b| root(a) == root(b)) {
            let mut decoder = None;
            let rows = (0..=reader.next_batch).try_fold(0, |rows, _| {
                let batch = self.decode(leaves, &mut decoder, 0)?;
                Ok::<_, String>(rows + batch.map_or(0, |batch| batch.num_rows()))
            });
            let expected = self.batches.selected_before(reader.next_batch + 1);
            match rows {
                Ok(rows) if rows == expected => {}
                Ok(rows) => {
                    return self.corrupt(leaves, format!("it has {rows} rows, not {expected}"));
                }
                Err(cause) => return self.corrupt(leaves, cause),
            }
        }
        self.corrupt(&reader.leaves, cause)
    }
}

impl Reader {
    pub(super) fn leaves(&self) -> &[usize] {
        &self.leaves
    }
}

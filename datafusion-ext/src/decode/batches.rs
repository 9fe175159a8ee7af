//! Decodes a reader's columns batch by batch, and finds the one to blame if that fails.

use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelectionPolicy,
};
use datafusion::parquet::errors::{ParquetError, Result};

use super::row_group::{RowGroup, StageReader};
use super::sliced::{COLUMNS_AT_ONCE, Decoded, SlicedDecoder};

/// Past this many rows, a new reader that skips them beats decoding them.
const MOST_ROWS_DISCARDED: usize = 32 << 10;

impl RowGroup {
    /// The rows in `mask` of batch number `batch`, which is after any that `reader` has returned.
    pub(super) async fn read(
        &mut self,
        reader: &mut StageReader,
        batch: usize,
        mask: Option<&BooleanArray>,
    ) -> Result<Option<Decoded>> {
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
        while reader.next_batch < batch {
            let no_rows = BooleanBuffer::new_unset(self.batches.size).into();
            if self.read_next(reader, Some(&no_rows)).await?.is_none() {
                return Ok(None);
            }
            tokio::task::consume_budget().await;
        }
        self.read_next(reader, mask).await
    }

    async fn read_next(
        &mut self,
        reader: &mut StageReader,
        mask: Option<&BooleanArray>,
    ) -> Result<Option<Decoded>> {
        let batch = reader.next_batch;
        let Some(rows) = self.batches.rows_of(batch) else {
            return Ok(None);
        };
        self.load_and_check(reader, &rows).await?;
        let decoded = match self.decode(&reader.leaves, &mut reader.decoder, batch, mask) {
            Ok(decoded) => decoded,
            Err(_) => self.replay(reader, &rows, mask).await?,
        };
        reader.next_batch += 1;
        self.release_before(reader, rows.end.min(self.batches.rows) - 1);
        Ok(decoded)
    }

    /// The next batch of `decoder`, which is built to start at `batch` if there is none.
    fn decode(
        &self,
        leaves: &[usize],
        decoder: &mut Option<SlicedDecoder>,
        batch: usize,
        mask: Option<&BooleanArray>,
    ) -> Result<Option<Decoded>, String> {
        let decode = || {
            let decoder = match decoder {
                Some(decoder) => decoder,
                None => decoder.insert(
                    self.build_decoder(leaves, batch, mask.is_some())
                        .map_err(|e| e.to_string())?,
                ),
            };
            decoder.next(mask).map_err(|error| error.to_string())
        };
        // `parquet` trusts much of what a page says about itself.
        catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err("a page is malformed".into()))
    }

    fn build_decoder(
        &self,
        leaves: &[usize],
        batch: usize,
        is_filtered: bool,
    ) -> Result<SlicedDecoder> {
        let root = |leaf: &usize| self.schema().get_column_root_idx(*leaf);
        let columns: Vec<_> = leaves.chunk_by(|a, b| root(a) == root(b)).collect();
        let slices = match is_filtered && !columns.is_empty() {
            true => columns.chunks(COLUMNS_AT_ONCE).collect(),
            false => vec![columns.as_slice()],
        };
        let readers = slices
            .into_iter()
            .map(|slice| Ok((self.build_reader(&slice.concat(), batch)?, slice.len())));
        readers.collect::<Result<_>>().map(SlicedDecoder)
    }

    fn build_reader(&self, leaves: &[usize], batch: usize) -> Result<ParquetRecordBatchReader> {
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
        reader: &mut StageReader,
        rows: &Range<usize>,
        mask: Option<&BooleanArray>,
    ) -> Result<Option<Decoded>> {
        self.start_over(reader);
        self.load_and_check(reader, rows).await?;
        let batch = reader.next_batch;
        reader.decoder = None;
        let result = (0..=batch).try_fold(None, |_, _| {
            self.decode(&reader.leaves, &mut reader.decoder, 0, mask)
        });
        result.map_err(|cause| self.blame(reader, cause))
    }

    /// The error for the first column that fails when it is decoded alone.
    fn blame(&self, reader: &StageReader, cause: impl Display) -> ParquetError {
        let root = |leaf: &usize| self.schema().get_column_root_idx(*leaf);
        for leaves in reader.leaves.chunk_by(|a, b| root(a) == root(b)) {
            let mut decoder = None;
            let rows = (0..=reader.next_batch).try_fold(0, |rows, _| {
                let batch = self.decode(leaves, &mut decoder, 0, None)?;
                Ok::<_, String>(rows + batch.map_or(0, |batch| batch.rows))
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

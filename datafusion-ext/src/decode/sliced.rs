//! Decodes and filters a few columns at a time.
//!
//! Stock decodes only the rows that a filter has left. We decode whole batches, and one
//! batch of a wide table's columns can be larger than everything that stock holds.

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use datafusion::parquet::errors::{ParquetError, Result};

use super::stage::{batch_of, columns_of};

/// Enough to spread the cost of a reader and of preparing a filter.
pub(super) const COLUMNS_AT_ONCE: usize = 32;

/// Readers of consecutive columns, each with their number. There is at least one.
pub(super) struct SlicedDecoder(pub(super) Vec<(ParquetRecordBatchReader, usize)>);

pub(super) struct Decoded {
    pub(super) columns: RecordBatch,
    /// Before the filter, which is not applied if it is for another number.
    pub(super) rows: usize,
}

impl SlicedDecoder {
    pub(super) fn next(&mut self, mask: Option<&BooleanArray>) -> Result<Option<Decoded>> {
        let next = |reader: &mut ParquetRecordBatchReader| {
            let Some(batch) = reader.next().transpose()? else {
                return Ok(None);
            };
            let rows = batch.num_rows();
            let columns = match mask.filter(|mask| mask.len() == rows) {
                Some(mask) => filter_record_batch(&batch, mask)?,
                None => batch,
            };
            Ok::<_, ParquetError>(Some(Decoded { columns, rows }))
        };
        let ((last, _), others) = self.0.split_last_mut().expect("there is a reader");
        let last = next(last)?;
        let (rows, mut columns) = (last.as_ref().map(|last| last.rows), vec![]);
        for (reader, count) in &mut *others {
            let decoded = next(reader)?;
            if decoded.as_ref().map(|decoded| decoded.rows) != rows {
                return Err(ParquetError::General("columns differ in length".into()));
            }
            // Every reader appends the virtual columns, such as row numbers.
            columns.extend(
                decoded
                    .iter()
                    .flat_map(|d| columns_of(&d.columns))
                    .take(*count),
            );
        }
        match last {
            Some(mut last) if !others.is_empty() => {
                columns.extend(columns_of(&last.columns));
                last.columns = batch_of(columns, last.columns.num_rows())?;
                Ok(Some(last))
            }
            last => Ok(last),
        }
    }
}

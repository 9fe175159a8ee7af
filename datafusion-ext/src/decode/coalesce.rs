//! Puts filtered batches together again, as stock returns them.
//!
//! Arrow's `BatchCoalescer` copies strings into blocks with room to spare, and reserves a full
//! batch for each column. Operators would be charged for that, and run out of memory sooner.

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{concat, interleave};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::error::Result;

use crate::policy::TUNING;

pub(super) struct Coalescer {
    batch_size: usize,
    schema: Option<SchemaRef>,
    /// The parts of each column, kept apart so that each is freed as soon as it is joined.
    columns: Vec<Vec<ArrayRef>>,
    rows: usize,
    /// Less the pages that views point into.
    bytes: usize,
}

impl Coalescer {
    pub(super) fn new(batch_size: usize) -> Self {
        Self {
            batch_size,
            schema: None,
            columns: vec![],
            rows: 0,
            bytes: 0,
        }
    }

    /// Takes at most a batch of rows. Returns a batch if one is full.
    pub(super) fn push(&mut self, batch: RecordBatch) -> Result<Option<RecordBatch>> {
        let (rows, room) = (batch.num_rows(), self.batch_size - self.rows);
        if self.rows == 0 && rows >= room {
            return Ok(Some(batch));
        }
        if rows < room {
            self.append(batch);
            return Ok(None);
        }
        self.append(batch.slice(0, room));
        let full = self.finish()?;
        self.append(batch.slice(room, rows - room));
        Ok(full)
    }

    /// Whether to return what waits, since holding it beside the next batch would cost much.
    pub(super) fn is_heavy(&self) -> bool {
        self.rows * 2 > self.batch_size && self.bytes >= TUNING.heavy_batch
    }

    fn append(&mut self, batch: RecordBatch) {
        let (schema, arrays, rows) = batch.into_parts();
        if rows > 0 {
            self.columns.resize_with(arrays.len(), Vec::new);
            for (parts, array) in self.columns.iter_mut().zip(arrays) {
                self.bytes += array.data_type().primitive_width().unwrap_or(16) * rows;
                parts.push(array);
            }
            (self.schema, self.rows) = (Some(schema), self.rows + rows);
        }
    }

    /// The rows that wait, if any.
    pub(super) fn finish(&mut self) -> Result<Option<RecordBatch>> {
        let Some(schema) = self.schema.take() else {
            return Ok(None);
        };
        let rows = std::mem::take(&mut self.rows);
        self.bytes = 0;
        let columns = self.columns.drain(..).map(join).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(schema, columns, &options).map(Some)
    }
}

/// An array that keeps nothing of `parts` but the pages that its views point into.
fn join(parts: Vec<ArrayRef>) -> Result<ArrayRef> {
    let mut arrays: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
    let data_type = parts[0].data_type();
    let may_have_views =
        data_type.is_nested() || matches!(data_type, DataType::Utf8View | DataType::BinaryView);
    let mut joined = if may_have_views {
        // `concat` would keep every page of every part, and list a dictionary once for each.
        let rows =
            |(part, array): (usize, &&dyn Array)| (0..array.len()).map(move |row| (part, row));
        interleave(
            &arrays,
            &Vec::from_iter(arrays.iter().enumerate().flat_map(rows)),
        )?
    } else {
        // A lone part would not be copied, and may be a slice of a larger one.
        let nothing = parts[0].slice(0, 0);
        arrays.extend((parts.len() == 1).then_some(nothing.as_ref()));
        concat(&arrays)?
    };
    joined.shrink_to_fit();
    Ok(joined)
}

//! One step of late materialization: decode some more columns, and maybe filter.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions,
};
use datafusion::arrow::compute::{filter_record_batch, prep_null_mask_filter};
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::parquet::arrow::arrow_reader::ArrowPredicate;
use datafusion::parquet::errors::Result;

use super::row_group::{RowGroup, StageReader};

pub(super) struct Stage {
    /// Decodes the columns that no earlier stage has.
    pub(super) reader: StageReader,
    new_columns: usize,
    /// The stage's columns, as positions among those of all stages so far.
    inputs: Vec<usize>,
    /// `None` for the last stage, whose columns are the result.
    predicate: Option<Box<dyn ArrowPredicate>>,
}

/// The rows of one batch that have passed every stage so far.
pub(super) struct Candidate {
    pub(super) batch: usize,
    /// Which rows of the batch they are; `None` before the first predicate.
    mask: Option<BooleanArray>,
    pub(super) columns: RecordBatch,
}

impl Candidate {
    pub(super) fn new(batch: usize) -> Self {
        Self {
            batch,
            mask: None,
            columns: RecordBatch::new_empty(Arc::new(Schema::empty())),
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.columns.num_rows()
    }
}

impl Stage {
    /// One stage for each of `predicates`, and one for the projection.
    pub(super) fn all(
        group: &mut RowGroup,
        predicates: Vec<Box<dyn ArrowPredicate>>,
    ) -> Result<Vec<Self>> {
        let file = Arc::clone(&group.file);
        let schema = file.metadata().file_metadata().schema_descr();
        // By leaves, since two stages may want different fields of one struct.
        let mut decoded = HashMap::<Vec<usize>, usize>::new();
        let stages = predicates
            .into_iter()
            .map(Some)
            .chain([None])
            .map(|predicate| {
                let mask = predicate
                    .as_ref()
                    .map_or(&file.plan.projection, |p| p.projection());
                let leaves: Vec<_> = (0..schema.num_columns())
                    .filter(|leaf| mask.leaf_included(*leaf))
                    .collect();
                let (mut inputs, mut new_leaves, known) = (vec![], vec![], decoded.len());
                let root = |leaf: &usize| schema.get_column_root_idx(*leaf);
                for column in leaves.chunk_by(|a, b| root(a) == root(b)) {
                    let next = decoded.len();
                    inputs.push(*decoded.entry(column.to_vec()).or_insert_with(|| {
                        new_leaves.extend(column);
                        next
                    }));
                }
                let reader = group.reader(new_leaves)?;
                Ok(Self {
                    reader,
                    new_columns: decoded.len() - known,
                    inputs,
                    predicate,
                })
            });
        stages.collect()
    }

    /// Returns `false` if the row group has no such batch.
    pub(super) async fn apply(
        &mut self,
        group: &mut RowGroup,
        candidate: &mut Candidate,
    ) -> Result<bool> {
        let mask = candidate.mask.as_ref();
        let decoded = group.read(&mut self.reader, candidate.batch, mask).await?;
        let decoded = match (decoded, mask) {
            (None, None) => return Ok(false),
            (Some(decoded), None) if self.predicate.is_none() => {
                candidate.columns = decoded.columns;
                return Ok(true);
            }
            (Some(decoded), _) if mask.is_none_or(|mask| mask.len() == decoded.rows) => {
                decoded.columns
            }
            _ => return Err(group.uneven()),
        };
        let rows = decoded.num_rows();
        let mut columns = columns_of(&decoded);
        // Every reader appends the virtual columns, such as row numbers.
        let virtual_columns = columns.split_off(self.new_columns.min(columns.len()));
        if columns.len() < self.new_columns {
            return Err(group.corrupt(&self.reader.leaves, "it has no Arrow type"));
        }
        let columns = [columns_of(&candidate.columns), columns].concat();
        let inputs = self
            .inputs
            .iter()
            .map(|position| columns[*position].clone());
        let inputs = batch_of(inputs.chain(virtual_columns), rows)?;
        let Some(predicate) = &mut self.predicate else {
            candidate.columns = inputs;
            return Ok(true);
        };
        let mut passed = predicate.evaluate(inputs)?;
        if passed.nulls().is_some() {
            passed = prep_null_mask_filter(&passed);
        }
        candidate.columns = filter_record_batch(&batch_of(columns, rows)?, &passed)?;
        candidate.mask = Some(match &candidate.mask {
            Some(mask) => narrow(mask, &passed),
            None => passed,
        });
        Ok(true)
    }
}

pub(super) fn columns_of(batch: &RecordBatch) -> Vec<(FieldRef, ArrayRef)> {
    let fields = batch.schema_ref().fields().iter().cloned();
    fields.zip(batch.columns().iter().cloned()).collect()
}

pub(super) fn batch_of(
    columns: impl IntoIterator<Item = (FieldRef, ArrayRef)>,
    rows: usize,
) -> Result<RecordBatch> {
    let (fields, arrays): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        arrays,
        &options,
    )?)
}

/// `mask`, less those of its rows that have not `passed`.
fn narrow(mask: &BooleanArray, passed: &BooleanArray) -> BooleanArray {
    let mut narrowed = BooleanBufferBuilder::new(mask.len());
    narrowed.append_n(mask.len(), false);
    for (row, has_passed) in mask.values().set_indices().zip(passed.values()) {
        narrowed.set_bit(row, has_passed);
    }
    narrowed.finish().into()
}

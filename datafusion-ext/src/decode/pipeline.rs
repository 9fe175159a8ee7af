//! Runs a row group through its stages, a stretch of batches at a time.
//!
//! The first filter runs ahead until it has found about a batch of rows. Each
//! later stage then knows which pages it needs, and fetches them together.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::parquet::errors::{ParquetError, Result};

use super::StreamedFile;
use super::row_group::RowGroup;
use super::stage::{Candidate, Stage};
use super::stock::Stock;
use crate::layout::Group;
use crate::policy::TUNING;

pub(super) struct Pipeline {
    group: RowGroup,
    stages: Vec<Stage>,
    next_batch: usize,
    /// The most batches with matches in a stretch, whose pages are held together.
    longest_stretch: usize,
    limit: usize,
    /// The limit at the start, and the rows returned since.
    progress: (Option<usize>, usize),
    is_done: bool,
    /// Filtered batches are put together again, as stock returns them.
    coalescer: Option<BatchCoalescer>,
    ready: VecDeque<RecordBatch>,
}

impl Pipeline {
    pub(super) fn new(file: Arc<StreamedFile>, group: Group, limit: Option<usize>) -> Result<Self> {
        let filter = file.plan.row_filter().filter(|_| !group.fully_matched);
        let budget = file.source.budget();
        let mut group = RowGroup::new(file, group);
        let stages = Stage::all(
            &mut group,
            filter.map_or(vec![], |filter| filter.into_predicates()),
        )?;
        let bytes_per_batch =
            group.bytes() / group.batches.rows.div_ceil(group.batches.size) as u64;
        Ok(Self {
            longest_stretch: (budget / TUNING.window_parts / bytes_per_batch.max(1)).max(1)
                as usize,
            group,
            stages,
            next_batch: 0,
            limit: limit.unwrap_or(usize::MAX),
            progress: (limit, 0),
            is_done: false,
            coalescer: None,
            ready: VecDeque::new(),
        })
    }

    pub(super) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.ready.is_empty() && !self.is_done {
            let first_batch = self.next_batch;
            let mut stretch = self.gather().await?;
            for stage in 1..self.stages.len() {
                self.apply(stage, &mut stretch, self.next_batch - first_batch)
                    .await?;
            }
            self.emit(stretch)?;
        }
        let batch = self.ready.pop_front();
        Ok(batch.inspect(|batch| self.progress.1 += batch.num_rows()))
    }

    /// Lets stock's decoder go on after `error`, if a filter may spare it the cause.
    pub(super) fn hand_over(&self, error: ParquetError) -> Result<Stock> {
        let (group, (limit, returned)) = (&self.group, self.progress);
        if self.stages.len() == 1 || group.has_bad_header {
            return Err(error);
        }
        let limit = limit.map(|limit| limit - returned);
        Stock::new(
            Arc::clone(&group.file),
            &group.group,
            returned,
            limit,
            error,
        )
    }

    async fn gather(&mut self) -> Result<Vec<Candidate>> {
        let (mut stretch, mut rows, first_batch) = (vec![], 0, self.next_batch);
        let mut is_dense = true;
        // Each stretch may cost a round trip, so they grow with the rows returned.
        let wanted = match self.stages.len() {
            1 => 1,
            _ => self.group.batches.size.max(self.progress.1).min(self.limit),
        };
        while rows < wanted && stretch.len() < self.longest_stretch {
            let mut candidate = Candidate::new(self.next_batch);
            if !self.stages[0]
                .apply(&mut self.group, &mut candidate)
                .await?
            {
                self.is_done = true;
                break;
            }
            self.next_batch += 1;
            rows += candidate.rows();
            if candidate.rows() > 0 {
                stretch.push(candidate);
                continue;
            }
            if is_dense && !is_share_dense(stretch.len(), self.next_batch - first_batch) {
                is_dense = false;
                (1..self.stages.len())
                    .for_each(|stage| self.group.file.source.set_horizon(stage, 0.0));
            }
            tokio::task::consume_budget().await;
        }
        Ok(stretch)
    }

    /// Runs a later stage on what is left of a stretch of `batches`.
    async fn apply(
        &mut self,
        number: usize,
        stretch: &mut Vec<Candidate>,
        batches: usize,
    ) -> Result<()> {
        let (group, stage) = (&mut self.group, &mut self.stages[number]);
        let is_dense = is_share_dense(stretch.len(), batches);
        stage.reader.is_sparse = !is_dense && group.can_skip(&stage.reader);
        let horizon = match stretch.last() {
            _ if is_dense => 1.0,
            // Without an index, every page up to the last match must be read.
            Some(last) if !stage.reader.is_sparse => {
                (last.batch + 1) as f64 / group.batches.count() as f64
            }
            _ => 0.0,
        };
        group.file.source.set_horizon(number, horizon);
        if stage.reader.is_sparse {
            let rows: Vec<_> = stretch
                .iter()
                .filter_map(|c| group.batches.rows_of(c.batch))
                .collect();
            group.load(&mut stage.reader, &rows).await?;
        }
        for candidate in stretch.iter_mut() {
            stage.apply(group, candidate).await?;
        }
        stretch.retain(|candidate| candidate.rows() > 0);
        tokio::task::consume_budget().await;
        Ok(())
    }

    fn emit(&mut self, stretch: Vec<Candidate>) -> Result<()> {
        let size = self.group.batches.size;
        for Candidate {
            columns: mut batch, ..
        } in stretch
        {
            if batch.num_rows() > self.limit {
                batch = batch.slice(0, self.limit);
            }
            self.limit -= batch.num_rows();
            let is_waiting = self.coalescer.as_ref().is_some_and(|c| !c.is_empty());
            if batch.num_rows() == 0 {
                break;
            } else if self.stages.len() == 1 || (batch.num_rows() == size && !is_waiting) {
                self.ready.push_back(batch);
            } else {
                let coalescer = self
                    .coalescer
                    .get_or_insert_with(|| BatchCoalescer::new(batch.schema(), size));
                coalescer.push_batch(batch)?;
                self.ready
                    .extend(std::iter::from_fn(|| coalescer.next_completed_batch()));
            }
        }
        self.is_done |= self.limit == 0;
        if let Some(coalescer) = self.coalescer.as_mut().filter(|_| self.is_done) {
            coalescer.finish_buffered_batch()?;
            self.ready
                .extend(coalescer.next_completed_batch().map(trimmed));
        }
        Ok(())
    }
}

/// The coalescer reserves room for a full batch, and operators would be charged for it.
fn trimmed(batch: RecordBatch) -> RecordBatch {
    let (schema, mut columns, rows) = batch.into_parts();
    columns.iter_mut().for_each(|column| column.shrink_to_fit());
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, columns, &options).expect("only capacities changed")
}

fn is_share_dense(needed: usize, batches: usize) -> bool {
    needed > 0 && needed as f64 >= TUNING.dense * batches as f64
}

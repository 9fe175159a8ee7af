//! Runs a row group through its stages, a stretch of batches at a time.
//!
//! The first filter runs ahead until it has found about a batch of rows. Each
//! later stage then knows which pages it needs, and fetches them together. The
//! last stage decodes a batch only when it is asked for, since decoded rows can be
//! many times larger than their pages.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::arrow::push_decoder::RowGroupSelection;
use datafusion::parquet::errors::{ParquetError, Result};

use super::StreamedFile;
use super::coalesce::Coalescer;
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
    /// The batches of the stretch that have passed every filter, and await the last stage.
    matches: VecDeque<Candidate>,
    coalescer: Coalescer,
    /// The first batch that is neither filtered out, returned nor in the coalescer.
    /// `None` once rows before it are lost.
    resume_at: Option<usize>,
    /// The rows that may still enter the coalescer.
    limit: usize,
    rows_found: usize,
    /// Whether the first stage has seen the last batch.
    is_exhausted: bool,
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
            coalescer: Coalescer::new(group.batches.size),
            group,
            stages,
            next_batch: 0,
            matches: VecDeque::new(),
            resume_at: Some(0),
            limit: limit.unwrap_or(usize::MAX),
            rows_found: 0,
            is_exhausted: false,
        })
    }

    pub(super) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.limit > 0 {
            match self.matches.pop_front() {
                Some(candidate) => {
                    if let Some(batch) = self.project(candidate).await? {
                        return Ok(Some(batch));
                    }
                }
                None if self.is_exhausted => break,
                None => self.filter_stretch().await?,
            }
        }
        self.resume_at = None;
        Ok(self.coalescer.finish()?)
    }

    /// Lets stock's decoder go on after `error`, if a filter may spare it the cause.
    pub(super) fn hand_over(&mut self, error: ParquetError) -> Result<Stock> {
        let group = &self.group;
        let may_help = self.stages.len() > 1 && !group.has_bad_header;
        let Some(batch) = self.resume_at.filter(|_| may_help) else {
            return Err(error);
        };
        // By position. A dynamic filter may have tightened, and would count other rows.
        let rest = RowGroupSelection::new(group.group.index, group.batches.selection_from(batch));
        let found = self.coalescer.finish()?;
        Stock::new(Arc::clone(&group.file), found, rest, self.limit, error)
    }

    async fn filter_stretch(&mut self) -> Result<()> {
        let first_batch = self.next_batch;
        self.resume_at = Some(first_batch);
        let mut stretch = self.gather().await?;
        for number in 1..self.stages.len() {
            self.request(number, &stretch, self.next_batch - first_batch)
                .await?;
            if number + 1 < self.stages.len() {
                for candidate in &mut stretch {
                    self.stages[number]
                        .apply(&mut self.group, candidate)
                        .await?;
                }
                stretch.retain(|candidate| candidate.rows() > 0);
            }
            tokio::task::consume_budget().await;
        }
        self.matches = stretch.into();
        Ok(())
    }

    /// Runs the last stage, unless it was the first. Returns a batch if one is full.
    async fn project(&mut self, mut candidate: Candidate) -> Result<Option<RecordBatch>> {
        if let [_, .., last] = self.stages.as_mut_slice() {
            last.apply(&mut self.group, &mut candidate).await?;
        }
        let mut batch = candidate.columns;
        if batch.num_rows() > self.limit {
            batch = batch.slice(0, self.limit);
        }
        self.limit -= batch.num_rows();
        self.rows_found += batch.num_rows();
        if self.stages.len() == 1 {
            return Ok(Some(batch));
        }
        self.resume_at = None;
        let mut full = self.coalescer.push(batch)?;
        if full.is_none() && self.coalescer.is_heavy() {
            full = self.coalescer.finish()?;
        }
        self.resume_at = Some(candidate.batch + 1);
        Ok(full)
    }

    async fn gather(&mut self) -> Result<Vec<Candidate>> {
        let (mut stretch, mut rows, first_batch) = (vec![], 0, self.next_batch);
        let mut is_dense = true;
        // Each stretch may cost a round trip, so they grow with the rows found.
        let wanted = match self.stages.len() {
            1 => 1,
            _ => self.group.batches.size.max(self.rows_found).min(self.limit),
        };
        while rows < wanted && stretch.len() < self.longest_stretch {
            let mut candidate = Candidate::new(self.next_batch);
            if !self.stages[0]
                .apply(&mut self.group, &mut candidate)
                .await?
            {
                self.is_exhausted = true;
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
                    .for_each(|stage| self.group.file.source.set_fetch_limit(stage, 0.0));
            }
            tokio::task::consume_budget().await;
        }
        Ok(stretch)
    }

    /// Asks for a later stage's pages, for what is left of a stretch of `batches`.
    async fn request(
        &mut self,
        number: usize,
        stretch: &[Candidate],
        batches: usize,
    ) -> Result<()> {
        let (group, stage) = (&mut self.group, &mut self.stages[number]);
        let is_dense = is_share_dense(stretch.len(), batches);
        stage.reader.is_sparse = !is_dense && group.can_skip(&stage.reader);
        let fetch_limit = match stretch.last() {
            _ if is_dense => 1.0,
            // Without an index, every page up to the last match must be read.
            Some(last) if !stage.reader.is_sparse => {
                (last.batch + 1) as f64 / group.batches.count() as f64
            }
            _ => 0.0,
        };
        group.file.source.set_fetch_limit(number, fetch_limit);
        if stage.reader.is_sparse {
            let rows: Vec<_> = stretch
                .iter()
                .filter_map(|c| group.batches.rows_of(c.batch))
                .collect();
            group.load(&mut stage.reader, &rows).await?;
        }
        Ok(())
    }
}

fn is_share_dense(needed: usize, batches: usize) -> bool {
    needed > 0 && needed as f64 >= TUNING.dense * batches as f64
}

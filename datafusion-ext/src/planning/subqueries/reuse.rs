//! Keeps the rows of a subquery's aggregate for its twin in the main query.
//!
//! They count as read-ahead: if there is no room, or an operator needs it, the twin runs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::Node;
use super::overlay::Execute;
use crate::memory::{Account, Charge, Evict, Memory};
use crate::metrics::{Metrics, reused_rows};
use crate::policy::TUNING;
use crate::settings::Settings;

#[derive(Default)]
pub(super) struct Recording(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    Closed,
    Recording {
        rows: HashMap<usize, Vec<RecordBatch>>,
        ended: HashSet<usize>,
        charges: Vec<Charge>,
    },
    /// The twin's partitions replay all or none. Stock would hold as much by now.
    Replaying(HashMap<usize, Vec<RecordBatch>>),
}

impl Recording {
    pub(super) fn start(&self) {
        let (rows, ended, charges) = Default::default();
        *self.0.lock() = State::Recording {
            rows,
            ended,
            charges,
        };
    }

    pub(super) fn close(&self) {
        let unused = std::mem::take(&mut *self.0.lock());
        drop(unused);
    }

    /// Returns whether `partition` is to be recorded: not if a plan runs it a second time.
    fn begin(&self, partition: usize) -> bool {
        match &mut *self.0.lock() {
            State::Recording { rows, .. } => rows.insert(partition, vec![]).is_none(),
            _ => false,
        }
    }

    fn add(&self, partition: usize, batch: &RecordBatch, charge: Charge) {
        if let State::Recording { rows, charges, .. } = &mut *self.0.lock() {
            rows.entry(partition).or_default().push(batch.clone());
            charges.push(charge);
        }
    }

    fn end(&self, partition: usize) {
        if let State::Recording { ended, .. } = &mut *self.0.lock() {
            ended.insert(partition);
        }
    }

    /// The rows of one partition, if all `partitions` were read to their end.
    fn take(&self, partition: usize, partitions: usize) -> Option<Vec<RecordBatch>> {
        let mut state = self.0.lock();
        let mut old = std::mem::take(&mut *state);
        let mut rows = match &mut old {
            State::Recording { rows, ended, .. } if ended.len() == partitions => {
                std::mem::take(rows)
            }
            State::Replaying(rows) => std::mem::take(rows),
            _ => HashMap::new(),
        };
        let taken = rows.remove(&partition);
        *state = State::Replaying(rows);
        // Refunds call the user's pool.
        drop(state);
        taken
    }
}

impl Evict for Recording {
    fn evict(&self) -> bool {
        let mut state = self.0.lock();
        let holds = matches!(&*state, State::Recording { charges, .. } if !charges.is_empty());
        let evicted = holds.then(|| std::mem::take(&mut *state));
        drop(state);
        evicted.is_some()
    }
}

/// Runs the subquery's aggregate.
pub(super) struct Record(pub(super) Arc<Recording>, pub(super) Arc<Memory>);

impl Execute for Record {
    fn execute(
        &self,
        aggregate: &Node,
        partition: usize,
        context: Arc<TaskContext>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<SendableRecordBatchStream> {
        let mut rows = aggregate.execute(partition, Arc::clone(&context))?;
        let recording = Arc::clone(&self.0);
        if !recording.begin(partition) {
            recording.close();
            return Ok(rows);
        }
        let settings = Settings::of(context.session_config());
        let unseen = Metrics::new(&ExecutionPlanMetricsSet::new(), partition, settings.policy);
        let account = Account::open(&self.1, context.memory_pool(), partition, Arc::new(unseen));
        account.evict_with(Arc::downgrade(&recording) as _);
        let max_memory = settings.max_memory.unwrap_or(TUNING.least_memory);
        let mut counter = RecordBatchMemoryCounter::new();
        let mut charge = move |batch: &RecordBatch| {
            let bytes = counter.count_batch(batch) as u64;
            let (total, grant) = (counter.memory_usage() as u64, account.grant(max_memory));
            let fits = total <= settings.budget && grant.allows(total, true);
            fits.then(|| account.charge(bytes, &grant).ok()).flatten()
        };
        let recorded = stream::poll_fn(move |task| {
            rows.poll_next_unpin(task).map(|next| {
                match &next {
                    Some(Ok(batch)) if let Some(charge) = charge(batch) => {
                        recording.add(partition, batch, charge);
                    }
                    Some(_) => recording.close(),
                    None => recording.end(partition),
                }
                next
            })
        });
        let recorded = RecordBatchStreamAdapter::new(aggregate.schema(), recorded);
        Ok(Box::pin(recorded))
    }
}

/// Runs the twin.
pub(super) struct Replay(pub(super) Arc<Recording>);

impl Execute for Replay {
    fn execute(
        &self,
        twin: &Node,
        partition: usize,
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<SendableRecordBatchStream> {
        let partitions = twin.output_partitioning().partition_count();
        let Some(batches) = self.0.take(partition, partitions) else {
            return twin.execute(partition, context);
        };
        reused_rows(metrics, partition).add(batches.iter().map(RecordBatch::num_rows).sum());
        let rows = RecordBatchStreamAdapter::new(twin.schema(), stream::iter(batches).map(Ok));
        Ok(make_cooperative(Box::pin(rows)))
    }
}

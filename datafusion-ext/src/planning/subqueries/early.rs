//! Executes a scan before its parent does, so that it reads ahead as a join's probe side does.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use parking_lot::Mutex;

use super::Node;
use super::overlay::Execute;

pub(super) struct EarlyScan {
    scan: Node,
    /// By partition. Nothing polls them, so no row is decoded early.
    streams: Mutex<HashMap<usize, Result<SendableRecordBatchStream>>>,
}

impl EarlyScan {
    pub(super) fn new(scan: &Node) -> Arc<Self> {
        let (scan, streams) = (Arc::clone(scan), Mutex::default());
        Arc::new(Self { scan, streams })
    }

    pub(super) fn start(&self, context: &Arc<TaskContext>) {
        let partitions = 0..self.scan.output_partitioning().partition_count();
        let start = |partition| (partition, self.scan.execute(partition, Arc::clone(context)));
        *self.streams.lock() = partitions.map(start).collect();
    }

    pub(super) fn close(&self) {
        let unused = std::mem::take(&mut *self.streams.lock());
        drop(unused);
    }
}

impl Execute for EarlyScan {
    fn execute(
        &self,
        scan: &Node,
        partition: usize,
        context: Arc<TaskContext>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<SendableRecordBatchStream> {
        let started = self.streams.lock().remove(&partition);
        started.unwrap_or_else(|| scan.execute(partition, context))
    }
}

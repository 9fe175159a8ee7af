//! Keeps a query from waiting twice: for its scalar subqueries, and then for its own data.
//!
//! DataFusion executes the main query only after them. So its scans are started [`early`],
//! and an aggregate that a subquery computes too is [`reuse`]d. Each such node is an
//! [`overlay`] that runs as stock's unless the one on the `ScalarSubqueryExec` has started it.

mod early;
mod overlay;
mod reuse;
mod twins;

use std::sync::{Arc, Once};

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::StreamExt;
use parking_lot::Mutex;

use super::scans::parquet_scan;
use crate::memory::Memory;
use early::EarlyScan;
use overlay::{Execute, overlay};
use reuse::{Record, Recording, Replay};
use twins::{are_twins, is_plain, only_compares};

type Node = Arc<dyn ExecutionPlan>;

/// `plan` is that of `query`.
pub(super) fn overlap(plan: Node, query: &LogicalPlan, memory: &Arc<Memory>) -> Result<Node> {
    let overlapped = plan.transform_down(|node| {
        if !node.is::<ScalarSubqueryExec>() {
            return Ok(Transformed::no(node));
        }
        let children: Vec<_> = node.children().into_iter().cloned().collect();
        let (main, subqueries) = (&children[0], &children[1..]);
        let mut rewrite = Rewrite::default();
        if is_plain(query) {
            rewrite.unpaired = subqueries.iter().flat_map(aggregates).collect();
        }
        let mut children = vec![rewrite.main(main, true)?];
        for subquery in subqueries {
            children.push(rewrite.subquery(subquery, memory)?);
        }
        let node = replace_children_if_necessary(node, children)?;
        let partitions = node.output_partitioning().partition_count();
        let parts = Arc::new(rewrite.parts);
        let start = Start {
            once: Once::new(),
            shares: Mutex::new(vec![parts; partitions]),
        };
        let node = overlay(node, Arc::new(start));
        Ok(Transformed::new(node, true, TreeNodeRecursion::Jump))
    });
    Ok(overlapped?.data)
}

/// The aggregates in `plan` that give final values.
fn aggregates(plan: &Node) -> Vec<Node> {
    let is_final = |node: &AggregateExec| node.mode().output_mode() == AggregateOutputMode::Final;
    let own = plan.downcast_ref().is_some_and(is_final);
    let below = plan.children().into_iter().flat_map(aggregates);
    own.then(|| Arc::clone(plan))
        .into_iter()
        .chain(below)
        .collect()
}

#[derive(Default)]
struct Rewrite {
    /// The subqueries' aggregates that have no twin yet.
    unpaired: Vec<Node>,
    paired: Vec<(Node, Arc<Recording>)>,
    parts: Parts,
}

impl Rewrite {
    fn main(&mut self, node: &Node, may_give_more: bool) -> Result<Node> {
        if parquet_scan(node).is_some() {
            let scan = EarlyScan::new(node);
            self.parts.scans.push(Arc::clone(&scan));
            return Ok(overlay(Arc::clone(node), scan));
        }
        let is_twin = |original: &Node| are_twins(original, node, may_give_more);
        if let Some(at) = self.unpaired.iter().position(is_twin) {
            let recording = Arc::<Recording>::default();
            self.parts.recordings.push(Arc::clone(&recording));
            (self.paired).push((self.unpaired.remove(at), Arc::clone(&recording)));
            return Ok(overlay(Arc::clone(node), Arc::new(Replay(recording))));
        }
        let may_give_more = may_give_more && only_compares(node);
        let children = node.children().into_iter();
        let children = children.map(|child| self.main(child, may_give_more));
        replace_children_if_necessary(Arc::clone(node), children.collect::<Result<_>>()?)
    }

    fn subquery(&self, node: &Node, memory: &Arc<Memory>) -> Result<Node> {
        let children = node.children().into_iter();
        let children = children.map(|child| self.subquery(child, memory));
        let rebuilt =
            replace_children_if_necessary(Arc::clone(node), children.collect::<Result<_>>()?)?;
        let mut pairs = self.paired.iter();
        let Some((_, recording)) = pairs.find(|(other, _)| Arc::ptr_eq(other, node)) else {
            return Ok(rebuilt);
        };
        let record = Record(Arc::clone(recording), Arc::clone(memory));
        Ok(overlay(rebuilt, Arc::new(record)))
    }
}

/// Dropping it lets go of all that was read or kept for the main query.
#[derive(Default)]
struct Parts {
    scans: Vec<Arc<EarlyScan>>,
    recordings: Vec<Arc<Recording>>,
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.scans.iter().for_each(|scan| scan.close());
        self.recordings.iter().for_each(|rows| rows.close());
    }
}

/// Runs the `ScalarSubqueryExec`.
struct Start {
    once: Once,
    /// One for the stream of each partition. A started scan has taken files from its
    /// siblings, so it must live until the last of them has run.
    shares: Mutex<Vec<Arc<Parts>>>,
}

impl Execute for Start {
    fn execute(
        &self,
        node: &Node,
        partition: usize,
        context: Arc<TaskContext>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<SendableRecordBatchStream> {
        let Some(parts) = self.shares.lock().pop() else {
            return node.execute(partition, context);
        };
        self.once.call_once(|| {
            parts.recordings.iter().for_each(|rows| rows.start());
            parts.scans.iter().for_each(|scan| scan.start(&context));
        });
        let rows = node.execute(partition, context)?.inspect(move |_| {
            let _held = &parts;
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(node.schema(), rows)))
    }
}

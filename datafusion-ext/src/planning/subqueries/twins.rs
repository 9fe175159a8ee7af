//! Tells whether one part of a plan may stand in for another.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, DynamicFilterPhysicalExpr, IsNotNullExpr, Literal,
};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::displayable;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use super::Node;
use crate::planning::scans::{parquet_scan, parquet_table};

type Expression = Arc<dyn PhysicalExpr>;

/// Whether `query` reads only Parquet tables, and calls only DataFusion's own stable functions.
/// Physical plans can't be compared by their readers, and a user's function may count its calls.
pub(super) fn is_plain(query: &LogicalPlan) -> bool {
    let scalars = SessionStateDefaults::default_scalar_functions();
    let aggregates = SessionStateDefaults::default_aggregate_functions();
    let is_foreign = |expression: &Expr| {
        Ok(match expression {
            Expr::ScalarFunction(call) => {
                expression.is_volatile_node() || !scalars.contains(&call.func)
            }
            Expr::AggregateFunction(call) => !aggregates.contains(&call.func),
            other => matches!(
                other,
                Expr::HigherOrderFunction(_) | Expr::WindowFunction(_)
            ),
        })
    };
    let visit = query.apply_with_subqueries(|node| match node {
        LogicalPlan::Extension(_) => Ok(TreeNodeRecursion::Stop),
        LogicalPlan::TableScan(scan) if parquet_table(scan).is_none() => {
            Ok(TreeNodeRecursion::Stop)
        }
        _ => node.apply_expressions(|expression| match expression.exists(is_foreign)? {
            true => Ok(TreeNodeRecursion::Stop),
            false => Ok(TreeNodeRecursion::Continue),
        }),
    });
    matches!(visit, Ok(TreeNodeRecursion::Continue))
}

/// Whether `twin` gives the rows of `original`, partition by partition. If it may give
/// more rows than it does, the dynamic filters of its scan don't count.
pub(super) fn are_twins(original: &Node, twin: &Node, may_give_more: bool) -> bool {
    if let Some((original, twin)) = parquet_scan(original).zip(parquet_scan(twin)) {
        return read_the_same_files(original.0, twin.0)
            && decode_the_same(original.1, twin.1, may_give_more);
    }
    // Its line of `EXPLAIN` has a node's options, but its expressions only by name.
    let options = |node: &Node| displayable(node.as_ref()).one_line().to_string();
    is_comparable(original)
        && is_comparable(twin)
        && original.schema() == twin.schema()
        && expressions(original) == expressions(twin)
        && options(original) == options(twin)
        && aggregate_alike(original, twin)
        && are_twins(original.children()[0], twin.children()[0], may_give_more)
}

/// Which rows a limit leaves depends on more than we compare.
fn is_comparable(node: &Node) -> bool {
    let is_known = match node.downcast_ref::<AggregateExec>() {
        Some(aggregate) => aggregate.limit_options().is_none(),
        None => {
            node.is::<CoalescePartitionsExec>()
                || node.is::<FilterExec>()
                || node.is::<ProjectionExec>()
                || node.is::<RepartitionExec>()
        }
    };
    is_known && node.fetch().is_none()
}

/// Whether `node` may get rows which a join drops later: no value can make it fail,
/// and it doesn't count them.
pub(super) fn only_compares(node: &Node) -> bool {
    fn is_safe(expression: &Expression) -> bool {
        use datafusion::logical_expr::Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
        let compares = |binary: &BinaryExpr| {
            matches!(binary.op(), Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or)
        };
        (expression.is::<Column>()
            || expression.is::<Literal>()
            || expression.is::<ScalarSubqueryExpr>()
            || expression.is::<IsNotNullExpr>()
            || is_dynamic(expression)
            || expression.downcast_ref().is_some_and(compares))
            && expression.children().into_iter().all(is_safe)
    }
    !node.is::<AggregateExec>() && node.fetch().is_none() && expressions(node).iter().all(is_safe)
}

fn is_dynamic(expression: &Expression) -> bool {
    expression.is::<DynamicFilterPhysicalExpr>()
}

fn expressions(node: &Node) -> Vec<Expression> {
    let mut all = vec![];
    // The closure can't fail.
    let _ = node.apply_expressions(&mut |expression| {
        all.push(Arc::clone(expression));
        Ok(TreeNodeRecursion::Continue)
    });
    all
}

fn aggregate_alike(original: &Node, twin: &Node) -> bool {
    let [Some(a), Some(b)] = [original, twin].map(|node| node.downcast_ref::<AggregateExec>())
    else {
        return true;
    };
    a.group_expr() == b.group_expr()
        && a.aggr_expr() == b.aggr_expr()
        && a.filter_expr() == b.filter_expr()
        // Their own equality leaves these out.
        && a.aggr_expr().iter().zip(b.aggr_expr()).all(|(a, b)| {
            (a.is_distinct(), a.ignore_nulls(), a.order_bys())
                == (b.is_distinct(), b.ignore_nulls(), b.order_bys())
        })
}

fn read_the_same_files(a: &FileScanConfig, b: &FileScanConfig) -> bool {
    let is_same = |(a, b): (&PartitionedFile, &PartitionedFile)| {
        (&a.object_meta, &a.range, &a.partition_values)
            == (&b.object_meta, &b.range, &b.partition_values)
            && a.extensions.is_empty()
            && b.extensions.is_empty()
    };
    let is_unaltered =
        |config: &FileScanConfig| config.limit.is_none() && config.expr_adapter_factory.is_none();
    let mut groups = a.file_groups.iter().zip(&b.file_groups);
    is_unaltered(a)
        && is_unaltered(b)
        && a.object_store_url == b.object_store_url
        && (a.preserve_order, &a.output_ordering) == (b.preserve_order, &b.output_ordering)
        && a.file_groups.len() == b.file_groups.len()
        && groups.all(|(a, b)| a.len() == b.len() && a.iter().zip(b.iter()).all(is_same))
}

fn decode_the_same(original: &ParquetSource, twin: &ParquetSource, may_give_more: bool) -> bool {
    let conditions = |source: &ParquetSource| -> Vec<Expression> {
        let filter = source.filter();
        filter.iter().flat_map(split_conjunction).cloned().collect()
    };
    let (wanted, mut asked) = (conditions(original), conditions(twin));
    asked.retain(|condition| !(may_give_more && is_dynamic(condition)));
    let has_dynamic = |condition: &Expression| condition.exists(|part| Ok(is_dynamic(part)));
    wanted == asked
        && wanted
            .iter()
            .all(|condition| matches!(has_dynamic(condition), Ok(false)))
        && original.table_schema().table_schema() == twin.table_schema().table_schema()
        && original.projection() == twin.projection()
        && original.table_parquet_options() == twin.table_parquet_options()
}

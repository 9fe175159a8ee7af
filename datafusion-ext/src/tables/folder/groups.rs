//! Divides a scan's files among its partitions, as DataFusion's listing table does.

use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result, not_impl_err, plan_err};
use datafusion::datasource::listing::{ListingTable, PartitionedFile};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::logical_expr::Partitioning;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::create_physical_partitioning;
use datafusion_datasource::compute_all_files_statistics;
use datafusion_datasource::file_scan_config::output_range_partitioning_from_split_points;

use super::partitions::PartitionFilter;

/// Gives `scan` its groups of `files`, and what is known of them. With a declared partitioning,
/// `filter` is yet to be applied to them. A limit has left some out if the scan `is_cut`.
pub(super) fn with_groups(
    scan: FileScanConfigBuilder,
    session: &dyn Session,
    table: &ListingTable,
    files: Vec<PartitionedFile>,
    filter: &PartitionFilter,
    is_cut: bool,
) -> Result<FileScanConfigBuilder> {
    let (options, config) = (table.options(), session.config_options());
    let (schema, files) = (table.schema(), FileGroup::new(files));
    let (count, by_value) = (
        session.config().target_partitions(),
        config.optimizer.preserve_file_partitions,
    );
    let (groups, mut partitioning) = match &options.output_partitioning {
        Some(declared) => {
            let groups = declared_groups(declared, files, filter)?;
            let physical = create_physical_partitioning(
                declared,
                &DFSchema::try_from(table.schema())?,
                session.execution_props(),
                &PhysicalPlanningContext::default(),
            )?;
            (groups, Some(physical))
        }
        None if count == 0 => return plan_err!("target_partitions must be greater than zero"),
        None if by_value > 0 && !options.table_partition_cols.is_empty() => {
            let (groups, points) = files.group_by_partition_values_with_split_points(count);
            if groups.len() >= by_value {
                let first = schema.fields().len() - options.table_partition_cols.len();
                let columns = schema.fields()[first..].into();
                let ranges =
                    output_range_partitioning_from_split_points(&schema, &columns, points)?;
                (groups, ranges)
            } else {
                let files = groups.into_iter().flat_map(FileGroup::into_inner);
                (FileGroup::from_iter(files).split_files(count), None)
            }
        }
        None => (files.split_files(count), None),
    };
    let collects = session.config().collect_statistics();
    let (mut groups, statistics) =
        compute_all_files_statistics(groups, table.schema(), collects, is_cut)?;
    let orders = table.try_create_output_ordering(session.execution_props(), &groups)?;
    if config.execution.split_file_groups_by_statistics
        && options.output_partitioning.is_none()
        && let Some(order) = orders.first()
        && let Ok(sorted) = FileScanConfig::split_groups_by_statistics_with_target_partitions(
            &schema, &groups, order, count,
        )
        && sorted.len() <= count
    {
        (groups, partitioning) = (sorted, None);
    }
    Ok(scan
        .with_file_groups(groups)
        .with_statistics(statistics)
        .with_output_ordering(orders)
        .with_output_partitioning(partitioning))
}

/// A file's place among all files says which partition it is in, so the filter comes second.
fn declared_groups(
    declared: &Partitioning,
    files: FileGroup,
    filter: &PartitionFilter,
) -> Result<Vec<FileGroup>> {
    let refuse = |kind: &str| -> Result<Vec<FileGroup>> {
        not_impl_err!("{kind} output partitioning is not supported for ListingTable")
    };
    let count = match declared {
        Partitioning::RoundRobinBatch(_) => return refuse("RoundRobinBatch"),
        Partitioning::DistributeBy(_) => return refuse("DistributeBy"),
        other => other.partition_count().unwrap_or(0),
    };
    if count == 0 {
        return plan_err!("A table's output partitioning needs at least one partition");
    }
    let mut groups = files.split_files(count);
    groups.resize_with(count, FileGroup::default);
    let keep = |group: FileGroup| {
        let mut kept = FileGroup::default();
        for file in group.into_inner() {
            if filter.admits(&file.partition_values, &[])? {
                kept.push(file);
            }
        }
        Ok(kept)
    };
    groups.into_iter().map(keep).collect()
}

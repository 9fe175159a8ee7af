//! Finds the files of all of a query's Parquet tables at once, before DataFusion asks table by table.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Result, TableReference};
use datafusion::datasource::listing::{ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource_parquet::file_format::ParquetFormat;
use futures::future::try_join_all;

use super::footers::Use;
use super::hooks::is_encrypted;
use super::listing::{PartitionFilter, Visit, Wanted};
use super::note::{Note, Reuse};
use super::statement::Statement;

/// Scans of one URL share a listing.
type Key = (String, Option<TableReference>);

fn key(url: &ListingTableUrl) -> Key {
    (url.to_string(), url.get_table_ref().clone())
}

/// Files that a statement has, or assumes, before it is planned.
pub(super) type Known = Vec<(Arc<Note>, Arc<Visit>)>;

pub(super) struct Scans {
    pub(super) urls: Vec<(ListingTableUrl, Wanted)>,
    pub(super) purpose: Use,
}

pub(super) fn parquet_table(scan: &TableScan) -> Option<ListingTable> {
    let provider = source_as_provider(&scan.source).ok()?;
    let table = provider.downcast_ref::<ListingTable>()?;
    let format = table.options().format.downcast_ref::<ParquetFormat>()?;
    (!is_encrypted(format) && !table.table_paths().is_empty()).then(|| table.clone())
}

pub(super) fn parquet_scan(
    node: &Arc<dyn ExecutionPlan>,
) -> Option<(&FileScanConfig, &ParquetSource)> {
    node.downcast_ref::<DataSourceExec>()?
        .downcast_to_file_source()
}

impl Scans {
    pub(super) fn of(plan: &LogicalPlan, state: &SessionState) -> Result<Self> {
        let (mut urls, mut purpose) = (Vec::<(ListingTableUrl, Wanted)>::new(), Use::Footers);
        let mut positions = HashMap::new();
        plan.apply_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = node else {
                return Ok(TreeNodeRecursion::Continue);
            };
            let Some(table) = parquet_table(scan) else {
                return Ok(TreeNodeRecursion::Continue);
            };
            let options = table.options();
            // With a declared partitioning DataFusion divides all files first, and filters then.
            let filters = match options.output_partitioning {
                None => scan.filters.as_slice(),
                Some(_) => &[],
            };
            let filter = PartitionFilter::new(state, &options.table_partition_cols, filters);
            if filter.needs_rows
                || scan
                    .projection
                    .as_ref()
                    .is_none_or(|columns| !columns.is_empty())
            {
                purpose = Use::Scan;
            }
            // Under a limit DataFusion asks for statistics only until it has enough rows.
            let needs_all =
                state.config().collect_statistics() && (scan.fetch.is_none() || filter.needs_rows);
            for url in table.table_paths() {
                let position = *positions.entry(key(url)).or_insert_with(|| {
                    let (prefix, extension) =
                        (filter.prefix.clone(), options.file_extension.clone());
                    urls.push((
                        url.clone(),
                        Wanted {
                            prefix,
                            extension,
                            ..Wanted::default()
                        },
                    ));
                    urls.len() - 1
                });
                let wanted = &mut urls[position].1;
                wanted
                    .prefix
                    .take_if(|prefix| Some(&*prefix) != filter.prefix.as_ref());
                wanted.folders.push(filter.clone());
                if needs_all {
                    wanted.footers.get_or_insert_default().push(filter.clone());
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self { urls, purpose })
    }

    /// Returns `plan` with tables that have their files at hand.
    pub(super) async fn resolve(
        &self,
        plan: &LogicalPlan,
        statement: &Statement,
        state: &SessionState,
        known: &Known,
    ) -> Result<LogicalPlan> {
        let visits = self.urls.iter().map(|(url, wanted)| async move {
            let (footers, note) = (statement.footers(&url.object_store())?, Note::of(url));
            let visit = match known.iter().find(|(other, _)| Arc::ptr_eq(other, &note)) {
                Some((_, visit)) => visit.continued(&footers, state, url, wanted),
                None => Visit::find(&footers, state, url, wanted).await?,
            };
            visit.cache();
            Result::<_>::Ok((key(url), Arc::new(visit)))
        });
        let visits: HashMap<_, _> = try_join_all(visits.collect::<Vec<_>>())
            .await?
            .into_iter()
            .collect();
        let resolved = plan
            .clone()
            .transform_down_with_subqueries(|node| match node {
                LogicalPlan::TableScan(mut scan) => {
                    if let Some(table) = parquet_table(&scan) {
                        scan.source =
                            provider_as_source(Arc::new(with_visits(&table, &visits, state)?));
                    }
                    Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
                }
                other => Ok(Transformed::no(other)),
            });
        Ok(resolved?.data)
    }
}

/// A copy of `table` whose URLs are its own, so that nobody else gets a listing that was
/// pruned for this query. It has no statistics cache: DataFusion's confuses stores.
fn with_visits(
    table: &ListingTable,
    visits: &HashMap<Key, Arc<Visit>>,
    state: &SessionState,
) -> Result<ListingTable> {
    let (options, mut urls) = (table.options(), vec![]);
    for url in table.table_paths() {
        let visit = &visits[&key(url)];
        if let Some(sample) = Note::of(url).sample.lock().clone() {
            let files = visit.files(state, url, None, &options.file_extension);
            visit.footers.add_sample(sample, files);
        }
        let is_partitioned = !options.table_partition_cols.is_empty();
        let Some(parts) = is_partitioned.then(|| visit.by_partition_root()).flatten() else {
            urls.push(copy_of(url, visit)?);
            continue;
        };
        for (root, part) in parts {
            let copy = copy_of(url, &Arc::new(part))?;
            copy.notes().root.get_or_init(|| root);
            urls.push(copy);
        }
    }
    let mut config = ListingTableConfig::new_with_multi_paths(urls)
        .with_listing_options(table.options().clone())
        .with_schema(table.schema());
    if let Some(factory) = table.expr_adapter_factory() {
        config = config.with_expr_adapter_factory(Arc::clone(factory));
    }
    let constraints = table.constraints().cloned().unwrap_or_default();
    Ok(ListingTable::try_new(config)?.with_constraints(constraints))
}

fn copy_of(url: &ListingTableUrl, visit: &Arc<Visit>) -> Result<ListingTableUrl> {
    let mut copy = ListingTableUrl::try_new(url.get_url().clone(), url.get_glob().clone())?;
    if let Some(name) = url.get_table_ref() {
        copy = copy.with_table_ref(name.clone());
    }
    Note::of(&copy).hold(visit, Reuse::Always);
    Ok(copy)
}

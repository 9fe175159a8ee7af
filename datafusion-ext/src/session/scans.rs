//! A query's scans of our tables. All their snapshots are taken at once, before DataFusion asks for each.

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{LogicalPlan, TableScan};
use futures::future::try_join_all;

use crate::footers::Use;
use crate::store::Environment;
use crate::tables::folder::FolderSnapshot;
use crate::tables::{Snapshot, Statement, Table};

/// One table, and its scans.
#[derive(Debug)]
pub(super) struct Scanned {
    provider: Arc<dyn TableProvider>,
    pub(super) table: Table,
    pub(super) scans: Vec<TableScan>,
}

impl Scanned {
    pub(super) async fn snapshot(
        &self,
        session: &dyn Session,
        statement: &Statement,
        may_assume: bool,
    ) -> Result<Snapshot> {
        let reads_rows = |scan: &TableScan| scan.projection.as_ref().is_none_or(|p| !p.is_empty());
        let purpose = match self.scans.iter().any(reads_rows) {
            true => Use::Scan,
            false => Use::Footers,
        };
        let mut location = statement.location(&self.table.origin, purpose);
        location.may_assume = may_assume && location.is_far();
        statement
            .snapshot(session, &self.table.origin, location)
            .await
    }
}

/// A table with a log is ours also under `readahead.tables = 'stock'`, as is one created before that.
pub(super) fn reads_our_table(query: &LogicalPlan) -> Result<bool> {
    let search = query.apply_with_subqueries(|node| match node {
        LogicalPlan::TableScan(scan)
            if source_as_provider(&scan.source).is_ok_and(|table| table.is::<Table>()) =>
        {
            Ok(TreeNodeRecursion::Stop)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

#[derive(Debug, Default)]
pub(super) struct Scans {
    pub(super) tables: Vec<Scanned>,
    /// Whether the query also reads a table that is not ours.
    pub(super) has_others: bool,
}

impl Scans {
    pub(super) fn of(query: &LogicalPlan, environment: &Environment) -> Result<Self> {
        let mut all = Self::default();
        query.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                all.add(scan, environment)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(all)
    }

    fn position(&self, scan: &TableScan) -> Option<usize> {
        let provider = source_as_provider(&scan.source).ok()?;
        (self.tables.iter()).position(|known| Arc::ptr_eq(&known.provider, &provider))
    }

    fn add(&mut self, scan: &TableScan, environment: &Environment) -> Result<()> {
        if let Some(position) = self.position(scan) {
            self.tables[position].scans.push(scan.clone());
        } else if let Ok(provider) = source_as_provider(&scan.source)
            && let Some(table) = Table::behind(&provider, environment)?
        {
            let scans = vec![scan.clone()];
            self.tables.push(Scanned {
                provider,
                table,
                scans,
            });
        } else {
            self.has_others = true;
        }
        Ok(())
    }

    /// The statement's snapshot of each table, with its listings done and its footers begun.
    pub(super) async fn snapshots(
        &self,
        session: &dyn Session,
        statement: &Statement,
        may_assume: bool,
    ) -> Result<Vec<Snapshot>> {
        let snapshots = self.tables.iter().map(|scanned| async move {
            let snapshot = scanned.snapshot(session, statement, may_assume).await?;
            if let Some(folder) = snapshot.downcast_ref::<FolderSnapshot>() {
                folder.prepare(session, &scanned.scans).await?;
            }
            Ok(snapshot)
        });
        try_join_all(snapshots.collect::<Vec<_>>()).await
    }

    /// `query`, reading `snapshots` in place of their tables.
    pub(super) fn resolve(
        &self,
        query: &LogicalPlan,
        snapshots: &[Snapshot],
    ) -> Result<LogicalPlan> {
        let resolved = query.clone().transform_down_with_subqueries(|mut node| {
            if let LogicalPlan::TableScan(scan) = &mut node
                && let Some(position) = self.position(scan)
            {
                let (table, snapshot) = (&self.tables[position].table, &snapshots[position]);
                scan.projection =
                    table.projection_in(snapshot, scan.projection.as_deref(), &scan.filters)?;
                scan.source = provider_as_source(Arc::clone(snapshot));
                return Ok(Transformed::yes(node));
            }
            Ok(Transformed::no(node))
        });
        Ok(resolved?.data)
    }
}

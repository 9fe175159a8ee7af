//! Delta Lake. `delta_kernel` reads the log, and our scan the data.

mod files;
mod log;
mod replay;
mod schema;
mod spellings;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_readahead::{Location, Snapshot, TableFormat};
use url::Url;

use crate::options::Options;
use crate::scan::{Layout, Scan, depends_on_row_alone};
use crate::storage::{Address, Storage};
use files::Files;
use replay::{Replay, Replayed, Wanted};

/// Delta Lake tables: `STORED AS DELTA`, and URLs of folders that have a `_delta_log`.
///
/// The option `version` or `timestamp` chooses an earlier version.
#[derive(Debug, Clone, Copy, Default)]
pub struct Delta;

#[async_trait]
impl TableFormat for Delta {
    fn name(&self) -> &str {
        "DELTA"
    }

    async fn snapshot(&self, session: &dyn Session, location: &Location) -> Result<Snapshot> {
        match DeltaSnapshot::load(session, location).await {
            Ok(snapshot) => Ok(Arc::new(snapshot)),
            Err(error) => {
                Err(error.context(format!("Cannot read the Delta table {}", location.as_str())))
            }
        }
    }
}

fn wanted(location: &Location) -> Result<Wanted> {
    let options = Options::of(location, &["version", "timestamp"])?;
    match (options.number("version")?, options.text("timestamp")) {
        (None, None) => Ok(Wanted::Latest),
        (Some(version), None) => Ok(Wanted::Version(version)),
        (None, Some(time)) => match string_to_timestamp_nanos(time) {
            Ok(nanoseconds) => Ok(Wanted::Time(nanoseconds.div_euclid(1_000_000))),
            Err(_) => plan_err!("The option 'timestamp' cannot be '{time}'"),
        },
        (Some(_), Some(_)) => plan_err!("Give the option 'version' or 'timestamp', not both"),
    }
}

#[derive(Debug)]
struct DeltaSnapshot {
    storage: Arc<Storage>,
    replayed: Arc<Replayed>,
    layout: Layout,
}

impl DeltaSnapshot {
    async fn load(session: &dyn Session, location: &Location) -> Result<Self> {
        let (wanted, table) = (wanted(location)?, Address::of(location)?);
        let storage = Storage::new(location, Some(table.store.clone()));
        let mut root = Url::clone(location.url()?.as_ref());
        if !root.path().ends_with('/') {
            root.set_path(&format!("{}/", root.path()));
        }
        let replay = Replay {
            store: storage.store(&table.store)?,
            log: table.join("_delta_log").path,
            root,
        };
        let previous = location.previous();
        let previous = previous.as_ref().and_then(|p| p.downcast_ref::<Self>());
        let replayed = replay.run(wanted, previous.map(|p| &p.replayed)).await?;
        let mapping = replayed
            .snapshot
            .table_configuration()
            .column_mapping_mode();
        let columns = schema::columns(&replayed.snapshot.schema(), mapping);
        Ok(Self {
            layout: Layout::new(columns, session, previous.map(|p| &p.layout)),
            storage,
            replayed,
        })
    }

    fn is_on_partitions(&self, filter: &Expr) -> bool {
        let partitions = self
            .replayed
            .snapshot
            .table_configuration()
            .logical_partition_columns();
        depends_on_row_alone(filter)
            && (filter.column_refs().iter()).all(|column| partitions.contains(&column.name))
    }
}

#[async_trait]
impl TableProvider for DeltaSnapshot {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.layout.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.is_on_partitions(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let limit = limit.filter(|_| filters.iter().all(|filter| self.is_on_partitions(filter)));
        let mut scan = Scan::new(session, &self.layout, projection, filters, limit)?;
        let batches = &self.replayed.files;
        for batch in batches {
            let files = Files::new(&self.replayed.snapshot, batch);
            let summary = files.summary(&scan.columns)?;
            for (index, survives) in scan.filters.survivors(&summary)?.into_iter().enumerate() {
                if survives && !scan.is_full() {
                    let file = files.data_file(index, &summary, &self.storage, &scan)?;
                    scan.add(file, &summary, index)?;
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        let listed = batches.iter().map(|batch| batch.num_rows()).sum();
        scan.plan(&self.storage.location, listed)
    }
}

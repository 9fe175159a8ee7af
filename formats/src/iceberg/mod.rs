//! Apache Iceberg. The `iceberg` crate parses the metadata, and our scan reads the data.

mod avro;
mod bounds;
mod catalog;
mod deletes;
mod equality;
mod manifest;
mod manifest_list;
mod metadata;
mod partitions;
mod schema;
mod stored_file;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, exec_err, not_impl_err, plan_err};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_readahead::{Location, Snapshot, TableFormat};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{self, DataFileFormat, PrimitiveLiteral, TableMetadata};
use tokio::sync::Semaphore;

use crate::options::Options;
use crate::scan::{DataFile, Layout, Scan};
use crate::storage::{Address, Storage, external};
use catalog::CatalogTable;
use deletes::DeleteIndex;
use manifest::Manifest;
use manifest_list::{Listed, ManifestList};
use partitions::Buckets;
use stored_file::StoredFile;

/// Each may be megabytes, and waits whole for a parser.
const MANIFESTS_AT_ONCE: usize = 64;

/// Apache Iceberg tables: `STORED AS ICEBERG`, and URLs of a metadata file or of a folder with a version hint.
///
/// With the option `table`, the location is a REST catalog, which may need a `token` and a
/// `warehouse`. The option `snapshot_id` chooses an earlier snapshot.
#[derive(Debug, Clone, Copy, Default)]
pub struct Iceberg;

#[async_trait]
impl TableFormat for Iceberg {
    fn name(&self) -> &str {
        "ICEBERG"
    }

    async fn snapshot(&self, session: &dyn Session, location: &Location) -> Result<Snapshot> {
        match IcebergSnapshot::load(session, location).await {
            Ok(snapshot) => Ok(Arc::new(snapshot)),
            Err(error) => Err(error.context(format!(
                "Cannot read the Iceberg table {}",
                location.as_str()
            ))),
        }
    }
}

#[derive(Debug)]
struct IcebergSnapshot {
    storage: Arc<Storage>,
    catalog: Option<CatalogTable>,
    table: Arc<TableMetadata>,
    schema: spec::SchemaRef,
    layout: Layout,
    list: Arc<ManifestList>,
}

impl IcebergSnapshot {
    async fn load(session: &dyn Session, location: &Location) -> Result<Self> {
        let options = Options::of(location, &["snapshot_id", "table", "token", "warehouse"])?;
        let wanted = options.number("snapshot_id")?;
        let previous = location.previous();
        let previous = previous.as_ref().and_then(|p| p.downcast_ref::<Self>());
        let catalog = match (previous, options.text("table")) {
            (Some(previous), _) => previous.catalog.clone(),
            (None, Some(name)) => {
                Some(CatalogTable::find(location.as_str(), name, &options).await?)
            }
            (None, None)
                if options
                    .text("token")
                    .or(options.text("warehouse"))
                    .is_some() =>
            {
                return plan_err!("A catalog needs the option 'table', as 'namespace.name'");
            }
            (None, None) => None,
        };
        let (storage, table) = match &catalog {
            Some(catalog) => (Storage::new(location, None), catalog.load().await?),
            None => {
                let place = Address::of(location)?;
                let storage = Storage::new(location, Some(place.store.clone()));
                let table = metadata::read(&storage, &place).await?;
                (storage, table)
            }
        };
        let (snapshot, schema) = match wanted.map(|id| (id, table.snapshot_by_id(id))) {
            None => (table.current_snapshot(), Arc::clone(table.current_schema())),
            Some((_, Some(snapshot))) => {
                (Some(snapshot), snapshot.schema(&table).map_err(external)?)
            }
            Some((id, None)) => return plan_err!("It has no snapshot {id}"),
        };
        let list = match snapshot {
            Some(snapshot) => {
                ManifestList::read(&storage, snapshot, previous.map(|p| &p.list)).await?
            }
            None => Arc::default(),
        };
        Ok(Self {
            layout: Layout::new(
                schema::columns(&table, &schema)?,
                session,
                previous.map(|p| &p.layout),
            ),
            storage,
            catalog,
            table: Arc::new(table),
            schema,
            list,
        })
    }

    fn add_files(
        &self,
        scan: &mut Scan,
        manifest: &Arc<Manifest>,
        buckets: &HashMap<i32, Buckets>,
        deletes: &DeleteIndex,
    ) -> Result<()> {
        let summary = manifest.summary(&scan.columns)?;
        let survivors = scan.filters.survivors(&summary)?;
        for (index, entry) in manifest.entries.iter().enumerate() {
            let (spec, values) = &entry.partition;
            let held = |position: usize| match values.get(position)? {
                Some(PrimitiveLiteral::Long(bucket)) => Some(*bucket as i32..=*bucket as i32),
                _ => None,
            };
            if entry.deletes.is_some() {
                return exec_err!("A manifest of data names the delete file {}", entry.path);
            }
            if !survivors[index]
                || scan.is_full()
                || buckets.get(spec).is_some_and(|b| !b.admit(held))
            {
                continue;
            }
            if entry.format != DataFileFormat::Parquet {
                return not_impl_err!(
                    "The data file {} is {}, and only Parquet can be read",
                    entry.path,
                    entry.format
                );
            }
            let stored = StoredFile::new(&self.storage, entry)?;
            let file = DataFile {
                deletes: deletes.of(&stored, manifest, index),
                address: stored.address,
                size: entry.size,
                modified: 0,
            };
            scan.add(file, &summary, index)?;
        }
        Ok(())
    }
}

#[async_trait]
impl TableProvider for IcebergSnapshot {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.layout.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Even a filter on a partition: files of another spec may hold any of its values.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let limit = limit.filter(|_| filters.is_empty());
        let mut scan = Scan::new(session, &self.layout, projection, filters, limit)?;
        let specs = self.table.partition_specs_iter();
        let buckets =
            HashMap::from_iter(specs.map(|spec| (spec.spec_id(), Buckets::new(spec, &scan))));
        let is_data = |listed: &Arc<Listed>| listed.file.is_data;
        let needed = self
            .list
            .needed_by(&scan, &buckets, (&self.table, &self.schema))?;
        let (data, deletes): (Vec<_>, Vec<_>) = needed.into_iter().partition(is_data);

        // All manifests of deletes come first, yet those of data are fetched beside them.
        let (parsers, of_deletes) = (Semaphore::new(scan.partitions), deletes.len());
        let at_once = match limit {
            Some(_) => MANIFESTS_AT_ONCE.min(of_deletes + scan.partitions),
            None => MANIFESTS_AT_ONCE,
        };
        let reads = deletes
            .into_iter()
            .chain(data)
            .map(|listed| listed.read(&self.storage, &self.table, &parsers));
        let mut manifests = stream::iter(Vec::from_iter(reads)).buffered(at_once);
        let deletes: Vec<_> = (&mut manifests).take(of_deletes).try_collect().await?;
        let deletes = DeleteIndex::new(&deletes, &self.table, &self.storage, &scan.memory)?;
        while !scan.is_full()
            && let Some(manifest) = manifests.try_next().await?
        {
            self.add_files(&mut scan, &manifest, &buckets, &deletes)?;
        }
        let listed = self.list.manifests.iter().filter(|listed| is_data(listed));
        scan.plan(
            &self.storage.location,
            listed.filter_map(|listed| listed.file.live_files).sum(),
        )
    }
}

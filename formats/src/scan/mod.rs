//! Turns the files that a log names into a Parquet scan. Both formats plan with it.

mod adapter;
pub(crate) mod deletes;
mod filters;
mod reader;
mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::DateTime;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics, not_impl_err};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion_datasource::PartitionedFile;
use datafusion_readahead::{Location, TableSource};
use object_store::ObjectMeta;

use crate::columns::{Column, schema_of, use_views};
use crate::storage::Address;
use adapter::{Adapters, StoredSchema};
use deletes::Deletes;
pub(crate) use filters::{Filters, depends_on_row_alone};
pub(crate) use reader::Reader;
pub(crate) use summary::{Bounds, Summary, above_prefix};

/// A snapshot's columns.
#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) columns: Vec<Column>,
    pub(crate) schema: SchemaRef,
    has_views: bool,
}

impl Layout {
    /// A table keeps the types that it was opened with, whatever the session is set to since.
    pub(crate) fn new(
        mut columns: Vec<Column>,
        session: &dyn Session,
        previous: Option<&Self>,
    ) -> Self {
        let parquet = &session.config_options().execution.parquet;
        let has_views = previous.map_or(parquet.schema_force_view_types, |before| before.has_views);
        if has_views {
            use_views(&mut columns);
        }
        Self {
            schema: schema_of(&columns),
            columns,
            has_views,
        }
    }
}

pub(crate) struct DataFile {
    pub(crate) address: Address,
    pub(crate) size: u64,
    /// In milliseconds since 1970.
    pub(crate) modified: i64,
    pub(crate) deletes: Option<Deletes>,
}

/// A scan that is being given its files.
pub(crate) struct Scan<'a> {
    layout: &'a Layout,
    /// Those that it returns or filters by. Files carry statistics of no others.
    pub(crate) columns: Vec<Column>,
    pub(crate) filters: Filters,
    /// For the deletes, until the plan is dropped.
    pub(crate) memory: Arc<MemoryReservation>,
    pub(crate) limit: Option<usize>,
    pub(crate) partitions: usize,
    schema: SchemaRef,
    projection: Vec<usize>,
    files: BTreeMap<ObjectStoreUrl, StoreFiles>,
    /// By column, whether the bounds of all files are values of theirs.
    are_tight: Vec<bool>,
    /// The rows that the files are known to return.
    sure_rows: u64,
}

#[derive(Default)]
struct StoreFiles {
    files: Vec<PartitionedFile>,
    deleted_rows: u64,
    has_uncounted_deletes: bool,
}

impl<'a> Scan<'a> {
    /// `limit` counts the rows of the files that are added, so the caller must apply all of `filters`.
    pub(crate) fn new(
        session: &dyn Session,
        layout: &'a Layout,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Self> {
        let projection =
            projection.map_or_else(|| (0..layout.columns.len()).collect(), <[_]>::to_vec);
        let mut used = BTreeSet::from_iter(projection.iter().copied());
        for column in filters.iter().flat_map(Expr::column_refs) {
            used.insert(layout.schema.index_of(&column.name)?);
        }
        let used = Vec::from_iter(used);
        let columns = Vec::from_iter(used.iter().map(|at| layout.columns[*at].clone()));
        for Column { name, kind, .. } in &columns {
            if let Some(reason) = kind.refusal() {
                return not_impl_err!("The column {name} has {reason}, which cannot be read");
            }
        }
        let schema = schema_of(&columns);
        let memory =
            MemoryConsumer::new("a table's deletes").register(&session.runtime_env().memory_pool);
        Ok(Self {
            layout,
            filters: Filters::new(session, &schema, filters)?,
            memory: Arc::new(memory),
            limit,
            partitions: session.config().target_partitions(),
            schema,
            projection: (projection.iter())
                .map(|at| used.partition_point(|other| other < at))
                .collect(),
            files: BTreeMap::new(),
            are_tight: vec![true; columns.len()],
            sure_rows: 0,
            columns,
        })
    }

    /// Whether its files hold enough rows for its limit.
    pub(crate) fn is_full(&self) -> bool {
        self.limit
            .is_some_and(|limit| self.sure_rows >= limit as u64)
    }

    /// Adds the file that is at `index` in `summary`.
    pub(crate) fn add(&mut self, file: DataFile, summary: &Summary, index: usize) -> Result<()> {
        let mut planned = PartitionedFile::new_from_meta(ObjectMeta {
            location: file.address.path,
            last_modified: DateTime::from_timestamp_millis(file.modified).unwrap_or_default(),
            size: file.size,
            e_tag: None,
            version: None,
        })
        .with_statistics(summary.statistics(index, file.size)?);
        let deleted = file
            .deletes
            .as_ref()
            .map_or(Some(0), |deletes| deletes.count);
        if let Some(deletes) = file.deletes {
            planned = planned.with_extension(deletes.selection);
        }
        if let (Some(rows), Some(deleted)) = (summary.rows_of(index), deleted) {
            self.sure_rows = self.sure_rows.saturating_add(rows.saturating_sub(deleted));
        }
        for (are_tight, bounds) in self.are_tight.iter_mut().zip(&summary.columns) {
            *are_tight &= bounds.are_tight();
        }
        let of_store = self.files.entry(file.address.store).or_default();
        of_store.deleted_rows = of_store.deleted_rows.saturating_add(deleted.unwrap_or(0));
        of_store.has_uncounted_deletes |= deleted.is_none();
        of_store.files.push(planned);
        Ok(())
    }

    /// `listed` is the number of the table's data files.
    pub(crate) fn plan(
        mut self,
        location: &Location,
        listed: usize,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let kept: usize = self
            .files
            .values()
            .map(|of_store| of_store.files.len())
            .sum();
        location.count_files(listed.max(kept), listed.saturating_sub(kept));
        if kept == 0 {
            let schema = self.schema.project(&self.projection)?;
            return Ok(Arc::new(EmptyExec::new(Arc::new(schema))));
        }
        let stores = std::mem::take(&mut self.files).into_iter();
        let scans = stores.map(|(url, files)| self.plan_store(location, &url, files));
        UnionExec::try_new(scans.collect::<Result<_>>()?)
    }

    fn plan_store(
        &self,
        location: &Location,
        url: &ObjectStoreUrl,
        of_store: StoreFiles,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (url, source) = location.parquet_source(url, (&self.schema).into())?;
        let has_views = self.layout.has_views;
        let source = source.with_schema_provider(Arc::new(StoredSchema { has_views }));
        let adapters = Adapters {
            columns: self.columns.clone(),
            needs_ids: (self.layout.columns.iter()).all(|column| column.stored_names.is_empty()),
        };
        let config = FileScanConfigBuilder::new(url, Arc::new(TableSource::new(source)))
            .with_statistics(self.statistics(&of_store)?)
            .with_file_groups(FileGroup::new(of_store.files).split_files(self.partitions))
            .with_projection_indices(Some(self.projection.clone()))?
            .with_expr_adapter(Some(Arc::new(adapters)))
            .with_limit(self.limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }

    /// DataFusion answers `count`, `min` and `max` from those that are exact.
    fn statistics(&self, of_store: &StoreFiles) -> Result<Statistics> {
        let each = of_store
            .files
            .iter()
            .filter_map(|file| file.statistics.as_deref());
        let mut all = Statistics::try_merge_iter(each, &self.schema)?;
        let live_rows =
            (all.num_rows).map(|rows| rows.saturating_sub(of_store.deleted_rows as usize));
        if of_store.has_uncounted_deletes || of_store.deleted_rows > 0 {
            all = all.to_inexact();
        }
        all.num_rows = match of_store.has_uncounted_deletes {
            true => live_rows.to_inexact(),
            false => live_rows,
        };
        for (column, are_tight) in all.column_statistics.iter_mut().zip(&self.are_tight) {
            for bound in [&mut column.min_value, &mut column.max_value] {
                if !are_tight {
                    *bound = std::mem::take(bound).to_inexact();
                }
            }
        }
        // A join chooses its build side by this, and files' sizes would count unread columns.
        let width = |data_type: &DataType| data_type.primitive_width().unwrap_or(32);
        let row_bytes: usize = self
            .schema
            .fields()
            .iter()
            .map(|f| width(f.data_type()))
            .sum();
        if let Some(rows) = all.num_rows.get_value() {
            all.total_byte_size = Precision::Inexact(rows.saturating_mul(row_bytes));
        }
        Ok(all)
    }
}

//! A table as the catalog holds it: where it is and what it looks like, but no files.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{ScanArgs, ScanResult, Session, TableProvider};
use datafusion::common::{Constraints, Result, plan_datafusion_err};
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::folder::Folder;
use super::location::Place;
use super::{Location, Snapshot, Statement, TableFormat};
use crate::footers::Use;
use crate::policy::TUNING;
use crate::store::{Environment, ObjectKey};

/// Where a table's snapshots come from.
#[derive(Debug)]
pub(crate) struct Origin {
    pub(super) format: Arc<dyn TableFormat>,
    pub(super) place: Arc<Place>,
    /// `None` for a folder, whose snapshot says nothing about the next.
    latest: Option<Mutex<Option<Snapshot>>>,
}

impl Origin {
    /// A table with a log. It keeps the store that `runtime` has for `text` now.
    pub(crate) fn logged(
        format: &Arc<dyn TableFormat>,
        text: &str,
        options: &HashMap<String, String>,
        runtime: &RuntimeEnv,
    ) -> Arc<Self> {
        let plain = |(name, value): (&String, &String)| {
            let name = name.strip_prefix("format.").unwrap_or(name);
            (name.to_owned(), value.clone())
        };
        let url = ListingTableUrl::parse(text).map(|url| url.object_store());
        let store = url.and_then(|url| Ok((url.clone(), runtime.object_store(url)?)));
        Arc::new(Self {
            format: Arc::clone(format),
            place: Arc::new(Place {
                text: text.to_owned(),
                options: options.iter().map(plain).collect(),
                // A catalog's URI is no store's.
                store: store.ok(),
            }),
            latest: Some(Mutex::default()),
        })
    }

    pub(super) async fn snapshot(
        &self,
        session: &dyn Session,
        mut location: Location,
    ) -> Result<Snapshot> {
        let previous = (self.latest.as_ref()).and_then(|latest| latest.lock().clone());
        location.previous = previous.as_ref().map(Arc::downgrade);
        let snapshot = self.format.snapshot(session, &location).await?;
        if let Some(latest) = &self.latest {
            *latest.lock() = Some(Arc::clone(&snapshot));
        }
        Ok(snapshot)
    }
}

/// The tables with a log that were last read by their URL.
#[derive(Debug, Default)]
pub(crate) struct RecentLogs(Mutex<Vec<(ObjectKey, Arc<Origin>)>>);

impl RecentLogs {
    pub(crate) fn take(&self, key: &ObjectKey) -> Option<Arc<Origin>> {
        let mut recent = self.0.lock();
        let position = recent.iter().position(|(known, _)| known == key)?;
        Some(recent.remove(position).1)
    }

    pub(crate) fn put(&self, key: ObjectKey, origin: Arc<Origin>) {
        let mut recent = self.0.lock();
        recent.retain(|(known, _)| *known != key);
        recent.insert(0, (key, origin));
        recent.truncate(TUNING.recent_logs);
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Table {
    pub(crate) origin: Arc<Origin>,
    /// Answers for the schema and the filters. It is never scanned.
    shape: Arc<dyn TableProvider>,
    folder: Option<Arc<Folder>>,
    definition: Option<String>,
}

impl Table {
    pub(super) fn of_folder(folder: Folder, place: &Arc<Place>) -> Self {
        let folder = Arc::new(folder);
        Self {
            origin: Arc::new(Origin {
                format: Arc::clone(&folder) as _,
                place: Arc::clone(place),
                latest: None,
            }),
            definition: folder.shape.get_table_definition().map(Into::into),
            shape: Arc::clone(&folder.shape) as _,
            folder: Some(folder),
        }
    }

    /// Gives `statement` a snapshot at `location`, and returns a table with its schema.
    pub(crate) async fn open(
        session: &dyn Session,
        statement: &Statement,
        origin: &Arc<Origin>,
        location: Location,
    ) -> Result<Self> {
        Ok(Self {
            shape: statement.snapshot(session, origin, location).await?,
            origin: Arc::clone(origin),
            folder: None,
            definition: None,
        })
    }

    pub(crate) fn with_definition(self, definition: Option<String>) -> Self {
        Self { definition, ..self }
    }

    /// Ours, or one of DataFusion's listing tables as a folder of ours.
    pub(crate) fn behind(
        provider: &Arc<dyn TableProvider>,
        environment: &Environment,
    ) -> Result<Option<Self>> {
        match provider.downcast_ref::<ListingTable>() {
            Some(table) if !table.table_paths().is_empty() => {
                let folder = Folder::of_listing_table(table, environment);
                let place = Place::of_url(folder.first_url(), &environment.runtime)?;
                Ok(Some(Self::of_folder(folder, &place)))
            }
            _ => Ok(provider.downcast_ref::<Self>().cloned()),
        }
    }

    pub(crate) fn has_log(&self) -> bool {
        self.folder.is_none()
    }

    /// Where a write goes. Refuses a table that a write can't change.
    pub(crate) fn writable(&self) -> Result<&ListingTableUrl> {
        self.folder()?.writable_url()
    }

    fn folder(&self) -> Result<&Folder> {
        let (name, text) = (self.origin.format.name(), &self.origin.place.text);
        self.folder.as_deref().ok_or_else(|| {
            plan_datafusion_err!("Cannot write to {text}: tables STORED AS {name} are read-only")
        })
    }

    /// Where the columns of a scan of this table are in `snapshot`, whose log may have changed them.
    pub(crate) fn projection_in(
        &self,
        snapshot: &Snapshot,
        projection: Option<&[usize]>,
        filters: &[Expr],
    ) -> Result<Option<Vec<usize>>> {
        let (planned, now) = (self.schema(), snapshot.schema());
        let changed = || {
            plan_datafusion_err!(
                "The columns of {} have changed since it was opened: create the table again",
                self.origin.place.text
            )
        };
        let filters: Vec<_> = filters.iter().collect();
        if self.has_log()
            && self.supports_filters_pushdown(&filters)?
                != snapshot.supports_filters_pushdown(&filters)?
        {
            return Err(changed());
        }
        if planned == now {
            return Ok(projection.map(<[_]>::to_vec));
        }
        let find = |name: &str| {
            let (position, field) = now.column_with_name(name).ok_or_else(changed)?;
            let before = planned.field_with_name(name)?;
            let is_alike = before.data_type() == field.data_type()
                && before.is_nullable() == field.is_nullable();
            is_alike.then_some(position).ok_or_else(changed)
        };
        for column in filters.iter().flat_map(|filter| filter.column_refs()) {
            find(&column.name)?;
        }
        let all: Vec<_> = (0..planned.fields().len()).collect();
        let used = projection.unwrap_or(&all).iter();
        let used = used.map(|position| find(planned.field(*position).name()));
        used.collect::<Result<_>>().map(Some)
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.shape.schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.shape.constraints()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.definition.as_deref()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.shape.get_column_default(column)
    }

    fn supports_skip_pushdown(&self) -> bool {
        self.shape.supports_skip_pushdown()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.shape.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let args = ScanArgs::default()
            .with_projection(projection)
            .with_filters(Some(filters))
            .with_limit(limit);
        Ok(self.scan_with_args(session, args).await?.into_inner())
    }

    async fn scan_with_args<'a>(
        &self,
        session: &dyn Session,
        args: ScanArgs<'a>,
    ) -> Result<ScanResult> {
        let statement = Statement::even_if_stock(session)?;
        let location = statement.location(&self.origin, Use::Scan);
        let snapshot = statement.snapshot(session, &self.origin, location).await?;
        let filters = args.filters().unwrap_or_default();
        let projection = self.projection_in(&snapshot, args.projection(), filters)?;
        let args = ScanArgs::default()
            .with_projection(projection.as_deref())
            .with_filters(Some(filters))
            .with_limit(args.limit())
            .with_skip(args.skip());
        snapshot.scan_with_args(session, args).await
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let location = Statement::even_if_stock(session)?.location(&self.origin, Use::Footers);
        let target = self.folder()?.for_writing(&location)?;
        target.insert_into(session, input, operation).await
    }
}

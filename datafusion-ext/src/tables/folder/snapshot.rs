//! A folder table as one statement sees it. Each folder is listed once, when a scan first wants it.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Fields, SchemaRef};
use datafusion::catalog::{ScanArgs, ScanResult, Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Constraints, Result, Statistics, plan_err, project_schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion_datasource::TableSchemaBuilder;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::ObjectMeta;

use super::files::Files;
use super::fit::{Fit, Opening, in_table};
use super::groups::with_groups;
use super::partitions::PartitionFilter;
use super::source::Selection;
use super::{Folder, Rule, plain_parquet};
use crate::footers::{PreparedReaders, SchemaOptions, Summary, TableReaders};
use crate::int96::Int96Adapters;
use crate::tables::location::parquet_source;

#[derive(Debug)]
pub(crate) struct FolderSnapshot {
    folder: Folder,
    rule: Rule,
    files: Arc<Files>,
}

type Described = (Statistics, Option<LexOrdering>);

impl FolderSnapshot {
    pub(super) fn new(folder: Folder, files: Arc<Files>) -> Self {
        let (options, environment) = (folder.shape.options(), &files.location.environment);
        Self {
            rule: Rule::new(&*options.format, &options.file_extension, environment),
            folder,
            files,
        }
    }

    fn filter(&self, session: &dyn Session, filters: &[Expr]) -> Result<PartitionFilter> {
        let columns = &self.folder.shape.options().table_partition_cols;
        PartitionFilter::new(session, columns, filters)
    }

    /// The filter by which files are listed.
    fn listing_filter(&self, session: &dyn Session, filters: &[Expr]) -> Result<PartitionFilter> {
        match self.folder.shape.options().output_partitioning {
            Some(_) => self.filter(session, &[]),
            None => self.filter(session, filters),
        }
    }

    /// How many rows make a scan's other files needless.
    fn enough_rows(&self, filter: &PartitionFilter, limit: Option<usize>) -> Option<usize> {
        limit.filter(|_| {
            !filter.needs_rows && self.folder.shape.options().output_partitioning.is_none()
        })
    }

    /// Lists for all of a statement's scans at once, and starts on the footers that they will need.
    pub(crate) async fn prepare(&self, session: &dyn Session, scans: &[TableScan]) -> Result<()> {
        let summaries = self.files.summaries(self.folder.format().as_ref());
        let summaries = summaries.filter(|_| session.config().collect_statistics());
        let (mut filters, mut eager) = (vec![], vec![]);
        for scan in scans {
            let filter = self.listing_filter(session, &scan.filters)?;
            if self.enough_rows(&filter, scan.fetch).is_none() {
                eager.push(filter.clone());
            }
            filters.push(filter);
        }
        let rule = &self.rule;
        self.files.list(rule, &filters, summaries, &eager).await?;
        if let Some(summaries) = summaries {
            for filter in &eager {
                let selection = self.files.select(rule, filter).await?;
                (selection.files.iter()).for_each(|file| summaries.read_ahead(&file.object_meta));
            }
        }
        Ok(())
    }

    pub(crate) async fn is_assumed(&self) -> bool {
        self.files.is_assumed().await
    }

    /// Whether `scans` read the same versions of the same files here as in `assumed`.
    pub(crate) async fn confirms(
        &self,
        assumed: &Self,
        session: &dyn Session,
        scans: &[TableScan],
    ) -> Result<bool> {
        let filter = |scan: &TableScan| self.listing_filter(session, &scan.filters);
        let filters: Vec<_> = scans.iter().map(filter).collect::<Result<_>>()?;
        let rule = &self.rule;
        self.files.list(rule, &filters, None, &[]).await?;
        for filter in &filters {
            let now = self.files.select(rule, filter).await?;
            let before = assumed.files.select(rule, filter).await?;
            let is_same = |(a, b): (&PartitionedFile, &PartitionedFile)| {
                let (a, b) = (&a.object_meta, &b.object_meta);
                a.location == b.location && self.files.footers.is_same(a, b)
            };
            if now.files.len() != before.files.len()
                || now.strays.len() != before.strays.len()
                || !now.files.iter().zip(&before.files).all(is_same)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The columns that a scan uses: those of the files, and those of the folders.
    fn used(&self, file_columns: usize, args: &ScanArgs<'_>) -> (Fields, Fields) {
        let filters = args.filters().unwrap_or_default().iter();
        let filtered = filters.flat_map(Expr::column_refs);
        let filtered: HashSet<_> = filtered.map(|column| &column.name).collect();
        let projected = args.projection().map(HashSet::<&usize>::from_iter);
        let (mut in_files, mut in_folders) = (vec![], vec![]);
        for (position, field) in self.schema().fields().iter().enumerate() {
            let is_projected = projected.as_ref().is_none_or(|all| all.contains(&position));
            match is_projected || filtered.contains(field.name()) {
                true if position < file_columns => in_files.push(Arc::clone(field)),
                true => in_folders.push(Arc::clone(field)),
                false => {}
            }
        }
        (in_files.into(), in_folders.into())
    }

    /// A file outside the folders of `column` is null in it, which must not hide values of its own.
    async fn check_strays(
        &self,
        session: &dyn Session,
        selection: &Selection,
        column: &str,
    ) -> Result<()> {
        let strays = selection.strays.iter().filter(|(name, _)| name == column);
        let strays: Vec<_> = strays.map(|(_, file)| file.clone()).collect();
        if let Some(ObjectMeta { location, .. }) = strays.first() {
            let (format, store) = (self.folder.format(), &self.files.footers.access.objects);
            let schema = format.infer_schema(session, store, &strays).await?;
            if (schema.fields().iter()).any(|field| field.name().eq_ignore_ascii_case(column)) {
                return plan_err!(
                    "Files that lie in no folder named {column}=…, such as {location}, have a column \
                     {column} that would be read as NULL. Move them, or leave them out with a glob"
                );
            }
        }
        Ok(())
    }

    /// The statistics and the order of each of `files`.
    fn describe<'a>(
        &'a self,
        session: &'a dyn Session,
        files: Vec<ObjectMeta>,
        columns: &'a SchemaRef,
        fit: &'a Fit,
        wants_all: bool,
    ) -> BoxStream<'a, Result<Described>> {
        let format = self.folder.format();
        if !session.config().collect_statistics() {
            let unknown = |_| Ok((Statistics::new_unknown(columns), None));
            return stream::iter(files).map(unknown).boxed();
        }
        let Some(summaries) = self.files.summaries(format.as_ref()) else {
            let store = &self.files.footers.access.objects;
            let infer = move |file: ObjectMeta| async move {
                let known =
                    format.infer_stats_and_ordering(session, store, Arc::clone(columns), &file);
                known.await.map(|known| (known.statistics, known.ordering))
            };
            let width = session.config_options().execution.meta_fetch_concurrency;
            return stream::iter(files).map(infer).buffered(width.get()).boxed();
        };
        let mut checked = None::<Arc<Summary>>;
        let summaries = summaries
            .read(files.clone(), wants_all)
            .zip(stream::iter(files));
        let described = summaries.map(move |(summary, file)| {
            let summary = summary?;
            let is_alike = |checked: &Arc<Summary>| {
                Arc::ptr_eq(&checked.schema, &summary.schema) && checked.int96 == summary.int96
            };
            if !checked.as_ref().is_some_and(is_alike) {
                fit.check(&file.location, &summary.schema, &summary.int96)?;
                checked = Some(Arc::clone(&summary));
            }
            Ok(in_table(&summary, columns))
        });
        described.boxed()
    }

    fn source(
        &self,
        session: &dyn Session,
        columns: &SchemaRef,
        used: Fields,
        fit: Fit,
    ) -> Arc<dyn FileSource> {
        let partitions = self.schema().fields()[columns.fields().len()..].to_vec();
        let schema = TableSchemaBuilder::from(columns).with_table_partition_cols(partitions);
        let format = self.folder.format();
        let Some(parquet) = plain_parquet(format.as_ref()) else {
            return format.file_source(schema.build());
        };
        let (options, is_checked) = (parquet.options(), session.config().collect_statistics());
        let guarded = match options.global.coerce_int96 {
            None => used,
            Some(_) => Fields::empty(),
        };
        let check = (!is_checked).then(|| (fit, SchemaOptions::of(parquet)));
        let readers = PreparedReaders {
            inner: Arc::new(TableReaders(Arc::clone(&self.files.footers))),
            prepare: Arc::new(Opening { check, guarded }),
        };
        Arc::new(parquet_source(schema.build(), options.clone(), readers))
    }
}

#[async_trait]
impl TableProvider for FolderSnapshot {
    fn schema(&self) -> SchemaRef {
        self.folder.shape.schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.folder.shape.constraints()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_skip_pushdown(&self) -> bool {
        true
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.folder.shape.supports_filters_pushdown(filters)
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
        let (table, columns) = (&self.folder.shape, self.folder.file_schema()?);
        let filters = args.filters().unwrap_or_default();
        let filter = self.listing_filter(session, filters)?;
        let selection = self.files.select(&self.rule, &filter).await?;
        let limit = (args.limit()).map(|limit| limit.saturating_add(args.skip().unwrap_or(0)));
        let enough = self.enough_rows(&filter, limit);
        let (in_files, in_folders) = self.used(columns.fields().len(), &args);
        for column in &in_folders {
            (self.check_strays(session, &selection, column.name())).await?;
        }
        let fit = Fit {
            // An adapter of the user's own decides by itself what a file must have.
            columns: (table.expr_adapter_factory()).map_or(in_files.clone(), |_| Fields::empty()),
            inferred_from: self.folder.inferred_from.clone(),
        };

        let metas = selection.files.iter().map(|f| f.object_meta.clone());
        let (metas, format): (Vec<_>, _) = (metas.collect(), self.folder.format());
        // A table of one file has its names from that file.
        let is_one_file =
            matches!(&metas[..], [file] if file.location == *self.folder.first_url().prefix());
        if fit.inferred_from.is_some() && !fit.columns.is_empty() && !is_one_file {
            let text = self.files.text(session, format.as_ref());
            text.check(&metas, &columns, &fit.columns).await?;
        }
        let mut described = self.describe(session, metas, &columns, &fit, enough.is_none());
        let (mut files, mut rows) = (Vec::<PartitionedFile>::new(), Precision::Exact(0));
        while !matches!((rows, enough), (Precision::Exact(rows), Some(enough)) if rows > enough)
            && let Some((statistics, order)) = described.try_next().await?
        {
            rows = rows.add(&statistics.num_rows);
            let file = selection.files[files.len()].clone();
            files.push(
                file.with_statistics(Arc::new(statistics))
                    .with_ordering(order),
            );
        }
        drop(described);
        let is_cut = files.len() < selection.files.len();
        let listed = selection.files.len() + selection.pruned;
        (self.files.location).count_files(listed, listed - files.len());

        let projection = args.projection().map(<[_]>::to_vec);
        if files.is_empty() {
            let schema = project_schema(&self.schema(), projection.as_ref())?;
            return Ok(ScanResult::new(Arc::new(EmptyExec::new(schema))));
        }
        let store = self.files.footers.access.url.clone();
        let adapters = match (plain_parquet(format.as_ref()), table.expr_adapter_factory()) {
            (Some(_), own) => Some(Int96Adapters::around(own) as _),
            (None, own) => own.cloned(),
        };
        let scan = FileScanConfigBuilder::new(store, self.source(session, &columns, in_files, fit))
            .with_constraints(table.constraints().cloned().unwrap_or_default())
            .with_projection_indices(projection)?
            .with_limit(limit)
            .with_expr_adapter(adapters);
        let filter = self.filter(session, filters)?;
        let scan = with_groups(scan, session, table, files, &filter, is_cut)?.build();
        let plan = match plain_parquet(format.as_ref()) {
            Some(_) => DataSourceExec::from_data_source(scan),
            None => format.create_physical_plan(session, scan).await?,
        };
        Ok(ScanResult::new(match args.skip() {
            Some(skip) => Arc::new(GlobalLimitExec::new(plan, skip, args.limit())),
            None => plan,
        }))
    }
}

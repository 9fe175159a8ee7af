//! The files of a folder table's URLs, as one statement finds them.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::logical_expr::Expr;
use futures::future::{join_all, try_join_all};
use object_store::ObjectMeta;
use parking_lot::Mutex;

use super::format::kinds;
use super::partitions::PartitionFilter;
use super::plain_parquet;
use super::rule::Rule;
use super::source::{Contents, Selection, UrlSource, Want};
use super::summaries::SummaryReader;
use super::text::TextFiles;
use crate::footers::Footers;
use crate::tables::Location;

#[derive(Debug)]
pub(crate) struct Files {
    pub(super) location: Location,
    pub(super) footers: Arc<Footers>,
    pub(super) sources: Vec<UrlSource>,
    summaries: OnceLock<SummaryReader>,
    selections: Mutex<Vec<(Vec<Expr>, Arc<Selection>)>>,
}

impl Files {
    pub(crate) fn new(
        location: &Location,
        urls: &[ListingTableUrl],
        format: Option<&Arc<dyn FileFormat>>,
    ) -> Result<Self> {
        // The URL's path ends there, and may be that of another table.
        let is_cut = |url: &&ListingTableUrl| {
            url.get_url().fragment().is_some() && !url.scheme().starts_with("http")
        };
        if let Some(url) = urls.iter().find(is_cut) {
            return plan_err!("Cannot open {url}: in a URL, write # as %23");
        }
        let hint = match format.and_then(|format| plain_parquet(format.as_ref())) {
            Some(format) => format.metadata_size_hint(),
            None => (location.environment.options.execution.parquet).metadata_size_hint,
        };
        let access = location.access(&urls[0].object_store())?;
        let footers = Footers::new(access, location.purpose, hint);
        let source = |url| UrlSource::new(url, &footers, location);
        Ok(Self {
            sources: urls.iter().map(source).collect(),
            location: location.clone(),
            summaries: OnceLock::new(),
            selections: Mutex::default(),
            footers,
        })
    }

    /// `None` for a format whose footers aren't ours to read.
    pub(super) fn summaries(&self, format: &dyn FileFormat) -> Option<&SummaryReader> {
        let format = plain_parquet(format)?;
        Some((self.summaries).get_or_init(|| SummaryReader::new(&self.footers, format)))
    }

    pub(super) fn text<'a>(
        &'a self,
        session: &'a dyn Session,
        format: &'a dyn FileFormat,
    ) -> TextFiles<'a> {
        TextFiles {
            session,
            store: &self.footers.access.objects,
            format,
        }
    }

    /// Whether some listing is an earlier statement's, and yet to be confirmed.
    pub(super) async fn is_assumed(&self) -> bool {
        let assumed = join_all(self.sources.iter().map(UrlSource::is_assumed)).await;
        assumed.contains(&true)
    }

    /// Lists the folders that `filters` keep, and starts on the footers that `eager` ones keep.
    pub(super) async fn list(
        &self,
        rule: &Rule,
        filters: &[PartitionFilter],
        summaries: Option<&SummaryReader>,
        eager: &[PartitionFilter],
    ) -> Result<Vec<Contents>> {
        let want = Want {
            rule,
            filters,
            footers: (summaries.filter(|_| !eager.is_empty())).map(|reader| (reader, eager)),
            needs_footer: summaries.is_some() && !eager.is_empty(),
        };
        let lists: Vec<_> = self.sources.iter().map(|s| s.contents(want)).collect();
        try_join_all(lists).await
    }

    /// A file that two URLs have counts once.
    pub(super) async fn select(
        &self,
        rule: &Rule,
        filter: &PartitionFilter,
    ) -> Result<Arc<Selection>> {
        let known = self.selections.lock().clone().into_iter();
        if let Some((_, known)) = { known }.find(|(filters, _)| *filters == filter.filters) {
            return Ok(known);
        }
        let listed = self
            .list(rule, std::slice::from_ref(filter), None, &[])
            .await?;
        let mut selection = Selection::default();
        for (source, listed) in self.sources.iter().zip(&listed) {
            source.select(listed, rule, filter, &mut selection).await?;
        }
        if self.sources.len() > 1 {
            let mut seen = HashSet::new();
            (selection.files).retain(|file| seen.insert(file.object_meta.location.clone()));
        }
        let selection = Arc::new(selection);
        (self.selections.lock()).push((filter.filters.clone(), Arc::clone(&selection)));
        Ok(selection)
    }

    /// The schema of all files of `source`, or of `readahead.schema_files` of them.
    pub(super) async fn infer_schema(
        &self,
        session: &dyn Session,
        source: &UrlSource,
        format: &dyn FileFormat,
        rule: &Rule,
    ) -> Result<SchemaRef> {
        let (access, summaries) = (&self.footers.access, self.summaries(format));
        let (everything, sample) = (
            [PartitionFilter::everything()],
            access.settings.schema_files,
        );
        let eager = summaries.filter(|_| sample.is_none());
        let want = Want {
            rule,
            filters: &everything,
            footers: eager.map(|reader| (reader, &everything[..])),
            needs_footer: summaries.is_some(),
        };
        let contents = source.contents(want).await?;
        let files = source.all(&contents, rule).await?;
        // A job that wrote no rows leaves only empty files, and in stock a table with no columns.
        let listed = &contents.listing.files;
        if files.is_empty() && (listed.is_empty() || listed.iter().any(|file| file.size > 0)) {
            return plan_err!(
                "No files found at {}. Cannot infer schema from an empty location; \
                 either add data files or declare an explicit schema for the table.",
                source.url
            );
        }
        match summaries {
            Some(summaries) => summaries.schema(&files, sample).await,
            None => self.text(session, format).schema(&files).await,
        }
    }

    /// Answers DataFusion's own call for the data files whose names end in `extension`.
    pub(crate) async fn named(
        &self,
        session: &dyn Session,
        extension: &str,
    ) -> Result<Vec<ObjectMeta>> {
        let (source, everything) = (&self.sources[0], [PartitionFilter::everything()]);
        let mut rule = Rule {
            is_parquet: extension.ends_with("parquet"),
            extension: extension.into(),
            ..Rule::of_any_format(&self.location.environment)
        };
        let listed = self.list(&rule, &everything, None, &[]).await?;
        let contents = &listed[0];
        // `FROM 'url'` takes its format from the first file, and reports any error as a missing table.
        let winner = (extension.is_empty()).then(|| kinds(session, contents, &rule));
        let winner = winner.and_then(|kinds| kinds.into_iter().next());
        rule.is_parquet |= winner.as_ref().is_some_and(|kind| kind.format == "parquet");
        let first = winner.map(|kind| kind.first.clone());
        if extension.is_empty() && contents.log().is_some() {
            return Ok(Vec::from_iter(
                first.or(contents.listing.files.last().cloned()),
            ));
        }
        let mut files = source.all(contents, &rule).await?;
        if let Some(position) = files.iter().position(|file| Some(file) == first.as_ref()) {
            files[..=position].rotate_right(1);
        }
        if files.is_empty() {
            // As in stock, they tell a table with no columns from a mistyped path.
            let empty = contents.listing.files.iter().filter(|file| file.size == 0);
            files.extend(
                empty
                    .filter(|file| file.location.as_ref().ends_with(extension))
                    .cloned(),
            );
        }
        Ok(files)
    }
}

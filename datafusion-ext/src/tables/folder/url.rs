//! A folder that a statement names by its URL. Its schema is found for that statement alone.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use object_store::ObjectMeta;

use super::format::kinds;
use super::partitions::{PartitionFilter, as_strings};
use super::rule::extension_of;
use super::schema::{all_nullable, origin};
use super::source::Contents;
use super::text::{CREATE_CSV, is_about_content, is_about_encoding};
use super::{Files, Folder, FolderSnapshot, Rule};
use crate::footers::Use;
use crate::tables::open::open_logged;
use crate::tables::{Opened, Statement, Table};

#[derive(Debug)]
pub(crate) struct UrlFolder {
    files: Arc<Files>,
    options: ListingOptions,
    rule: Rule,
    /// One of its files.
    example: ObjectMeta,
}

/// Takes one request for a file, and one page of a listing for a folder.
pub(crate) async fn open_listed(
    state: &SessionState,
    statement: &Statement,
    text: &str,
    url: &ListingTableUrl,
) -> Result<Opened> {
    let location = statement.location_of(url, Use::Scan)?;
    let files = Arc::new(Files::new(&location, std::slice::from_ref(url), None)?);
    let (source, any) = (
        &files.sources[0],
        Rule::of_any_format(&statement.environment),
    );
    let extension = url.prefix().filename().and_then(extension_of);
    let may_be_parquet = extension.is_none_or(|(name, _)| name.eq_ignore_ascii_case("parquet"));
    let contents = source.first_look(&any, may_be_parquet).await?;
    if let Some(log) = contents
        .log()
        .filter(|log| log.folder == *url.prefix() && !contents.is_glob())
    {
        return open_logged(state, statement, text, url, log, Some(contents.listing)).await;
    }
    source.check(&contents, &any)?;
    let Some((format, extension, example)) = choose_format(state, &files, &contents, &any).await?
    else {
        let error = match contents.data(&any).next() {
            Some(file) => plan_datafusion_err!(
                "The extension of {} names no known format, and it is no Parquet file. \
                 Give the format with CREATE EXTERNAL TABLE … STORED AS",
                file.location
            ),
            None if url.scheme() != "file" && url.as_str().contains('%') => {
                plan_datafusion_err!("No files found at {url}. Write a name's own % as %25")
            }
            None => plan_datafusion_err!("No files found at {url}"),
        };
        return Ok(Opened::Nothing(error));
    };
    let rule = Rule::new(format.as_ref(), &extension, &statement.environment);
    let options = ListingOptions::new(format)
        .with_file_extension(extension)
        .with_table_partition_cols(as_strings(contents.partition_columns(&rule)?));
    Ok(Opened::Folder(Box::new(UrlFolder {
        files,
        options,
        rule,
        example,
    })))
}

/// The format, the extension of its files, and one of them.
async fn choose_format(
    state: &SessionState,
    files: &Files,
    contents: &Contents,
    any: &Rule,
) -> Result<Option<(Arc<dyn FileFormat>, String, ObjectMeta)>> {
    let (kinds, mut options) = (kinds(state, contents, any), HashMap::new());
    let (name, extension, example) = match (kinds.split_first(), contents.data(any).next()) {
        (Some((kind, others)), _) => {
            if let Some(other) = others.iter().find(|other| other.format == kind.format) {
                return plan_err!(
                    "{} and {} are in one format under two extensions, and only one kind would \
                     be read. Choose with a glob, such as *{}",
                    kind.first.location,
                    other.first.location,
                    kind.extension
                );
            }
            if let Some(compression) = &kind.compression
                && kind.format != "parquet"
            {
                options.insert("format.compression".into(), compression.clone());
            }
            if kind.format == "csv" && kind.extension.to_ascii_lowercase().starts_with(".tsv") {
                options.insert("format.delimiter".into(), "\t".into());
            }
            (kind.format.as_str(), kind.extension.clone(), kind.first)
        }
        (None, Some(file)) if files.footers.may_be_parquet(file).await => {
            ("parquet", String::new(), file)
        }
        (None, _) => return Ok(None),
    };
    let format = state
        .get_file_format_factory(name)
        .map(|f| f.create(state, &options));
    Ok(format
        .transpose()?
        .map(|format| (format, extension, example.clone())))
}

impl UrlFolder {
    /// Whether a filter could spare a query some of the footers.
    pub(crate) fn can_be_narrowed(&self) -> bool {
        !self.options.table_partition_cols.is_empty()
            && self.files.summaries(self.options.format.as_ref()).is_some()
    }

    /// The schema of all its files, or of `readahead.schema_files` of them.
    pub(crate) async fn whole_schema(&self, state: &SessionState) -> Result<SchemaRef> {
        let (source, format) = (&self.files.sources[0], self.options.format.as_ref());
        let schema = self
            .files
            .infer_schema(state, source, format, &self.rule)
            .await;
        if let Some(csv) = format.downcast_ref::<CsvFormat>() {
            return check_csv(&self.example, csv.delimiter().into(), schema);
        }
        match format.get_ext().as_str() {
            "parquet" if !self.example.location.as_ref().ends_with(".parquet") => {
                schema.map_err(|error| match error.find_root() {
                    DataFusionError::ParquetError(_) => error.context(
                        "For files of another format, use CREATE EXTERNAL TABLE … STORED AS",
                    ),
                    _ => error,
                })
            }
            _ => schema,
        }
    }

    /// The schema of one file, to plan on until it is known which are read.
    pub(crate) async fn example_schema(&self) -> Result<SchemaRef> {
        let schema = self.merged(std::slice::from_ref(&self.example)).await?;
        Ok(all_nullable(&schema))
    }

    async fn merged(&self, files: &[ObjectMeta]) -> Result<SchemaRef> {
        match self.files.summaries(self.options.format.as_ref()) {
            Some(summaries) => summaries.schema(files, None).await,
            None => plan_err!("Only Parquet files have footers"),
        }
    }

    /// The schema of the files that scans with these filters read, and the example's other columns.
    /// `None` if they read every file.
    pub(crate) async fn schema_for(
        &self,
        state: &SessionState,
        scans: &[&[Expr]],
    ) -> Result<Option<SchemaRef>> {
        let filter = |filters: &&[Expr]| {
            PartitionFilter::new(state, &self.options.table_partition_cols, filters)
        };
        let filters: Vec<_> = scans.iter().map(filter).collect::<Result<_>>()?;
        if filters.iter().any(|filter| filter.filters.is_empty()) {
            return Ok(None);
        }
        let summaries = self.files.summaries(self.options.format.as_ref());
        (self.files.list(&self.rule, &filters, summaries, &filters)).await?;
        let mut files = vec![];
        for filter in &filters {
            let selection = self.files.select(&self.rule, filter).await?;
            files.extend(selection.files.iter().map(|file| file.object_meta.clone()));
        }
        files.sort_by(|a, b| a.location.cmp(&b.location));
        let (read, example) = (self.merged(&files).await?, self.example_schema().await?);
        let others = example
            .fields()
            .iter()
            .filter(|f| read.index_of(f.name()).is_err());
        let fields: Vec<_> = read.fields().iter().chain(others).cloned().collect();
        Ok(Some(all_nullable(&Schema::new_with_metadata(
            fields,
            read.metadata().clone(),
        ))))
    }

    /// A table with these columns, of which `statement` has the snapshot.
    pub(crate) fn table(&self, statement: &Statement, schema: SchemaRef) -> Result<Table> {
        let config = ListingTableConfig::new(self.files.sources[0].url.clone())
            .with_listing_options(self.options.clone())
            .with_schema(schema);
        let folder = Folder {
            shape: Arc::new(ListingTable::try_new(config)?),
            inferred_from: Some(origin(statement.environment.settings().schema_files)),
        };
        let table = Table::of_folder(folder.clone(), &self.files.location.place);
        let snapshot = FolderSnapshot::new(folder, Arc::clone(&self.files));
        statement.adopt(&table.origin, Arc::new(snapshot));
        Ok(table)
    }
}

/// Refuses what a spreadsheet's export looks like when it is read with commas from its first line.
fn check_csv(file: &ObjectMeta, own: char, schema: Result<SchemaRef>) -> Result<SchemaRef> {
    let path = &file.location;
    let title = format!(
        "If a title stands above the header, delete it, or give its first character \
         in {CREATE_CSV} ('format.comment' '…')"
    );
    let schema = schema.map_err(|error| {
        if is_about_encoding(&error) || !is_about_content(&error) {
            return error;
        }
        error.context(format!(
            "Cannot read {path} as CSV in UTF-8. If it has another delimiter, use \
             {CREATE_CSV} ('format.delimiter' ';'). {title}"
        ))
    })?;
    let names: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
    if let [name] = names[..]
        && let Some(delimiter) = [';', '\t', '|', ',']
            .into_iter()
            .find(|c| *c != own && name.contains(*c))
    {
        let escape = if delimiter == '\t' { "E" } else { "" };
        return plan_err!(
            "{path} would be one column, {name:?}: it seems to have another delimiter. \
             Use {CREATE_CSV} ('format.delimiter' {escape}{delimiter:?})"
        );
    }
    match names.len() > 1 && names[1..].iter().all(|name| name.is_empty()) {
        true => plan_err!("The first line of {path} is no header: it has empty names. {title}"),
        false => Ok(schema),
    }
}

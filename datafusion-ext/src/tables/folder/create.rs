//! `CREATE EXTERNAL TABLE` on folders: one listing of each, and no footer that the schema doesn't need.
//!
//! What DataFusion refuses is refused here in its words.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use datafusion_datasource_parquet::file_format::ParquetFormat;
use futures::future::try_join_all;

use super::partitions::as_strings;
use super::source::UrlSource;
use super::{Files, Folder, Rule, schema};
use crate::footers::Use;
use crate::tables::{Statement, Table};

pub(crate) async fn create(
    state: &SessionState,
    statement: &Statement,
    command: &CreateExternalTable,
    format: Arc<dyn FileFormat>,
) -> Result<Table> {
    let urls = urls(command)?;
    let location = statement.location_of(&urls[0], Use::Footers)?;
    let extension = extension(command, &urls, format.as_ref());
    let rule = Rule::new(format.as_ref(), &extension, &statement.environment);
    let files = Files::new(&location, &urls, Some(&format))?;

    let is_declared = !command.schema.fields().is_empty();
    let schema = match is_declared {
        true => Arc::clone(command.schema.inner()),
        false => infer_schema(state, &files, format.as_ref(), &rule, command).await?,
    };
    let mut names = command.table_partition_cols.clone();
    let execution = &state.config_options().execution;
    if names.is_empty() && !is_declared && execution.listing_table_factory_infer_partitions {
        let contents = files.sources[0].first_look(&rule, false).await?;
        names = contents.partition_columns(&rule)?;
    }
    let mut partitions = as_strings(names.clone());
    if is_declared {
        for (name, kind) in &mut partitions {
            *kind = schema.field_with_name(name)?.data_type().clone();
        }
    }
    if !names.is_empty() {
        let checks = files
            .sources
            .iter()
            .map(|source| check_partitions(source, &rule, &names));
        try_join_all(checks.collect::<Vec<_>>()).await?;
    }

    let options = ListingOptions::new(format)
        .with_file_extension(extension)
        .with_table_partition_cols(partitions)
        .with_file_sort_order(command.order_exprs.clone());
    let config = ListingTableConfig::new_with_multi_paths(urls)
        .with_listing_options(options)
        .with_schema(schema);
    let shape = ListingTable::try_new(config)?
        .with_definition(command.definition.clone())
        .with_constraints(command.constraints.clone())
        .with_column_defaults(command.column_defaults.clone());
    let sample = statement.environment.settings().schema_files;
    let folder = Folder {
        shape: Arc::new(shape),
        inferred_from: (!is_declared).then(|| schema::origin(sample)),
    };
    Ok(Table::of_folder(folder, &location.place))
}

fn urls(command: &CreateExternalTable) -> Result<Vec<ListingTableUrl>> {
    let mut urls = Vec::<ListingTableUrl>::new();
    for location in &command.locations {
        let url = ListingTableUrl::parse(location)?.with_table_ref(command.name.clone());
        if urls.contains(&url) {
            return plan_err!(
                "Duplicate location '{}' in CREATE EXTERNAL TABLE",
                url.as_str()
            );
        }
        let store = url.object_store();
        if let Some(first) = urls.first().map(ListingTableUrl::object_store)
            && first != store
        {
            return plan_err!(
                "All locations of a CREATE EXTERNAL TABLE must be on the same object store, \
                 but found '{first}' and '{store}'"
            );
        }
        urls.push(url);
    }
    match urls.is_empty() {
        true => plan_err!("CREATE EXTERNAL TABLE requires at least one location"),
        false => Ok(urls),
    }
}

/// What the names of the table's files must end in. Parquet files are known by their content.
fn extension(
    command: &CreateExternalTable,
    urls: &[ListingTableUrl],
    format: &dyn FileFormat,
) -> String {
    let is_inferred = command.schema.fields().is_empty();
    let is_local_folder = |url: &ListingTableUrl| url.is_folder() && url.get_glob().is_none();
    let extension = match urls {
        _ if format.is::<ParquetFormat>() => None,
        _ if is_inferred && urls.iter().all(is_local_folder) => (format.compression_type())
            .and_then(|compression| format.get_ext_with_compression(&compression).ok())
            .or_else(|| Some(command.file_type.to_lowercase())),
        [url] if !url.is_collection() && url.get_glob().is_none() => url
            .prefix()
            .extension()
            .filter(|name| !name.contains(['*', '?', '[']))
            .map(Into::into),
        _ => None,
    };
    extension.map(|name| format!(".{name}")).unwrap_or_default()
}

async fn infer_schema(
    state: &SessionState,
    files: &Files,
    format: &dyn FileFormat,
    rule: &Rule,
    command: &CreateExternalTable,
) -> Result<SchemaRef> {
    let schemas =
        (files.sources.iter()).map(|source| files.infer_schema(state, source, format, rule));
    let schemas = try_join_all(schemas.collect::<Vec<_>>()).await?;
    let columns = |schema: &Schema| -> Vec<_> {
        let fields = schema.fields().iter();
        fields
            .map(|f| (f.name().clone(), f.data_type().clone(), f.is_nullable()))
            .collect()
    };
    if let Some(other) = (1..schemas.len()).find(|n| columns(&schemas[*n]) != columns(&schemas[0]))
    {
        let (other, first) = (&files.sources[other].url, &files.sources[0].url);
        return plan_err!(
            "All locations of a CREATE EXTERNAL TABLE must have the same schema, but schema \
             inferred from '{other}' differs from schema inferred from '{first}'"
        );
    }
    let known = DFSchema::try_from(Arc::clone(&schemas[0]))?;
    let mut sorted =
        (command.order_exprs.iter().flatten()).flat_map(|sort| sort.expr.column_refs());
    match sorted.find(|column| !known.has_column(column)) {
        Some(column) => plan_err!("Column {column} is not in schema"),
        None => Ok(Arc::clone(&schemas[0])),
    }
}

/// The table's partition columns must be the first of the folders' own.
async fn check_partitions(source: &UrlSource, rule: &Rule, names: &[String]) -> Result<()> {
    let contents = source.first_look(rule, false).await?;
    source.check(&contents, rule)?;
    let (listing, url) = (&contents.listing, &source.url);
    if listing.is_file || listing.files.is_empty() && !url.is_collection() {
        return plan_err!(
            "Can't create a partitioned table backed by a single file, \
             perhaps the URL is missing a trailing slash?"
        );
    }
    let found = contents.partition_columns(rule)?;
    let begins_alike = names
        .iter()
        .zip(&found)
        .all(|(a, b)| a.eq_ignore_ascii_case(b));
    match found.is_empty() || names.len() <= found.len() && begins_alike {
        true => Ok(()),
        false => plan_err!("Inferred partitions to be {found:?}, but got {names:?}"),
    }
}

//! Checks CSV and JSON files against their table, and says which file an error is from.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::arrow::json::reader::{ValueIter, infer_json_schema_from_iterator};
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonFormat;
use futures::stream::{self, StreamExt, TryStreamExt};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::fit::Fit;
use super::merge::merge;

pub(super) const CREATE_CSV: &str = "CREATE EXTERNAL TABLE … STORED AS CSV OPTIONS";

/// How much of a JSON file is searched for its names.
const JSON_BYTES: usize = 64 << 10;
const JSON_ROWS: usize = 100;

/// Reads files with DataFusion's own code, which never compares one with another by name.
#[derive(Clone, Copy)]
pub(super) struct TextFiles<'a> {
    pub(super) session: &'a dyn Session,
    pub(super) store: &'a Arc<dyn ObjectStore>,
    pub(super) format: &'a dyn FileFormat,
}

impl TextFiles<'_> {
    /// DataFusion's schema. If there is none, reads the files one by one to find those at fault.
    pub(super) async fn schema(self, files: &[ObjectMeta]) -> Result<SchemaRef> {
        let is_text = self.format.is::<CsvFormat>() || self.format.is::<JsonFormat>();
        let (session, store, format) = (self.session, self.store, self.format);
        let error = match format.infer_schema(session, store, files).await {
            Err(error) if is_text && is_about_content(&error) => error,
            outcome => return outcome,
        };
        let (mut schemas, mut merged) = (vec![], Schema::empty());
        for file in files {
            let schema = format
                .infer_schema(session, store, std::slice::from_ref(file))
                .await;
            let schema = schema.map_err(|error| self.explain(file, error))?;
            schemas.push((&file.location, Arc::clone(&schema)));
            let Ok(wider) = Schema::try_merge([merged, Schema::clone(&schema)]) else {
                merge(schemas.iter().map(|(path, schema)| (*path, schema)))?;
                let (path, first) = (&file.location, &files[0].location);
                return Err(error.context(format!("{path} has other types than {first}")));
            };
            merged = wider;
        }
        Err(error)
    }

    fn explain(self, file: &ObjectMeta, error: DataFusionError) -> DataFusionError {
        let path = &file.location;
        match self.format.downcast_ref::<JsonFormat>() {
            _ if is_about_encoding(&error) => {
                error.context(format!("{path} is not UTF-8 text. Save it as UTF-8"))
            }
            Some(json) if json.is_newline_delimited() => error.context(format!(
                "Cannot read {path} as one JSON object on each line. If it is one array, use \
                 CREATE EXTERNAL TABLE … STORED AS JSON OPTIONS ('format.newline_delimited' 'false')"
            )),
            Some(_) => error.context(format!("Cannot read {path} as one JSON array")),
            // DataFusion names a CSV file itself.
            None => error,
        }
    }

    /// Refuses a file that has one of the `used` columns in another place or spelling.
    pub(super) async fn check(
        self,
        files: &[ObjectMeta],
        table: &Schema,
        used: &Fields,
    ) -> Result<()> {
        let options = self.session.config_options();
        let csv = self.format.downcast_ref::<CsvFormat>();
        let has_header =
            csv.is_some_and(|csv| csv.has_header().unwrap_or(options.catalog.has_header));
        if !has_header && !self.format.is::<JsonFormat>() {
            return Ok(());
        }
        // The first rows don't settle a type, so only names are compared.
        let fit = Fit {
            columns: used.clone(),
            inferred_from: None,
        };
        let read = move |file: ObjectMeta| async move {
            let names = self.names(&file).await;
            names.map(|names| (file.location, names))
        };
        let width = options.execution.meta_fetch_concurrency.get();
        let files = files.to_vec();
        let mut heads = stream::iter(files).map(read).buffered(width).boxed();
        let mut other = "the table".to_owned();
        while let Some((path, names)) = heads.try_next().await? {
            if !has_header {
                fit.check(&path, &names, &[])?;
            } else if let Some((found, wanted)) = misplaced(&names, table, used) {
                return plan_err!(
                    "The header of {path} has {found:?} where {other} has {wanted:?}, and CSV \
                     columns are read by position. Open such files apart, with a glob. If only the \
                     names differ, declare the schema. If the files have no header, use \
                     {CREATE_CSV} ('format.has_header' 'false')"
                );
            }
            other = path.to_string();
        }
        Ok(())
    }

    /// The columns that the start of `file` names.
    async fn names(self, file: &ObjectMeta) -> Result<SchemaRef> {
        let files = std::slice::from_ref(file);
        if let Some(csv) = self.format.downcast_ref::<CsvFormat>() {
            let header = CsvFormat::default().with_options(csv.options().clone());
            let header = header.with_schema_infer_max_rec(0);
            let names = header.infer_schema(self.session, self.store, files).await;
            return names.map_err(|error| self.explain(file, error));
        }
        let json = self.format.downcast_ref::<JsonFormat>();
        let Some(json) = json.filter(|json| json.is_newline_delimited()) else {
            return self.schema(files).await;
        };
        // DataFusion's inference would download the whole file.
        let bytes = self.store.get(&file.location).await?.into_stream();
        let compression = FileCompressionType::from(json.options().compression);
        let mut bytes = compression.convert_stream(bytes.map_err(DataFusionError::from).boxed())?;
        let mut head = Vec::<u8>::new();
        while head.len() < JSON_BYTES
            && let Some(chunk) = bytes.try_next().await?
        {
            head.extend_from_slice(&chunk[..chunk.len().min(JSON_BYTES - head.len())]);
        }
        if head.trim_ascii_start().starts_with(b"[") {
            // Fails, with the option that reads an array.
            return self.schema(files).await;
        }
        // The last row may be cut, and a scan reads some rows that have no schema.
        let rows = ValueIter::new(head.as_slice(), Some(JSON_ROWS)).take_while(|row| row.is_ok());
        match infer_json_schema_from_iterator(rows) {
            Ok(names) => Ok(Arc::new(names)),
            Err(_) => Ok(Arc::new(Schema::empty())),
        }
    }
}

/// The first name in `header` that is not the table's, and the table's.
fn misplaced<'a>(
    header: &'a Schema,
    table: &'a Schema,
    used: &Fields,
) -> Option<(&'a str, &'a str)> {
    let is_as_wide = header.fields().len() == table.fields().len();
    let name = |field: &'a Arc<Field>| field.name().as_str();
    let mut pairs = (header.fields().iter().map(name)).zip(table.fields().iter().map(name));
    pairs.find(|(found, wanted)| {
        let is_harmless =
            used.find(wanted).is_none() || found.trim().eq_ignore_ascii_case(wanted.trim());
        found != wanted && !(is_as_wide && is_harmless)
    })
}

pub(super) fn is_about_content(error: &DataFusionError) -> bool {
    use DataFusionError::{ArrowError, Execution, SchemaError};
    matches!(
        error.find_root(),
        ArrowError(..) | Execution(_) | SchemaError(..)
    )
}

/// Arrow has no kind of error for it.
pub(super) fn is_about_encoding(error: &DataFusionError) -> bool {
    let message = error.find_root().to_string();
    message.contains("UTF-8 error") || message.contains("valid UTF-8")
}

//! The Arrow schema of one file, as DataFusion would give it to a table of that file alone.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef, Metadata, Schema, SchemaRef, TimeUnit};
use datafusion::common::{DataFusionError, Result};
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion_datasource_parquet::file_format::ParquetFormat;
use datafusion_datasource_parquet::{
    Int96Coercer, transform_binary_to_string, transform_schema_to_view,
};
use object_store::path::Path;

use crate::int96;

/// The options that decide it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SchemaOptions {
    int96_unit: Option<TimeUnit>,
    int96_zone: Option<Arc<str>>,
    skips_metadata: bool,
    binary_as_string: bool,
    uses_views: bool,
}

impl SchemaOptions {
    pub(crate) fn of(format: &ParquetFormat) -> Self {
        let zone = &format.options().global.coerce_int96_tz;
        Self {
            int96_unit: format.coerce_int96().map(TimeUnit::from),
            int96_zone: zone.as_ref().map(|zone| zone.as_str().into()),
            skips_metadata: format.skip_metadata(),
            binary_as_string: format.binary_as_string(),
            uses_views: format.force_view_types(),
        }
    }

    pub(crate) fn schema_of(&self, path: &Path, footer: &ParquetMetaData) -> Result<SchemaRef> {
        let named = |error: DataFusionError| {
            error.context(format!("Error when processing Parquet file {path}"))
        };
        self.convert(footer).map(Arc::new).map_err(named)
    }

    /// The file's `INT96` columns, unless the user has chosen their unit.
    pub(crate) fn unconverted_int96(&self, footer: &ParquetMetaData) -> Box<[String]> {
        match self.int96_unit {
            None => int96::columns(footer),
            Some(_) => Box::default(),
        }
    }

    fn convert(&self, footer: &ParquetMetaData) -> Result<Schema> {
        let file = footer.file_metadata();
        let mut schema = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
        if let Some(unit) = &self.int96_unit {
            let coercer = Int96Coercer::new(file.schema_descr(), &schema, unit);
            let coerced = coercer.with_timezone(self.int96_zone.clone()).coerce();
            schema = coerced.unwrap_or(schema);
        }
        if self.skips_metadata {
            schema = Schema::new(schema.fields().iter().map(bare).collect::<Vec<_>>());
        }
        if self.binary_as_string {
            schema = transform_binary_to_string(&schema);
        }
        if self.uses_views {
            schema = transform_schema_to_view(&schema);
        }
        Ok(schema)
    }
}

/// An extension type is more than metadata, and stays.
fn bare(field: &FieldRef) -> Field {
    let pairs = field.metadata().iter();
    let kept = pairs.filter(|(key, _)| key.starts_with("ARROW:extension:"));
    let kept: Metadata = kept.map(|(k, v)| (k.clone(), v.clone())).collect();
    Field::clone(field).with_metadata(kept)
}

//! Columns from the names of folders, and filters on them. Values are compared, never names.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::helpers::expr_applicable_for_cols;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::physical_expr::PhysicalExpr;
use object_store::path::Path;
use percent_encoding::percent_decode_str;

use super::rule::below;

fn unescape(text: &str) -> Cow<'_, str> {
    percent_decode_str(text)
        .decode_utf8()
        .unwrap_or(text.into())
}

/// The names and values of the `name=value` folders from `root` down to `folder`.
fn pairs<'a>(root: &Path, folder: &'a Path) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> {
    let pairs = below(root, folder).filter_map(|name| name.split_once('='));
    pairs.map(|(name, value)| (unescape(name), unescape(value)))
}

/// The partition columns of a table whose first `files` these are.
pub(super) fn infer_columns(root: &Path, files: &[Path]) -> Result<Vec<String>> {
    let names = |file: &Path| -> Vec<String> {
        let folder = file.parent().unwrap_or_default();
        pairs(root, &folder).map(|(name, _)| name.into()).collect()
    };
    let Some(first) = files.first() else {
        return Ok(vec![]);
    };
    let columns = names(first);
    match files.iter().find(|file| names(file) != columns) {
        Some(other) => {
            let mut both = [columns, names(other)];
            both.sort();
            plan_err!("Found mixed partition values on disk {both:?}: compare {first} and {other}")
        }
        None => Ok(columns),
    }
}

/// Columns from folder names are strings unless they are declared.
pub(super) fn as_strings(names: Vec<String>) -> Vec<(String, DataType)> {
    let kind = DataType::Dictionary(DataType::UInt16.into(), DataType::Utf8.into());
    names.into_iter().map(|name| (name, kind.clone())).collect()
}

/// A table's partition columns, and what one scan asks of them.
#[derive(Debug, Clone)]
pub(super) struct PartitionFilter {
    columns: SchemaRef,
    null_name: String,
    /// Each with the positions of the columns that it needs.
    conditions: Vec<(Arc<dyn PhysicalExpr>, Vec<usize>)>,
    /// The same conditions, by which two scans are known to want the same files.
    pub(super) filters: Vec<Expr>,
    /// Whether some filter of the scan needs the files' own columns.
    pub(super) needs_rows: bool,
}

impl PartitionFilter {
    pub(super) fn new(
        session: &dyn Session,
        columns: &[(String, DataType)],
        filters: &[Expr],
    ) -> Result<Self> {
        let field = |(name, kind): &(String, DataType)| Field::new(name, kind.clone(), true);
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
        let names: Vec<_> = columns.iter().map(|(name, _)| name.as_str()).collect();
        // As `ListingTable` divides them: the others are applied to rows, later.
        let (ours, others): (Vec<_>, Vec<_>) = unnormalize_cols(filters.iter().cloned())
            .into_iter()
            .partition(|filter| !names.is_empty() && expr_applicable_for_cols(&names, filter));
        let logical = DFSchema::try_from(Arc::clone(&schema))?;
        let condition = |filter: &Expr| {
            let used = filter.column_refs().into_iter();
            let used = used.filter_map(|column| schema.index_of(&column.name).ok());
            let physical = session.create_physical_expr(filter.clone(), &logical)?;
            Ok((physical, used.collect()))
        };
        let conditions = ours.iter().flat_map(split_conjunction).map(condition);
        let execution = &session.config_options().execution;
        Ok(Self {
            conditions: conditions.collect::<Result<_>>()?,
            filters: ours,
            columns: schema,
            null_name: execution.listing_table_hive_default_partition_name.clone(),
            needs_rows: !others.is_empty(),
        })
    }

    /// One that keeps every file, and reads no folder's name.
    pub(super) fn everything() -> Self {
        Self {
            columns: Arc::new(Schema::empty()),
            null_name: String::new(),
            conditions: vec![],
            filters: vec![],
            needs_rows: false,
        }
    }

    /// The same columns, and every file.
    pub(super) fn without_conditions(&self) -> Self {
        Self {
            conditions: vec![],
            filters: vec![],
            ..self.clone()
        }
    }

    /// Whether a file with these partition values is wanted.
    pub(super) fn admits_values(&self, values: &[ScalarValue]) -> Result<bool> {
        self.admits(&Vec::from_iter(values.iter().cloned().map(Some)))
    }

    /// Each column's value, if the path to `folder` has one.
    fn values(&self, root: &Path, folder: &Path) -> Result<Vec<Option<ScalarValue>>> {
        let pairs: Vec<_> = pairs(root, folder).collect();
        let value = |column: &Arc<Field>| {
            let (name, kind) = (column.name(), column.data_type());
            let pair = (pairs.iter().find(|(key, _)| key == name))
                .or_else(|| pairs.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)));
            let value = pair.map(
                |(_, text)| match *text == self.null_name && !text.is_empty() {
                    true => ScalarValue::try_new_null(kind),
                    false => ScalarValue::try_from_string(text.to_string(), kind),
                },
            );
            (value.transpose()).map_err(|e| e.context(format!("Cannot read {name} from {folder}/")))
        };
        self.columns.fields().iter().map(value).collect()
    }

    /// Whether `values` meet every condition that they can decide.
    fn admits(&self, values: &[Option<ScalarValue>]) -> Result<bool> {
        if self.conditions.is_empty() {
            return Ok(true);
        }
        let array = |(value, column): (&Option<ScalarValue>, &Arc<Field>)| match value {
            Some(value) => value.to_array(),
            None => ScalarValue::try_new_null(column.data_type())?.to_array(),
        };
        let arrays = values.iter().zip(self.columns.fields()).map(array);
        let row = RecordBatch::try_new(Arc::clone(&self.columns), arrays.collect::<Result<_>>()?)?;
        for (condition, used) in &self.conditions {
            if used.iter().all(|column| values[*column].is_some()) {
                let holds = condition.evaluate(&row)?.into_array(1)?;
                if holds
                    .as_boolean_opt()
                    .is_none_or(|holds| holds.true_count() == 0)
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// `false` only if the scan wants no file in `folder` or below it.
    pub(super) fn may_keep(&self, root: &Path, folder: &Path) -> bool {
        self.conditions.is_empty()
            || (self
                .values(root, folder)
                .and_then(|values| self.admits(&values)))
            .unwrap_or(true)
    }

    /// The partition values of `file`, if the scan wants it.
    pub(super) fn keep(&self, root: &Path, file: &Path) -> Result<Option<Vec<ScalarValue>>> {
        let values = self.values(root, &file.parent().unwrap_or_default())?;
        if !self.admits(&values)? {
            return Ok(None);
        }
        let present = |(value, column): (Option<_>, &Arc<Field>)| {
            value.ok_or_else(|| {
                plan_datafusion_err!(
                    "{file} lies in no folder named {}=…, as the table's other files do. Move it, \
                     or leave it out with a glob, or if it is in a plain subfolder with \
                     datafusion.execution.listing_table_ignore_subdirectory",
                    column.name()
                )
            })
        };
        let values = values.into_iter().zip(self.columns.fields()).map(present);
        values.collect::<Result<_>>().map(Some)
    }
}

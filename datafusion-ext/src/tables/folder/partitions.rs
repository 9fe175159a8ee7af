//! Columns from the names of folders, and filters on them. Values are compared, never names.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::datasource::listing::helpers::{
    evaluate_partition_prefix, expr_applicable_for_cols,
};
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

/// The partition columns of a table whose first `files` these are. Some may lie above the others.
pub(super) fn infer_columns(root: &Path, files: &[Path]) -> Result<Vec<String>> {
    let names = |file: &Path| -> Vec<String> {
        let folder = file.parent().unwrap_or_default();
        pairs(root, &folder).map(|(name, _)| name.into()).collect()
    };
    let Some(first) = files.iter().min_by_key(|file| Reverse(names(file).len())) else {
        return Ok(vec![]);
    };
    let columns = names(first);
    match files.iter().find(|file| !columns.starts_with(&names(file))) {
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
    /// The scan's filters on them, by which two scans are known to want the same files.
    pub(super) filters: Vec<Expr>,
    /// The parts of those filters, each with the columns that it needs.
    conditions: Vec<(Arc<dyn PhysicalExpr>, Vec<String>)>,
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
            let used = used.map(|column| column.name.clone());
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

    /// Each column's value in `folder`, and the columns that are null because its path lacks them.
    pub(super) fn values(
        &self,
        root: &Path,
        folder: &Path,
    ) -> Result<(Vec<ScalarValue>, Vec<String>)> {
        let pairs: Vec<_> = pairs(root, folder).collect();
        let (mut values, mut lacking) = (vec![], vec![]);
        for column in self.columns.fields() {
            let (name, kind) = (column.name(), column.data_type());
            let pair = (pairs.iter().find(|(key, _)| key == name))
                .or_else(|| pairs.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)));
            let value = match pair {
                Some((_, text)) => self.parse(name, kind, text),
                None => {
                    lacking.push(name.clone());
                    ScalarValue::try_new_null(kind)
                }
            };
            values
                .push(value.map_err(|e| e.context(format!("Cannot read {name} from {folder}/")))?);
        }
        Ok((values, lacking))
    }

    fn parse(&self, name: &str, kind: &DataType, text: &str) -> Result<ScalarValue> {
        if text == self.null_name && !text.is_empty() {
            return ScalarValue::try_new_null(kind);
        }
        ScalarValue::try_from_string(text.into(), kind).or_else(|error| {
            // As DuckDB and scripts write a null.
            let is_null = text.is_empty() || text.eq_ignore_ascii_case("null");
            // What is no value is not the one that a filter asks for.
            let column = [(name.to_owned(), kind.clone())];
            match is_null || evaluate_partition_prefix(&column, &self.filters).is_some() {
                true => ScalarValue::try_new_null(kind),
                false => Err(error),
            }
        })
    }

    /// Whether `values` meet every condition that needs none of the `unknown` columns.
    pub(super) fn admits(&self, values: &[ScalarValue], unknown: &[String]) -> Result<bool> {
        if self.conditions.is_empty() {
            return Ok(true);
        }
        let arrays = values.iter().map(ScalarValue::to_array);
        let row = RecordBatch::try_new(Arc::clone(&self.columns), arrays.collect::<Result<_>>()?)?;
        for (condition, used) in &self.conditions {
            if !used.iter().any(|column| unknown.contains(column)) {
                let holds = condition.evaluate(&row)?.into_array(1)?;
                if holds.as_boolean_opt().map_or(0, |holds| holds.true_count()) == 0 {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// `false` only if the scan wants no file in `folder` or below it.
    pub(super) fn may_keep(&self, root: &Path, folder: &Path) -> bool {
        let admits = || {
            let (values, lacking) = self.values(root, folder)?;
            self.admits(&values, &lacking)
        };
        self.conditions.is_empty() || admits().unwrap_or(true)
    }
}

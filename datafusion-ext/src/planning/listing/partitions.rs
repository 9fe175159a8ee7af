//! Says which of a table's folders a scan's filters leave.

use datafusion::arrow::datatypes::{DataType, Field, Metadata};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::listing::helpers::{
    evaluate_partition_prefix, expr_applicable_for_cols, filter_partitioned_file,
    parse_partitions_for_path,
};
use datafusion::datasource::listing::{ListingTableUrl, PartitionedFile};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::utils::split_conjunction;
use object_store::path::Path;

#[derive(Debug, Clone)]
pub(in crate::planning) struct PartitionFilter {
    columns: Vec<(String, DataType)>,
    /// For each depth of folders: the filters that its columns and those above can decide.
    levels: Vec<(Vec<Expr>, DFSchema)>,
    null_name: String,
    /// The folder that equalities on the first columns lead to.
    pub(in crate::planning) prefix: Option<Path>,
    /// Whether some filter needs the files' own columns.
    pub(in crate::planning) needs_rows: bool,
}

impl PartitionFilter {
    pub(in crate::planning) fn new(
        session: &dyn Session,
        columns: &[(String, DataType)],
        filters: &[Expr],
    ) -> Self {
        let decidable = |depth: usize| {
            let names: Vec<_> = columns[..depth]
                .iter()
                .map(|(name, _)| name.as_str())
                .collect();
            move |filter: &&Expr| depth > 0 && expr_applicable_for_cols(&names, filter)
        };
        let unqualified = unnormalize_cols(filters.iter().cloned());
        // As `ListingTable` divides them: the others are applied to rows, later.
        let ours: Vec<_> = unqualified
            .iter()
            .filter(decidable(columns.len()))
            .cloned()
            .collect();
        let level = |depth: usize| {
            let fields = columns[..depth]
                .iter()
                .map(|(name, kind)| Field::new(name, kind.clone(), true));
            let schema =
                DFSchema::from_unqualified_fields(fields.collect(), Metadata::new()).ok()?;
            let filters = ours
                .iter()
                .flat_map(split_conjunction)
                .filter(decidable(depth));
            Some((filters.cloned().collect(), schema))
        };
        let execution = &session.config_options().execution;
        Self {
            levels: (1..=columns.len()).map_while(level).collect(),
            columns: columns.to_vec(),
            null_name: execution.listing_table_hive_default_partition_name.clone(),
            prefix: evaluate_partition_prefix(columns, &ours),
            needs_rows: ours.len() < filters.len(),
        }
    }

    /// `false` only if DataFusion would drop every file in `folder`.
    pub(in crate::planning) fn keeps(&self, url: &ListingTableUrl, folder: &Path) -> bool {
        self.evaluate(url, folder).unwrap_or(true)
    }

    fn evaluate(&self, url: &ListingTableUrl, folder: &Path) -> Option<bool> {
        let names = self.columns.iter().map(|(name, _)| name.as_str());
        let texts = parse_partitions_for_path(url, folder, names)?;
        let (filters, schema) = self.levels.get(texts.len().checked_sub(1)?)?;
        let values = texts
            .into_iter()
            .zip(&self.columns)
            .map(
                |(text, (_, kind))| match !self.null_name.is_empty() && text == self.null_name {
                    true => ScalarValue::try_new_null(kind).ok(),
                    false => ScalarValue::try_from_string(text.into_owned(), kind).ok(),
                },
            );
        let mut file = PartitionedFile::new("", 0);
        file.partition_values = (!filters.is_empty()).then(|| values.collect::<Option<_>>())??;
        Some(
            filter_partitioned_file(file, filters, schema)
                .ok()?
                .is_some(),
        )
    }
}

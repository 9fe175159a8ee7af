//! Spares a query by URL the footers of the partitions that it doesn't read.
//!
//! Filters are known only once a query is planned, and planning needs a schema. So a draft is
//! planned on one file's columns, and on one more that stands for all others. If the draft
//! doesn't use that one, its filters say whose footers make the schema. In any doubt, all do.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, SchemaError};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use futures::future::try_join_all;

use super::names::Names;

/// What the draft takes a folder's columns to be.
struct Draft {
    schema: SchemaRef,
    /// The column that stands for those of other files. `None` if `schema` has them all.
    others: Option<String>,
    /// Columns that the query names, and the example file lacks.
    missing: Vec<String>,
    /// The type that those are given. The filters on partitions don't depend on it.
    stand_in: DataType,
}

impl Draft {
    fn schema(&self) -> SchemaRef {
        let untyped = self
            .missing
            .iter()
            .map(|name| Field::new(name, self.stand_in.clone(), true));
        let others = self
            .others
            .iter()
            .map(|name| Field::new(name, DataType::Int8, true));
        let fields = self.schema.fields().iter().cloned();
        let fields: Vec<_> = fields.chain(untyped.chain(others).map(Arc::new)).collect();
        Arc::new(Schema::new(fields))
    }

    /// The filters of each of its scans. `None` if the query may use any column.
    fn filters<'a>(&self, plan: &LogicalPlan, scans: &'a [TableScan]) -> Option<Vec<&'a [Expr]>> {
        let others = self.others.as_ref()?;
        let own = scans
            .iter()
            .filter(|scan| scan.source.schema().index_of(others).is_ok());
        let own: Vec<_> = own.collect();
        let mut schemas = own
            .iter()
            .map(|scan| &scan.projected_schema)
            .chain([plan.schema()]);
        let uses_others = schemas.any(|schema| schema.has_column_with_unqualified_name(others));
        (!uses_others && !own.is_empty())
            .then(|| own.iter().map(|scan| &scan.filters[..]).collect())
    }
}

/// `None` if the query is to be planned on the schemas of all files, which also reports its errors.
pub(super) async fn plan(names: &Names<'_>) -> Result<Option<LogicalPlan>> {
    let text = names.parsed.to_string();
    // A natural join uses columns that neither it nor its plan names.
    if !text.contains(" WHERE ")
        || text.contains(" NATURAL ")
        || !names
            .folders
            .iter()
            .any(|(_, folder)| folder.can_be_narrowed())
    {
        return Ok(None);
    }
    let drafts = names
        .folders
        .iter()
        .enumerate()
        .map(|(position, (_, folder))| async move {
            let example = match folder.can_be_narrowed() {
                true => folder.example_schema().await.ok(),
                false => None,
            };
            Result::<_>::Ok(Draft {
                others: example
                    .is_some()
                    .then(|| format!("__readahead_others_{position}")),
                missing: vec![],
                stand_in: DataType::Int64,
                schema: match example {
                    Some(schema) => schema,
                    None => folder.whole_schema(names.state).await?,
                },
            })
        });
    let mut drafts = try_join_all(drafts.collect::<Vec<_>>()).await?;
    let mut planned = plan_draft(names, &mut drafts).await;
    // Most functions that take no number take a null.
    if planned.is_none() && drafts.iter().any(|draft| !draft.missing.is_empty()) {
        (drafts.iter_mut()).for_each(|draft| draft.stand_in = DataType::Null);
        planned = plan_draft(names, &mut drafts).await;
    }
    let Some((draft, scans)) = planned else {
        return Ok(None);
    };
    let (draft, scans) = (&draft, &scans);
    let schemas = names
        .folders
        .iter()
        .zip(&drafts)
        .map(|((_, folder), columns)| async move {
            let schema = match columns.filters(draft, scans) {
                Some(filters) => folder.schema_for(names.state, &filters).await?,
                None => columns
                    .others
                    .is_none()
                    .then(|| Arc::clone(&columns.schema)),
            };
            let has_all = |schema: &SchemaRef| {
                (columns.missing.iter()).all(|name| schema.index_of(name).is_ok())
            };
            Result::<_>::Ok(schema.filter(has_all))
        });
    let schemas = try_join_all(schemas.collect::<Vec<_>>()).await?;
    Ok(names
        .plan(&names.with_whole_schemas(schemas).await?)
        .await
        .ok())
}

/// The draft as it is written, and its scans once it is optimized.
async fn plan_draft(
    names: &Names<'_>,
    drafts: &mut [Draft],
) -> Option<(LogicalPlan, Vec<TableScan>)> {
    let draft = loop {
        let schemas: Vec<_> = drafts.iter().map(Draft::schema).collect();
        match names.plan(&schemas).await {
            Ok(draft) => break draft,
            Err(error) => add_missing_column(drafts, &error)?,
        }
    };
    // What is kept or written has all columns. A name that an inner table lacks means the outer one's.
    let visit = draft.apply_with_subqueries(|node| {
        let is_kept = matches!(
            node,
            LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Statement(_)
        );
        Ok(match is_kept || node.contains_outer_reference() {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    });
    visit
        .ok()
        .filter(|visit| *visit == TreeNodeRecursion::Continue)?;
    let mut scans = vec![];
    let visit = names
        .state
        .optimize(&draft)
        .ok()?
        .apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                scans.push(scan.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        });
    visit.ok().map(|_| (draft, scans))
}

/// Gives the column that `error` misses to the one folder that may have it.
fn add_missing_column(drafts: &mut [Draft], error: &DataFusionError) -> Option<()> {
    let DataFusionError::SchemaError(error, _) = error.find_root() else {
        return None;
    };
    let SchemaError::FieldNotFound {
        field,
        valid_fields,
    } = error.as_ref()
    else {
        return None;
    };
    let is_in_scope = |draft: &&mut Draft| {
        valid_fields.iter().any(|column| {
            draft.others.as_ref() == Some(&column.name)
                && (field.relation.is_none() || field.relation == column.relation)
        })
    };
    let mut candidates = drafts.iter_mut().filter(is_in_scope);
    let draft = candidates
        .next()
        .filter(|draft| !draft.missing.contains(&field.name))?;
    draft.missing.push(field.name.clone());
    candidates.next().is_none().then_some(())
}
